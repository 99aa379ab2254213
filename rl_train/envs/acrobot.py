"""Swing a two-link arm above a line (Sutton and Barto's book), as Gymnasium's Acrobot-v1."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import configurable
from rl_train.envs.rendering import render_twin
from rl_train.interfaces import TensorEnv
from rl_train.keys import Keys

GRAVITY = 9.8
TIME_STEP = 0.2
MAX_SPINS = np.array([4 * np.pi, 9 * np.pi])
_OBSERVATION_BOUNDS = np.array([1, 1, 1, 1, *MAX_SPINS])


def _derivative(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
    """The equations of motion, for uniform links of unit mass, length and moment of inertia."""
    shoulder, elbow, shoulder_spin, elbow_spin = tf.unstack(state, axis=1)
    cos, sin = tf.cos(elbow), tf.sin(elbow)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower_weight = 0.5 * GRAVITY * tf.sin(shoulder + elbow)
    load = (
        1.5 * GRAVITY * tf.sin(shoulder)
        + lower_weight
        - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    )
    elbow_change = (
        torque + coupling / inertia * load - 0.5 * tf.square(shoulder_spin) * sin - lower_weight
    ) / (1.25 - tf.square(coupling) / inertia)
    shoulder_change = -(coupling * elbow_change + load) / inertia
    return tf.stack([shoulder_spin, elbow_spin, shoulder_change, elbow_change], axis=1)


def _runge_kutta_step(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
    first = _derivative(state, torque)
    second = _derivative(state + TIME_STEP / 2 * first, torque)
    third = _derivative(state + TIME_STEP / 2 * second, torque)
    fourth = _derivative(state + TIME_STEP * third, torque)
    return state + TIME_STEP / 6 * (first + 2 * second + 2 * third + fourth)


@configurable
class Acrobot(TensorEnv):
    """The state is the two joints' angles, then their spins."""

    max_episode_steps: Count | None = 500

    observation_spec = specs.BoundedTensorSpec(
        [6], tf.float32, -_OBSERVATION_BOUNDS, _OBSERVATION_BOUNDS
    )
    action_spec = specs.discrete_spec(3)

    def reset(self, keys: Keys) -> tf.Tensor:
        return keys.uniform([4], -0.1, 0.1, tf.float64)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, *spins = tf.unstack(state, axis=1)
        columns = [tf.cos(shoulder), tf.sin(shoulder), tf.cos(elbow), tf.sin(elbow), *spins]
        return tf.cast(tf.stack(columns, axis=1), tf.float32)

    def step(
        self, state: tf.Tensor, action: tf.Tensor, keys: Keys
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        state = _runge_kutta_step(state, tf.cast(action - 1, tf.float64))
        angles = (state[:, :2] + np.pi) % (2 * np.pi) - np.pi
        spins = tf.clip_by_value(state[:, 2:], -MAX_SPINS, MAX_SPINS)
        above = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1
        return tf.concat([angles, spins], axis=1), tf.cast(above, tf.float64) - 1, above

    def render(self, state: np.ndarray) -> np.ndarray:
        return render_twin("Acrobot-v1", state=state)
