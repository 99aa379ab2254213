"""LinUCB and LinTS as candidates."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rl_train.errors import UserError
from rl_train.linear_model import solving
from rl_train.linear_model.policy import SolvedPolicy
from rl_train.linear_model.ridge import LinearPolicy, Settings, Sums
from rl_train.linear_model.shared import SharedPolicy
from rl_train.linear_model.shared_sums import SharedSums
from rl_train.logged import shared_model
from rl_train.logged.policies import Candidate, Folds, LearningPolicy, TargetPolicy, at_positions
from rl_train.logged.rows import Rows

_GROWTH = 1.25  # A shared regression is solved again when its rows have grown by this factor.
_MAX_CELLS = 2**23


@dataclass(frozen=True)
class LinearCandidate(Candidate):
    label: str
    agent: str
    settings: Settings = field(default_factory=Settings)
    source: str = ""
    """With `bindings`, what `fit` must be given for this agent: its name or gin file."""
    bindings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.label

    def width(self, num_features: int) -> int:
        if not (width := num_features + self.settings.intercept):
            raise UserError(f"{self.name} has neither a feature nor an intercept to learn from.")
        return width

    def bytes_to_fit(self, rows: Rows) -> int:
        if rows.arm_features is not None:
            return 8 * shared_model.num_inputs(rows) ** 2
        return 8 * rows.num_arms * self.width(rows.features.shape[1]) ** 2

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        def sum_folds() -> list:
            return [self._sum(folds.rows, each) for each in folds.indexes]

        key = (self.settings.intercept, self.settings.half_life)
        if folds.rows.arm_features is None:
            sums = folds.shared(key, sum_folds)
            total = functools.reduce(Sums.__add__, (sums[number] for number in numbers))
            return _Served(self, solving.policy(self.agent, self.settings, total), floor)
        sums = folds.shared(key, lambda: shared_model.FoldSums(sum_folds()))
        fit = sums.solved(self.settings, numbers)
        return _Served(self, SharedPolicy(self.agent, self.settings, fit), floor)

    def learner(self, rows: Rows, floor: float) -> LearningPolicy:
        return _Learning(self, self._no_sums(rows), floor)

    def _no_sums(self, rows: Rows) -> Sums | SharedSums:
        if rows.arm_features is not None:
            return shared_model.no_sums(rows)
        return Sums.zeros(rows.num_arms, self.width(rows.features.shape[1]))

    def _sum(self, rows: Rows, fold: np.ndarray) -> Sums | SharedSums:
        sums, own, ages = self._no_sums(rows), rows[fold], len(rows) - 1 - fold
        inputs = self.settings.inputs(own.features)
        sums.add(inputs, own.arms, own.rewards, self.settings.decay**ages, own.positions)
        return sums


class _Served:
    """The agent as a server plays it."""

    def __init__(self, candidate: LinearCandidate, policy: SolvedPolicy, floor: float) -> None:
        self._agent, self._settings = candidate.agent, candidate.settings
        self._policy, self._floor = policy, floor

    def chances(self, rows: Rows) -> np.ndarray:
        # A shared regression scores a row by way of all the arms' features.
        cells = 1 if rows.arm_features is None else max(rows.arm_features.size, 1)
        if len(rows) > (size := max(_MAX_CELLS // cells, 1)):
            return np.vstack([self.chances(rows[n : n + size]) for n in range(0, len(rows), size)])
        given = self._settings.inputs(rows.features), rows.allowed, self._floor
        if rows.positions is None:
            return self._policy.probabilities(*given)
        return at_positions(rows, functools.partial(self._policy.ranking, *given))


class _Learning(_Served):
    """In a replay it is updated after each reward, if each arm has its own regression."""

    def __init__(self, candidate: LinearCandidate, sums: Sums | SharedSums, floor: float) -> None:
        policy = solving.policy(candidate.agent, candidate.settings, sums)
        super().__init__(candidate, policy, floor)
        self._sums, self._waiting, self._learnt = sums, list[Rows](), 0

    def learn(self, row: Rows) -> None:
        if isinstance(self._policy, LinearPolicy) and not self._settings.half_life:
            self._policy.learn(self._settings.inputs(row.features)[0], row.arms[0], row.rewards[0])
            return
        # Fading the data under a fixed prior is no low-rank change, and nor is choosing priors.
        self._waiting.append(row)
        total = self._learnt + len(self._waiting)
        if isinstance(self._sums, Sums) or total >= _GROWTH * self._learnt:
            features, arms, rewards = (
                np.concatenate([getattr(each, name) for each in self._waiting])
                for name in ("features", "arms", "rewards")
            )
            self._sums.append(self._settings.inputs(features), arms, rewards, self._settings.decay)
            self._policy = solving.policy(self._agent, self._settings, self._sums)
            self._waiting, self._learnt = [], total
