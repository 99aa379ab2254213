"""LinUCB and LinTS as candidates."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rl_train.errors import UserError
from rl_train.linear_model.ridge import LinearPolicy, Settings, Sums
from rl_train.logged.policies import Candidate, Folds, Learner, Policy
from rl_train.logged.rows import Rows


@dataclass(frozen=True)
class Linear(Candidate):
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
        return 8 * rows.num_arms * self.width(rows.features.shape[1]) ** 2

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> Policy:
        key = (Sums, self.settings.intercept, self.settings.half_life)
        sums = folds.shared(key, lambda: [self._sum(folds.rows, each) for each in folds.indexes])
        return _Served(self, functools.reduce(Sums.__add__, (sums[n] for n in numbers)), floor)

    def learner(self, rows: Rows, floor: float) -> Learner:
        return _Served(self, self._no_sums(rows), floor)

    def _no_sums(self, rows: Rows) -> Sums:
        return Sums.zeros(rows.num_arms, self.width(rows.features.shape[1]))

    def _sum(self, rows: Rows, fold: np.ndarray) -> Sums:
        sums, ages = self._no_sums(rows), len(rows) - 1 - fold
        inputs = self.settings.inputs(rows.features[fold])
        sums.add(inputs, rows.arms[fold], rows.rewards[fold], self.settings.decay**ages)
        return sums


class _Served:
    """The agent as a server plays it, which in a replay is updated after each reward."""

    def __init__(self, candidate: Linear, sums: Sums, floor: float) -> None:
        self._agent, self._settings = candidate.agent, candidate.settings
        self._sums, self._floor = sums, floor
        self._policy = LinearPolicy(self._agent, self._settings, sums)

    def chances(self, rows: Rows) -> np.ndarray:
        inputs = self._settings.inputs(rows.features)
        return self._policy.probabilities(inputs, rows.allowed, self._floor)

    def learn(self, row: Rows) -> None:
        inputs = self._settings.inputs(row.features)
        if self._settings.half_life:
            # Fading the data under a fixed prior is no low-rank change.
            self._sums.append(inputs, row.arms, row.rewards, self._settings.decay)
            self._policy = LinearPolicy(self._agent, self._settings, self._sums)
        else:
            self._policy.learn(inputs[0], row.arms[0], row.rewards[0])
