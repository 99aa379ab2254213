"""A policy's value from importance weights and a reward model (Dudík, Langford and Li, 2011)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

NAMES = {
    "ips": "IPS",
    "snips": "Self-normalised IPS",
    "dm": "Direct method",
    "dr": "Doubly robust",
}

# A fold's rewards also shape the policies that the other folds evaluate, so the folds' errors are
# correlated. The covariance comes from the part of a policy's instability that is linear in its
# training rewards, and for a choice by threshold that part is at most 2/π.
_LINEAR_SHARE = 2 / math.pi


@dataclass(frozen=True)
class Terms:
    """For each row. π is the candidate, p the propensity and q the reward model."""

    weights: np.ndarray
    """π(a|x) / p"""
    rewards: np.ndarray
    direct: np.ndarray
    """Σₐ π(a|x) q(x, a)"""
    residuals: np.ndarray
    """r − q(x, a)"""
    instability: float = 0.0
    """The variance of weight × residual that is due to which rows π was fitted on."""


@dataclass(frozen=True)
class Mean:
    value: float
    error: float
    """The standard error."""
    count: int

    @classmethod
    def of(cls, values: np.ndarray, extra_variance: float = 0.0) -> "Mean":
        variance = float(values.var(ddof=1)) + extra_variance
        return cls(float(values.mean()), math.sqrt(variance / len(values)), len(values))

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """At 95%, or by Bonferroni's correction so that this many hold together at 95%."""
        margin = self.error * float(stats.t.isf(0.025 / comparisons, self.count - 1))
        return self.value - margin, self.value + margin


@dataclass(frozen=True)
class Estimate:
    value: Mean
    difference: Mean
    """From the logging policy, paired by row."""


@dataclass(frozen=True)
class Overlap:
    effective_sample_size: float
    mean_weight: Mean
    """1 in expectation, less the candidate's chance of arms that the logger never plays."""
    largest_share: float
    """Of all the weight, on one row."""

    @classmethod
    def of(cls, weights: np.ndarray) -> "Overlap":
        if not (total := float(weights.sum())):
            return cls(0.0, Mean.of(weights), 0.0)
        shares = weights / total
        return cls(1 / float(shares @ shares), Mean.of(weights), float(shares.max()))


def estimate(terms: Terms) -> dict[str, Estimate]:
    weights, rewards = terms.weights, terms.rewards
    mean_weight = float(weights.mean()) or math.nan
    normalised = np.mean(weights * rewards) / mean_weight
    shared = _LINEAR_SHARE * terms.instability
    contributions = {
        "ips": (weights * rewards, shared),
        # A ratio, linearised by the delta method.
        "snips": (normalised + weights * (rewards - normalised) / mean_weight, shared),
        "dm": (terms.direct, 0.0),
        "dr": (terms.direct + weights * terms.residuals, shared),
    }
    return {
        name: Estimate(Mean.of(values, extra), Mean.of(values - rewards, extra))
        for name, (values, extra) in contributions.items()
    }


def pooled_difference(terms: Terms) -> Mean:
    """The doubly robust difference, with the error that it has if rewards vary alike in all rows.

    When the few heavy rows happen to hold no rare reward, the estimate is off and its own standard
    error is small, both at once. This one does not depend on that luck, as in a score test.
    """
    values = terms.direct + terms.weights * terms.residuals - terms.rewards
    variance = float(np.mean((terms.weights - 1) ** 2) * np.mean(terms.residuals**2))
    return Mean(float(values.mean()), math.sqrt(variance / len(values)), len(values))
