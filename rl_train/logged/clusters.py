"""Which rows of a log are not independent, because they come from one user or the like."""

import math
import re
from collections.abc import Iterable

import numpy as np

from rl_train.errors import UserError
from rl_train.logged.log import Log
from rl_train.logged.rows import Rows
from rl_train.tables import cells

_PERSON = re.compile(
    r"(?i)(user|customer|cust|visitor|session|account|member|client|patient|player|person|"
    r"household|subscriber|student|shopper|viewer|cookie|device|e-?mail|u)"
    r"(?P<id>[\s_-]?(id|uuid|guid|key|hash|no|number|name))?"
)
_MIN_REPEATS = 1.05  # rows for each value
_MIN_IDS = 20  # With fewer values a `device` is a kind of device.
_MAX_SHARE = 0.25
_ERRORS = 3.0


def find(log: Log, rows: Rows, name: str | None) -> tuple[str, np.ndarray] | None:
    """The column, and each row's cluster. With no `name`, the one that matters most, if any does.

    That is a column which is named as a person's id is, or else an ignored one that looks like an
    id and whose rows earn alike.
    """
    table = log.table
    if name is not None:
        for role in ("action", "reward"):
            if name and table.find(name) == log.roles[role]:
                raise UserError(f"{log.path}, column {name!r} cannot be both {role} and cluster.")
        return (name, numbered(log, table.find(name))) if name else None
    ignored, found = set(map(table.find, log.columns.ignore)), []
    for column in set(table.columns) - set(log.roles.values()):
        if (named := _PERSON.fullmatch(column)) is None and column not in ignored:
            continue
        try:
            count = table.count_distinct(column)
        except UserError:  # It is ignored, and so may be nested, or absent from some files.
            continue
        least = (2 if named["id"] else _MIN_IDS) if named else max(_MIN_IDS, 2 * rows.num_arms)
        if not least <= count <= len(rows) / _MIN_REPEATS:
            continue
        sizes = np.bincount(clusters := numbered(log, column))
        likeness = _likeness(rows, clusters)
        if len(sizes) <= len(rows) / _MIN_REPEATS and (
            named or (likeness > _ERRORS and sizes.max() <= _MAX_SHARE * len(rows))
        ):
            found.append((likeness > _ERRORS, -len(sizes), column, clusters))
    # Sessions lie within users, so the coarser of two columns allows for both.
    return max(found, key=lambda each: each[:3])[2:] if found else None


def numbered(log: Log, column: str) -> np.ndarray:
    """As they first appear. A row with no value, like a guest's, is a cluster of its own."""
    texts = (text for rows in log.table.batches() for text in log.table.texts(column, rows))
    return _numbers(
        row if text.lower() in cells.GAP_WORDS else text for row, text in enumerate(texts)
    )


def _numbers(ids: Iterable[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.fromiter((numbers.setdefault(id_, len(numbers)) for id_ in ids), np.intp)


def _likeness(rows: Rows, clusters: np.ndarray) -> float:
    """In standard errors, how far two rows of one cluster and arm tend to err in the same way."""
    ranks = np.searchsorted(np.sort(rows.rewards), rows.rewards)
    errors = ranks - (np.bincount(rows.arms, ranks) / np.bincount(rows.arms).clip(1))[rows.arms]
    pairs = np.unique(clusters * rows.num_arms + rows.arms, return_inverse=True)[1]
    sums, squares, fourths = (np.bincount(pairs, errors**power) for power in (1, 2, 4))
    variance = 2 * np.sum((squares**2 - fourths).clip(0))  # Rounding can take a lone row's below 0.
    return float(np.sum(sums**2 - squares)) / math.sqrt(variance + 1e-9)
