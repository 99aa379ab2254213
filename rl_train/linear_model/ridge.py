"""LinUCB and LinTS in NumPy: the arithmetic of `agents/ridge.py`, from the same sums."""

import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rl_train.configuration.checks import NonNegative, Positive, checked
from rl_train.errors import UserError, did_you_mean
from rl_train.linear_model import positions as by_position
from rl_train.linear_model import tuning
from rl_train.linear_model.policy import SolvedPolicy
from rl_train.linear_model.positions import padded
from rl_train.linear_model.tuning import Auto

AGENTS = ("LinUCB", "LinTS")


@dataclass(frozen=True)
class Settings:
    """The settings of LinUCB and LinTS and their defaults, in a simulation, on a log and served."""

    alpha: NonNegative | Auto = "auto"
    prior_weight: Positive | Auto = "auto"
    intercept: bool = True
    half_life: Positive | None = None

    @classmethod
    def of(cls, agent: str, values: Mapping[str, Any]) -> "Settings":
        known = [field.name for field in fields(cls)]
        for name in values:
            if name not in known:
                hint = did_you_mean(name, known) or f" It has {', '.join(known)}."
                raise UserError(f"{agent} has no setting {name!r}.{hint}")
        types = typing.get_type_hints(cls, include_extras=True)
        return cls(**{n: checked(f"{agent}.{n}", value, types[n]) for n, value in values.items()})

    @property
    def is_auto(self) -> bool:
        return "auto" in (self.alpha, self.prior_weight)

    @property
    def decay(self) -> float:
        """What is left of a row's weight after one more row."""
        return 0.5 ** (1 / self.half_life) if self.half_life else 1.0

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """The regression's inputs, from the encoder's output [B, features]."""
        if not self.intercept:
            return features
        return np.concatenate([features, np.ones((len(features), 1))], axis=1)


@dataclass
class Sums:
    """Each arm's sums over its rows, which have the inputs x, the reward r and the weight w."""

    gram: np.ndarray
    """Σ w x xᵀ [arms, width, width], without the prior."""
    moment: np.ndarray
    """Σ w r x [arms, width]."""
    counts: np.ndarray
    """The number of rows [arms]."""
    input_sums: np.ndarray
    """Σ w x [arms, width]. Only 'auto' needs these and the next."""
    totals: np.ndarray
    """Σ w t tᵀ for t = (r, 1): [arms, 2, 2]."""
    by_position: np.ndarray
    """Σ w (x, r, 1) over the rows at each position but the first: [arms, width + 2, positions]."""

    @classmethod
    def zeros(cls, num_arms: int, width: int) -> "Sums":
        shape = (num_arms, width)
        return cls.of(np.zeros((*shape, width)), np.zeros(shape), np.zeros(num_arms, np.int64))

    @classmethod
    def of(
        cls,
        gram: np.ndarray,
        moment: np.ndarray,
        counts: np.ndarray,
        input_sums: np.ndarray | None = None,
        totals: np.ndarray | None = None,
        by_position: np.ndarray | None = None,
    ) -> "Sums":
        """Only 'auto' needs `input_sums` and `totals`, and only rankings `by_position`."""
        if by_position is None:
            by_position = np.zeros((len(counts), np.shape(moment)[-1] + 2, 0))
        return cls(
            np.asarray(gram, float),
            np.asarray(moment, float),
            np.asarray(counts, np.int64),
            np.zeros(np.shape(moment)) if input_sums is None else np.asarray(input_sums, float),
            np.zeros((*np.shape(counts), 2, 2)) if totals is None else np.asarray(totals, float),
            by_position,
        )

    def fits(self, num_arms: int, width: int) -> bool:
        """Whether the arrays have the shapes for these numbers."""
        shape = (num_arms, width)
        expected = [(*shape, width), shape, shape[:1], shape, (num_arms, 2, 2)]
        expected.append((num_arms, width + 2, self.by_position.shape[-1]))
        return [array.shape for array in vars(self).values()] == expected

    def fingerprint(self) -> Iterator[np.ndarray]:
        """Arrays that change with every row learnt, and with no change of arms."""
        for arm in self.counts.nonzero()[0]:
            yield from (self.gram[arm], self.moment[arm], self.counts[arm])

    def add_arms(self, count: int) -> None:
        for name, array in vars(self).items():
            setattr(self, name, padded(array, len(array) + count, *array.shape[1:]))

    def __add__(self, other: "Sums") -> "Sums":
        for sums in (self, other):
            sums._make_room(max(self.by_position.shape[2], other.by_position.shape[2]))
        return Sums(**{name: array + getattr(other, name) for name, array in vars(self).items()})

    def __getitem__(self, arms: list[int]) -> "Sums":
        return Sums(**{name: array[arms] for name, array in vars(self).items()})

    def add(
        self,
        inputs: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        weights: np.ndarray,
        positions: np.ndarray | None = None,
    ) -> None:
        later = by_position.targets(rewards, positions, self.by_position.shape[2] + 1)[:, 1:]
        self._make_room(later.shape[1])
        targets = np.stack([rewards, np.ones(len(rewards))], axis=1)
        for arm in np.flatnonzero(np.bincount(arms)):
            rows = np.flatnonzero(arms == arm)
            own = inputs[rows]
            weighted = own.T * weights[rows]
            self.gram[arm] += weighted @ own
            self.moment[arm] += weighted @ rewards[rows]
            self.counts[arm] += len(own)
            self.input_sums[arm] += weighted.sum(axis=1)
            if later.size:
                both = np.concatenate([weighted, targets[rows].T * weights[rows]])
                self.by_position[arm] += both @ later[rows]
            with np.errstate(over="ignore"):  # A model that needs the squares checks them.
                self.totals[arm] += (targets[rows].T * weights[rows]) @ targets[rows]

    def append(
        self,
        inputs: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        decay: float,
        positions: np.ndarray | None = None,
    ) -> None:
        """Takes in the newest rows, in time order, and fades what came before."""
        for array in (self.gram, self.moment, self.input_sums, self.totals, self.by_position):
            array *= decay ** len(arms)
        self.add(inputs, arms, rewards, decay ** np.arange(len(arms))[::-1], positions)

    def _make_room(self, num_positions: int) -> None:
        if num_positions > self.by_position.shape[2]:
            self.by_position = padded(self.by_position, *self.by_position.shape[:2], num_positions)


class LinearPolicy(SolvedPolicy):
    """An agent with a regression for each arm.

    `prior_weight` and `alpha` are the numbers in force. With 'auto', `alpha` is that of an arm
    that has been tried enough.
    """

    def __init__(self, agent: str, settings: Settings, sums: Sums) -> None:
        self.settings = settings
        self.samples = agent == "LinTS" and settings.alpha != 0
        self._agent, self._sums = agent, sums
        self._priors = tuning.prior_weights(settings.prior_weight)
        self._regressions: dict[int, _Regression] = {}
        if settings.is_auto:
            self._totals = sums.totals.copy()
            moments = np.stack([sums.moment, sums.input_sums], axis=2)
            self._residuals, self._volumes = tuning.evidence_terms(
                sums.gram, moments, self._totals.sum(axis=0), self._priors
            )
        self._choose()

    def scores(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        num_arms, width = self._weights.shape
        projected = inputs @ self._root.reshape(num_arms * width, width).T
        projected = projected.reshape(len(inputs), num_arms, width)
        widths = np.sqrt(np.einsum("baw,baw->ba", projected, projected))
        return inputs @ self._weights.T + self._level, self._alphas * widths

    def _comparable(self, bounds: np.ndarray) -> np.ndarray:
        return tuning.ranks(bounds, self._level, self._noise) if self.settings.is_auto else bounds

    def learn(self, x: np.ndarray, arm: int, reward: float) -> None:
        """One more row without forgetting. The sums that it was made from must stay as they are."""
        if not self.settings.is_auto:
            self._regression(0).learn(x, arm, reward)
            return
        for choice in range(len(self._priors)):
            errors, shrink = self._regression(choice).learn(x, arm, reward)
            self._residuals[choice] += shrink * errors[:, None] * errors
            self._volumes[choice] -= np.log(shrink)
        self._totals[arm] += np.outer((reward, 1), (reward, 1))
        self._choose()

    def _regression(self, choice: int) -> "_Regression":
        if choice not in self._regressions:
            self._regressions[choice] = _Regression(self._sums, self._priors[choice])
        return self._regressions[choice]

    def _choose(self) -> None:
        if self.settings.is_auto:
            totals = self._totals.sum(axis=0)
            tuned = tuning.tune(self._priors, totals, self._residuals, self._volumes)
            choice, self._level, self._noise = int(tuned.choice), tuned.level, tuned.noise
            self._weights = tuned.centred(*self._regression(choice).weights)
        else:
            choice, self._level, self._noise = 0, 0.0, 1.0
            self._weights = self._regression(choice).weights[0]
        self._root = self._regression(choice).root
        self.prior_weight = float(self._priors[choice])
        if self.settings.alpha == "auto":
            self.alpha = float(tuning.ALPHAS[self._agent] * self._noise)
            self._alphas = self.alpha * tuning.widening(self._totals, self._noise)
        else:
            self.alpha = self._alphas = self.settings.alpha


class _Regression:
    """For one prior weight: a square root of each arm's A⁻¹, and `weights` [2, arms, width] that
    predict the reward and a constant 1.
    """

    def __init__(self, sums: Sums, prior_weight: float) -> None:
        self.root = np.linalg.inv(tuning.factor(sums.gram, prior_weight))
        self.weights = np.stack([self._solve(sums.moment), self._solve(sums.input_sums)])

    def learn(self, x: np.ndarray, arm: int, reward: float) -> tuple[np.ndarray, float]:
        """Potter's square-root update. Returns both predictions' errors, and 1 / (1 + xᵀA⁻¹x)."""
        projected = self.root[arm] @ x
        shrink = 1 / (1 + projected @ projected)
        gain = shrink * (projected @ self.root[arm])
        errors = np.array([reward - self.weights[0, arm] @ x, 1 - self.weights[1, arm] @ x])
        self.root[arm] -= projected[:, None] * (gain / (1 + np.sqrt(shrink)))
        self.weights[:, arm] += gain * errors[:, None]
        return errors, shrink

    def _solve(self, moment: np.ndarray) -> np.ndarray:
        return np.einsum("aij,ai->aj", self.root, np.einsum("aij,aj->ai", self.root, moment))
