"""Swing a pendulum upright with a weak motor, as Gymnasium's Pendulum-v1."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.envs.rendering import render_twin
from rl_train.interfaces import TensorEnv
from rl_train.keys import Keys

MAX_SPIN = 8.0
MAX_TORQUE = 2.0
TIME_STEP = 0.05


@configurable
class Pendulum(TensorEnv):
    """A rod of unit mass and length. The state is its angle from upright, and its spin."""

    max_episode_steps: Count | None = 200
    gravity: NonNegative = 10.0

    observation_spec = specs.BoundedTensorSpec(
        [3], tf.float32, [-1, -1, -MAX_SPIN], [1, 1, MAX_SPIN]
    )
    action_spec = specs.BoundedTensorSpec([1], tf.float32, -MAX_TORQUE, MAX_TORQUE)

    def reset(self, keys: Keys) -> tf.Tensor:
        bounds = np.array([np.pi, 1.0])
        return keys.uniform([2], -bounds, bounds, tf.float64)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.cast(tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1), tf.float32)

    def step(
        self, state: tf.Tensor, action: tf.Tensor, keys: Keys
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(tf.cast(action[:, 0], tf.float64), -MAX_TORQUE, MAX_TORQUE)
        from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
        cost = tf.square(from_upright) + 0.1 * tf.square(spin) + 0.001 * tf.square(torque)
        spin += TIME_STEP * (1.5 * self.gravity * tf.sin(angle) + 3 * torque)
        spin = tf.clip_by_value(spin, -MAX_SPIN, MAX_SPIN)
        state = tf.stack([angle + TIME_STEP * spin, spin], axis=1)
        return state, -cost, tf.zeros_like(cost, tf.bool)

    def render(self, state: np.ndarray) -> np.ndarray:
        return render_twin("Pendulum-v1", state=state)
