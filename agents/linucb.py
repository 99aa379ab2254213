"""LinUCB with disjoint models (Li, Chu, Langford and Schapire, 2010)."""

import tensorflow as tf

from rl_train.agents.linear import LinearAgent
from rl_train.components import exploration
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Decision
from rl_train.keys import Keys


@configurable
class LinUCB(LinearAgent):
    """Plays the arm with the highest upper confidence bound, xᵀθ + α √(xᵀA⁻¹x)."""

    def _explore(self, features: tf.Tensor, keys: Keys, mask: tf.Tensor | None) -> Decision:
        bounds = self._ridge.means(features) + self.alpha * self._ridge.widths(features)
        return exploration.greedy(bounds, mask)
