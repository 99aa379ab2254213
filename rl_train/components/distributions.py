"""A stochastic policy's distribution for each kind of action.

These are a few lines each, tested against TensorFlow Probability's, which take seconds to import.
A `choice` is what is drawn: it becomes an action in the spec's shape, dtype and bounds.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import (
    Actions,
    DiscreteActions,
    MixedActions,
    MultiDiscreteActions,
    RealActions,
)
from rl_train.errors import UserError, warn
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

_FORBIDDEN = -1e9  # Finite, so that a probability of 0 times its logarithm is 0.


class PolicyHead(ABC):
    """Reads a network's [B, num_outputs] as a distribution. `mask` is flat."""

    num_outputs: int

    def __init__(self) -> None:
        self.variables: Variables = {}

    def initialize(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def mode(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """The likeliest choice."""

    @abstractmethod
    def sample(self, outputs: tf.Tensor, mask: tf.Tensor | None, keys: Keys) -> tf.Tensor:
        """A choice for each of the [B] keys."""

    @abstractmethod
    def log_probability(
        self, outputs: tf.Tensor, mask: tf.Tensor | None, choice: tf.Tensor
    ) -> tf.Tensor:
        """[B]."""

    @abstractmethod
    def entropy(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """[B], in nats."""

    @abstractmethod
    def action(self, choice: tf.Tensor) -> tf.Tensor:
        """What the agent hands over."""

    @abstractmethod
    def cloning_loss(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """[B]. At its least, the mode is the recorded `action`, and others are still tried."""


class CategoricalHead(PolicyHead):
    """An independent softmax for each part of the action. A choice is [B, parts]."""

    def __init__(self, actions: DiscreteActions | MultiDiscreteActions) -> None:
        super().__init__()
        self._actions = MultiDiscreteActions(actions.spec)
        self.num_outputs = sum(self._actions.counts)

    def mode(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        return tf.argmax(self._logits(outputs, mask), axis=2, output_type=tf.int32)

    def sample(self, outputs: tf.Tensor, mask: tf.Tensor | None, keys: Keys) -> tf.Tensor:
        gumbel = -tf.math.log(-tf.math.log(keys.uniform([self.num_outputs])))
        return self.mode(outputs + gumbel, mask)

    def log_probability(
        self, outputs: tf.Tensor, mask: tf.Tensor | None, choice: tf.Tensor
    ) -> tf.Tensor:
        logs = tf.nn.log_softmax(self._logits(outputs, mask))
        return tf.reduce_sum(logs * tf.one_hot(choice, logs.shape[2]), axis=[1, 2])

    def entropy(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        logs = tf.nn.log_softmax(self._logits(outputs, mask))
        return -tf.reduce_sum(tf.exp(logs) * logs, axis=[1, 2])

    def action(self, choice: tf.Tensor) -> tf.Tensor:
        return tf.reshape(choice, [-1, *self._actions.spec.shape])

    def cloning_loss(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        choice = tf.reshape(tf.cast(action, tf.int32), [-1, len(self._actions.counts)])
        return -self.log_probability(outputs, None, choice) - 0.3 * self.entropy(outputs, None)

    def _logits(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        allowed = outputs if mask is None else tf.where(mask, outputs, _FORBIDDEN)
        return self._actions.by_part(allowed, _FORBIDDEN)


class GaussianHead(PolicyHead):
    """A diagonal Gaussian whose deviations are learned, and do not depend on the observation.

    A choice is [B, size], with the bounds at ±1. It is clipped only as it becomes an action.
    """

    def __init__(self, actions: RealActions, initial_std: float) -> None:
        written = np.abs([actions.low, actions.high], dtype=float)
        if (doubtful := np.isinf(specs.real_bounds(actions.spec)) & (written < 1e15)).any():
            warn(
                f"The action bound {written[doubtful][0]:g} is taken for none. If actions are "
                "meant to be that large, give them larger units."
            )
        self._actions, self._initial_std = actions, initial_std
        self.num_outputs = actions.size
        self._log_std = tf.Variable(tf.zeros([actions.size]))
        self.variables = {"log_std": self._log_std}

    def initialize(self) -> None:
        self._log_std.assign(tf.fill([self.num_outputs], math.log(self._initial_std)))

    def mode(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        return outputs

    def sample(self, outputs: tf.Tensor, mask: tf.Tensor | None, keys: Keys) -> tf.Tensor:
        return outputs + tf.exp(self._log_std) * keys.normal([self.num_outputs])

    def log_probability(
        self, outputs: tf.Tensor, mask: tf.Tensor | None, choice: tf.Tensor
    ) -> tf.Tensor:
        noise = (choice - outputs) * tf.exp(-self._log_std)
        return tf.reduce_sum(-0.5 * (noise**2 + math.log(2 * math.pi)) - self._log_std, axis=1)

    def entropy(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        each = tf.reduce_sum(self._log_std + 0.5 * math.log(2 * math.pi * math.e))
        return each * tf.ones_like(outputs[:, 0])

    def action(self, choice: tf.Tensor) -> tf.Tensor:
        return self._actions.from_unit(choice)

    def cloning_loss(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(outputs - self._actions.to_unit(action)), axis=1)


class MixedHead(PolicyHead):
    """Softmaxes and a Gaussian, all independent. A choice is the pair of their choices."""

    def __init__(self, actions: MixedActions, initial_std: float) -> None:
        self._actions = actions
        self._heads = CategoricalHead(actions.choices), GaussianHead(actions.amounts, initial_std)
        self.num_outputs = sum(head.num_outputs for head in self._heads)
        self.variables = self._heads[1].variables

    def initialize(self) -> None:
        self._heads[1].initialize()

    def mode(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> Nest:
        return tuple(head.mode(own, mask) for head, own in self._each(outputs))

    def sample(self, outputs: tf.Tensor, mask: tf.Tensor | None, keys: Keys) -> Nest:
        each = self._each(outputs, (keys.fold("choice"), keys))
        return tuple(head.sample(own, mask, its_keys) for head, own, its_keys in each)

    def log_probability(
        self, outputs: tf.Tensor, mask: tf.Tensor | None, choice: Nest
    ) -> tf.Tensor:
        each = self._each(outputs, choice)
        return sum(head.log_probability(own, mask, part) for head, own, part in each)

    def entropy(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        return sum(head.entropy(own, mask) for head, own in self._each(outputs))

    def action(self, choice: Nest) -> tf.Tensor:
        return self._actions.join(
            self._heads[0].action(choice[0]), self._heads[1].action(choice[1])
        )

    def cloning_loss(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        each = self._each(outputs, self._actions.split(action))
        return sum(head.cloning_loss(own, part) for head, own, part in each)

    def _each(self, outputs: tf.Tensor, *pairs: Any) -> Iterator[tuple[Any, ...]]:
        """Each head with its outputs, and its half of each of `pairs`."""
        width = self._heads[0].num_outputs
        return zip(self._heads, (outputs[:, :width], outputs[:, width:]), *pairs, strict=True)


def head_for(actions: Actions, initial_std: float) -> PolicyHead:
    if isinstance(actions, DiscreteActions | MultiDiscreteActions):
        return CategoricalHead(actions)
    if isinstance(actions, RealActions):
        return GaussianHead(actions, initial_std)
    if isinstance(actions, MixedActions):
        return MixedHead(actions, initial_std)
    raise UserError(f"No distribution fits the actions {actions.spec}. {actions.ADVICE}")
