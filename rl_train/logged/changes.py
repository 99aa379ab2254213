"""What a candidate would change: how often it would play each arm, and what it would earn there."""

from dataclasses import dataclass, replace

import numpy as np

from rl_train.logged.rows import Rows

MIN_EFFECTIVE_ROWS = 10
"""A candidate's reward on an arm is not given from fewer."""


@dataclass(frozen=True)
class ArmFigures:
    """Sums for each arm, or for groups of arms, of one policy's weights w and rewards r."""

    shares: np.ndarray
    weights: np.ndarray
    """Σ w"""
    squares: np.ndarray
    """Σ w²"""
    earned: np.ndarray
    """Σ w r"""
    least_rows: float

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray, shares: np.ndarray | None = None) -> "ArmFigures":
        """Without `shares`, they are estimated from the weights."""
        totals, squares, earned = (
            np.bincount(rows.arms, values, rows.num_arms)
            for values in (weights, weights**2, weights * rows.rewards)
        )
        if shares is None:
            shares = totals / (totals.sum() or 1)
        return cls(shares, totals, squares, earned, MIN_EFFECTIVE_ROWS)

    @classmethod
    def of_logger(cls, rows: Rows) -> "ArmFigures":
        """Its rewards are facts, however few the rows."""
        return replace(cls.of(rows, np.ones(len(rows))), least_rows=1)

    @property
    def effective_rows(self) -> np.ndarray:
        return self.weights**2 / np.where(self.squares > 0, self.squares, 1)

    @property
    def rewards(self) -> np.ndarray:
        """The mean where the policy plays the arm, or NaN if too few rows show it."""
        is_known = self.effective_rows >= self.least_rows * (1 - 1e-9)
        return self.earned / np.where(is_known, self.weights, np.nan)

    def among(self, arms: np.ndarray) -> "ArmFigures":
        """These arms, and then all the others as one, if there are any."""
        others = np.setdiff1d(np.arange(len(self.shares)), arms)
        shares, weights, squares, earned = (
            np.append(each[arms], each[others].sum()) if len(others) else each[arms]
            for each in (self.shares, self.weights, self.squares, self.earned)
        )
        return ArmFigures(shares, weights, squares, earned, self.least_rows)


def most_changed(logger: ArmFigures, candidate: ArmFigures, count: int) -> np.ndarray:
    """The arms whose shares move most, from the greatest gain to the greatest loss."""
    gains = np.round(candidate.shares - logger.shares, 12)
    # One more is shown rather than a group of one.
    count += len(gains) == count + 1
    arms = np.lexsort((-logger.shares, -np.abs(gains)))[:count]
    return arms[np.argsort(-gains[arms], kind="stable")]
