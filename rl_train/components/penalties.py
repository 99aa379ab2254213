"""Penalties so large that, on their scale, no network could tell the other rewards apart.

They are learned from at a cap. As in a penalty method, the cap rises for as long as the actions
that the policy prefers still meet one. So a penalty that cannot be avoided, or a risk that is worth
taking only at the cap, soon counts in full.
"""

import math
from abc import abstractmethod
from collections.abc import Callable

import tensorflow as tf

from rl_train import specs
from rl_train.interfaces import Agent, Transition
from rl_train.specs import Nest, Variables

PENALTIES = "penalties"
"""What the names of a cap's variables start with, in a checkpoint."""
_HUGE = 500.0  # In sizes of an ordinary reward, as is the next.
_FIRST_CAP = 10.0
_GROWTH = 4.0
_PATIENCE = 100  # The updates that a policy gets to learn from each cap.
_SAMPLE = 1_000
_POWERS = 128


class Penalties:
    """How an agent takes its rewards. Here, as they are."""

    def __init__(self) -> None:
        self.variables: Variables = {}

    def initialize(self) -> None:
        pass

    def __call__(self, reward: tf.Tensor) -> tf.Tensor:
        return reward

    def count_update(self) -> None:
        pass

    def add(self, reward: tf.Tensor, is_preferred: Callable[[], tf.Tensor]) -> None:
        """Takes in new steps. `is_preferred` tells of each whether its action was no mere trial."""


class PenaltyCap(Penalties):
    """An ordinary reward's size is the largest gain so far, or the lowest decile of the first
    rewards' sizes if that is more. With all variables at 0, it caps nothing.
    """

    def __init__(self) -> None:
        shapes = {"cap": (), "updates": (), "gain": (), "decile": (), "counts": (_POWERS,)}
        self.variables = {name: specs.zero_variable(shapes[name], tf.float64) for name in shapes}

    def initialize(self) -> None:
        specs.clear(self.variables)
        self.variables["cap"].assign(_FIRST_CAP)

    def is_on(self) -> tf.Tensor:
        return self.variables["cap"] > 0

    def __call__(self, reward: tf.Tensor) -> tf.Tensor:
        return tf.where(self._is_capped(reward), -self.variables["cap"] * self._size(), reward)

    def count_update(self) -> None:
        self.variables["updates"].assign_add(1)

    def add(self, reward: tf.Tensor, is_preferred: Callable[[], tf.Tensor]) -> None:
        own = self.variables
        is_sampling = tf.reduce_sum(own["counts"]) < _SAMPLE
        is_due = (own["updates"] >= _PATIENCE) & tf.reduce_any(self._is_capped(reward))

        def measure() -> None:
            power = tf.math.ceil(tf.math.log(tf.abs(reward)) / math.log(2)) + _POWERS // 2
            places = tf.cast(tf.clip_by_value(power, 0, _POWERS - 1), tf.int32)
            places = tf.where(is_sampling & (reward != 0), places, -1)
            counts = own["counts"] + tf.reduce_sum(tf.one_hot(places, _POWERS, dtype=tf.float64), 0)
            below = tf.cast(tf.cumsum(counts) <= tf.reduce_sum(counts) / 10, tf.float64)
            decile = 2 ** (tf.reduce_sum(below) - _POWERS // 2)
            gain = tf.maximum(own["gain"], tf.reduce_max(reward))
            specs.assign([own["counts"], own["decile"], own["gain"]], [counts, decile, gain])

        def judge() -> None:
            is_met = tf.reduce_any(self._is_capped(reward) & is_preferred())
            raised = own["cap"] * _GROWTH, tf.zeros_like(own["updates"])
            for name, value in zip(("cap", "updates"), raised, strict=True):
                own[name].assign(tf.where(is_met, value, own[name]))

        tf.cond(is_sampling | (tf.reduce_max(reward) > own["gain"]), measure, lambda: None)
        tf.cond(is_due, judge, lambda: None)

    def _size(self) -> tf.Tensor:
        return tf.maximum(self.variables["gain"], self.variables["decile"])

    def _is_capped(self, reward: tf.Tensor) -> tf.Tensor:
        limit = tf.maximum(self.variables["cap"], _HUGE) * self._size()
        return self.is_on() & (limit > 0) & (reward < -limit)


class CapsPenalties(Agent):
    """An agent with a replay, which shows each new step to its `penalties`."""

    penalties: Penalties

    @abstractmethod
    def _prefers(self, observation: Nest, action: tf.Tensor) -> tf.Tensor:
        """[B]: whether it values each action at least as much as its greedy one."""

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        observation, action, reward = transition[:3]
        self.penalties.add(reward, lambda: self._prefers(observation, action))
