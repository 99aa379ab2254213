"""Balance a pole on a cart (Barto, Sutton and Anderson, 1983), as Gymnasium's CartPole-v1."""

import math

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, Positive
from rl_train.configuration.registry import configurable
from rl_train.envs.rendering import render_twin
from rl_train.interfaces import TensorEnv
from rl_train.keys import Keys

GRAVITY = 9.8
CART_MASS = 1.0
POLE_MASS = 0.1
FORCE = 10.0
TIME_STEP = 0.02
POSITION_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)
_BOUNDS = np.array([2 * POSITION_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf])


@configurable
class CartPole(TensorEnv):
    """The state is the cart's position and velocity, and the pole's angle and spin.

    With `hide_velocities` only the position and the angle are seen, so an agent needs memory.
    """

    max_episode_steps: Count | None = 500
    pole_half_length: Positive = 0.5
    hide_velocities: bool = False

    observation_spec = specs.BoundedTensorSpec([4], tf.float32, -_BOUNDS, _BOUNDS)
    action_spec = specs.discrete_spec(2)

    def __post_init__(self) -> None:
        if self.hide_velocities:
            self.observation_spec = specs.BoundedTensorSpec(
                [2], tf.float32, -_BOUNDS[::2], _BOUNDS[::2]
            )
            self.name = "CartPole without velocities"

    def reset(self, keys: Keys) -> tf.Tensor:
        return keys.uniform([4], -0.05, 0.05, tf.float64)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.cast(state[:, ::2] if self.hide_velocities else state, tf.float32)

    def step(
        self, state: tf.Tensor, action: tf.Tensor, keys: Keys
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        force = FORCE * tf.cast(2 * action - 1, tf.float64)
        cos, sin = tf.cos(angle), tf.sin(angle)
        mass, lever = CART_MASS + POLE_MASS, POLE_MASS * self.pole_half_length
        push = (force + lever * tf.square(spin) * sin) / mass
        inertia = self.pole_half_length * (4 / 3 - POLE_MASS * tf.square(cos) / mass)
        spin_change = (GRAVITY * sin - cos * push) / inertia
        acceleration = push - lever * spin_change * cos / mass
        state += TIME_STEP * tf.stack([velocity, acceleration, spin, spin_change], axis=1)
        fallen = (tf.abs(state[:, 0]) > POSITION_LIMIT) | (tf.abs(state[:, 2]) > ANGLE_LIMIT)
        return state, tf.ones_like(angle), fallen

    def render(self, state: np.ndarray) -> np.ndarray:
        return render_twin("CartPole-v1", state=state, length=self.pole_half_length)
