"""The returns that the atoms of a categorical distribution stand for."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.optimizers import Gradients
from rl_train.errors import UserError

_ENDS = "return_range"
_TAIL = 0.05
"""The share of a target's mass that may lie beyond each end. A softmax gives every atom some."""


class Support:
    """`count` evenly spaced atoms from `low` to `high`."""

    def __init__(self, low: float, high: float, count: int) -> None:
        self._bounds = np.array([low, high], np.float32)
        self._ends = specs.zero_variable([2])
        self.places = np.linspace(low, high, count, dtype="f")
        """The atoms, in the units of `placed`."""
        self.policy_variables: specs.Variables = {}
        self.learner_variables = {_ENDS: self._ends}

    def initialize(self) -> None:
        self._ends.assign(self._bounds)

    def after_warm_start(self) -> None:
        low, high = ends = self._ends.numpy()
        if (np.isfinite(self._bounds) & (ends != self._bounds)).any():
            raise UserError(
                f"The source's atoms span {low:g} to {high:g}. Its weights need the same "
                "C51.min_return and C51.max_return, or 'auto'."
            )

    def mean(self, masses: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(masses * self.places, axis=-1)

    def target_atoms(self) -> tf.Tensor:
        return self.places

    def placed(self, returns: tf.Tensor) -> tf.Tensor:
        return returns

    def if_known(self, value: tf.Tensor, otherwise: float) -> tf.Tensor:
        """`value`, once the atoms stand for different returns."""
        return value

    def measure(self, returns: tf.Tensor, masses: tf.Tensor) -> Gradients:
        """Of the targets, [B, count]. It travels with the gradients, so replicas average it too."""
        return {}

    def update(self, measured: Gradients, target_rate: Callable[[], tf.Tensor]) -> None:
        pass


class GrowingSupport(Support):
    """An end whose bound is infinite moves outwards to hold every target but for its tails.

    The target network keeps the ends that it was copied with. If they moved under it, each move
    would stretch the targets, and so call for the next.
    """

    def __init__(self, low: float, high: float, count: int) -> None:
        self._bounds = np.array([low, high], np.float32)
        # Trainable in name, so that it is averaged with the weights that depend on it.
        self._ends, self._target_ends = tf.Variable(tf.zeros([2])), specs.zero_variable([2])
        self.places = np.linspace(0, 1, count, dtype="f")
        self.policy_variables = {_ENDS: self._ends}
        self.learner_variables = {f"target/{_ENDS}": self._target_ends}

    def initialize(self) -> None:
        specs.assign([self._ends, self._target_ends], [self._within_bounds(tf.zeros([2]))] * 2)

    def after_warm_start(self) -> None:
        super().after_warm_start()
        self._target_ends.assign(self._ends)  # A source with a fixed support has only those.

    def mean(self, masses: tf.Tensor) -> tf.Tensor:
        low, width = _low_and_width(self._ends)
        return low + width * super().mean(masses)

    def target_atoms(self) -> tf.Tensor:
        low, width = _low_and_width(self._target_ends)
        return low + width * self.places

    def placed(self, returns: tf.Tensor) -> tf.Tensor:
        low, width = _low_and_width(self._ends)
        return tf.math.divide_no_nan(returns - low, width)

    def if_known(self, value: tf.Tensor, otherwise: float) -> tf.Tensor:
        return tf.where(_low_and_width(self._ends)[1] > 0, value, otherwise)

    def measure(self, returns: tf.Tensor, masses: tf.Tensor) -> Gradients:
        up_to = masses @ np.triu(np.ones([len(self.places)] * 2, np.float32))
        low = tf.reduce_min(tf.where(up_to > _TAIL, returns, np.inf))
        high = tf.reduce_max(tf.where(up_to - masses < 1 - _TAIL, returns, -np.inf))
        return {_ENDS: tf.stack([low, high])}

    def update(self, measured: Gradients, target_rate: Callable[[], tf.Tensor]) -> None:
        new = measured[_ENDS]
        old = tf.where(tf.reduce_any(self._ends != 0), self._ends, new)
        ends = self._within_bounds([tf.minimum(old[0], new[0]), tf.maximum(old[1], new[1])])
        self._ends.assign(ends)
        self._target_ends.assign_add(target_rate() * (ends - self._target_ends))

    def _within_bounds(self, ends: tf.Tensor) -> tf.Tensor:
        inside = tf.clip_by_value(ends, *self._bounds)
        return tf.where(np.isfinite(self._bounds), self._bounds, inside)


def _low_and_width(ends: tf.Variable) -> tuple[tf.Tensor, tf.Tensor]:
    low, high = tf.unstack(tf.stop_gradient(ends))
    return low, high - low
