"""Categorical DQN (Bellemare, Dabney and Munos, 2017)."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.agents.q_agent import QAgent
from rl_train.components.optimizers import Gradients
from rl_train.configuration.checks import Limit
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.interfaces import Batch, Update
from rl_train.keys import Keys
from rl_train.specs import Variables


def project(returns: tf.Tensor, masses: tf.Tensor, support: np.ndarray) -> tf.Tensor:
    """Shares each return's mass between the two atoms beside it (the paper's equation 7).

    Returns and masses are [B, N], the support is evenly spaced, and the result is [B, atoms].
    """
    last = len(support) - 1
    places = (returns - support[0]) * np.float32(last / (support[-1] - support[0]))
    places = tf.clip_by_value(places, 0, last)[:, :, None]
    shares = tf.nn.relu(1 - tf.abs(places - np.arange(len(support), dtype=np.float32)))
    return tf.reduce_sum(shares * masses[:, :, None], axis=1)


@configurable
class C51(QAgent):
    """Learns each action's discounted return as a distribution over `num_atoms` evenly spaced
    values from `min_return` to `max_return`. A row's error is its KL divergence.
    """

    _: KW_ONLY
    num_atoms: Annotated[int, Limit("from 2 to 1,000", lambda value: 2 <= value <= 1000)] = 51
    min_return: float = -10.0
    max_return: float = 10.0

    def __post_init__(self) -> None:
        if self.min_return >= self.max_return:
            raise UserError("C51.min_return must be below C51.max_return.")
        self._support = np.linspace(self.min_return, self.max_return, self.num_atoms, dtype="f")
        self._build(self.network, outputs_each=self.num_atoms)
        self._learnt_range = specs.zero_variable([2])

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        self._learnt_range.assign(self._support[[0, -1]])

    def after_warm_start(self) -> None:
        low, high = self._learnt_range.numpy()
        if (low, high) != (self._support[0], self._support[-1]):
            raise UserError(
                f"The source's atoms span {low:g} to {high:g}. Its weights need the same "
                "C51.min_return and C51.max_return."
            )

    def learner_variables(self) -> Variables:
        return super().learner_variables() | {"return_range": self._learnt_range}

    def _gradients(self, batch: Batch) -> tuple[Gradients, Update]:
        next_masses = tf.nn.softmax(self._next_outputs(batch.next_observation, batch.next_mask))
        reward = tf.cast(batch.reward, tf.float32)
        returns = reward[:, None] + batch.discount[:, None] * self._support
        target = project(returns, next_masses, self._support)
        taken = tf.one_hot(batch.action, self._num_actions)[:, :, None]
        with tf.GradientTape() as tape:
            logits = tf.reduce_sum(self._outputs(self._online, batch.observation) * taken, axis=1)
            cross_entropy = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=1)
            loss = tf.reduce_mean(batch.weight * cross_entropy)
        errors = cross_entropy + tf.reduce_sum(tf.math.xlogy(target, target), axis=1)
        update = Update(errors, {"loss": loss, "q_value": tf.reduce_mean(self._values(logits))})
        return tape.gradient(loss, self._online.variables), update

    def _values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self._support, axis=-1)
