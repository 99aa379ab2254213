"""Puts a log's oldest row first where no flag names its time, and words the warning about it."""

import re
from collections.abc import Iterable

from rl_train.tables.reader import Table

_CALENDAR = re.compile(r"(?i)year|month|week|day|date|hour|minute|time|^d[st]$|batch|part")


def sort(table: Table, excluded: Iterable[str]) -> str | None:
    """Returns a warning if rows were moved, or may still be out of order."""
    column, is_sorted = table.sort_by_likely_time(excluded) or (None, False)
    if is_sorted:
        return (
            f"The rows are taken in the order of {column!r}, oldest first. If that is not the "
            f"time of the decision, give --time=COL, or --time='' for the log's own order."
        )
    if column:
        return (
            f"The log's last row counts as the newest, which {column!r} does not bear out. If "
            f"that is the time of the decision, add --time={column}."
        )
    # Folders within a day's folder disturb the order by less than a day.
    outermost = {next(iter(part.keys.items())) for part, _ in table.parts if part.keys}
    name = min(outermost)[0] if len(outermost) > 1 else None
    if name and not _CALENDAR.search(name) and name not in dated_folders(table):
        return (
            f"The log's last row counts as the newest, but its rows come one {name!r} after "
            f"another. Name the time of the decision with --time=COL."
        )
    return None


def dated_folders(table: Table) -> set[str]:
    """The columns that come from folders named like `day=2026-01-01`."""
    keys = (key for part, _ in table.parts for key in part.keys.items())
    return {name for name, value in keys if re.match(r"\d{4}-\d\d-\d\d", value)}
