"""Rock a weak car out of a valley (Moore, 1990), as Gymnasium's MountainCar-v0."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import configurable
from rl_train.envs.rendering import render_twin
from rl_train.interfaces import TensorEnv
from rl_train.keys import Keys

LEFT_WALL, RIGHT_WALL = -1.2, 0.6
GOAL = 0.5
MAX_SPEED = 0.07
FORCE = 0.001
GRAVITY = 0.0025


@configurable
class MountainCar(TensorEnv):
    """The state is the car's position and velocity."""

    max_episode_steps: Count | None = 200

    observation_spec = specs.BoundedTensorSpec(
        [2], tf.float32, [LEFT_WALL, -MAX_SPEED], [RIGHT_WALL, MAX_SPEED]
    )
    action_spec = specs.discrete_spec(3)

    def reset(self, keys: Keys) -> tf.Tensor:
        position = keys.uniform((), -0.6, -0.4, tf.float64)
        return tf.stack([position, tf.zeros_like(position)], axis=1)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.cast(state, tf.float32)

    def step(
        self, state: tf.Tensor, action: tf.Tensor, keys: Keys
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        position, velocity = tf.unstack(state, axis=1)
        velocity += FORCE * tf.cast(action - 1, tf.float64) - GRAVITY * tf.cos(3 * position)
        velocity = tf.clip_by_value(velocity, -MAX_SPEED, MAX_SPEED)
        position = tf.clip_by_value(position + velocity, LEFT_WALL, RIGHT_WALL)
        velocity = tf.where(position == LEFT_WALL, tf.maximum(velocity, 0), velocity)
        arrived = (position >= GOAL) & (velocity >= 0)
        return tf.stack([position, velocity], axis=1), -tf.ones_like(position), arrived

    def render(self, state: np.ndarray) -> np.ndarray:
        return render_twin("MountainCar-v0", state=state)
