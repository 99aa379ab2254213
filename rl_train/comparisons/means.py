"""A mean and its interval."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rl_train.comparisons import tails


@dataclass(frozen=True)
class Mean:
    value: float
    error: float
    """The standard error."""
    count: float
    """Of the rows, or the effective number of their clusters."""
    design_effect: float = 1.0
    """By how many times the clusters raise the variance."""
    allowance: float = 0.0
    """What an interval adds on each side for heavy tails."""
    skew: float = 0.0
    """The skewness of the mean itself."""

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        extra_variance: float = 0.0,
        clusters: np.ndarray | None = None,
        allowance: float = 0.0,
    ) -> "Mean":
        """With clusters, the error is the bias-reduced sandwich (Bell and McCaffrey, 2002)."""
        mean, variance, count = float(values.mean()), float(values.var(ddof=1)), len(values)
        if clusters is None:
            return cls(mean, math.sqrt((variance + extra_variance) / count), count, 1.0, allowance)
        shares, sums = np.bincount(clusters) / count, np.bincount(clusters, values - mean)
        joint = float(np.sum(sums**2 / (1 - shares))) / count if shares.max() < 1 else math.inf
        # A few large clusters leave few degrees of freedom, however many small ones there are.
        effective = max(1 / float(shares @ shares), 2)
        effect = joint / variance if variance else 1.0
        return cls(mean, math.sqrt((joint + extra_variance) / count), effective, effect, allowance)

    @classmethod
    def of_rewards(cls, rewards: np.ndarray, clusters: np.ndarray | None) -> "Mean":
        return cls.of(rewards, 0.0, clusters, tails.allowance(rewards, np.ones(len(rewards))))

    @classmethod
    def of_returns(cls, returns: np.ndarray) -> "Mean":
        """Of episodes, which are few. One alone gives no interval."""
        if len(returns) < 2:
            return cls(float(returns[0]), math.nan, 1)
        mean = cls.of(returns)
        scores = (returns - mean.value) / (returns.std() or 1)
        return replace(mean, skew=float(np.mean(scores**3)) / math.sqrt(len(returns)))

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """At 95%, or by Bonferroni's correction so that this many hold together at 95%."""
        errors = -float(special.stdtrit(self.count - 1, 0.025 / comparisons))
        margin = errors * self.error + self.allowance
        # Johnson's (1978) correction, for the side of the long tail alone. It is half as large
        # again, since a sample that has missed the tail also shows too little skewness.
        reach = self.skew and 1.5 * self.skew * self.error * (2 * errors**2 + 1) / 6
        return self.value - margin + min(reach, 0), self.value + margin + max(reach, 0)
