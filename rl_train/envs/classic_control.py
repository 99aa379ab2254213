"""Gymnasium's classic control tasks in TensorFlow ops. Their twins there draw the pictures."""

import functools
import math
import os
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, NonNegative, Positive
from rl_train.configuration.registry import configurable
from rl_train.interfaces import TensorEnv
from rl_train.keys import Keys

GRAVITY = 9.8
CART_MASS = 1.0
POLE_MASS = 0.1
CART_FORCE = 10.0
CART_TIME_STEP = 0.02
POSITION_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)
_CART_BOUNDS = np.array([2 * POSITION_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf])
LEFT_WALL, RIGHT_WALL = -1.2, 0.6
GOAL = 0.5
MAX_SPEED = 0.07
CAR_FORCE = 0.001
CAR_GRAVITY = 0.0025
ARM_TIME_STEP = 0.2
ARM_MAX_SPINS = np.array([4 * np.pi, 9 * np.pi])
_ARM_BOUNDS = np.array([1, 1, 1, 1, *ARM_MAX_SPINS])
MAX_SPIN = 8.0
MAX_TORQUE = 2.0
PENDULUM_TIME_STEP = 0.05


@configurable
class CartPole(TensorEnv):
    """Balance a pole on a cart (Barto, Sutton and Anderson, 1983), as Gymnasium's CartPole-v1.

    The state is the cart's position and velocity, and the pole's angle and spin.
    With `hide_velocities` only the position and the angle are seen, so an agent needs memory.
    """

    max_episode_steps: Count | None = 500
    pole_half_length: Positive = 0.5
    hide_velocities: bool = False

    observation_spec = specs.BoundedTensorSpec([4], tf.float32, -_CART_BOUNDS, _CART_BOUNDS)
    action_spec = specs.discrete_spec(2)

    def __post_init__(self) -> None:
        if self.hide_velocities:
            self.observation_spec = specs.BoundedTensorSpec(
                [2], tf.float32, -_CART_BOUNDS[::2], _CART_BOUNDS[::2]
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
        force = CART_FORCE * tf.cast(2 * action - 1, tf.float64)
        cos, sin = tf.cos(angle), tf.sin(angle)
        mass, lever = CART_MASS + POLE_MASS, POLE_MASS * self.pole_half_length
        push = (force + lever * tf.square(spin) * sin) / mass
        inertia = self.pole_half_length * (4 / 3 - POLE_MASS * tf.square(cos) / mass)
        spin_change = (GRAVITY * sin - cos * push) / inertia
        acceleration = push - lever * spin_change * cos / mass
        state += CART_TIME_STEP * tf.stack([velocity, acceleration, spin, spin_change], axis=1)
        fallen = (tf.abs(state[:, 0]) > POSITION_LIMIT) | (tf.abs(state[:, 2]) > ANGLE_LIMIT)
        return state, tf.ones_like(angle), fallen

    def render(self, state: np.ndarray) -> np.ndarray:
        return _render_twin("CartPole-v1", state=state, length=self.pole_half_length)


@configurable
class MountainCar(TensorEnv):
    """Rock a weak car out of a valley (Moore, 1990), as Gymnasium's MountainCar-v0.

    The state is the car's position and velocity.
    """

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
        velocity += CAR_FORCE * tf.cast(action - 1, tf.float64) - CAR_GRAVITY * tf.cos(3 * position)
        velocity = tf.clip_by_value(velocity, -MAX_SPEED, MAX_SPEED)
        position = tf.clip_by_value(position + velocity, LEFT_WALL, RIGHT_WALL)
        velocity = tf.where(position == LEFT_WALL, tf.maximum(velocity, 0), velocity)
        arrived = (position >= GOAL) & (velocity >= 0)
        return tf.stack([position, velocity], axis=1), -tf.ones_like(position), arrived

    def render(self, state: np.ndarray) -> np.ndarray:
        return _render_twin("MountainCar-v0", state=state)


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
    second = _derivative(state + ARM_TIME_STEP / 2 * first, torque)
    third = _derivative(state + ARM_TIME_STEP / 2 * second, torque)
    fourth = _derivative(state + ARM_TIME_STEP * third, torque)
    return state + ARM_TIME_STEP / 6 * (first + 2 * second + 2 * third + fourth)


@configurable
class Acrobot(TensorEnv):
    """Swing a two-link arm above a line (Sutton and Barto's book), as Gymnasium's Acrobot-v1.

    The state is the two joints' angles, then their spins.
    """

    max_episode_steps: Count | None = 500

    observation_spec = specs.BoundedTensorSpec([6], tf.float32, -_ARM_BOUNDS, _ARM_BOUNDS)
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
        spins = tf.clip_by_value(state[:, 2:], -ARM_MAX_SPINS, ARM_MAX_SPINS)
        above = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1
        return tf.concat([angles, spins], axis=1), tf.cast(above, tf.float64) - 1, above

    def render(self, state: np.ndarray) -> np.ndarray:
        return _render_twin("Acrobot-v1", state=state)


@configurable
class Pendulum(TensorEnv):
    """Swing a pendulum upright with a weak motor, as Gymnasium's Pendulum-v1.

    A rod of unit mass and length. The state is its angle from upright, and its spin.
    """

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
        spin += PENDULUM_TIME_STEP * (1.5 * self.gravity * tf.sin(angle) + 3 * torque)
        spin = tf.clip_by_value(spin, -MAX_SPIN, MAX_SPIN)
        state = tf.stack([angle + PENDULUM_TIME_STEP * spin, spin], axis=1)
        return state, -cost, tf.zeros_like(cost, tf.bool)

    def render(self, state: np.ndarray) -> np.ndarray:
        return _render_twin("Pendulum-v1", state=state)


def _render_twin(name: str, **attributes: Any) -> np.ndarray:
    twin = _twin(name)
    vars(twin).update(attributes)
    return twin.render()


@functools.cache
def _twin(name: str) -> Any:
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # pygame would complain of no sound card.
    twin = gymnasium.make(name, render_mode="rgb_array").unwrapped
    twin.reset(seed=0)
    return twin
