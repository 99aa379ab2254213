"""Linear Thompson sampling (Agrawal and Goyal, 2013)."""

import tensorflow as tf

from rl_train.agents.linear import LinearAgent
from rl_train.agents.regression import thompson
from rl_train.bandit_model.tuning import ALPHAS
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Decision
from rl_train.keys import Keys
from rl_train.specs import Nest


@configurable
class LinTS(LinearAgent):
    """For each decision, plays the best arm under weights drawn from N(θ, α² A⁻¹)."""

    def _explore(self, features: Nest, keys: Keys, mask: tf.Tensor | None) -> Decision:
        spreads = self._spreads(features, ALPHAS["LinTS"])
        return thompson(self._ridge.means(features), spreads, keys, mask)
