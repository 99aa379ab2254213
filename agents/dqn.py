"""Deep Q-learning (Mnih et al., 2015), and with `double` Double DQN (van Hasselt et al., 2016)."""

from dataclasses import KW_ONLY, field
from typing import Literal

import tensorflow as tf

from rl_train import exploration, specs
from rl_train.agents.neural import NeuralAgent, chosen
from rl_train.configuration.checks import BatchSize, Count, Fraction, Rate
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Batch, Decision, Update
from rl_train.keys import Keys
from rl_train.networks import MLP, Architecture
from rl_train.optimizers import Adam, Gradients, Optimizer, UpdateRule
from rl_train.schedules import Linear, value_at
from rl_train.specs import Nest, Variables


def q_learning_target(
    reward: tf.Tensor, discount: tf.Tensor, next_values: tf.Tensor, next_selector: tf.Tensor
) -> tf.Tensor:
    """r + γ Q'(s', argmax_a selector(s', a)). Rewards and discounts are [B], the rest [B, A].

    The selector is the target network itself in DQN, and the online network in Double DQN.
    """
    return reward + discount * chosen(next_values, tf.argmax(next_selector, axis=1))


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square within ±1, and linear beyond."""
    clipped = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return clipped * (error - 0.5 * clipped)


@configurable
class DQN(NeuralAgent):
    """Every `target_every` steps the target network moves `target_rate` of the way to the online
    one: a rate of 1 is a hard copy, and a small rate at every step is a soft target.
    """

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    network: Architecture = field(default_factory=MLP)
    optimizer: UpdateRule = field(default_factory=Adam)
    epsilon: Fraction | Linear = 0.1
    batch_size: BatchSize = 64
    discount: Fraction = 0.99
    double: bool = False
    loss: Literal["huber", "squared"] = "huber"
    target_every: Count = 500
    target_rate: Rate = 1.0

    statistic_names = ("loss", "q_value")

    def __post_init__(self) -> None:
        num_actions = specs.discrete_actions("DQN", self.action_spec)
        exploration.check_epsilon("DQN", self.epsilon)
        self._online = self.network.build(self.observation_spec, num_actions)
        self._target = self.network.build(self.observation_spec, num_actions)
        self._target_period = specs.zero_variable(dtype=tf.int64)
        self._optimizer = Optimizer(self.optimizer, self._online.variables)

    def initialize(self, keys: Keys) -> None:
        self._online.initialize(keys)
        specs.assign(self._target.variables, self._online.variables)
        self._target_period.assign(0)
        self._optimizer.initialize()

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        values = self._online(observation)
        if not explore:
            return exploration.greedy(values, mask)
        return exploration.epsilon_greedy(values, value_at(self.epsilon, step), keys, mask)

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor:
        return self._online(observation)

    def gradients(self, batch: Batch, keys: Keys) -> tuple[Gradients, Update]:
        next_values = self._target(batch.next_observation)
        selector = self._online(batch.next_observation) if self.double else next_values
        reward = tf.cast(batch.reward, tf.float32)
        target = q_learning_target(reward, batch.discount, next_values, selector)
        with tf.GradientTape() as tape:
            values = chosen(self._online(batch.observation), batch.action)
            errors = target - values
            losses = huber(errors) if self.loss == "huber" else tf.square(errors)
            loss = tf.reduce_mean(batch.weight * losses)
        update = Update(errors, {"loss": loss, "q_value": tf.reduce_mean(values)})
        return tape.gradient(loss, self._online.variables), update

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        self._optimizer.apply(gradients, step)
        period = step // self.target_every
        rate = tf.where(period > self._target_period, self.target_rate, 0.0)
        self._target.move_towards(self._online, rate)
        self._target_period.assign(period)

    def policy_variables(self) -> Variables:
        return specs.named("q", self._online.variables)

    def learner_variables(self) -> Variables:
        return {
            **specs.named("target/q", self._target.variables),
            "target/period": self._target_period,
            **specs.named("optimizer/q", self._optimizer.variables),
        }
