"""The replay buffer: a ring of transitions in time order, written in place."""

import math

import numpy as np
import tensorflow as tf

from rl_train import memory, specs
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.interfaces import Batch, Transition
from rl_train.keys import Keys

MAX_CAPACITY = 2**31 - 1


@configurable
class Replay:
    """`capacity` is in steps, and is rounded up to a multiple of the number of environments."""

    capacity: Count = 100_000


class ReplayBuffer:
    """Step `t` lies in row `t % capacity`, so an environment's steps are `num_envs` rows apart."""

    def __init__(self, spec: Transition, capacity: int, num_envs: int, discount: float) -> None:
        self.capacity = math.ceil(capacity / num_envs) * num_envs
        self._num_envs = num_envs
        self._discount = discount
        _check_size(spec, self.capacity)
        self._storage: Transition = specs.zero_variables(specs.batched(spec, self.capacity))
        self._variables = specs.named("", self._storage)

    def add(self, transition: Transition, step: tf.Tensor) -> None:
        """Stores one step of each environment; the first of them is step number `step`."""
        rows = tf.cast(step % self.capacity, tf.int32) + tf.range(self._num_envs)
        specs.scatter(self._storage, rows, transition)

    def sample(self, size: int, keys: Keys, step: tf.Tensor) -> Batch:
        """Rows drawn uniformly, with replacement, once `step` steps have been added."""
        return self._batch(keys.integers(tf.minimum(step, self.capacity), [size]))

    def in_order(self) -> Batch:
        """Every row. They are in time order whenever the step is a multiple of the capacity."""
        return self._batch(tf.range(self.capacity))

    def snapshot(self, step: int) -> dict[str, np.ndarray]:
        """The rows filled so far."""
        return {name: column[:step].numpy() for name, column in self._variables.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, column in self._variables.items():
            filled = arrays.pop(name)
            column[: len(filled)].assign(filled)

    def _batch(self, index: tf.Tensor) -> Batch:
        rows = tf.nest.map_structure(lambda column: tf.gather(column, index), self._storage)
        return Batch(
            observation=rows.observation,
            action=rows.action,
            reward=rows.reward,
            next_observation=rows.next_observation,
            # A truncated episode could have gone on, so it still bootstraps.
            discount=tf.where(rows.terminated, 0.0, self._discount),
            weight=tf.ones(index.shape),
            index=index,
        )


def _check_size(spec: Transition, capacity: int) -> None:
    row_bytes = sum(math.prod(leaf.shape) * leaf.dtype.size for leaf in tf.nest.flatten(spec))
    # A checkpoint holds a second copy in memory while it is written or read.
    most = min(memory.available() // (2 * row_bytes), MAX_CAPACITY)
    what = f"A replay of {capacity:,} steps ({row_bytes:,} bytes each, and a copy while saving)"
    advice = f"Set Replay.capacity to at most {most:,}."
    memory.require(2 * row_bytes * capacity, what, advice)
    if capacity > MAX_CAPACITY:
        raise UserError(f"{what} is past the limit. {advice}")
