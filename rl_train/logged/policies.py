"""What `evaluate` asks of a candidate, and the two baselines."""

import abc
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rl_train.bandit_model import probabilities
from rl_train.bandit_model.ranking import Ranking
from rl_train.logged.rows import Rows, is_event

_PRIOR_EVENTS = 5


class TargetPolicy(Protocol):
    def chances(self, rows: Rows) -> np.ndarray:
        """[rows, arms]. In a ranking, the chances at the row's position."""


class LearningPolicy(TargetPolicy, Protocol):
    def learn(self, row: Rows) -> None: ...


class Folds:
    """A log's rows as `fit` would learn them, split for cross-fitting."""

    def __init__(self, rows: Rows, indexes: list[np.ndarray]) -> None:
        self.rows, self.indexes = rows, indexes
        self._latest: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Keeps the latest result, so that a sweep of alpha, say, sums the rows only once."""
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = compute()
        return self._latest[key]


@dataclass(frozen=True)
class BlindSpot:
    """The rows in which a candidate is known to play an arm that the log says nothing about."""

    share: float
    sentence: str
    gains: tuple[float, float]
    """The least and the most that it could gain on the logger in such a row."""
    is_by_chance: bool
    """Whether a longer log would have those arms."""


class Candidate(abc.ABC):
    learns = True
    """Whether its policy depends on the rewards that it is fitted on."""
    knows_all_chances = True
    """If not, its `chances` hold only the logged arm's, and no reward model can judge it."""
    blind_spot: BlindSpot | None = None

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        """Its policy, from the rows of these folds and no others."""

    def learner(self, rows: Rows, floor: float) -> LearningPolicy | None:
        """What a replay starts from, if it has one. `rows` are given only for their shape."""
        return None

    def bytes_to_fit(self, rows: Rows) -> int:
        """The size of what it learns from one fold."""
        return 0


class UniformCandidate(Candidate):
    name, learns = "Uniform", False

    def __init__(self, name: str = name) -> None:
        self.name = name

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        return self

    def learner(self, rows: Rows, floor: float) -> LearningPolicy:
        return self

    def chances(self, rows: Rows) -> np.ndarray:
        return probabilities.uniform(rows.allowed)

    def learn(self, row: Rows) -> None:
        pass


class BestArm(Candidate):
    """Always the arm that did best, or where that is not on offer, the best of those that are."""

    name = "BestArm"

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        whole, own = folds.rows, np.concatenate([folds.indexes[number] for number in numbers])
        rewards, weights = whole.rewards[own], 1 / whole.propensities[own]
        places = np.zeros(len(own), int) if whole.positions is None else whole.positions[own]
        usual = (np.bincount(places, rewards) / np.bincount(places).clip(1))[places]
        totals, squares, earned = (
            np.bincount(whole.arms[own], values, whole.num_arms)
            for values in (weights, weights**2, weights * (rewards - usual))
        )
        # Each weighted mean is drawn towards that of all rows, by as many rows as hold a few
        # clicks, and loses a standard error. An arm that was lucky in a few rows then does not win.
        prior = _PRIOR_EVENTS * len(own) / max(is_event(rewards).sum(), 1)
        with np.errstate(invalid="ignore"):
            sizes = totals**2 / squares
            scores = earned / totals * sizes / (sizes + prior)
            scores -= rewards.std() / np.sqrt(sizes + prior)
        return _BestFirst(np.where(totals > 0, scores, np.finfo(float).min))


class _BestFirst:
    def __init__(self, scores: np.ndarray) -> None:
        self._scores = scores[None]

    def chances(self, rows: Rows) -> np.ndarray:
        first = probabilities.greedy(self._scores, allowed := rows.allowed)
        if rows.positions is None:
            return first
        return at_positions(rows, lambda length: Ranking(first, self._scores, allowed, 0, length))


def at_positions(rows: Rows, rank: Callable[[int], Ranking]) -> np.ndarray:
    """Each arm's chance at each row's position, in the rankings that `rank` makes of a length."""
    assert rows.positions is not None
    rankings = rank(int(rows.positions.max()) + 1)
    return rankings.chances(np.arange(rows.num_arms)[None], rows.positions[:, None])
