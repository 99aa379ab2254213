"""Whether a log's rewards depend on the hour or the weekday, which then become features.

The evidence must hold in both halves of the log, so that a trend or one good day is no rhythm.
"""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from rl_train.errors import UserError, warn
from rl_train.tables import clock, times
from rl_train.tables.clock import DAY, ClockColumn
from rl_train.tables.encoder import NumberColumn
from rl_train.tables.reader import Table

_FALSE_ALARMS = 1e-3  # So this use of the rewards adds no more than that to a verdict's.
_MIN_ROWS, _MAX_ROWS = 200, 200_000
_MIN_SPANS = (2.5 * DAY, 13 * DAY)  # for the hour, and for the weekday
_ZONE = re.compile(r"\d:\d\d.*?(?:Z|UTC|([+-])(\d\d):?(\d\d)?)$")


def find(table: Table, names: Iterable[str], action: str, reward: str) -> ClockColumn | None:
    """`names` are the columns that may tell the time. The first that every row has is used."""
    for name in names if table.num_rows >= _MIN_ROWS else ():
        with contextlib.suppress(UserError, ValueError):
            seconds = table.times(name)[0]
            if not np.isnan(seconds).any():
                return _tested(table, _column(table, name, seconds[0]), seconds, action, reward)
    return None


def _column(table: Table, name: str, first: float) -> ClockColumn:
    if table.holds_numbers(name):
        return ClockColumn(name, True, True, per_second=clock.per_second(first))
    if not (zone := _ZONE.search(table.first_values(name)[0])) or not zone[1]:
        return ClockColumn(name, True, True)
    offset = (3600 * int(zone[2]) + 60 * int(zone[3] or 0)) * int(f"{zone[1]}1")
    return ClockColumn(name, True, True, offset=offset)


def _tested(
    table: Table, column: ClockColumn, seconds: np.ndarray, action: str, reward: str
) -> ClockColumn | None:
    seconds = clock.in_seconds(seconds, column.per_second or 1)
    if (span := np.ptp(seconds)) < min(_MIN_SPANS):
        return None
    step, names, arms, rewards = -(-len(seconds) // _MAX_ROWS), dict[str, int](), [], []
    for rows in table.batches(step * 4096):
        arms += [names.setdefault(text, len(names)) for text in table.texts(action, rows)[::step]]
        rewards.append(table.numbers(reward, rows)[::step])
    seconds, values = seconds[::step], np.concatenate(rewards)
    ranks = np.searchsorted(np.sort(values), values).astype(float)
    given = ranks, np.array(arms), seconds > np.median(seconds)
    hours, weekdays = (
        bool(span >= least and _matters(part.features(seconds), *given))
        for part, least in zip(
            (replace(column, weekdays=False), replace(column, hours=False)), _MIN_SPANS, strict=True
        )
    )
    if not (hours or weekdays):
        return None
    column, first = replace(column, hours=hours, weekdays=weekdays), table.first_values(column.name)
    if column.per_second:
        return column
    if times.seconds(first[0], times.DATE) is None:
        try:
            (dates,) = table.fit_encoder([column.name]).columns
        except UserError as error:
            warn(f"Rewards depend on the time, which cannot be a feature. {error}")
            return None
        if not isinstance(dates, NumberColumn):
            return None
        column = replace(column, unit=dates.unit)
    if hours and not _ZONE.search(first[0]):
        warn(
            f"The times in {column.name!r} name no zone, so a server takes them for UTC. If they "
            f"are local, write them like 2026-01-31T14:05:00+01:00, or give {column.name!r} with "
            f"each request."
        )
    return column


def _matters(features: np.ndarray, ranks: np.ndarray, arms: np.ndarray, half: np.ndarray) -> bool:
    """Whether some feature goes with the rewards of all arms, or of one, in both halves alike."""
    groups, size = 2 * arms + half, 2 * (int(arms.max()) + 1)
    counts = np.bincount(groups, minlength=size).clip(1)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(groups, values, size) / counts)[groups]

    errors, least = centred(ranks), 0.0
    noise = np.bincount(groups, errors**2, size) / counts
    for values in map(centred, features.T.astype(float)):
        sums, own, spread = (
            np.bincount(groups, each, size)
            for each in (values * errors, (values * errors) ** 2, values**2)
        )
        # With rare clicks either estimate of the variance may be far too small.
        both = np.stack([sums, np.maximum(own, spread * noise)]).reshape(2, -1, 2)
        sums, variances = np.concatenate([both, both.sum(axis=1, keepdims=True)], axis=1)
        scores = sums / np.sqrt(variances + 1e-6)
        least = max(least, scores.min(axis=1).max(), (-scores).min(axis=1).max())
    tries = 4 * features.shape[1] * (size // 2 + 1)  # either sign, for the hour and the weekday
    return least > -NormalDist().inv_cdf((_FALSE_ALARMS / tries) ** 0.5)
