"""A stationary bandit whose rewards are linear in the context."""

from typing import Literal

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Bandit, Draw
from rl_train.keys import Keys


@configurable
class LinearBandit(Bandit):
    """Contexts are independent integers from -10 to 9.

    With `weights="ramp"` arm a has weights (a, a + 1, ...), so only the first and last arm are
    ever best. With "random" the seed draws them from a standard normal.
    """

    num_features: Count = 15
    num_arms: Count = 5
    noise_sd: NonNegative = 0.01
    weights: Literal["ramp", "random"] = "ramp"

    def __post_init__(self) -> None:
        self.observation_spec = tf.TensorSpec([self.num_features], tf.float64)
        self.action_spec = specs.discrete_spec(self.num_arms)

    def initial_state(self, keys: Keys) -> tf.Tensor:
        if self.weights == "random":
            return keys.normal([self.num_features, self.num_arms], tf.float64)
        ramp = np.add.outer(np.arange(self.num_features), np.arange(self.num_arms))
        return tf.constant(ramp, tf.float64)

    def draw(self, state: tf.Tensor, steps: tf.Tensor, keys: Keys) -> tuple[tf.Tensor, Draw]:
        context = tf.cast(keys.fold("context").integers(20, [self.num_features]) - 10, tf.float64)
        return state, noisy_draw(context, context @ state, self.noise_sd, keys)


def noisy_draw(context: tf.Tensor, means: tf.Tensor, noise_sd: float, keys: Keys) -> Draw:
    noise = keys.fold("noise").normal([means.shape[1]], tf.float64)
    return Draw(context=context, expected_rewards=means, rewards=means + noise_sd * noise)
