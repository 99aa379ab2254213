"""Features whose values on a day are unlike those of the days before."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_train.documents import wording
from rl_train.logged.monitoring.health import DAY, WEEK
from rl_train.logged.monitoring.history import History

_MOVED = 0.15  # The share of rows that must be in other bins, as with a shift of 0.4 deviations.
_CHANCE = 2.5  # times the share that chance alone would move
_DAYS_BEFORE = 4 * WEEK
_MIN_ROWS, _MAX_CATEGORIES = 30, 20
_GAP, _RARE = 0, 1  # The first two bins.


@dataclass(frozen=True)
class Move:
    day: int
    column: str
    words: str


def moves(history: History) -> Iterator[Move]:
    """A day must differ from the weeks before, and from the same weekday in them."""
    times = history.times[history.sample]
    for name, values in history.features.items():
        rows = [row for row, value in enumerate(values) if value is not ...]
        column, (days, hours) = _Column([values[row] for row in rows]), np.divmod(times[rows], DAY)
        for day in () if column.follows(times[rows]) else np.unique(days):
            own, before = days == day, (days < day) & (days >= day - _DAYS_BEFORE)
            if day == history.now // DAY:  # A morning's visitors are unlike a whole day's.
                before &= hours <= history.now % DAY
            if day == days.min() + 1 and hours[days < day].min() > hours[own].min() + DAY / 10:
                continue  # So are those of the log's first evening.
            alike = before & ((day - days) % WEEK == 0)
            earlier = [each for each in (before, alike) if each.sum() >= _MIN_ROWS]
            if earlier and own.sum() >= _MIN_ROWS and all(column.differ(e, own) for e in earlier):
                yield Move(int(day), name, column.describe(before, own))


class _Column:
    """In bins: the tenths of its numbers, or its common categories. Ids and free text are rare."""

    def __init__(self, values: list[Any]) -> None:
        known = [value for value in values if value is not None]
        self._names, self._numbers = ["missing", "a rare value"], None
        if known and not any(isinstance(value, str) for value in known):
            self._numbers = numbers = np.array(values, float)
            edges = np.unique(np.nanquantile(numbers, np.linspace(0.1, 0.9, 9)))
            # A value on an edge has a bin of its own, since it may be a common one.
            places = edges.searchsorted(numbers, "left") + edges.searchsorted(numbers, "right")
            self._bins = np.where(np.isnan(numbers), _GAP, places + 2)
            return
        counts = Counter(known).most_common(_MAX_CATEGORIES)
        common = [value for value, count in counts if count >= _MIN_ROWS / 2]
        self._names += map(repr, common)
        bins = {None: _GAP} | {value: place for place, value in enumerate(common, 2)}
        self._bins = np.array([bins.get(value, _RARE) for value in values], np.intp)

    def follows(self, times: np.ndarray) -> bool:
        """Whether it is a clock or a counter, which cannot but move."""
        if self._numbers is None:
            return False
        steps = np.diff(self._numbers[times.argsort(kind="stable")])
        return bool(np.count_nonzero(steps > 0) > 2 and np.mean(steps < 0) < 0.01)

    def differ(self, before: np.ndarray, after: np.ndarray) -> bool:
        old, new, both = map(self._shares, (before, after, before | after))
        variances = both * (1 - both) * (1 / before.sum() + 1 / after.sum())
        by_chance = np.sqrt(variances / (2 * np.pi)).sum()
        return bool(np.abs(new - old).sum() / 2 > max(_MOVED + by_chance / 2, _CHANCE * by_chance))

    def describe(self, before: np.ndarray, after: np.ndarray) -> str:
        old, new = self._shares(before), self._shares(after)
        place = int((new - old).argmax())
        if self._numbers is None or abs(new[_GAP] - old[_GAP]) > _MOVED:
            place = place if self._numbers is None else _GAP
            return f"{self._names[place]} in {new[place]:.0%} of rows, from {old[place]:.0%}"
        was, is_now = (
            " to ".join(map(wording.number, np.nanquantile(self._numbers[rows], (0.25, 0.75))))
            for rows in (before, after)
        )
        return f"its middle half is {is_now}, from {was}"

    def _shares(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._bins[rows], minlength=self._bins.max() + 1) / rows.sum()
