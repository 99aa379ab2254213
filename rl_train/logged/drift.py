"""Whether a candidate's gain over the logger is still, in the newest rows, what it was before."""

import math
from dataclasses import dataclass

import numpy as np

from rl_train.comparisons.means import Mean
from rl_train.logged import confounders
from rl_train.logged.rows import Rows

SUSPECTED, CLEAR = 2.6, 4.2
"""In standard errors. Where nothing changes, a fall reaches them in 1 log of 40 and of 10,000."""

_NEWEST_SHARES = 0.84 ** np.arange(2, 18)
_SURELY_AFTER = 0.85  # of the rows that seem to follow a change, since its time is only estimated
_MIN_ROWS = 100


@dataclass(frozen=True)
class Change:
    start: int = 0
    """A row that is surely after it."""
    errors: float = 0.0
    """By how many standard errors the later rows' gain differs from the earlier rows'."""


def largest_change(gains: np.ndarray, clusters: np.ndarray | None) -> Change:
    found, variance = Change(), float(gains.var())
    for count in (len(gains) * _NEWEST_SHARES).astype(int).tolist():
        if min(count, start := len(gains) - count) < _MIN_ROWS or not variance:
            continue
        values, squared_error = [], 0.0
        for part in (slice(start), slice(start, None)):
            mean = Mean.of(gains[part], clusters=None if clusters is None else clusters[part])
            # A part that happens to hold no click knows too little of its own variance.
            squared_error += max(mean.error**2, variance / len(gains[part]))
            values.append(mean.value)
        if (errors := abs(values[1] - values[0]) / math.sqrt(squared_error)) > found.errors:
            found = Change(len(gains) - int(_SURELY_AFTER * count), errors)
    return found


def seems_in_time_order(rows: Rows) -> bool:
    """For a log with no column of times: unless it was sorted by the reward, arm or a feature."""
    for values in rows.features.T:
        steps = np.diff(values)
        turns = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
        # A category is one run of rows. A rare one may be so by chance.
        if turns <= 1 and min(np.count_nonzero(values != each) for each in values[[0, -1]]) >= 20:
            return False
    return confounders.order_is_time(rows)
