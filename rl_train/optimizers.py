"""Gradient steps: TensorFlow's update ops, with moments under names that checkpoints can keep."""

from abc import ABC, abstractmethod
from typing import ClassVar

import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Fraction, Positive
from rl_train.configuration.registry import configurable
from rl_train.schedules import Linear, value_at
from rl_train.specs import Variables

Gradients = dict[str, tf.Tensor]


class UpdateRule(ABC):
    """An optimiser's settings."""

    MOMENTS: ClassVar[tuple[str, ...]]
    learning_rate: float | Linear
    clip_norm: float | None

    @abstractmethod
    def apply(
        self,
        variable: tf.Variable,
        moments: Variables,
        gradient: tf.Tensor,
        learning_rate: tf.Tensor,
        count: tf.Tensor,
    ) -> None:
        """Takes step number `count`, which starts at 1."""


@configurable
class Adam(UpdateRule):
    """Adam. `clip_norm` bounds the norm of a network's gradients taken together."""

    MOMENTS = ("mean", "square")

    learning_rate: Positive | Linear = 1e-3
    clip_norm: Positive | None = None
    beta_1: Fraction = 0.9
    beta_2: Fraction = 0.999
    epsilon: Positive = 1e-7

    def apply(
        self,
        variable: tf.Variable,
        moments: Variables,
        gradient: tf.Tensor,
        learning_rate: tf.Tensor,
        count: tf.Tensor,
    ) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=moments["mean"].handle,
            v=moments["square"].handle,
            beta1_power=self.beta_1**count,
            beta2_power=self.beta_2**count,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


@configurable
class RMSProp(UpdateRule):
    """Centred RMSProp, with `epsilon` inside the square root."""

    MOMENTS = ("mean", "square", "step")

    learning_rate: Positive | Linear = 2.5e-4
    clip_norm: Positive | None = None
    decay: Fraction = 0.95
    epsilon: Positive = 1e-5

    def apply(
        self,
        variable: tf.Variable,
        moments: Variables,
        gradient: tf.Tensor,
        learning_rate: tf.Tensor,
        count: tf.Tensor,
    ) -> None:
        tf.raw_ops.ResourceApplyCenteredRMSProp(
            var=variable.handle,
            mg=moments["mean"].handle,
            ms=moments["square"].handle,
            mom=moments["step"].handle,
            lr=learning_rate,
            rho=self.decay,
            momentum=0.0,
            epsilon=self.epsilon,
            grad=gradient,
        )


class Optimizer:
    """An update rule and its state for one set of parameters."""

    def __init__(self, rule: UpdateRule, parameters: Variables) -> None:
        self._rule = rule
        self._parameters = parameters
        self._count = specs.zero_variable(dtype=tf.int64)
        self._moments = {
            name: {moment: specs.zero_variable(parameter.shape) for moment in rule.MOMENTS}
            for name, parameter in parameters.items()
        }
        # Under the rule's name, so that one rule's moments are never taken for another's.
        self.variables = specs.named(
            type(rule).__name__.lower(), {"count": self._count, **self._moments}
        )

    def initialize(self) -> None:
        specs.clear(self.variables)

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        ordered = [gradients[name] for name in self._parameters]
        if self._rule.clip_norm is not None:
            ordered, _ = tf.clip_by_global_norm(ordered, self._rule.clip_norm)
        count = tf.cast(self._count.assign_add(1), tf.float32)
        learning_rate = value_at(self._rule.learning_rate, step)
        for (name, parameter), gradient in zip(self._parameters.items(), ordered, strict=True):
            self._rule.apply(parameter, self._moments[name], gradient, learning_rate, count)
