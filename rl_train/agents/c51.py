"""Categorical DQN (Bellemare, Dabney and Munos, 2017)."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf

from rl_train.agents.q_agent import QAgent
from rl_train.components.optimizers import Gradients
from rl_train.components.support import GrowingSupport, Support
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

    An end that is 'auto' moves outwards to hold the targets, so the rewards' units do not matter.
    Every action is then random until two returns have differed.
    """

    _: KW_ONLY
    num_atoms: Annotated[int, Limit("from 2 to 1,000", lambda value: 2 <= value <= 1000)] = 51
    min_return: float | Literal["auto"] = "auto"
    max_return: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        low = -np.inf if self.min_return == "auto" else self.min_return
        high = np.inf if self.max_return == "auto" else self.max_return
        if low >= high:
            raise UserError("C51.min_return must be below C51.max_return.")
        self._build(self.network, outputs_each=self.num_atoms)
        kind = Support if np.isfinite([low, high]).all() else GrowingSupport
        self._support = kind(low, high, self.num_atoms)

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        self._support.initialize()

    def after_warm_start(self) -> None:
        self._support.after_warm_start()

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        self._support.update(gradients, lambda: self._target.rate_at(step))
        super().apply(gradients, step)

    def policy_variables(self) -> Variables:
        return super().policy_variables() | self._support.policy_variables

    def learner_variables(self) -> Variables:
        return super().learner_variables() | self._support.learner_variables

    def _epsilon(self, step: tf.Tensor, num_envs: int) -> tf.Tensor:
        return self._support.if_known(super()._epsilon(step, num_envs), 1.0)

    def _gradients(self, batch: Batch) -> tuple[Gradients, Update]:
        next_masses = tf.nn.softmax(self._next_outputs(batch.next_observation, batch.next_mask))
        reward = tf.cast(batch.reward, tf.float32)
        returns = reward[:, None] + batch.discount[:, None] * self._support.target_atoms()
        target = project(self._support.placed(returns), next_masses, self._support.places)
        taken = tf.one_hot(batch.action, self._num_actions)[:, :, None]
        with tf.GradientTape() as tape:
            logits = tf.reduce_sum(self._outputs(self._online, batch.observation) * taken, axis=1)
            cross_entropy = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=1)
            loss = tf.reduce_mean(self._support.if_known(batch.weight, 0.0) * cross_entropy)
        errors = cross_entropy + tf.reduce_sum(tf.math.xlogy(target, target), axis=1)
        update = Update(errors, {"loss": loss, "q_value": tf.reduce_mean(self._values(logits))})
        measured = self._support.measure(returns, next_masses)
        return tape.gradient(loss, self._online.variables) | measured, update

    def _values(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._support.mean(tf.nn.softmax(outputs))
