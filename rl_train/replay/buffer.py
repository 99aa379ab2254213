"""The replay buffer: a ring of transitions in time order, written in place."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, Limit
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.interfaces import Batch, Transition
from rl_train.keys import Keys
from rl_train.replay import frames
from rl_train.replay.priorities import Priorities, PriorityIndex
from rl_train.runtime import limits, memory
from rl_train.runtime.xla import materialized

_COPY_BYTES = 2**22
_DRAWS = 8  # For each row of a batch, where some of the replay's rows are idle.
MAX_CAPACITY = 2**31 - 2**28

# A run compiles and starts threads after its replay is made. On two cores DQN then takes 350 MB.
_LEAST_HEADROOM = 100 * 10**6
_HEADROOM = 450 * 10**6
_HEADROOM_PER_CORE = 16 * 10**6


@configurable
class Replay:
    """`capacity` is in steps, and is rounded up to a multiple of the number of environments.

    A sampled row sums up to `n_step` rewards before it bootstraps. `clip_rewards` limits them to
    ±1 for learning, and leaves the metrics as they are.
    """

    capacity: Count = 100_000
    n_step: Annotated[int, Limit("from 1 to 1,000", lambda value: 1 <= value <= 1000)] = 1
    priorities: Priorities | None = None
    clip_rewards: bool = False


class ReplayBuffer:
    """Step `t` lies in row `t % capacity`, so an environment's steps are `num_envs` rows apart.

    An idle row only keeps its place. Draws avoid it, and in any batch its weight is 0.
    """

    def __init__(
        self,
        spec: Transition,
        capacity: int,
        num_envs: int,
        discount: float,
        n_step: int = 1,
        priorities: Priorities | None = None,
        stacks_frames: bool = False,
        extras_spec: specs.Nest = (),
    ) -> None:
        self.capacity = math.ceil(capacity / num_envs) * num_envs
        self._num_envs = num_envs
        self._discount = discount
        self._n_step = n_step
        self._has_idle_rows = bool(tf.nest.flatten(spec.is_active))
        self._spec = frames.numbered(spec) if stacks_frames else spec
        self._extras_spec, self._observation_bytes = extras_spec, _bytes(spec.observation)
        size = self.capacity * (_bytes([self._spec, extras_spec]) + 9 * bool(priorities))
        if stacks_frames:
            stack = spec.observation
            size += frames.ring_size(stack, capacity, num_envs) * _bytes(stack) // stack.shape[-1]
        self._footprint = Footprint(size, self.capacity)
        self._footprint.check_before_allocating()
        self._storage: Transition = specs.zero_variables(specs.batched(self._spec, self.capacity))
        self._extras = specs.zero_variables(specs.batched(extras_spec, self.capacity))
        self._priorities = PriorityIndex(priorities, self.capacity) if priorities else None
        self._frames = (
            frames.FrameStore(spec.observation, self.capacity, num_envs) if stacks_frames else None
        )
        self.initialize()

    def initialize(self) -> None:
        for part in (self._priorities, self._frames):
            if part:
                part.initialize()

    def check_room_to_save(self, steps: int) -> None:
        """Refuses a run of this many steps if its checkpoints would not fit in memory."""
        self._footprint.check_copy(min(steps, self.capacity))

    def add(self, transition: Transition, step: tf.Tensor, extras: specs.Nest = ()) -> None:
        """Stores one step of each environment; the first of them is step number `step`."""
        rows = tf.cast(step % self.capacity, tf.int32) + tf.range(self._num_envs)
        specs.scatter(
            self._storage, rows, self._frames.add(transition) if self._frames else transition
        )
        specs.scatter(self._extras, rows, extras)
        if self._priorities:
            self._priorities.add(rows, transition.is_active if self._has_idle_rows else None)

    def sample(
        self,
        size: int,
        keys: Keys,
        step: tf.Tensor,
        steps_before: tf.Tensor = 0,
        length: int | None = None,
    ) -> Batch:
        """Rows drawn with replacement, once `step` steps have been added. Schedules also count
        `steps_before`. With a `length`, each row starts a sequence, on axes [size, length].
        """
        if self._priorities:
            index = self._priorities.draw(size, keys)
        elif self._has_idle_rows:
            draws = keys.integers(tf.minimum(step, self.capacity), [size, _DRAWS])
            places = tf.where(tf.gather(self._storage.is_active, draws), tf.range(_DRAWS), 0)
            index = tf.gather(draws, tf.reduce_max(places, axis=1), batch_dims=1)
        else:
            index = keys.integers(tf.minimum(step, self.capacity), [size])
        index = materialized(index)
        batch = self._sequences(index, step, length) if length else self._rows_at(index, step)
        if not self._priorities:
            return batch
        weight = self._priorities.weights(index, steps_before + step)
        return dataclasses.replace(
            batch, weight=batch.weight * (weight[:, None] if length else weight)
        )

    def by_environment(self) -> Batch:
        """Every row, on axes [environments, time]. The step must be a multiple of the capacity."""
        index = np.arange(self.capacity, dtype=np.int32).reshape(-1, self._num_envs).T
        batch = self._with_frames(self._batch(tf.constant(index.ravel())))
        if self._has_idle_rows:  # So that a loss is a mean over the rows that count.
            batch = dataclasses.replace(batch, weight=batch.weight / tf.reduce_mean(batch.weight))
        return batch.map(lambda rows: tf.reshape(rows, [*index.shape, *rows.shape[1:]]))

    def in_order(self) -> Batch:
        """Every row. They are in time order whenever the step is a multiple of the capacity."""
        return self._with_frames(self._batch(tf.range(self.capacity)))

    def some_observations(self, step: int, most_rows: int, most_bytes: int) -> specs.Nest:
        """Spread evenly over the rows filled so far."""
        filled = min(step, self.capacity)
        count = min(filled, most_rows, max(1, most_bytes // max(1, self._observation_bytes)))
        index = np.linspace(0, filled - 1, count).astype(np.int32)
        return self._with_frames(self._batch(tf.constant(index))).observation

    def report_errors(self, batch: Batch, errors: tf.Tensor) -> None:
        if not self._priorities:
            return
        index, errors = batch.index, tf.where(batch.weight > 0, errors, 0)
        if index.shape.rank == 2:  # A sequence's mean error goes to the row that starts it.
            index, errors = index[:, 0], tf.reduce_mean(tf.abs(errors), axis=1)
        self._priorities.update(index, errors)

    def end_episodes(self, ended: np.ndarray, step: int) -> None:
        """Marks the newest step of some environments as truncated: nothing will follow it."""
        rows = (step - self._num_envs + np.flatnonzero(ended)) % self.capacity
        specs.scatter(self._storage.truncated, rows, np.ones(len(rows), bool))
        if self._frames:
            self._frames.end_episodes(ended)

    def snapshot(self, step: int) -> dict[str, np.ndarray]:
        """The rows filled so far."""
        filled = dict.fromkeys(self._rows(), min(step, self.capacity))
        if self._frames:
            filled["frames/ring"] = self._frames.rows_filled()
        arrays = {}
        for name, column in self._columns().items():
            shape = (filled.get(name, column.shape[0]), *column.shape[1:])
            arrays[name] = array = np.empty(shape, column.dtype.as_numpy_dtype)
            for piece, rows in _pieces(array):
                piece[:] = tf.gather(column, rows)
        return arrays

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, column in self._columns().items():
            for piece, rows in _pieces(arrays.pop(name)):
                specs.scatter(column, rows, piece)

    def _rows(self) -> specs.Variables:
        return specs.named("", self._storage) | specs.named("extras", self._extras)

    def _columns(self) -> specs.Variables:
        columns = self._rows()
        if self._priorities:
            columns |= specs.named("priorities", self._priorities.variables)
        if self._frames:
            columns |= specs.named("frames", self._frames.variables | {"ring": self._frames.ring})
        return columns

    def _batch(self, index: tf.Tensor) -> Batch:
        stored = tf.nest.map_structure(
            lambda column: tf.gather(column, index), (self._storage, self._extras)
        )
        rows, extras = specs.cast_like((self._spec, self._extras_spec), stored)
        return Batch(
            observation=rows.observation,
            action=rows.action,
            reward=rows.reward,
            next_observation=rows.next_observation,
            # A truncated episode could have gone on, so it still bootstraps.
            discount=tf.where(rows.terminated, 0.0, self._discount),
            weight=tf.cast(rows.is_active, tf.float32)
            if self._has_idle_rows
            else tf.ones(index.shape),
            index=index,
            ended=rows.terminated | rows.truncated,
            extras=extras,
            costs=rows.costs,
        )

    def _rows_at(
        self, index: tf.Tensor, step: tf.Tensor, longest: np.ndarray | None = None
    ) -> Batch:
        batch = (
            self._batch(index) if self._n_step == 1 else self._n_step_batch(index, step, longest)
        )
        return self._with_frames(batch)

    def _sequences(self, first: tf.Tensor, step: tf.Tensor, length: int) -> Batch:
        """One that runs past the newest step repeats that step, with a weight of 0."""
        first, time = tf.cast(first, tf.int64)[:, None], np.arange(length)
        newest = (step - 1 - first) % self.capacity // self._num_envs
        index = (first + tf.minimum(time, newest) * self._num_envs) % self.capacity
        flat = tf.cast(tf.reshape(index, [-1]), tf.int32)
        batch = self._rows_at(flat, step, longest=np.tile(length - time, index.shape[0]))
        batch = dataclasses.replace(batch, ended=self._batch(flat).ended)
        batch = batch.map(lambda rows: tf.reshape(rows, [*index.shape, *rows.shape[1:]]))
        return dataclasses.replace(batch, weight=tf.where(time <= newest, batch.weight, 0.0))

    def _with_frames(self, batch: Batch) -> Batch:
        if not self._frames:
            return batch
        return dataclasses.replace(
            batch,
            observation=self._frames.stacks(batch.observation),
            next_observation=self._frames.stacks(batch.next_observation),
            weight=tf.where(self._frames.still_holds(batch.observation), batch.weight, 0.0),
        )

    def _n_step_batch(self, index: tf.Tensor, step: tf.Tensor, longest: np.ndarray | None) -> Batch:
        """A window stops at its episode's end of either kind, the newest step, or `longest`."""
        storage = self._storage
        ahead = np.arange(self._n_step, dtype=np.int64) * self._num_envs
        first = tf.cast(index, tf.int64)[:, None]
        rows = materialized((first + ahead) % self.capacity)
        age = materialized((step - 1 - first) % self.capacity)
        ended = tf.gather(storage.terminated, rows) | tf.gather(storage.truncated, rows)
        stops = ended | (ahead + self._num_envs > age)
        offsets = np.arange(self._n_step)
        if longest is not None:
            stops |= offsets + 1 >= longest[:, None]
        last = materialized(tf.reduce_min(tf.where(stops, offsets, self._n_step - 1), axis=1))
        rewards = tf.gather(storage.reward, rows) * self._discount**offsets
        final = self._batch(materialized(tf.gather(rows, last, batch_dims=1)))

        def summed(costs: tf.Variable) -> tf.Tensor:
            weights = tf.where(offsets <= last[:, None], self._discount**offsets, 0)
            return tf.reduce_sum(tf.gather(costs, rows) * weights[:, :, None], axis=1)

        return dataclasses.replace(
            self._batch(index),
            reward=tf.reduce_sum(tf.where(offsets <= last[:, None], rewards, 0), axis=1),
            costs=tf.nest.map_structure(summed, storage.costs),
            next_observation=final.next_observation,
            ended=final.ended,
            steps=tf.cast(last + 1, tf.int32),
            discount=final.discount * tf.gather(np.float32(self._discount**offsets), last),
        )


def _pieces(array: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Views and their row numbers. A column copied whole would be in memory three times."""
    length = max(1, _COPY_BYTES // max(1, array[:1].nbytes))
    for first in range(0, len(array), length):
        piece = array[first : first + length]
        yield piece, np.arange(first, first + len(piece))


def _bytes(spec: specs.Nest) -> int:
    return sum(
        math.prod(leaf.shape) * specs.stored_dtype(leaf.dtype).size
        for leaf in tf.nest.flatten(spec)
    )


@dataclass(frozen=True)
class Footprint:
    """Whether a replay fits in memory, with the copy that a checkpoint holds while it is saved.

    A machine must have room for a whole copy. A limit leaves no swap and no slack, so under one
    the sum is exact: the rows that this run will fill, and the rest of the process.
    """

    size: int
    capacity: int

    def check_before_allocating(self) -> None:
        needed = self.size + self._headroom() if memory.is_limited() else 2 * self.size
        if needed > memory.available():
            raise self._refusal(held=0)
        if self.capacity > MAX_CAPACITY:
            raise UserError(f"{self._what()} is past the limit. {self._advice(held=0)}")
        memory.note_request(2 * self.size)

    def check_copy(self, rows: int) -> None:
        needed = self.size * rows // self.capacity + self._headroom()
        if memory.is_limited() and needed > memory.available():
            raise self._refusal(held=self.size)

    def _headroom(self) -> int:
        """Less for a small replay, so that a cautious guess does not refuse a run that fits."""
        return min(_LEAST_HEADROOM + 2 * self.size, _full_headroom())

    def _refusal(self, held: int) -> UserError:
        advice = self._advice(held)
        if memory.is_limited():
            advice = f"The rest of the run needs {self._headroom() / 1e9:.1f} GB more. {advice}"
        return memory.shortage(2 * self.size, self._what(), advice, held)

    def _what(self) -> str:
        each = self.size // self.capacity
        return f"A replay of {self.capacity:,} steps ({each:,} bytes each, and a copy to save)"

    def _advice(self, held: int) -> str:
        room = memory.available() + held - _full_headroom()
        most = min(room * self.capacity // (2 * self.size), MAX_CAPACITY)
        if most < 1:
            return "Give the run more memory."
        return f"Set Replay.capacity to at most {most:,}."


def _full_headroom() -> int:
    return _HEADROOM + _HEADROOM_PER_CORE * limits.usable_cores()
