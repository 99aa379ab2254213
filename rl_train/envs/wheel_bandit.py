"""The wheel (Riquelme, Tucker and Snoek, 2018): a rare, large reward that must be explored for."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Fraction, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.envs.linear_bandit import noisy_draw
from rl_train.interfaces import Bandit, Draw
from rl_train.keys import Keys
from rl_train.specs import Nest

NUM_ARMS = 5


@configurable
class WheelBandit(Bandit):
    """Contexts are uniform on the unit disc. Arm 0 pays `safe_mean` and the rest `base_mean`.

    Beyond radius `delta` the quadrant's arm pays `high_mean`: (+, +) 1, (+, -) 2, (-, +) 3 and
    (-, -) 4. Zero counts as positive.
    """

    delta: Fraction = 0.8
    safe_mean: float = 1.2
    base_mean: float = 1.0
    high_mean: float = 50.0
    noise_sd: NonNegative = 0.01

    observation_spec = tf.TensorSpec([2], tf.float64)
    action_spec = specs.discrete_spec(NUM_ARMS)

    def draw(self, state: Nest, steps: tf.Tensor, keys: Keys) -> tuple[Nest, Draw]:
        area, turn = tf.unstack(keys.fold("context").uniform([2], dtype=tf.float64), axis=1)
        direction = tf.stack([tf.cos(2 * np.pi * turn), tf.sin(2 * np.pi * turn)], axis=1)
        context = tf.sqrt(area)[:, None] * direction
        return state, noisy_draw(context, self._means(context), self.noise_sd, keys)

    def _means(self, context: tf.Tensor) -> tf.Tensor:
        negative = tf.cast(context < 0, tf.int32)
        quadrant_arm = 1 + 2 * negative[:, :1] + negative[:, 1:]
        outside = tf.reduce_sum(tf.square(context), axis=1, keepdims=True) > self.delta**2
        usual = np.array([self.safe_mean] + [self.base_mean] * (NUM_ARMS - 1))
        is_high = outside & (quadrant_arm == tf.range(NUM_ARMS))
        return tf.where(is_high, np.float64(self.high_mean), usual)


@configurable
class WheelMeans:
    """The arms' expected rewards at a context of TF-Agents' wheel, for `TFAgentsEnv.arm_means`."""

    delta: Fraction = 0.8
    base_means: tuple[float, ...] = (1.2, 1.0, 1.0, 1.0, 1.0)
    high_mean: float = 50.0

    def __call__(self, context: np.ndarray) -> np.ndarray:
        means = np.array(self.base_means)
        if np.linalg.norm(context) > self.delta:
            means[1 + 2 * (context[0] < 0) + (context[1] < 0)] = self.high_mean
        return means
