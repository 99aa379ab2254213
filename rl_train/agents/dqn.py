"""Deep Q-learning (Mnih et al., 2015)."""

from dataclasses import KW_ONLY
from typing import Literal

import tensorflow as tf

from rl_train import specs
from rl_train.agents.q_agent import QAgent
from rl_train.components import chosen, greedy
from rl_train.components.optimizers import Gradients
from rl_train.components.penalties import PENALTIES, CapsPenalties, Penalties, PenaltyCap
from rl_train.components.value_scale import PopArt, ValueScale, WithOutputLayer
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Batch, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

_IMITATION, _MARGIN = 0.05, 0.1  # in standard deviations of the values


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square within ±1, and linear beyond."""
    clipped = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return clipped * (error - 0.5 * clipped)


@configurable
class DQN(QAgent, CapsPenalties):
    """Fits Q(s, a) to r + γ Q'(s', a'), where Q' is the target network.

    With `normalize_values` the rewards' units do not matter, and every action is random until a
    reward has been seen.
    """

    _: KW_ONLY
    loss: Literal["huber", "squared"] = "squared"
    normalize_values: bool = True

    def __post_init__(self) -> None:
        network = WithOutputLayer(self.network) if self.normalize_values else self.network
        self._build(network, outputs_each=1)
        networks = [self._online, self._target.network]
        self._scale = PopArt(networks) if self.normalize_values else ValueScale()
        # What it prefers would depend on its memory, which `observe` is not given.
        caps = self.normalize_values and not self.network.is_recurrent
        self.penalties = PenaltyCap() if caps else Penalties()

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        self._scale.initialize()
        self.penalties.initialize()

    def after_warm_start(self) -> None:
        self._scale.after_warm_start()

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        super().apply(gradients, step)
        self._scale.update(gradients)
        self.penalties.count_update()

    def policy_variables(self) -> Variables:
        return super().policy_variables() | specs.named("values", self._scale.transform)

    def learner_variables(self) -> Variables:
        own = {"values": self._scale.running, PENALTIES: self.penalties.variables}
        return super().learner_variables() | specs.named("", own)

    def _prefers(self, observation: Nest, action: tf.Tensor) -> tf.Tensor:
        return greedy(self._q_values(observation)).action == tf.cast(action, tf.int32)

    def _epsilon(self, step: tf.Tensor, num_envs: int) -> tf.Tensor:
        return tf.where(self._scale.is_known(), super()._epsilon(step, num_envs), 1.0)

    def _gradients(self, batch: Batch) -> tuple[Gradients, Update]:
        next_value = self._next_outputs(batch.next_observation, batch.next_mask)[:, 0]
        # `_prefers` knows of no mask, so with one every penalty counts in full.
        reward = self.penalties(batch.reward) if batch.next_mask is None else batch.reward
        target = tf.cast(reward, tf.float32) + batch.discount * self._scale.values(next_value)
        with tf.GradientTape() as tape:
            values = chosen(each := self._q_values(batch.observation), batch.action)
            errors = self._scale.in_outputs(target - values)
            losses = huber(errors) if self.loss == "huber" else tf.square(errors)
            if batch.imitation is not None:  # The margin loss of DQfD (Hester et al., 2018).
                margins = _MARGIN * (1 - tf.one_hot(batch.action, self._num_actions))
                lead = tf.reduce_max(self._scale.in_outputs(each - values[:, None]) + margins, 1)
                losses += _IMITATION * batch.imitation * lead
            loss = tf.reduce_mean(batch.weight * losses)
        update = Update(errors, {"loss": loss, "q_value": tf.reduce_mean(values)})
        measured = self._scale.measure(target, reward)
        return tape.gradient(loss, self._online.variables) | measured, update

    def _values(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._scale.values(tf.squeeze(outputs, axis=2))
