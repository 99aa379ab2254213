"""A linear bandit whose weights slowly rotate."""

from typing import Annotated

import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, Limit, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.envs.linear_bandit import noisy_draw
from rl_train.interfaces import Bandit, Draw
from rl_train.keys import Keys
from rl_train.specs import Nest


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
