"""Proportional prioritised replay (Schaul, Quan, Antonoglou and Silver, 2016)."""

import math

import tensorflow as tf

from rl_train import specs
from rl_train.components.schedules import Linear, value_at
from rl_train.configuration.checks import Fraction, Positive
from rl_train.configuration.registry import configurable
from rl_train.keys import Keys

BRANCHES = 16
"""Wider than binary, because each level costs the compiled program a few calls."""


@configurable
class Priorities:
    """A row is drawn in proportion to (|error| + `epsilon`) ** `exponent`, and weighs its
    probability to the power -`importance` in the loss. A batch's largest weight is 1.
    """

    exponent: Fraction = 0.6
    importance: Fraction | Linear = 0.4
    epsilon: Positive = 1e-6


class SumTree:
    """Masses, and sums over them. A sum is always worked out afresh, so no rounding builds up."""

    def __init__(self, size: int) -> None:
        self.levels: list[tf.Variable] = []
        while size > 1 or not self.levels:
            size = math.ceil(size / BRANCHES)
            self.levels.append(specs.zero_variable([size * BRANCHES], tf.float64))

    def set(self, index: tf.Tensor, masses: tf.Tensor) -> None:
        for level in self.levels:
            specs.scatter(level, index, masses)
            index //= BRANCHES
            masses = tf.reduce_sum(_children(level, index), axis=1)

    def masses(self, index: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.levels[0], index)

    def find(self, quantiles: tf.Tensor) -> tf.Tensor:
        """The leaves at these shares of the whole mass. Never one without mass."""
        left = quantiles * tf.reduce_sum(self.levels[-1])
        node = tf.zeros(quantiles.shape, tf.int32)
        for level in reversed(self.levels):
            masses = _children(level, node)
            before = tf.cumsum(masses, axis=1, exclusive=True)
            reached = (masses > 0) & (before <= left[:, None])
            left -= tf.reduce_max(tf.where(reached, before, 0), axis=1)
            node = node * BRANCHES + tf.reduce_max(tf.where(reached, tf.range(BRANCHES), 0), axis=1)
        return node


def _children(level: tf.Variable, parents: tf.Tensor) -> tf.Tensor:
    return tf.gather(level, parents[:, None] * BRANCHES + tf.range(BRANCHES))


class PriorityIndex:
    def __init__(self, settings: Priorities, capacity: int) -> None:
        self._settings = settings
        self._tree = SumTree(capacity)
        self._highest = specs.zero_variable([1], tf.float64)
        self.variables = specs.named("", {"tree": self._tree.levels, "highest": self._highest})

    def initialize(self) -> None:
        specs.clear(self.variables)
        self._highest.assign([1.0])

    def add(self, rows: tf.Tensor, is_active: tf.Tensor | None = None) -> None:
        """A new row has the highest priority so far, to be drawn soon. An idle one has none."""
        masses = tf.broadcast_to(self._highest, rows.shape)
        self._tree.set(rows, masses if is_active is None else tf.where(is_active, masses, 0))

    def draw(self, size: int, keys: Keys) -> tf.Tensor:
        """A row from each of `size` equal parts of the mass."""
        within = keys.uniform([size], dtype=tf.float64)
        return self._tree.find((tf.range(size, dtype=tf.float64) + within) / size)

    def weights(self, rows: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        masses = self._tree.masses(rows)
        rarity = tf.cast(tf.reduce_min(masses) / masses, tf.float32)
        return rarity ** value_at(self._settings.importance, step)

    def update(self, rows: tf.Tensor, errors: tf.Tensor) -> None:
        sizes = tf.abs(tf.cast(errors, tf.float64)) + self._settings.epsilon
        masses = sizes**self._settings.exponent
        self._tree.set(rows, masses)
        self._highest.assign(tf.maximum(self._highest, tf.reduce_max(masses)))
