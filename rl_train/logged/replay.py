"""Evaluates an agent as a learner, by rejection sampling (Li, Chu, Langford and Wang, 2011).

With c the smallest propensity, a row is offered with chance c / p, which makes the offered rows a
uniform policy's log. The agent keeps a row if it picks the row's arm, and learns from it. The rows
kept then have the law of a run of its own, and each row is kept with chance c.
"""

import math
from dataclasses import dataclass

import numpy as np

from rl_train.linear_model import probabilities
from rl_train.linear_model.ridge import LinearPolicy, Sums
from rl_train.logged import verdicts
from rl_train.logged.candidates import UNIFORM, Candidate
from rl_train.logged.estimators import Mean
from rl_train.logged.log import Rows


@dataclass(frozen=True)
class Replay:
    rewards: np.ndarray
    """Of the rows kept, in order."""
    rows_read: int
    obstacle: str
    """Why this says nothing of the agent; empty if it does."""

    @property
    def share_kept(self) -> float:
        return len(self.rewards) / self.rows_read

    @property
    def mean(self) -> Mean | None:
        return None if self.obstacle else Mean.of(self.rewards)


def replay(
    rows: Rows, candidate: Candidate, floor: float, max_steps: int, random: np.random.Generator
) -> Replay:
    smallest = float(rows.propensities.min())
    offered = np.flatnonzero(random.random(len(rows)) * rows.propensities < smallest)
    learner = _Learner(candidate, rows, floor)
    kept: list[int] = []
    position, block = 0, min(2 * rows.allowed.shape[1], 64)
    while position < len(offered) and len(kept) < max_steps:
        # The agent changes only at a kept row, so the rows up to that one are scored together.
        indexes = offered[position : position + block]
        ahead = rows[indexes]
        chances = learner.probabilities(ahead)[np.arange(len(ahead)), ahead.arms]
        matches = np.flatnonzero(random.random(len(ahead)) < chances)
        if matches.size:
            kept.append(indexes[matches[0]])
            learner.learn(ahead[matches[0] : matches[0] + 1])
        position += matches[0] + 1 if matches.size else block
    read = int(kept[-1]) + 1 if len(kept) == max_steps else len(rows)
    obstacle = _obstacle(len(kept), read, smallest, verdicts.event_rate(rows.rewards))
    return Replay(rows.rewards[kept], read, obstacle)


def _obstacle(kept: int, read: int, smallest: float, events: float) -> str:
    expected = smallest * read
    if expected - kept > max(0.02 * expected, 3.5 * math.sqrt(expected * (1 - smallest))):
        return "it picks arms that the logger never would"
    if kept < verdicts.MIN_EFFECTIVE_ROWS or kept * events < verdicts.MIN_EVENTS:
        return "too few rows kept"
    return ""


class _Learner:
    """The agent from its first step, as it would be served with an update after each reward."""

    def __init__(self, candidate: Candidate, rows: Rows, floor: float) -> None:
        self._agent, self._settings, self._floor = candidate.agent, candidate.settings, floor
        if self._agent != UNIFORM:
            self._sums = Sums.zeros(rows.allowed.shape[1], candidate.width(rows.features.shape[1]))
            self._policy = LinearPolicy(self._agent, self._settings, self._sums)

    def probabilities(self, rows: Rows) -> np.ndarray:
        if self._agent == UNIFORM:
            return probabilities.uniform(rows.allowed)
        inputs = self._settings.inputs(rows.features)
        return self._policy.probabilities(inputs, rows.allowed, self._floor)

    def learn(self, row: Rows) -> None:
        if self._agent == UNIFORM:
            return
        inputs = self._settings.inputs(row.features)
        if self._settings.half_life:
            # Fading the data under a fixed prior is no low-rank change.
            self._sums.append(inputs, row.arms, row.rewards, self._settings.decay)
            self._policy = LinearPolicy(self._agent, self._settings, self._sums)
        else:
            self._policy.learn(inputs[0], row.arms[0], row.rewards[0])
