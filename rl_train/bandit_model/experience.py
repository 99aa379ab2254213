"""What a model keeps of its rows, so that neither the logger's aim nor a wild reward misleads it.

A linear model is never quite right. If the logger gave an arm mostly to people who earn more than a
line can show, the arm gets the credit. Weighting each row by its inverse propensity removes that
bias but adds variance, so sums are kept both ways, and are blended when the model is solved.
"""

import copy
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from rl_train.bandit_model.positions import padded
from rl_train.bandit_model.ridge import Sums
from rl_train.bandit_model.shared_sums import SharedSums

S = TypeVar("S", Sums, SharedSums)

MAX_WEIGHT = 20.0
"""Of a row, where one of a uniform log has 1."""

_BIAS = 0.25  # What a targeted log is taken to hide, in standard deviations of the noise.
_NOT_BLENDED = ("counts", "priors")
_ROUNDING = 0.02  # A uniform log's 1/3 may be written as 0.33.
_EXTREMES, _ROWS_PER_EXTREME, _REACH = 4, 25, 2.0


def weights_of(propensities: np.ndarray, num_arms: int) -> np.ndarray:
    """A row whose propensity is NaN is taken to come from a uniform logger."""
    weights = np.minimum(1 / (num_arms * propensities), MAX_WEIGHT)
    return np.where(np.abs(weights - 1) > _ROUNDING, weights, 1.0)


def weighted_share(excess: np.ndarray, parameters: int, rows: np.ndarray | int) -> np.ndarray:
    """How far weights should count, if their design effect D is 1 + `excess`.

    A share λ of the weighted sums multiplies the variance, parameters / rows, by 1 + λ² (D − 1).
    The share is near 1 while that costs less than the bias would. Past that it falls fast, since
    part of a correction is of little use.
    """
    return 1 / (1 + (excess * parameters / (rows * _BIAS**2)) ** 2)


@dataclass
class RewardRange:
    """A reward is learnt as at most three times as far out as the fourth most extreme one."""

    extremes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The lowest few rewards so far and the highest few, in order."""
    count: int = 0

    def include(self, rewards: np.ndarray) -> None:
        both = np.sort(np.concatenate([self.extremes, rewards]))
        self.extremes = np.delete(both, slice(_EXTREMES, max(len(both) - _EXTREMES, 0)))
        self.count += len(rewards)

    def limits(self) -> tuple[float, float]:
        # A short log has no rewards to spare, and nor has one with just two or three clicks.
        for rank in range(min(_EXTREMES - 1, self.count // _ROWS_PER_EXTREME), 0, -1):
            if (low := self.extremes[rank]) < (high := self.extremes[-1 - rank]):
                return float(low - _REACH * (high - low)), float(high + _REACH * (high - low))
        return -np.inf, np.inf


@dataclass
class Experience(Generic[S]):
    plain: S
    weighted: S | None = None
    """None as long as every row's weight has been 1."""
    squares: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """[arms]: the sum of the squared weights, if there is `weighted`."""
    origin: float = 0.0
    """Taken from each reward, so that a large offset does not drown their variance."""

    @property
    def both(self) -> list[S]:
        return [self.plain] if self.weighted is None else [self.plain, self.weighted]

    def add(
        self,
        inputs: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        fading: np.ndarray,
        weights: np.ndarray | None = None,
        positions: np.ndarray | None = None,
        shown: np.ndarray | None = None,
    ) -> None:
        """`fading` is what a half-life leaves of each row, and `weights` are from `weights_of`."""
        weights = np.ones(len(arms)) if weights is None else weights
        rewards = rewards - self.origin
        if (weights != 1).any():
            self._begin_weighting()
        self.plain.add(inputs, arms, rewards, fading, positions, shown)
        if self.weighted is not None:
            self.weighted.add(inputs, arms, rewards, fading * weights, positions, shown)
            self.squares += np.bincount(arms, fading * weights**2, len(self.squares))

    def append(
        self,
        inputs: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        decay: float = 1.0,
        weights: np.ndarray | None = None,
        positions: np.ndarray | None = None,
        shown: np.ndarray | None = None,
    ) -> None:
        """Takes in the newest rows, in time order, and fades what came before."""
        vars(self).update(vars(self.faded(decay ** len(arms))))
        fading = decay ** np.arange(len(arms))[::-1]
        self.add(inputs, arms, rewards, fading, weights, positions, shown)

    def add_arms(self, count: int) -> None:
        for sums in self.both:
            sums.add_arms(count)
        if self.weighted is not None:
            self.squares = padded(self.squares, len(self.squares) + count)

    def faded(self, factor: float) -> "Experience[S]":
        if factor == 1:
            return self
        weighted = None if self.weighted is None else self.weighted.scaled(factor)
        return Experience(self.plain.scaled(factor), weighted, self.squares * factor, self.origin)

    def __add__(self, other: "Experience[S]") -> "Experience[S]":
        if self.weighted is None and other.weighted is None:
            return Experience(self.plain + other.plain, origin=self.origin)
        weighted = self._begin_weighting() + other._begin_weighting()
        return Experience(
            self.plain + other.plain, weighted, self.squares + other.squares, self.origin
        )

    def balanced(self) -> S:
        """The blend of both, scaled to the rows that it is worth."""
        if self.weighted is None:
            return self.plain
        each = (self.plain.arm_weights, self.weighted.arm_weights, self.squares)
        rows, total, squares = (self.plain.by_regression(sums) + 1e-100 for sums in each)
        excess = np.maximum(squares / total * rows / total - 1, 0)
        share = weighted_share(excess, self.plain.num_parameters, rows)
        worth = 1 / (1 + share**2 * excess)
        blend = self.plain.scaled(worth * (1 - share))
        blend += self.weighted.scaled(worth * share * rows / total)
        # Prior weights that were chosen for this blend are kept with the plain sums.
        kept = {name: array for name, array in vars(self.plain).items() if name in _NOT_BLENDED}
        return replace(blend, **kept)

    def _begin_weighting(self) -> S:
        if self.weighted is None:
            self.weighted, self.squares = copy.deepcopy(self.plain), self.plain.arm_weights.copy()
        return self.weighted
