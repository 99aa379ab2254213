"""Numbers less their running mean, in standard deviations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.arm_features import ARM_FEATURES, ARM_IDS, has_arm_features
from rl_train.specs import Nest

NORMALIZER = "normalizer"
"""What the names of an observation's statistics start with, in a checkpoint."""
NORMALIZED_LIMIT = 10.0
_LEAST_VARIANCE = 1e-24  # Less is a simulator's rounding, not a quantity in small units.
_CONSTANT_VARIANCE = 1e-8  # Stands in for that of numbers that have never varied.
_FLOAT64_ROUNDING = 1e-15
_UNSEEN = 100.0  # In standard deviations.
_NUDGE = 0.01  # As a share of the mean.


def is_quantity(leaf: tf.TensorSpec) -> bool:
    """Whether its numbers have units, unlike categories and flags."""
    return not (leaf.dtype.is_bool or specs.is_categorical(leaf))


def is_picture(leaf: tf.TensorSpec) -> bool:
    """A CNN scales pixels itself."""
    return leaf.dtype == tf.uint8 and leaf.shape.rank > 1 and not specs.is_small_image(leaf)


class Normalizer:
    """For the parts of an observation that `applies` to. It stands still until `renew`."""

    def __init__(self, spec: Nest, applies: Callable[[tf.TensorSpec], bool]) -> None:
        leaves = specs.named("observation", spec).items()

        def is_under(key: str, path: str) -> bool:
            return has_arm_features(spec) and path.split("/")[1] == key

        # All arms share their statistics, or an arm that stays in its slot would become zeros.
        self._moments = {
            path: InputMoments(leaf, is_shared=is_under(ARM_FEATURES, path))
            for path, leaf in leaves
            if applies(leaf) and not is_under(ARM_IDS, path)
        }
        self.spec = self._map(spec, lambda _, leaf: tf.TensorSpec(leaf.shape))
        self.transforms = {path: each.transform for path, each in self._moments.items()}
        self.running = {path: each.running for path, each in self._moments.items()}

    def initialize(self) -> None:
        for moments in self._moments.values():
            moments.initialize()

    def __call__(self, observation: Nest) -> Nest:
        return self._map(observation, Moments.normalize)

    def add(self, observation: Nest) -> None:
        self._map(observation, Moments.add)

    def renew(self) -> None:
        for moments in self._moments.values():
            moments.renew()

    def _map(self, nest: Nest, function: Callable[["Moments", Any], Any]) -> Nest:
        leaves = [
            function(self._moments[path], leaf) if path in self._moments else leaf
            for path, leaf in specs.named("observation", nest).items()
        ]
        return tf.nest.pack_sequence_as(nest, leaves)


class Moments:
    """Chan's running mean and variance in float64, and the float32 transform that follows."""

    def __init__(self, shape: tf.TensorShape) -> None:
        self.running = {
            "count": specs.zero_variable(dtype=tf.int64),
            "mean": specs.zero_variable(shape, tf.float64),
            "squares": specs.zero_variable(shape, tf.float64),
        }
        # Trainable in name, so that they are averaged with the weights that depend on them.
        self.transform = {name: tf.Variable(tf.zeros(shape)) for name in ("shift", "scale")}

    def initialize(self) -> None:
        specs.clear([self.running, self.transform])
        self.transform["scale"].assign_add(tf.ones(self.transform["scale"].shape))

    def add(self, rows: tf.Tensor) -> None:
        rows = tf.reshape(tf.cast(rows, tf.float64), [-1, *self.running["mean"].shape])
        # Sums about a first mean of 0 would round away the spread of rows that lie far from it.
        is_far = tf.abs(rows[0]) > 1e3 * tf.reduce_max(tf.abs(rows - rows[0]), axis=0)
        before = tf.where((self.running["count"] == 0) & is_far, rows[0], self.running["mean"])
        count = self.running["count"] + rows.shape[0]
        mean = before + tf.reduce_sum(rows - before, axis=0) / tf.cast(count, tf.float64)
        squares = self.running["squares"] + tf.reduce_sum((rows - before) * (rows - mean), axis=0)
        specs.assign(self.running, {"count": count, "mean": mean, "squares": squares})

    def restart(self, mean: tf.Tensor, variance: tf.Tensor) -> None:
        """Forgets all rows. The transform is the one given, until more are added."""
        specs.assign(self.running, {"count": 1, "mean": mean, "squares": variance})
        self.renew()

    def variance(self) -> tf.Tensor:
        return self.running["squares"] / tf.cast(tf.maximum(self.running["count"], 1), tf.float64)

    def renew(self) -> None:
        variance = self.variance()
        scale = tf.math.rsqrt(tf.where(variance > _LEAST_VARIANCE, variance, _CONSTANT_VARIANCE))
        specs.assign(self.transform, {"shift": self.running["mean"], "scale": scale})

    def normalize(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self._deviations(rows), -NORMALIZED_LIMIT, NORMALIZED_LIMIT)

    def restore(self, normalized: tf.Tensor) -> tf.Tensor:
        return normalized / self.transform["scale"] + self.transform["shift"]

    def _deviations(self, rows: tf.Tensor) -> tf.Tensor:
        return (tf.cast(rows, tf.float32) - self.transform["shift"]) * self.transform["scale"]


class InputMoments(Moments):
    """Those of one part of an observation, which may be constant, or far from 0.

    With `is_shared`, all places along the part's first axis count as rows of one input.
    """

    def __init__(self, spec: tf.TensorSpec, is_shared: bool = False) -> None:
        super().__init__(shape := spec.shape[1:] if is_shared else spec.shape)
        if specs.exceeds_float32(spec.dtype):
            self.transform["shift"] = tf.Variable(tf.zeros(shape, tf.float64))
        low, high = specs.real_bounds(spec)
        width = (high - low).max(axis=0) if is_shared else high - low
        # Narrow bounds tell of small units.
        self._least_variance = _LEAST_VARIANCE * np.where(width > 0, width.clip(1e-24, 1), 1) ** 2

    def renew(self) -> None:
        mean, variance = self.running["mean"].value(), self.variance()
        has_varied = variance > self._least_variance + tf.square(_FLOAT64_ROUNDING * mean)
        # The weights that a constant input meets have learned nothing, so it counts for nothing.
        scale = tf.where(has_varied, tf.math.rsqrt(variance), tf.zeros_like(variance))
        shift = tf.where(_fits_float32(mean), mean * (1 + 2.0**-52), mean)  # See `_deviations`.
        specs.assign(self.transform, {"shift": shift, "scale": scale})

    def _deviations(self, rows: tf.Tensor) -> tf.Tensor:
        exact, scale = self.transform["shift"].value(), self.transform["scale"].value()
        shift = tf.cast(exact, tf.float32)
        offset = tf.abs(shift) * scale
        differences = tf.cast(rows, tf.float32) - shift
        if exact.dtype == tf.float64:
            # A shift that fits is from release 1 or 2, whose weights learned on rounded inputs.
            is_far = (offset > specs.LARGE_OFFSET) & ~_fits_float32(exact)
            is_far = tf.broadcast_to(is_far, tf.shape(rows))  # TFLite would not.
            differences = tf.where(is_far, specs.less(rows, exact), differences)
        # TFLite would fold a product with 0 into a constant that has no batch axis.
        deviations = differences * tf.maximum(scale, 1e-30)
        # An input that barely varied is as good as constant, for a change that is slight beside
        # its size and yet far beyond any that was learned from.
        size = tf.abs(deviations)
        return tf.where((size > _UNSEEN) & (size < _NUDGE * offset), 0.0, deviations)


def _fits_float32(values: tf.Tensor) -> tf.Tensor:
    # By its bits, since XLA may drop a cast to float32 and back.
    return tf.bitcast(values, tf.int64) % 2**29 == 0
