"""Recorded steps to sample from. They never change, so no checkpoint holds them."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.errors import UserError
from rl_train.interfaces import Batch, Transition
from rl_train.keys import Keys
from rl_train.replay.buffer import ReplayBuffer

_CHUNK_ROWS = 8_192
_FEWEST_PARTS = 16


class RecordedSteps:
    def __init__(self, steps: Transition, spec: Transition, discount: float, n_step: int) -> None:
        """`steps` are NumPy arrays in time order, with the last one of each run `truncated`."""
        self._steps, self.count = steps, len(steps.reward)
        if not self.count:
            raise UserError(
                "The data set has no step to learn from: an episode needs two rows, or a true end."
            )
        self.buffer = ReplayBuffer(spec, self.count, 1, discount, n_step)
        self.buffer.restore(specs.named("", steps))
        starts = np.roll(np.logical_or(steps.terminated, steps.truncated), 1)
        starts[:: -(-self.count // _FEWEST_PARTS)] = True
        self._episodes = tf.Variable(starts.cumsum(dtype=np.int32), trainable=False)

    def chunks(self) -> Iterator[Transition]:
        for start in range(0, self.count, _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield tf.nest.map_structure(lambda leaf, own=rows: tf.constant(leaf[own]), self._steps)

    def sample(self, size: int, keys: Keys) -> Batch:
        batch = self._sample(size, keys, 1.0)
        return dataclasses.replace(batch, episode=tf.gather(self._episodes, batch.index))

    def added_to(self, own: Batch, size: int, keys: Keys, imitation: tf.Tensor) -> Batch:
        own = dataclasses.replace(own, imitation=tf.zeros_like(own.weight))
        parts = [
            {name: part for name, part in vars(each).items() if part is not None}
            for each in (own, self._sample(size, keys, imitation))
        ]
        return Batch(**tf.nest.map_structure(lambda *both: tf.concat(both, 0), *parts))

    def _sample(self, size: int, keys: Keys, imitation: float | tf.Tensor) -> Batch:
        batch = self.buffer.sample(size, keys, tf.constant(self.count, tf.int64))
        return dataclasses.replace(batch, imitation=tf.fill([size], imitation))
