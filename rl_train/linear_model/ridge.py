"""LinUCB and LinTS in NumPy: the arithmetic of `agents/ridge.py`, from the same sums."""

import typing
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rl_train.configuration.checks import NonNegative, Positive, checked
from rl_train.errors import UserError, did_you_mean
from rl_train.linear_model import probabilities

LARGEST_INPUT = 1e100
"""Past it, sums of squares could overflow."""

AGENTS = ("LinUCB", "LinTS")


@dataclass(frozen=True)
class Settings:
    """Those of `LinearAgent`, which cannot be imported without TensorFlow."""

    alpha: NonNegative = 1.0
    prior_weight: Positive = 1.0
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
    """Σ w x xᵀ [arms, width, width] without the prior, Σ w r x [arms, width], and rows [arms]."""

    gram: np.ndarray
    moment: np.ndarray
    counts: np.ndarray

    @classmethod
    def zeros(cls, num_arms: int, width: int) -> "Sums":
        shape = (num_arms, width)
        return cls(np.zeros((*shape, width)), np.zeros(shape), np.zeros(num_arms, np.int64))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.gram + other.gram, self.moment + other.moment, self.counts + other.counts)

    def __getitem__(self, arms: list[int]) -> "Sums":
        return Sums(self.gram[arms], self.moment[arms], self.counts[arms])

    def add(
        self, inputs: np.ndarray, arms: np.ndarray, rewards: np.ndarray, weights: np.ndarray
    ) -> None:
        for arm in np.unique(arms):
            rows = arms == arm
            own = inputs[rows]
            weighted = own.T * weights[rows]
            self.gram[arm] += weighted @ own
            self.moment[arm] += weighted @ rewards[rows]
            self.counts[arm] += len(own)

    def append(
        self, inputs: np.ndarray, arms: np.ndarray, rewards: np.ndarray, decay: float
    ) -> None:
        """Takes in the newest rows, in time order, and fades what came before."""
        self.gram *= decay ** len(arms)
        self.moment *= decay ** len(arms)
        self.add(inputs, arms, rewards, decay ** np.arange(len(arms))[::-1])


class LinearPolicy:
    """An agent with its regression solved. `inputs` are [B, width], and results [B, arms]."""

    def __init__(self, agent: str, settings: Settings, sums: Sums) -> None:
        self.settings = settings
        self.samples = agent == "LinTS" and settings.alpha > 0
        matrix = sums.gram.copy()
        diagonal = np.einsum("aii->ai", matrix)
        # The relative term is the sums' own rounding error, as in `Ridge._solve`.
        diagonal[:] = diagonal * (1 + 1e-14) + settings.prior_weight
        self._root = np.linalg.inv(np.linalg.cholesky(matrix))
        projected = np.einsum("aij,aj->ai", self._root, sums.moment)
        self._weights = np.einsum("aij,ai->aj", self._root, projected)

    def scores(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's expected reward xᵀθ, and its exploration term α √(xᵀA⁻¹x)."""
        num_arms, width = self._weights.shape
        projected = inputs @ self._root.reshape(num_arms * width, width).T
        projected = projected.reshape(len(inputs), num_arms, width)
        widths = np.sqrt(np.einsum("baw,baw->ba", projected, projected))
        return inputs @ self._weights.T, self.settings.alpha * widths

    def probabilities(self, inputs: np.ndarray, allowed: np.ndarray, floor: float) -> np.ndarray:
        if np.abs(inputs).max(initial=0) > LARGEST_INPUT:
            raise UserError("A feature is too large for this model.")
        means, spreads = self.scores(inputs)
        if self.samples:
            chances = probabilities.thompson(means, spreads, allowed)
        else:
            chances = probabilities.greedy(means + spreads, allowed)
        return (1 - floor) * chances + floor * probabilities.uniform(allowed)

    def learn(self, x: np.ndarray, arm: int, reward: float) -> None:
        """One more row without forgetting, by Potter's square-root update."""
        projected = self._root[arm] @ x
        shrink = 1 / (1 + projected @ projected)
        gain = shrink * (projected @ self._root[arm])
        self._root[arm] -= np.outer(projected, gain / (1 + np.sqrt(shrink)))
        self._weights[arm] += gain * (reward - self._weights[arm] @ x)
