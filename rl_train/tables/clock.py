"""The hour and the weekday of a decision, as features. Needs NumPy alone."""

import contextlib
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from rl_train.errors import UserError
from rl_train.tables import cells, times

DAY = 86_400
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_CYCLES = (1, 2, 3)  # in a day. Waves let 23:59 lie next to 00:00.
_FIRST_WEEKDAY = 3  # of 1970
_SERIAL_OF_1970 = 25_569


@dataclass(frozen=True)
class ClockColumn:
    """Waves over the day, then a feature for each weekday. All are 0 if the time is missing."""

    name: str
    hours: bool
    weekdays: bool
    unit: str = times.DATE
    """How the log wrote its times, as in `times`, if not as numbers."""
    per_second: float = 0.0
    """If it wrote numbers: 1 for seconds since 1970, 1000 for milliseconds, and so on."""
    offset: float = 0.0
    """The seconds by which the log's days begin before those of UTC."""

    @property
    def feature_names(self) -> list[str]:
        waves = [f"{wave} {24 // cycles} h" for wave in ("sin", "cos") for cycles in _CYCLES]
        return [f"{self.name}: {n}" for n in waves * self.hours + [*WEEKDAYS] * self.weekdays]

    def parse(self, value: object) -> float:
        """Seconds since 1970, or NaN for a gap."""
        for unit in (self.unit, ""):
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                if math.isnan(number := cells.number(value, unit)):
                    return number
                seconds = number if unit else in_seconds(number, per_second(number))
                if -6e10 < seconds < 2.5e11:  # the years that Python can write
                    return seconds
        raise UserError(
            f"Column {self.name!r}: {str(value)[:60]!r} is not a time, like 2026-01-31T14:05:00Z."
        )

    def spelling(self, value: object) -> str | None:
        """As the log wrote its times, so that a server's exports can be read with it."""
        if math.isnan(seconds := self.parse(value)):
            return None
        if self.per_second:  # As a number, `monitor` would take it for a feature that moves.
            start = _SERIAL_OF_1970 * (self.per_second < 1)
            return f"{seconds * self.per_second + start:.6f}".rstrip("0").rstrip(".")
        time = datetime.fromtimestamp(seconds, UTC)
        return time.isoformat() if self.unit == times.DATE else time.strftime(self.unit)

    def write(self, values: Any, out: np.ndarray) -> None:
        seconds = np.array(list(map(self.parse, values)))
        is_known = ~np.isnan(seconds)
        out[is_known] = self.features(seconds[is_known])

    def features(self, seconds: np.ndarray) -> np.ndarray:
        days, rest = np.divmod(seconds[:, None] + self.offset, DAY)
        angles = rest * (2 * np.pi / DAY) * _CYCLES
        weekdays = (days + _FIRST_WEEKDAY) % 7 == np.arange(7)
        return np.hstack([np.sin(angles), np.cos(angles)] * self.hours + [weekdays] * self.weekdays)


def per_second(count: float) -> float:
    """In what unit a recent time is counted since 1970. Raises ValueError if it is in none."""
    for unit in (1.0, 1e3, 1e6, 1e9):
        if 1e9 <= count / unit < 4e9:
            return unit
    if 36_000 <= count < 72_000:  # a spreadsheet's days
        return 1 / DAY
    raise ValueError(count)


def in_seconds(counts: Any, per_second: float) -> Any:
    return (counts - _SERIAL_OF_1970 * (per_second < 1)) / per_second
