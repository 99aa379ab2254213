"""LinUCB (Li, Chu, Langford and Schapire, 2010)."""

import tensorflow as tf

from rl_train.agents.linear import LinearAgent
from rl_train.bandit_model.tuning import ALPHAS
from rl_train.components import exploration
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Decision
from rl_train.keys import Keys
from rl_train.specs import Nest


@configurable
class LinUCB(LinearAgent):
    """Plays the arm with the highest upper confidence bound, xᵀθ + α √(xᵀA⁻¹x)."""

    def _explore(self, features: Nest, keys: Keys, mask: tf.Tensor | None) -> Decision:
        bounds = self._ridge.means(features) + self._spreads(features, ALPHAS["LinUCB"])
        return exploration.greedy(self._ridge.ranks(bounds), mask)
