"""Numbers less their running mean, in standard deviations."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rl_train import specs
from rl_train.components.arm_features import ARM_FEATURES, ARM_IDS, has_arm_features
from rl_train.specs import Nest

NORMALIZER = "normalizer"
"""What the names of an observation's statistics start with, in a checkpoint."""
NORMALIZED_LIMIT = 10.0
_LEAST_VARIANCE = 1e-24  # Less is a simulator's rounding, not a quantity in small units.
_CONSTANT_VARIANCE = 1e-8  # Stands in for that of an input that has never varied.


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
            path: Moments(leaf.shape[1:] if is_under(ARM_FEATURES, path) else leaf.shape)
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
        rows, before = tf.cast(rows, tf.float64), self.running["mean"].value()
        rows = tf.reshape(rows, [-1, *before.shape])
        count = self.running["count"] + rows.shape[0]
        mean = before + tf.reduce_sum(rows - before, axis=0) / tf.cast(count, tf.float64)
        squares = self.running["squares"] + tf.reduce_sum((rows - before) * (rows - mean), axis=0)
        specs.assign(self.running, {"count": count, "mean": mean, "squares": squares})

    def renew(self) -> None:
        count = tf.cast(tf.maximum(self.running["count"], 1), tf.float64)
        variance = self.running["squares"] / count
        scale = tf.math.rsqrt(tf.where(variance > _LEAST_VARIANCE, variance, _CONSTANT_VARIANCE))
        specs.assign(self.transform, {"shift": self.running["mean"], "scale": scale})

    def normalize(self, rows: tf.Tensor) -> tf.Tensor:
        values = (tf.cast(rows, tf.float32) - self.transform["shift"]) * self.transform["scale"]
        return tf.clip_by_value(values, -NORMALIZED_LIMIT, NORMALIZED_LIMIT)

    def restore(self, normalized: tf.Tensor) -> tf.Tensor:
        return normalized / self.transform["scale"] + self.transform["shift"]
