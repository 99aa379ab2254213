"""The kinds of action. Whatever depends on the kind asks here, and tests no dtype itself.

Agents number discrete actions from 0, whatever the environment calls them.
"""

import math
from typing import Any, Self

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.errors import UserError
from rl_train.keys import Keys


class Actions:
    """Actions of no kind that the shipped agents know. They pass to the environment as they are."""

    KIND = "neither discrete nor within finite bounds"
    ADVICE = "Give every action finite bounds."

    is_exact = False
    """Whether two actions are either the same or wholly different."""

    mask_shape: tuple[int, ...] | None = None

    def __init__(self, spec: tf.TensorSpec) -> None:
        self.spec = spec
        """The actions as agents give them."""
        self.env_spec = spec

    @classmethod
    def of(cls, spec: tf.TensorSpec, wanted_by: str = "This agent") -> Self:
        """Refuses a spec of another kind than this class's."""
        actions = _kind_of(spec)(spec)
        if not isinstance(actions, cls):
            raise UserError(
                f"{wanted_by} needs {cls.KIND} actions, and this environment's are "
                f"{actions.KIND}. {actions.ADVICE}"
            )
        return actions

    def starting_at(self, first: Any) -> "Actions":
        """For an environment that numbers them from `first`."""
        return self

    def for_env(self, action: Any) -> Any:
        """An agent's action, as a tensor or an array, in the environment's numbering."""
        return action

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        """A random action for each key: any allowed one, or any point within the bounds."""
        raise UserError(
            f"A random policy needs finite bounds on every action, and got {self.spec}."
        )

    def uniform_probability(self, action: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor | None:
        return None


class DiscreteActions(Actions):
    """One choice among `count`."""

    KIND = "discrete"
    ADVICE = "Use DQN, or LinUCB for a bandit."
    is_exact = True

    def __init__(self, spec: specs.BoundedTensorSpec) -> None:
        super().__init__(spec)
        self.count, self.first = specs.num_choices(spec), int(spec.minimum)
        self.mask_shape = (self.count,)
        if self.first:
            self.spec = specs.discrete_spec(self.count)

    def starting_at(self, first: Any) -> "Actions":
        return DiscreteActions(specs.BoundedTensorSpec((), tf.int32, first, first + self.count - 1))

    def for_env(self, action: Any) -> Any:
        return action + self.first if self.first else action

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is None:
            return keys.integers(self.count)
        draws = tf.where(mask, keys.uniform([self.count]), -1)
        return tf.argmax(draws, axis=1, output_type=tf.int32)

    def uniform_probability(self, action: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        if mask is None:
            return tf.ones_like(action, tf.float32) / self.count
        return 1 / tf.reduce_sum(tf.cast(mask, tf.float32), axis=1)


class ContinuousActions(Actions):
    """An array of `size` numbers between `low` and `high`.

    An agent works best with them flat and in [-1, 1], where their units do not matter.
    """

    KIND = "continuous"
    ADVICE = "Use SAC."

    def __init__(self, spec: specs.BoundedTensorSpec) -> None:
        super().__init__(spec)
        self.size = math.prod(spec.shape)
        self.low = np.broadcast_to(spec.minimum, spec.shape)
        self.high = np.broadcast_to(spec.maximum, spec.shape)

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        return keys.uniform(self.spec.shape, self.low, self.high, self.spec.dtype)

    def from_unit(self, unit: tf.Tensor) -> tf.Tensor:
        """From [B, size] in [-1, 1] to the spec's shape, dtype and bounds."""
        action = tf.cast(tf.reshape(unit, [-1, *self.spec.shape]), self.spec.dtype)
        scaled = (action + 1) / 2 * (self.high - self.low) + self.low
        # Rounding can step just outside, and some environments assert on their bounds.
        return tf.minimum(tf.maximum(scaled, self.low), self.high)

    def to_unit(self, action: tf.Tensor) -> tf.Tensor:
        """The inverse of `from_unit`, in float32."""
        unit = (action - self.low) / (self.high - self.low) * 2 - 1
        return tf.cast(tf.reshape(unit, [-1, self.size]), tf.float32)


@np.errstate(over="ignore")
def _kind_of(spec: Any) -> type[Actions]:
    if specs.is_discrete(spec):
        return DiscreteActions
    if isinstance(spec, specs.BoundedTensorSpec) and np.isfinite(spec.maximum - spec.minimum).all():
        return ContinuousActions
    return Actions
