"""Reads the column that says which rows are not independent."""

import re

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
    numbers: dict[str, int] = {}
    clusters = np.empty(table.num_rows, np.intp)
    for rows in table.batches():
        clusters[rows] = [numbers.setdefault(id_, len(numbers)) for id_ in table.ids(column, rows)]
    return clusters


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
