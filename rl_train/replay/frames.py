"""Stacked observations with each frame stored once. A stack is then a row of frame numbers."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.interfaces import Transition

SHORTEST_EPISODES = 16
"""Each episode brings one frame more than it has steps. There is room for that while episodes
average this many steps. With shorter ones, the oldest rows lose their frames early.
"""


def ring_size(stack: tf.TensorSpec, capacity: int, num_envs: int) -> int:
    return capacity + capacity // SHORTEST_EPISODES + 2 * (stack.shape[-1] + 1) * num_envs


def numbered(spec: Transition) -> Transition:
    """What a row holds in place of its stacks."""
    numbers = tf.TensorSpec(spec.observation.shape[-1:], tf.int64)
    return spec._replace(observation=numbers, next_observation=numbers)


class FrameStore:
    """Frame `n` lies in row `n % size + 1` of the ring. Row 0 takes the writes that are void."""

    def __init__(self, stack: tf.TensorSpec, capacity: int, num_envs: int) -> None:
        self._size = ring_size(stack, capacity, num_envs)
        self._dtype = stack.dtype
        self.ring = specs.zero_variables(
            tf.TensorSpec([self._size + 1, *stack.shape[:-1]], stack.dtype)
        )
        self._count = specs.zero_variable([1], tf.int64)
        self._open_stack = specs.zero_variable([num_envs, stack.shape[-1]], tf.int64)
        self._is_open = specs.zero_variable([num_envs], tf.bool)
        self.variables = {
            "count": self._count,
            "open_stack": self._open_stack,
            "is_open": self._is_open,
        }

    def initialize(self) -> None:
        specs.clear(self.variables)

    def rows_filled(self) -> int:
        return min(int(self._count[0]), self._size) + 1

    def add(self, transition: Transition) -> Transition:
        """Stores the frames that are new, and returns the transition in frame numbers."""
        is_open = self._is_open.value()
        starts = tf.cast(~is_open, tf.int64)
        first = self._count + tf.cumsum(starts, exclusive=True)
        newest = self._count + tf.reduce_sum(starts) + tf.range(starts.shape[0], dtype=tf.int64)
        specs.scatter(self.ring, starts * self._rows(first), transition.observation[..., -1])
        specs.scatter(self.ring, self._rows(newest), transition.next_observation[..., -1])
        stack = tf.where(is_open[:, None], self._open_stack, first[:, None])
        next_stack = tf.concat([stack[:, 1:], newest[:, None]], axis=1)
        self._count.assign(newest[-1:] + 1)
        self._open_stack.assign(next_stack)
        self._is_open.assign(~tf.logical_or(transition.terminated, transition.truncated))
        return transition._replace(observation=stack, next_observation=next_stack)

    def end_episodes(self, ended: np.ndarray) -> None:
        self._is_open.assign(self._is_open.numpy() & ~ended)

    def stacks(self, numbers: tf.Tensor) -> tf.Tensor:
        frames = [tf.gather(self.ring, rows) for rows in tf.unstack(self._rows(numbers), axis=1)]
        return tf.cast(tf.stack(frames, axis=-1), self._dtype)

    def still_holds(self, numbers: tf.Tensor) -> tf.Tensor:
        return numbers[:, 0] >= self._count - self._size

    def _rows(self, numbers: tf.Tensor) -> tf.Tensor:
        return numbers % self._size + 1
