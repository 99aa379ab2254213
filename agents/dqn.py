"""Deep Q-learning (Mnih et al., 2015)."""

from dataclasses import KW_ONLY
from typing import Literal

import tensorflow as tf

from rl_train.agents.q_agent import QAgent
from rl_train.components import chosen
from rl_train.components.optimizers import Gradients
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Batch, Update


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square within ±1, and linear beyond."""
    clipped = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return clipped * (error - 0.5 * clipped)


@configurable
class DQN(QAgent):
    """Fits Q(s, a) to r + γ Q'(s', a'), where Q' is the target network."""

    _: KW_ONLY
    loss: Literal["huber", "squared"] = "huber"

    def __post_init__(self) -> None:
        self._build(outputs_each=1)

    def _gradients(self, batch: Batch) -> tuple[Gradients, Update]:
        next_value = self._next_outputs(batch.next_observation, batch.next_mask)[:, 0]
        target = tf.cast(batch.reward, tf.float32) + batch.discount * next_value
        with tf.GradientTape() as tape:
            values = chosen(self._q_values(batch.observation), batch.action)
            errors = target - values
            losses = huber(errors) if self.loss == "huber" else tf.square(errors)
            loss = tf.reduce_mean(batch.weight * losses)
        update = Update(errors, {"loss": loss, "q_value": tf.reduce_mean(values)})
        return tape.gradient(loss, self._online.variables), update

    def _values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(outputs, axis=2)
