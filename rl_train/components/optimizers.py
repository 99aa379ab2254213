"""Gradient steps, on all of a network's gradients laid end to end.

On a small network, one pass over that row is much faster than one for each kernel and bias.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

import tensorflow as tf

from rl_train import specs
from rl_train.components.schedules import Linear, value_at
from rl_train.configuration.checks import Fraction, Positive
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.specs import Variables

Gradients = dict[str, tf.Tensor]


class UpdateRule(ABC):
    """An optimiser's settings."""

    MOMENTS: ClassVar[tuple[str, ...]]
    learning_rate: float | Linear
    clip_norm: float | None

    @abstractmethod
    def descent(self, moments: Variables, gradient: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Updates the moments, and gives step `count`, from 1, at a learning rate of 1."""


@configurable
class Adam(UpdateRule):
    """Adam. `clip_norm` bounds the norm of a network's gradients taken together."""

    MOMENTS = ("mean", "square")

    learning_rate: Positive | Linear = 1e-3
    clip_norm: Positive | None = None
    beta_1: Fraction = 0.9
    beta_2: Fraction = 0.999
    epsilon: Positive = 1e-7

    def descent(self, moments: Variables, gradient: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        mean = _fade(moments["mean"], gradient, self.beta_1)
        square = _fade(moments["square"], tf.square(gradient), self.beta_2)
        unbiasing = tf.sqrt(1 - self.beta_2**count) / (1 - self.beta_1**count)
        return unbiasing * mean / (tf.sqrt(square) + self.epsilon)


@configurable
class RMSProp(UpdateRule):
    """Centred RMSProp, with `epsilon` inside the square root."""

    MOMENTS = ("mean", "square")

    learning_rate: Positive | Linear = 2.5e-4
    clip_norm: Positive | None = None
    decay: Fraction = 0.95
    epsilon: Positive = 1e-5

    def descent(self, moments: Variables, gradient: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        mean = _fade(moments["mean"], gradient, self.decay)
        square = _fade(moments["square"], tf.square(gradient), self.decay)
        return gradient * tf.math.rsqrt(tf.nn.relu(square - tf.square(mean)) + self.epsilon)


def _fade(moment: tf.Variable, value: tf.Tensor, decay: float) -> tf.Tensor:
    faded = moment + (1 - decay) * (value - moment)
    moment.assign(faded, read_value=False)
    return faded


# An agent hands over only a network's variables, so what a network wants of them is noted on them.


def freeze(variable: tf.Variable) -> None:
    """No optimiser will move it."""
    variable.rl_train_frozen = True


def is_frozen(variable: tf.Variable) -> bool:
    return hasattr(variable, "rl_train_frozen")


def penalize(variables: Iterable[tf.Variable], penalty: Callable[[], tf.Tensor]) -> None:
    """Their optimiser will act as if `penalty()` were part of the loss."""
    for variable in variables:
        variable.rl_train_penalty = penalty


class Optimizer:
    """An update rule and its state for one set of parameters.

    `variables` is its state, which belongs in `learner_variables` under `optimizer/<name>`.
    """

    def __init__(
        self, rule: UpdateRule, parameters: Variables, learning_rate: float | Linear | None = None
    ) -> None:
        """`learning_rate` takes the place of the rule's."""
        self._rule, self._learning_rate = rule, learning_rate
        self._parameters = parameters = {
            name: specs.tf_variable(each)
            for name, each in parameters.items()
            if not is_frozen(each)
        }
        penalties = (getattr(each, "rl_train_penalty", None) for each in parameters.values())
        self._penalties = list(dict.fromkeys(filter(None, penalties)))
        self._count = specs.zero_variable(dtype=tf.int64)
        self._sizes = [parameter.shape.num_elements() for parameter in parameters.values()]
        self._moments = {name: specs.zero_variable([sum(self._sizes)]) for name in rule.MOMENTS}
        # Under the rule's name, so that one rule's moments are never taken for another's.
        self.variables = specs.named(
            type(rule).__name__.lower(), {"count": self._count, **self._moments}
        )

    def initialize(self) -> None:
        specs.clear(self.variables)

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        if all(gradients[name] is None for name in self._parameters):
            raise UserError("The loss depends on none of the weights that its optimiser trains.")
        gradient = self._in_a_row(gradients)
        if self._penalties:
            with tf.GradientTape() as tape:
                penalty = tf.add_n([each() for each in self._penalties])
            gradient += self._in_a_row(tape.gradient(penalty, self._parameters))
        if self._rule.clip_norm is not None:
            gradient = tf.clip_by_norm(gradient, self._rule.clip_norm)
        count = tf.cast(self._count.assign_add(1), tf.float32)
        descent = self._rule.descent(self._moments, gradient, count)
        rate = value_at(self._learning_rate or self._rule.learning_rate, step)
        changes = tf.split(rate * descent, self._sizes)
        for parameter, change in zip(self._parameters.values(), changes, strict=True):
            parameter.assign_sub(tf.reshape(change, parameter.shape), read_value=False)

    def _in_a_row(self, gradients: Gradients) -> tf.Tensor:
        """A parameter that the loss does not depend on has None."""
        rows = [
            tf.zeros([size]) if gradients[name] is None else tf.reshape(gradients[name], [-1])
            for name, size in zip(self._parameters, self._sizes, strict=True)
        ]
        return tf.concat(rows, 0)
