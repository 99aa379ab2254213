"""A model of the policy that recorded a data set: what it did, and what else it tried."""

from abc import ABC, abstractmethod

import numpy as np
import tensorflow as tf

from rl_train.actions import Actions, ContinuousActions, DiscreteActions, RealActions
from rl_train.components.exploration import best_action, chosen
from rl_train.components.networks import Architecture, Network
from rl_train.errors import UserError
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

NEVER = -1e9
"""The score of an action that is not to be played. It is finite, so that it can be multiplied."""
_LEAST_LOG_STD = -6.0
_WIDEST = 0.25  # above the log of the deviation over all observations


class Behaviour(ABC):
    network: Network
    variables: Variables

    def initialize(self, keys: Keys) -> None:
        self.network.initialize(keys.fold("behaviour"))

    def observe(self, action: tf.Tensor) -> None:  # noqa: B027
        """Sees every recorded action once."""

    @abstractmethod
    def losses(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """[B], from the network's outputs."""

    @abstractmethod
    def likeliest(self, observation: Nest, mask: tf.Tensor | None) -> tf.Tensor: ...

    def scores(self, observation: Nest) -> tf.Tensor | None:
        return None


class DiscreteBehaviour(Behaviour):
    def __init__(self, architecture: Architecture, spec: Nest, actions: DiscreteActions) -> None:
        self.count = actions.count
        self.network = architecture.build(spec, actions.count)
        # Trainable in name, so that the weights may be averaged.
        self._is_seen = tf.Variable(tf.zeros([actions.count]))
        self.variables = self.network.variables | {"is_seen": self._is_seen}

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        self._is_seen.assign(tf.zeros_like(self._is_seen))

    def observe(self, action: tf.Tensor) -> None:
        here = tf.reduce_max(tf.one_hot(action, self.count), axis=0)
        self._is_seen.assign(tf.maximum(self._is_seen, here))

    def losses(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return -chosen(tf.nn.log_softmax(outputs), action)

    def likeliest(self, observation: Nest, mask: tf.Tensor | None) -> tf.Tensor:
        return best_action(self.log_ratios(observation), mask)

    def scores(self, observation: Nest) -> tf.Tensor:
        return with_infinities(self.log_ratios(observation))

    def log_ratios(self, observation: Nest) -> tf.Tensor:
        """The log of each action's chance over the likeliest one's."""
        logits = self.network(observation) + NEVER * tf.nn.relu(1 - 2 * self._is_seen)
        return logits - tf.reduce_max(logits, axis=1, keepdims=True)


class GaussianBehaviour(Behaviour):
    """Its actions are flat, with the bounds at ±1."""

    def __init__(self, architecture: Architecture, spec: Nest, actions: RealActions) -> None:
        self.actions = actions
        self.network = architecture.build(spec, 2 * actions.size)
        # The deviation over all observations, which is fitted with the network's weights.
        self._overall = tf.Variable(tf.zeros([actions.size]))
        self.variables = self.network.variables = self.network.variables | {"std": self._overall}

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        self._overall.assign(tf.zeros_like(self._overall))

    def mean_and_std(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A deviation far above the usual one is a guess about an observation that the log hardly
        has, and so counts for less the larger it is.
        """
        mean, log_std = tf.split(outputs, 2, axis=1)
        most = _floored(tf.stop_gradient(self._overall)) + _WIDEST
        return tf.clip_by_value(mean, -1.0, 1.0), tf.exp(most - tf.abs(_floored(log_std) - most))

    def losses(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        mean, log_std = tf.split(outputs, 2, axis=1)
        unit = self.actions.to_unit(action)
        # A mean beyond the bound at which the action lies is no error.
        is_beyond = (tf.abs(unit) > 1 - 1e-6) & (mean * unit > 1)
        squares = tf.where(is_beyond, 0.0, tf.square(mean - unit))
        # The mean is fitted by least squares, or it would neglect the rows that are hard to fit.
        spread = 0.0
        for each in (_floored(log_std), _floored(self._overall.value())):
            ratios = tf.stop_gradient(squares) * tf.exp(-2 * each)
            surprise = tf.minimum(ratios, 25.0) + 25 * tf.math.log(tf.maximum(ratios / 25, 1.0))
            spread += 0.02 * (each - _LEAST_LOG_STD + surprise / 2)
        return tf.reduce_mean(squares + spread, axis=1)

    def likeliest(self, observation: Nest, mask: tf.Tensor | None) -> tf.Tensor:
        return self.actions.from_unit(self.mean_and_std(self.network(observation))[0])


def with_infinities(scores: tf.Tensor) -> tf.Tensor:
    return tf.where(scores > NEVER / 2, scores, -np.inf)


def _floored(log_std: tf.Tensor) -> tf.Tensor:
    """At the start it is about a fifth of the range."""
    return _LEAST_LOG_STD + tf.nn.softplus(log_std + np.float32(-1 - _LEAST_LOG_STD))


def behaviour_of(
    architecture: Architecture, spec: Nest, action_spec: Nest, agent: str
) -> DiscreteBehaviour | GaussianBehaviour:
    if architecture.is_recurrent:
        raise UserError(f"{agent} has no memory. Put what it should remember into the table.")
    if isinstance(Actions.of(action_spec), RealActions):
        return GaussianBehaviour(architecture, spec, ContinuousActions.of(action_spec, agent))
    return DiscreteBehaviour(architecture, spec, DiscreteActions.of(action_spec, agent))
