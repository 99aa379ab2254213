"""Bandits whose expected rewards are a formula: a linear one, one that drifts, and the wheel."""

from typing import Annotated, Literal

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, Fraction, Limit, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Bandit, Draw
from rl_train.keys import Keys
from rl_train.specs import Nest

WHEEL_ARMS = 5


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


@configurable
class DriftingLinearBandit(Bandit):
    """Contexts and the first weights are standard normal.

    Every `drift_every` steps, the weights of one random pair of neighbouring features are rotated
    by an angle from N(`angle_mean`, `angle_sd`²), for all arms alike.
    """

    num_features: Annotated[int, Limit("of at least 2", lambda value: value >= 2)] = 15
    num_arms: Count = 5
    noise_sd: NonNegative = 0.01
    drift_every: Count = 8
    angle_mean: float = 0.01
    angle_sd: NonNegative = 0.01

    def __post_init__(self) -> None:
        self.observation_spec = tf.TensorSpec([self.num_features], tf.float64)
        self.action_spec = specs.discrete_spec(self.num_arms)

    def initial_state(self, keys: Keys) -> Nest:
        return {
            "weights": keys.fold("weights").normal([self.num_features, self.num_arms], tf.float64),
            "drifts": tf.constant(0, tf.int64),
            "drift_seed": tf.cast(keys.fold("drift").integers(2**31 - 1), tf.int64),
        }

    def draw(self, state: Nest, steps: tf.Tensor, keys: Keys) -> tuple[Nest, Draw]:
        context = keys.fold("context").normal([self.num_features], tf.float64)
        drifts_due = steps // self.drift_every

        # A drift can fall inside a batch: each row meets the weights in force at its own step.
        def drift(drifts: tf.Tensor, weights: tf.Tensor, means: tf.Tensor) -> Nest:
            weights = self._rotate(weights, Keys(state["drift_seed"]).fold(drifts))
            return (
                drifts + 1,
                weights,
                specs.select_rows(drifts_due > drifts, context @ weights, means),
            )

        drifts, weights, means = tf.while_loop(
            lambda drifts, *_: drifts < drifts_due[-1],
            drift,
            (state["drifts"], state["weights"], context @ state["weights"]),
        )
        state = state | {"weights": weights, "drifts": drifts}
        return state, noisy_draw(context, means, self.noise_sd, keys)

    def _rotate(self, weights: tf.Tensor, keys: Keys) -> tf.Tensor:
        first = keys.fold("pair").integers(self.num_features - 1)
        angle = self.angle_mean + self.angle_sd * keys.fold("angle").normal((), tf.float64)
        upper, lower = tf.gather(weights, first), tf.gather(weights, first + 1)
        rows = tf.range(self.num_features)[:, None]
        weights = tf.where(rows == first, tf.cos(angle) * upper - tf.sin(angle) * lower, weights)
        return tf.where(rows == first + 1, tf.sin(angle) * upper + tf.cos(angle) * lower, weights)


@configurable
class WheelBandit(Bandit):
    """The wheel (Riquelme, Tucker and Snoek, 2018): a rare, large reward that must be explored for.

    Contexts are uniform on the unit disc. Arm 0 pays `safe_mean` and the rest `base_mean`.

    Beyond radius `delta` the quadrant's arm pays `high_mean`: (+, +) 1, (+, -) 2, (-, +) 3 and
    (-, -) 4. Zero counts as positive.
    """

    delta: Fraction = 0.8
    safe_mean: float = 1.2
    base_mean: float = 1.0
    high_mean: float = 50.0
    noise_sd: NonNegative = 0.01

    observation_spec = tf.TensorSpec([2], tf.float64)
    action_spec = specs.discrete_spec(WHEEL_ARMS)

    def draw(self, state: Nest, steps: tf.Tensor, keys: Keys) -> tuple[Nest, Draw]:
        area, turn = tf.unstack(keys.fold("context").uniform([2], dtype=tf.float64), axis=1)
        direction = tf.stack([tf.cos(2 * np.pi * turn), tf.sin(2 * np.pi * turn)], axis=1)
        context = tf.sqrt(area)[:, None] * direction
        return state, noisy_draw(context, self._means(context), self.noise_sd, keys)

    def _means(self, context: tf.Tensor) -> tf.Tensor:
        negative = tf.cast(context < 0, tf.int32)
        quadrant_arm = 1 + 2 * negative[:, :1] + negative[:, 1:]
        outside = tf.reduce_sum(tf.square(context), axis=1, keepdims=True) > self.delta**2
        usual = np.array([self.safe_mean] + [self.base_mean] * (WHEEL_ARMS - 1))
        is_high = outside & (quadrant_arm == tf.range(WHEEL_ARMS))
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
