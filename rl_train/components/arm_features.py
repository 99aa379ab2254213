"""Observations that describe each arm on offer, as in TF-Agents' per-arm bandits."""

from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.errors import warn
from rl_train.specs import Nest

ARM_FEATURES = "arm_features"
"""The key of a Dict observation that holds a row for each action: the arm that it plays now."""

ARM_IDS = "arm_ids"
"""Beside it, a whole number for each action that says which arm that is. It is optional."""


is_reserved = ContextVar("is_reserved", default=True)
"""While an agent is made. Unless they are reserved, the keys are like any other to it."""


def has_arm_features(spec: Nest) -> bool:
    return is_reserved.get() and isinstance(spec, dict) and ARM_FEATURES in spec


class ArmFeatures:
    """Takes such observations apart. All that is under neither key is the context."""

    def __init__(self, spec: Nest, num_arms: int) -> None:
        self.num_arms, self.context_spec = num_arms, self.context(spec)
        self.arm_spec = tf.nest.map_structure(_one_row, spec[ARM_FEATURES])
        self.input_spec = {"context": self.context_spec, "arm": self.arm_spec}
        self.num_outputs = 1

    def context(self, observation: Nest) -> Nest:
        return {k: part for k, part in observation.items() if k not in (ARM_FEATURES, ARM_IDS)}

    def rows(self, observation: Nest, dtype: tf.DType) -> tf.Tensor:
        """The arms' features as numbers, [B, arms, features]."""
        rows = specs.flatten(self.arm_spec, specs.merge_axes(observation[ARM_FEATURES]), dtype)
        return tf.reshape(rows, [-1, self.num_arms, specs.flat_size(self.arm_spec)])

    def ids(self, observation: Nest) -> tf.Tensor:
        """[B, arms] int64. Unless they are given, an arm is known by a hash of its features, in
        whichever slot it stands. Arms with equal features are told apart by their order.
        """
        if ARM_IDS in observation:
            return tf.cast(observation[ARM_IDS], tf.int64)
        # Whole numbers made from float32, so that every export finds the same hash.
        rows = tf.clip_by_value(self.rows(observation, tf.float32), -(2.0**40), 2.0**40)
        factors = _odd_numbers(rows.shape[2] + 1)
        hashes = tf.reduce_sum(tf.cast(rows * 2.0**20, tf.int64) * factors[1:], axis=2)
        order = tf.argsort(hashes, stable=True)
        first = search_sorted(tf.gather(hashes, order, batch_dims=1), hashes)
        return hashes + factors[0] * tf.cast(tf.argsort(order) - first, tf.int64)

    def each(self, observation: Nest) -> Nest:
        """A network's inputs for every arm of every row, [B × arms, ...]."""

        def repeated(leaf: tf.Tensor) -> tf.Tensor:
            return tf.tile(leaf[:, None], [1, self.num_arms] + [1] * (len(leaf.shape) - 1))

        context = tf.nest.map_structure(repeated, self.context(observation))
        return specs.merge_axes({"context": context, "arm": observation[ARM_FEATURES]})

    def by_arm(self, outputs: tf.Tensor) -> tf.Tensor:
        """[B, arms], from the outputs for `each`."""
        return tf.reshape(outputs, [-1, self.num_arms])

    def played(self, observation: Nest, action: tf.Tensor) -> tuple[Nest, tf.Tensor]:
        """A network's inputs for each row's action, and which output is that action's."""
        slot = tf.maximum(action, 0)  # An action of -1 marks an empty row, and stays so.
        arm = tf.nest.map_structure(
            lambda leaf: tf.gather(leaf, slot, batch_dims=1), observation[ARM_FEATURES]
        )
        return {"context": self.context(observation), "arm": arm}, action - slot


class FixedArms:
    """The same view of a plain observation, for which a network has an output for each arm."""

    def __init__(self, spec: Nest, num_arms: int) -> None:
        self.input_spec, self.num_outputs = spec, num_arms

    def each(self, observation: Nest) -> Nest:
        return observation

    def by_arm(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def played(self, observation: Nest, action: tf.Tensor) -> tuple[Nest, tf.Tensor]:
        return observation, action


def arms_of(spec: Nest, num_arms: int) -> ArmFeatures | FixedArms:
    if not has_arm_features(spec):
        return FixedArms(spec, num_arms)
    if misfit := _misfit(spec, num_arms):
        warn(f"An observation's {misfit} So all of it is context, and each arm learns alone.")
        return FixedArms(spec, num_arms)
    return ArmFeatures(spec, num_arms)


def _misfit(spec: Nest, num_arms: int) -> str | None:
    shapes = [tuple(leaf.shape) for leaf in tf.nest.flatten(spec[ARM_FEATURES])]
    if not shapes or any(shape[:1] != (num_arms,) for shape in shapes):
        return (
            f"{ARM_FEATURES!r} needs a row for each of the {num_arms} actions, as in the shape "
            f"({num_arms}, features). It has {' and '.join(map(str, shapes)) or 'none'}."
        )
    ids = spec.get(ARM_IDS, tf.TensorSpec([num_arms], tf.int64))
    if getattr(ids, "shape", None) != (num_arms,) or not ids.dtype.is_integer:
        return f"{ARM_IDS!r} must be {num_arms} integers, one for each action, and is not."
    return None


def search_sorted(ascending: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The first place on the last axis that holds no less than each value, or else the last.

    TFLite lacks `tf.searchsorted`, and XLA's compares every pair.
    """
    last, found = ascending.shape[-1] - 1, tf.zeros_like(values, tf.int32)
    for bit in reversed(range(last.bit_length())):
        further = tf.minimum(found + 2**bit, last)
        before = tf.gather(ascending, further - 1, batch_dims=len(ascending.shape) - 1)
        found = tf.where(before < values, further, found)
    return found


def _one_row(leaf: Any) -> tf.TensorSpec:
    if not isinstance(leaf, specs.BoundedTensorSpec):
        return tf.TensorSpec(leaf.shape[1:], leaf.dtype)
    if leaf.shape.rank == 1 and not specs.is_categorical(leaf):  # It would pass for a category.
        return tf.TensorSpec((), leaf.dtype)
    low = np.broadcast_to(leaf.minimum, leaf.shape).min(axis=0)
    high = np.broadcast_to(leaf.maximum, leaf.shape).max(axis=0)
    return specs.BoundedTensorSpec(leaf.shape[1:], leaf.dtype, low, high, name=leaf.name)


def _odd_numbers(count: int) -> np.ndarray:
    """Powers of Knuth's 64-bit multiplier. Checkpoints hold the hashes, so these cannot change."""
    return np.cumprod(np.full(count, 6364136223846793005, np.int64))
