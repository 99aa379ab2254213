"""A policy's value from importance weights and a reward model (Dudík, Langford and Li, 2011)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rl_train.comparisons import tails
from rl_train.comparisons.means import Mean
from rl_train.logged.rows import Rows, is_event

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
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Terms:
    """For each row. π is the candidate, p the propensity and q the reward model."""

    weights: np.ndarray
    """π(a|x) / p"""
    rewards: np.ndarray
    direct: np.ndarray | None
    """Σₐ π(a|x) q(x, a), if π is known for all arms"""
    residuals: np.ndarray
    """r − q(x, a)"""
    instability: float = 0.0
    """The variance of weight × residual that is due to which rows π was fitted on."""
    clusters: np.ndarray | None = None
    shares: np.ndarray | None = None
    """For each arm, the mean of π(a|x) over the rows."""
    rival: "Terms | None" = None
    """What it is compared with, if not the logger."""

    @property
    def gains(self) -> np.ndarray:
        """Each row's part in the deciding difference."""
        if self.direct is not None:
            gains = self.direct + self.weights * self.residuals - self.rewards
        else:  # Self-normalising is the same as having a constant for a reward model.
            gains = (self.deciding_weights - 1) * (self.rewards - self.rewards.mean())
        return gains - self.rival.gains if self.rival else gains

    @property
    def deciding_weights(self) -> np.ndarray:
        return self.weights / ((self.weights.mean() or math.nan) if self.direct is None else 1)

    @property
    def weight_gaps(self) -> np.ndarray:
        """How much each reward counts in a difference."""
        return self.weights - (self.rival.weights if self.rival else 1)

    def difference(self, start: int = 0) -> Mean:
        """The deciding one, in the rows from `start` on."""
        clusters = None if self.clusters is None else self.clusters[start:]
        allowance = tails.allowance(self.rewards[start:], self.weight_gaps[start:])
        return Mean.of(self.gains[start:], clusters=clusters, allowance=allowance)


@dataclass(frozen=True)
class PolicyEstimate:
    value: Mean
    difference: Mean
    """From the logging policy or a baseline, paired by row."""

    def without_intervals(self) -> "PolicyEstimate":
        """For where they are known not to cover. Their ends are then NaN."""
        return PolicyEstimate(*(replace(each, error=math.nan) for each in vars(self).values()))


@dataclass(frozen=True)
class Overlap:
    effective_sample_size: float
    mean_weight: Mean
    """1 in expectation, less the candidate's chance of arms that the logger never plays."""
    largest_share: float
    """Of all the weight, on one row."""
    num_rows: int
    rows_per_match: float = 1.0
    """How many rows make one effective row, for a policy that picks any of the logger's arms."""
    of_clusters: "Overlap | None" = None
    """The same figures, with each cluster as one row."""
    cluster_events: float = 1.0
    """The share of the clusters that have a reward other than the commonest."""

    @classmethod
    def of(cls, weights: np.ndarray, rows: Rows | None = None) -> "Overlap":
        shares = weights / (weights.sum() or 1)
        size = 1 / float(shares @ shares) if shares.any() else 0.0
        found = cls(size, Mean.of(weights), float(shares.max()), len(weights))
        if rows is None:
            return found
        inverses = 1 / rows.propensities
        found = replace(found, rows_per_match=float(inverses @ inverses / inverses.sum()))
        if (clusters := rows.clusters) is None:
            return found
        present = np.bincount(clusters) > 0
        return replace(
            found,
            mean_weight=Mean.of(weights, clusters=clusters),
            of_clusters=cls.of(np.bincount(clusters, weights)[present]),
            cluster_events=float(
                np.mean(np.bincount(clusters, is_event(rows.rewards))[present] > 0)
            ),
        )


def estimate(terms: Terms) -> dict[str, PolicyEstimate]:
    """The last is the one to decide by."""
    rewards, rival, found = terms.rewards, terms.rival, {}
    own, others = _contributions(terms), _contributions(rival) if rival else {}
    both = terms.instability + (rival.instability if rival else 0)
    extras = terms.instability, both if terms.weight_gaps.any() else 0.0
    allowances = [tails.allowance(rewards, each) for each in (terms.weights, terms.weight_gaps)]
    for name, values in own.items():
        gains = values - others.get(name, others.get("snips", rewards))
        if rival and name == [*own][-1]:  # Each is then taken at its best.
            gains = values - [*others.values()][-1]
        # Or a policy that is the logger's own could be called better by its rounding errors.
        gains[np.abs(gains) < _ROUNDING * np.abs(rewards).max()] = 0
        parts = zip((values, gains), extras, allowances, strict=True)
        means = (Mean.of(x, _LINEAR_SHARE * extra, terms.clusters, a) for x, extra, a in parts)
        found[name] = PolicyEstimate(*means)
    if "dm" in found:  # The reward model's own error is not known.
        found["dm"] = found["dm"].without_intervals()
    return found


def _contributions(terms: Terms) -> dict[str, np.ndarray]:
    """Each row's to each estimator's value."""
    weights, rewards = terms.weights, terms.rewards
    mean_weight = float(weights.mean()) or math.nan
    normalised = np.mean(weights * rewards) / mean_weight
    found = {
        "ips": weights * rewards,
        # A ratio, linearised by the delta method.
        "snips": normalised + weights * (rewards - normalised) / mean_weight,
    }
    if terms.direct is not None:
        found |= {"dm": terms.direct, "dr": terms.direct + weights * terms.residuals}
    return found


def pooled_difference(terms: Terms) -> Mean:
    """The deciding difference, with the error that it has if rewards vary alike in all rows.

    When the few heavy rows happen to hold no rare reward, the estimate is off and its own standard
    error is small, both at once. This one does not depend on that luck, as in a score test.
    """
    gaps = terms.deciding_weights - (terms.rival.deciding_weights if terms.rival else 1)
    residuals = terms.rewards - terms.rewards.mean() if terms.direct is None else terms.residuals
    plain = Mean.of(terms.gains, clusters=terms.clusters)
    variance = np.mean(gaps**2) * np.mean(residuals**2) * max(plain.design_effect, 1)
    return replace(plain, error=math.sqrt(variance / len(gaps)))
