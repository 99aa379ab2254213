"""Evaluates an agent as a learner, by rejection sampling (Li, Chu, Langford and Wang, 2011).

With c the smallest propensity, a row is offered with chance c / p, which makes the offered rows a
uniform policy's log. The agent keeps a row if it picks the row's arm, and learns from it. The rows
kept then have the law of a run of its own, and each row is kept with chance c.
"""

import math
from dataclasses import dataclass

import numpy as np

from rl_train.comparisons.means import Mean
from rl_train.logged import verdicts
from rl_train.logged.policies import Candidate
from rl_train.logged.rows import Rows


@dataclass(frozen=True)
class ReplayResult:
    rewards: np.ndarray
    """Of the rows kept, in order."""
    rows_read: int
    obstacle: str
    """Why this says nothing of the agent; empty if it does."""
    clusters: np.ndarray | None = None

    @property
    def share_kept(self) -> float:
        return len(self.rewards) / self.rows_read

    @property
    def mean(self) -> Mean | None:
        return None if self.obstacle else self.mean_from(0)

    def mean_from(self, start: int) -> Mean:
        clusters = None if self.clusters is None else self.clusters[start:]
        return Mean.of_rewards(self.rewards[start:], clusters)


def replay(
    rows: Rows, candidate: Candidate, floor: float, max_steps: int, random: np.random.Generator
) -> ReplayResult | None:
    """None for a candidate that is no learner."""
    if (learner := candidate.learner(rows, floor)) is None:
        return None
    smallest = float(rows.propensities.min())
    offered = np.flatnonzero(random.random(len(rows)) * rows.propensities < smallest)
    kept: list[int] = []
    position, block = 0, min(2 * rows.num_arms, 64)
    while position < len(offered) and len(kept) < max_steps:
        # The agent changes only at a kept row, so the rows up to that one are scored together.
        indexes = offered[position : position + block]
        ahead = rows[indexes]
        chances = learner.chances(ahead)[np.arange(len(ahead)), ahead.arms]
        matches = np.flatnonzero(random.random(len(ahead)) < chances)
        if matches.size:
            kept.append(indexes[matches[0]])
            learner.learn(ahead[matches[0] : matches[0] + 1])
        position += matches[0] + 1 if matches.size else block
    read = int(kept[-1]) + 1 if len(kept) == max_steps else len(rows)
    obstacle = _obstacle(len(kept), read, smallest, verdicts.event_rate(rows.rewards))
    clusters = rows.clusters_of(np.array(kept, np.intp))
    if clusters is not None and len(np.unique(clusters)) < verdicts.MIN_CLUSTERS:
        obstacle = obstacle or "too few clusters"
    return ReplayResult(rows.rewards[kept], read, obstacle, clusters)


def _obstacle(kept: int, read: int, smallest: float, events: float) -> str:
    expected = smallest * read
    if expected - kept > max(0.02 * expected, 3.5 * math.sqrt(expected * (1 - smallest))):
        return "it picks arms that the logger never would"
    if kept < verdicts.MIN_EFFECTIVE_ROWS or kept * events < verdicts.MIN_EVENTS:
        return "too few rows kept"
    return ""
