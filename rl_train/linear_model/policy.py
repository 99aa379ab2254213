"""From each arm's score to the chances of what is shown, for either kind of model."""

import abc

import numpy as np

from rl_train.errors import UserError
from rl_train.linear_model import probabilities
from rl_train.linear_model.ranking import Ranking

LARGEST_INPUT = 1e100
"""Past it, sums of squares could overflow."""


class SolvedPolicy(abc.ABC):
    """An agent with its regression solved. `inputs` are [B, width], and results [B, arms]."""

    samples: bool
    """Whether it is Thompson sampling."""

    @abc.abstractmethod
    def scores(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's expected reward xᵀθ, and its exploration term α √(xᵀA⁻¹x)."""

    def probabilities(self, inputs: np.ndarray, allowed: np.ndarray, floor: float) -> np.ndarray:
        chances, _ = self._choice(inputs, allowed)
        return (1 - floor) * chances + floor * probabilities.uniform(allowed)

    def probabilities_of_one(
        self, inputs: np.ndarray, allowed: np.ndarray, floor: float
    ) -> np.ndarray:
        """The same bits for a batch of one, in fewer calls. `allowed` and the result are [arms]."""
        if self.samples:
            return self.probabilities(inputs, allowed[None], floor)[0]
        *_, bounds = self._bounded(inputs)
        chances = allowed * (floor * (1 / np.count_nonzero(allowed)))
        chances[np.where(allowed, bounds, -np.inf).argmax()] += 1 - floor
        return chances

    def ranking(
        self, inputs: np.ndarray, allowed: np.ndarray, floor: float, length: int
    ) -> Ranking:
        return Ranking(*self._choice(inputs, allowed), allowed, floor, length)

    def _choice(self, inputs: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The agent's chance of choosing each arm, and the arms' upper bounds."""
        means, spreads, bounds = self._bounded(inputs)
        if self.samples:
            return self._thompson(means, spreads, allowed), bounds
        return probabilities.greedy(bounds, allowed), bounds

    def _bounded(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores, and the upper bounds that they add up to."""
        if np.abs(inputs).max(initial=0) > LARGEST_INPUT:
            raise UserError("A feature is too large for this model.")
        means, spreads = self.scores(inputs)
        return means, spreads, self._comparable(means + spreads)

    def _comparable(self, bounds: np.ndarray) -> np.ndarray:
        return bounds

    def _thompson(self, means: np.ndarray, spreads: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return probabilities.thompson(means, spreads, allowed)
