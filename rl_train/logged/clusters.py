"""Reads the column that says which rows are not independent."""

import re
from collections.abc import Iterable

import numpy as np

from rl_train.errors import UserError, warn
from rl_train.logged.log import Log

_PERSON = re.compile(r"(?i)(user|customer|visitor|session|account|member|client|u)[\s_-]?id|user")
_NOTABLE_REPEATS = 1.5  # rows for each


def read(log: Log, name: str | None) -> np.ndarray | None:
    """Each row's cluster, numbered as they first appear. With no name, warns if one seems due."""
    table = log.table
    if name is None:
        for column in filter(_PERSON.fullmatch, set(table.columns) - set(log.roles.values())):
            _suggest(log, column)
        return None
    column = table.find(name)
    for role in ("action", "reward"):
        if column == log.roles[role]:
            raise UserError(f"{log.path}, column {column!r} cannot be both {role} and cluster.")
    return _numbered(id_ for rows in table.batches() for id_ in table.ids(column, rows))


def of_served_rankings(log: Log) -> np.ndarray | None:
    """Each row's ranking, if a server logged them. A single decision is a ranking of its own."""
    if not (column := log.roles.get("ranking")):
        return None
    texts = (text for rows in log.table.batches() for text in log.table.texts(column, rows))
    return _numbered(text or row for row, text in enumerate(texts))


def _numbered(ids: Iterable[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.fromiter((numbers.setdefault(id_, len(numbers)) for id_ in ids), np.intp)


def _suggest(log: Log, column: str) -> None:
    try:
        count = log.table.count_distinct(column)
    except UserError:  # It is ignored, and so may be nested, or absent from some files.
        return
    if count > 1 and (repeats := log.table.num_rows / count) >= _NOTABLE_REPEATS:
        warn(
            f"Each {column!r} has {repeats:,.1f} rows on average, but the intervals take rows to "
            f"be independent. Add --cluster={column}, or they may be too narrow."
        )
