"""Tiny environments with known answers. Importing this registers the host ones."""

import itertools
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import rl_train  # isort: skip  (sets TensorFlow's environment variables)
import gin
import gym
import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rl_train import specs


class Forever(rl_train.TensorEnv):
    """Pays 1 a step and shows the time. It stops after `length` steps, in one of the two ways."""

    observation_spec = tf.TensorSpec([1])
    action_spec = specs.discrete_spec(2)

    def __init__(self, length=3, terminates=False, shows_time=True, nan_at=-1):
        self.length, self.terminates = length, terminates
        self.shows_time, self.nan_at = shows_time, nan_at
        self.max_episode_steps = None if terminates else length

    def reset(self, keys):
        return keys.integers(1)

    def observe(self, state):
        return tf.cast(state, tf.float32)[:, None] * float(self.shows_time)

    def step(self, state, action, keys):
        reward = tf.where(state + 1 == self.nan_at, np.nan, 1.0)
        return state + 1, reward, (state + 1 >= self.length) & self.terminates


class ContinuousForever(Forever):
    action_spec = specs.BoundedTensorSpec([1], tf.float32, -1, 1)


class Delayed(rl_train.TensorEnv):
    """At first, action 0 pays 0.5 and ends; action 1 pays nothing, and then anything pays 1."""

    observation_spec = specs.discrete_spec(2)
    action_spec = specs.discrete_spec(2)

    def reset(self, keys):
        return keys.integers(1)

    def observe(self, state):
        return state

    def step(self, state, action, keys):
        reward = tf.where(state == 1, 1.0, tf.where(action == 0, 0.5, 0.0))
        return tf.ones_like(state), reward, (state == 1) | (action == 0)


class Target(rl_train.TensorEnv):
    """One step, best played at (7, -0.5), within bounds that are not symmetric."""

    observation_spec = tf.TensorSpec([1])
    action_spec = specs.BoundedTensorSpec([2], tf.float32, [2, -1], [10, 1])

    def reset(self, keys):
        return keys.uniform([1])

    def observe(self, state):
        return state

    def step(self, state, action, keys):
        reward = -tf.reduce_sum(tf.square((action - [7.0, -0.5]) / [4.0, 1.0]), axis=1)
        return state, 10 * reward, tf.ones_like(reward, tf.bool)


class ShortOrLong(rl_train.TensorEnv):
    """Pays 1 a step, for 2 or 20 steps with equal odds."""

    observation_spec = tf.TensorSpec([1])
    action_spec = specs.discrete_spec(2)

    def reset(self, keys):
        return 2 + 18 * keys.integers(2)

    def observe(self, state):
        return tf.cast(state, tf.float32)[:, None]

    def step(self, state, action, keys):
        return state - 1, tf.ones_like(state, tf.float32), state == 1


@gin.configurable
class Recall(rl_train.TensorEnv):
    """Shows a cue of -1 or 1, then nothing, then asks: the action that matches it pays."""

    observation_spec = tf.TensorSpec([2])
    action_spec = specs.discrete_spec(2)

    def reset(self, keys):
        return {"cue": keys.integers(2), "time": keys.integers(1)}

    def observe(self, state):
        cue = tf.where(state["time"] == 0, 2 * state["cue"] - 1, 0)
        return tf.cast(tf.stack([cue, state["time"] // 2], axis=1), tf.float32)

    def step(self, state, action, keys):
        asks = state["time"] == 2
        reward = tf.cast(asks & (action == state["cue"]), tf.float32)
        return state | {"time": state["time"] + 1}, reward, asks


class Parity(rl_train.Bandit):
    """Arm 1 pays where the two features have the same sign, and arm 0 elsewhere."""

    observation_spec = tf.TensorSpec([2])
    action_spec = specs.discrete_spec(2)

    def draw(self, state, steps, keys):
        context = keys.uniform([2], -1.0, 1.0)
        pay = tf.one_hot(tf.cast(context[:, 0] * context[:, 1] > 0, tf.int32), 2, dtype=tf.float64)
        return state, rl_train.Draw(context=context, expected_rewards=pay, rewards=pay)


class HostCounter(gymnasium.Env):
    """Pays 1 a step and shows the time, in an array that it writes over."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(10**9,), nan_at=-1):
        self.lengths, self.nan_at = lengths, nan_at

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = np.zeros(1, np.float32)
        self.length = self.np_random.choice(self.lengths)
        return self.time, {}

    def step(self, action):
        self.time += 1
        reward = np.nan if self.time[0] == self.nan_at else 1.0
        return self.time, reward, self.time[0] >= self.length, False, {}


class Unrepeatable(HostCounter):
    """Ignores its seed."""

    offsets = itertools.count()

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time += next(self.offsets)
        return self.time, {}


class Sign(gymnasium.Env):
    """A bandit with nested observations and actions from -1. The right one is cue - 1."""

    observation_space = spaces.Dict(
        cue=spaces.Discrete(3, start=5),
        noise=spaces.Tuple([spaces.Box(0, 255, (2, 2), np.uint8), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.integers
        self.shown = {"cue": draw(5, 8), "noise": (draw(0, 2, (2, 2)), draw(0, 2, 2))}
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(action == self.shown["cue"] - 6), True, False, {}


class Trapped(HostCounter):
    """At its 30th step it raises, hangs, exits or dies: always, or until `flag` exists."""

    def __init__(self, trap=None, flag=None):
        super().__init__()
        self.trap, self.flag = trap, flag

    def step(self, action):
        if self.trap and self.time[0] == 29 and not (self.flag and Path(self.flag).exists()):
            if self.flag:
                Path(self.flag).touch()
            if self.trap == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.trap == "exit":
                sys.exit()
            if self.trap == "orphan":  # A simulator's process outlives this one.
                multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()
                os._exit(0)
            if self.trap == "hang":
                with Path("hanging").open("a") as file:
                    file.write("+")
                time.sleep(600)
            os.kill(os.getpid(), signal.SIGKILL)
        observation, _, *rest = super().step(action)
        return observation, self.np_random.normal(action), *rest


class Forbidden(gymnasium.Env):
    """Action a pays a, and the cue says which one is not allowed. Taking that one raises."""

    observation_space = spaces.Box(990, 1010, (1,), np.float64)
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._show()

    def step(self, action):
        assert action != self.cue
        observation, info = self._show()
        return observation, float(action), False, False, info

    def _show(self):
        self.cue = self.np_random.integers(1, 3)
        return np.array([1000.0 + self.cue]), {"action_mask": np.arange(3) != self.cue}


class Joystick(HostCounter):
    action_space = spaces.Dict(stick=spaces.Discrete(2), chat=spaces.Text(5))


class OldWalk(gym.Env):
    """gym's oldest interface: `seed` is a method, and `step` returns four values."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def seed(self, seed=None):
        self.random = np.random.default_rng(seed)

    def reset(self):
        self.position = self.random.normal()
        return [self.position]

    def step(self, action):
        self.position += self.random.normal()
        return [self.position], 1.0, action == 1, {}


for env in (HostCounter, Unrepeatable, Sign, Trapped, Forbidden, Joystick):
    gymnasium.register(f"{env.__name__}-v0", env, max_episode_steps=200)
gym.register("OldWalk-v0", entry_point=OldWalk, max_episode_steps=4)
