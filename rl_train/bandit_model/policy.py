"""A served policy: a reward model, and the rule that turns its predictions into exact chances.

A served model learns only between batches, so a bonus for being unknown would give one arm all the
traffic until the next update. Here the leader is the arm with the highest *lower* bound. The agent,
LinUCB or LinTS, says what it would like to try instead, and of each wish it is granted a share that
falls as the inverse of the gap between the lower bounds, as in SquareCB (Foster and Rakhlin, 2020).
The leader gets the rest. The constants are in units of the rewards' noise.
"""

import abc

import numpy as np

from rl_train.bandit_model import probabilities
from rl_train.bandit_model.ranking import Ranking
from rl_train.errors import UserError

LARGEST_INPUT = 1e100
"""Past it, sums of squares could overflow."""
TRIAL_SHARE = 0.025
"""Of the decisions, for all the arms together that are too little known to be trusted with more."""

_GAP_WEIGHT = 60.0  # An arm whose lower bound is behind by 1/60 is granted half of its wish.
# Clicks and sales are skewed, so one lucky row can lie many errors above the mean. As in
# Bernstein's bound, an arm also loses this much divided by its rows, unless others have as few.
_SKEW, _AS_FEW = 15.0, 4.0


class RewardModel(abc.ABC):
    """`inputs` are [B, width] or [width], and results [B, arms] or [arms]."""

    caution: int
    """A lower bound lies this many widths below the mean, or one more standard error than that."""
    noise: float
    """The standard deviation of a reward."""
    alphas: float | np.ndarray
    """The agent's α, for all arms or for each."""
    rows: np.ndarray
    """[arms]: how many rows speak for each."""
    errors: np.ndarray
    """[arms]: the standard error of each one's mean reward."""

    @abc.abstractmethod
    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's expected reward xᵀθ, and its width √(xᵀA⁻¹x)."""

    def flattery(self, inputs: np.ndarray) -> float | np.ndarray:
        """How much of each expected reward comes from a prior that lies above the rewards."""
        return 0.0

    def scores(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's expected reward, and the agent's exploration term."""
        means, widths = self.predict(inputs)
        return means, self.alphas * widths


class Policy:
    def __init__(self, rewards: RewardModel, samples: bool) -> None:
        """`samples` says that the agent is Thompson sampling."""
        self.rewards, self._samples = rewards, samples
        scarcity = np.maximum(1 / (rewards.rows + 1) - _AS_FEW / (rewards.rows.max() + 1), 0)
        self._handicaps = _SKEW * rewards.noise * scarcity
        self._least_doubts = (rewards.caution + 1) * rewards.errors
        self._width_unit = rewards.caution * rewards.noise
        # While even the best-known arm has few rows, a gap between bounds says little.
        self._unit = rewards.noise / min(_GAP_WEIGHT, (rewards.rows.max() + 1) / 2)

    def probabilities(self, inputs: np.ndarray, allowed: np.ndarray, floor: float) -> np.ndarray:
        """A share `floor` of the decisions is uniform. One row may come without its batch axis."""
        chances, _ = self._choice(inputs, allowed)
        count = np.count_nonzero(allowed) if allowed.ndim == 1 else allowed.sum(1, keepdims=True)
        return (1 - floor) * chances + allowed * (floor / count)

    def ranking(
        self, inputs: np.ndarray, allowed: np.ndarray, floor: float, length: int
    ) -> Ranking:
        return Ranking(*self._choice(inputs, allowed), allowed, floor, length)

    def _choice(self, inputs: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's chance and its lower bound."""
        if not np.vdot(inputs, inputs) < LARGEST_INPUT**2 * 1e10:
            raise UserError("A feature is too large for this model.")
        means, widths = self.rewards.predict(inputs)
        doubts = np.maximum(self._width_unit * widths, self._least_doubts) + self._handicaps
        bounds = np.where(allowed, means - doubts - self.rewards.flattery(inputs), -np.inf)
        spreads, leader = self.rewards.alphas * widths, bounds.argmax(-1)
        # From here on the arms are the first axis, so that a single row has only quick scalars.
        leader = leader if means.ndim == 1 else (leader, np.arange(len(means)))
        if self._samples:
            given = np.atleast_2d(means, spreads, allowed)
            chances = probabilities.thompson(*given).reshape(means.shape).T
        else:  # Every arm that might beat the leader, by as much as it might.
            chances = np.maximum((means + spreads).T - means.T[leader], 0.0) * allowed.T
            chances /= np.add.reduce(chances) + 1e-300
        gaps = bounds.T[leader] - bounds.T + self._unit
        chances *= TRIAL_SHARE + (1 - TRIAL_SHARE) * self._unit / gaps
        chances[leader] += 1 - np.add.reduce(chances)
        return chances.T, bounds
