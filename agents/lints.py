"""Linear Thompson sampling (Agrawal and Goyal, 2013), with a model for each arm."""

import tensorflow as tf

from rl_train.agents.linear import LinearAgent
from rl_train.components import exploration
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Decision
from rl_train.keys import Keys


@configurable
class LinTS(LinearAgent):
    """For each decision, plays the best arm under weights drawn from N(θ, α² A⁻¹)."""

    def _explore(self, features: tf.Tensor, keys: Keys, mask: tf.Tensor | None) -> Decision:
        scores = self._ridge.thompson_scores(features, self.alpha, keys)
        return Decision(exploration.best_action(scores, mask))
