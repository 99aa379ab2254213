"""The replay buffer: a ring of transitions in time order, written in place."""

import dataclasses
import math
from typing import Annotated

import numpy as np
import tensorflow as tf

from rl_train import memory, specs
from rl_train.configuration.checks import Count, Limit
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.interfaces import Batch, Transition
from rl_train.keys import Keys

MAX_CAPACITY = 2**31 - 1


@configurable
class Replay:
    """`capacity` is in steps, and is rounded up to a multiple of the number of environments.

    A sampled row sums up to `n_step` rewards before it bootstraps.
    """

    capacity: Count = 100_000
    n_step: Annotated[int, Limit("from 1 to 1,000", lambda value: 1 <= value <= 1000)] = 1


class ReplayBuffer:
    """Step `t` lies in row `t % capacity`, so an environment's steps are `num_envs` rows apart."""

    def __init__(
        self, spec: Transition, capacity: int, num_envs: int, discount: float, n_step: int = 1
    ) -> None:
        self.capacity = math.ceil(capacity / num_envs) * num_envs
        self._num_envs = num_envs
        self._discount = discount
        self._n_step = n_step
        _check_size(spec, self.capacity)
        self._storage: Transition = specs.zero_variables(specs.batched(spec, self.capacity))
        self._variables = specs.named("", self._storage)

    def add(self, transition: Transition, step: tf.Tensor) -> None:
        """Stores one step of each environment; the first of them is step number `step`."""
        rows = tf.cast(step % self.capacity, tf.int32) + tf.range(self._num_envs)
        specs.scatter(self._storage, rows, transition)

    def sample(self, size: int, keys: Keys, step: tf.Tensor) -> Batch:
        """Rows drawn uniformly, with replacement, once `step` steps have been added."""
        index = keys.integers(tf.minimum(step, self.capacity), [size])
        return self._batch(index) if self._n_step == 1 else self._n_step_batch(index, step)

    def in_order(self) -> Batch:
        """Every row. They are in time order whenever the step is a multiple of the capacity."""
        return self._batch(tf.range(self.capacity))

    def end_episodes(self, ended: np.ndarray, step: int) -> None:
        """Marks the newest step of some environments as truncated: nothing will follow it."""
        rows = (step - self._num_envs + np.flatnonzero(ended)) % self.capacity
        specs.scatter(self._storage.truncated, rows, np.ones(len(rows), bool))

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

    def _n_step_batch(self, index: tf.Tensor, step: tf.Tensor) -> Batch:
        """A window stops at its episode's end of either kind, and at the newest step."""
        storage = self._storage
        ahead = np.arange(self._n_step, dtype=np.int64) * self._num_envs
        first = tf.cast(index, tf.int64)[:, None]
        rows = (first + ahead) % self.capacity
        age = (step - 1 - first) % self.capacity
        ended = tf.gather(storage.terminated, rows) | tf.gather(storage.truncated, rows)
        stops = ended | (ahead + self._num_envs > age)
        offsets = np.arange(self._n_step)
        last = tf.reduce_min(tf.where(stops, offsets, self._n_step - 1), axis=1)
        rewards = tf.gather(storage.reward, rows) * self._discount**offsets
        final = self._batch(tf.gather(rows, last, batch_dims=1))
        return dataclasses.replace(
            self._batch(index),
            reward=tf.reduce_sum(tf.where(offsets <= last[:, None], rewards, 0), axis=1),
            next_observation=final.next_observation,
            discount=final.discount * tf.gather(np.float32(self._discount**offsets), last),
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
