"""A service's figures by day and by model, and the line on its health."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from rl_train.comparisons.means import Mean
from rl_train.documents import wording
from rl_train.logged import estimators
from rl_train.logged.monitoring import features, health
from rl_train.logged.monitoring.health import DAY, WEEK
from rl_train.logged.monitoring.history import History
from rl_train.serving.offers import split_arms

NO_MEAN = Mean(math.nan, math.nan, 2)
NO_MODEL = "not recorded"

_MIN_EFFECTIVE_ROWS, _WEIGHT_ERRORS = 10, 3.5
_NIGHTS = 500  # A service that is no better than uniform is called worse once in so many times 40.
_MANY_LATE, _MANY_UNKNOWN = 0.2, 0.05


@dataclass(frozen=True)
class Group:
    """The decisions of a day or of a model."""

    name: str
    first: float
    last: float
    decisions: int
    waiting: int
    """Those whose window is open. They count in neither `reward` nor `gain`."""
    reward: Mean
    gain: Mean
    """Over uniform play."""
    shares: np.ndarray
    late: int
    unknown: Counter[str]
    """For each column, the decisions that met a category which their model did not know."""
    unknown_share: float
    models: list[str]
    moved: list[features.Move]

    @classmethod
    def of(cls, name: str, history: History, rows: np.ndarray) -> "Group":
        closed = rows[np.isfinite(history.rewards[rows])]
        rewards, times = history.rewards[closed], history.times[rows]
        cells = Counter(history.unknown.places[rows].tolist())
        unknown: Counter[str] = Counter()
        for place, count in cells.items():
            unknown.update(dict.fromkeys(split_arms(history.unknown.names[place]), count))
        models = [history.models.names[each] for each in np.unique(history.models.places[rows])]
        known = sum(count for place, count in cells.items() if not history.unknown.names[place])
        return cls(
            *(name, float(times.min()), float(times.max()), len(rows), len(rows) - len(closed)),
            _reward(rewards),
            _gain(rewards, history.weights[closed]),
            np.bincount(history.arms.places[rows], minlength=len(history.arms.names)) / len(rows),
            int(history.late[rows].sum()),
            unknown,
            1 - known / len(rows) if any(models) else math.nan,
            [model or NO_MODEL for model in models],
            [],
        )


def _reward(rewards: np.ndarray) -> Mean:
    if len(rewards) < 2 or not np.ptp(rewards):  # Rows that are all alike show no variance.
        return replace(NO_MEAN, value=float(rewards[0])) if len(rewards) else NO_MEAN
    return Mean.of_rewards(rewards, None)


def _gain(rewards: np.ndarray, weights: np.ndarray) -> Mean:
    """By self-normalised importance weights, if the service explored enough to tell."""
    if len(rewards) < _MIN_EFFECTIVE_ROWS or np.isnan(weights).any() or not np.ptp(rewards):
        return NO_MEAN
    overlap = estimators.Overlap.of(weights)
    is_off = abs(overlap.mean_weight.value - 1) > _WEIGHT_ERRORS * overlap.mean_weight.error + 0.02
    if is_off or overlap.effective_sample_size < _MIN_EFFECTIVE_ROWS:
        return NO_MEAN
    terms = estimators.Terms(weights, rewards, None, rewards)
    loss = estimators.estimate(terms)["snips"].difference
    error = max(loss.error, estimators.pooled_difference(terms).error)
    return replace(loss, value=-loss.value, error=error)


class Summary:
    def __init__(self, history: History) -> None:
        self.history, moves = history, list(features.moves(history))
        days = (history.times // DAY).astype(np.int64)
        self.days = [
            replace(
                Group.of(date(day * DAY), history, rows),
                moved=[move for move in moves if move.day == day],
            )
            for day, rows in _grouped(days)
        ]
        self.models = [
            Group.of(history.models.names[place] or NO_MODEL, history, rows)
            for place, rows in _grouped(history.models.places)
        ]
        self.models.sort(key=lambda model: model.first)
        for model in self.models:  # A day's moves are put down to the models that served in it.
            model.moved.extend(m for d in self.days if model.name in d.models for m in d.moved)
        latest = history.times >= min(history.now - WEEK * DAY, history.times.max())
        self.week = Group.of("", history, np.flatnonzero(latest))
        found = health.judge(history.arrivals)
        self.alarms, self.detectable = list(found.alarms), found.detectable
        if history.silent_days:
            self.alarms.insert(0, f"No decision has been made for {history.silent_days:,} days.")
        if self.week.gain.interval(_NIGHTS)[1] < 0:
            self.alarms.append("In the last week, uniform play would have earned more.")

    def cautions(self) -> list[str]:
        """What is worth a look, but may do no harm."""
        found, latest = [], [day for day in self.days if day.last > self.history.now - DAY]
        if moved := dict.fromkeys(repr(move.column) for day in latest for move in day.moved):
            names = [*moved][:3] + [f"{len(moved) - 3} more"] * (len(moved) > 3)
            found.append(f"{wording.listed(names)} {'has' if len(moved) == 1 else 'have'} moved")
        unknown = sum((day.unknown for day in latest), Counter[str]())
        for name, count in unknown.most_common(2):
            if (share := count / sum(day.decisions for day in latest)) > _MANY_UNKNOWN:
                found.append(f"{name!r} is unknown to the model in {share:.0%} of decisions")
        late, in_time = self.history.late.sum(), np.count_nonzero(self.history.arrivals.amounts)
        if late > _MANY_LATE * (late + in_time):
            found.append(f"{late / (late + in_time):.0%} of rewards miss the window")
        return found

    def conclusion(self) -> str:
        start = f"Health at {date(self.history.now, 'm')} UTC:"
        start = "Health:" if self.history.silent_days else start
        words = f"ALARM. {' '.join(self.alarms)}"
        if not self.alarms:
            words = "healthy."
            if (days := self.history.unseen_days) > 1:
                words = f"no alarm, but the table says nothing of the {days:,} days since."
            elif self.detectable is None:
                words = (
                    "no alarm, but it takes over a week of rewards to tell a fall from a weekend."
                )
            elif self.detectable > 0.5:
                words = "no alarm, but with so few or so uneven rewards a fall is slow to show."
        cautions = f" Worth a look: {'; '.join(found)}." if (found := self.cautions()) else ""
        return wording.printable(f"{start} {words}{cautions}")


def date(seconds: float, unit: str = "D") -> str:
    return str(np.datetime64(int(seconds), "s").astype(f"M8[{unit}]")).replace("T", " ")


def _grouped(keys: np.ndarray) -> list[tuple[int, np.ndarray]]:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))
