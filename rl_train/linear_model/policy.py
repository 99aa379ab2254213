"""From each arm's score to the chances of what is shown, for either kind of model."""

import abc

import numpy as np

from rl_train.errors import UserError
from rl_train.linear_model import probabilities
from rl_train.linear_model.ranking import Ranking

LARGEST_INPUT = 1e100
"""Past it, sums of squares could overflow."""


class Policy(abc.ABC):
    """An agent with its regression solved. `inputs` are [B, width], and results [B, arms]."""

    samples: bool
    """Whether it is Thompson sampling."""

    @abc.abstractmethod
    def scores(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's expected reward xᵀθ, and its exploration term α √(xᵀA⁻¹x)."""

    def probabilities(self, inputs: np.ndarray, allowed: np.ndarray, floor: float) -> np.ndarray:
        chances, _ = self._choice(inputs, allowed)
        return (1 - floor) * chances + floor * probabilities.uniform(allowed)

    def ranking(
        self, inputs: np.ndarray, allowed: np.ndarray, floor: float, length: int
    ) -> Ranking:
        return Ranking(*self._choice(inputs, allowed), allowed, floor, length)

    def _choice(self, inputs: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The agent's chance of choosing each arm, and the arms' upper bounds."""
        if np.abs(inputs).max(initial=0) > LARGEST_INPUT:
            raise UserError("A feature is too large for this model.")
        means, spreads = self.scores(inputs)
        bounds = self._comparable(means + spreads)
        if self.samples:
            return self._thompson(means, spreads, allowed), bounds
        return probabilities.greedy(bounds, allowed), bounds

    def _comparable(self, bounds: np.ndarray) -> np.ndarray:
        return bounds

    def _thompson(self, means: np.ndarray, spreads: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return probabilities.thompson(means, spreads, allowed)
