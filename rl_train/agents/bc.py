"""Behaviour cloning: do what the recorded policy did (Pomerleau, 1988)."""

from dataclasses import KW_ONLY, field

import tensorflow as tf

from rl_train import specs
from rl_train.agents.defaults import OFFLINE, falling_adam
from rl_train.components.behaviour import behaviour_of
from rl_train.components.networks import MLP, Architecture
from rl_train.components.optimizers import Gradients, Optimizer, UpdateRule
from rl_train.components.schedules import Linear
from rl_train.configuration.checks import BatchSize, Positive
from rl_train.configuration.registry import Default, configurable
from rl_train.interfaces import Batch, Decision, NeuralAgent, Transition, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


@configurable
class BC(NeuralAgent):
    """Learns from `train_eval.dataset` alone, and plays the recorded policy's likeliest action."""

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    network: Architecture = field(default_factory=Default(MLP, layer_norm=True))
    optimizer: UpdateRule = field(default_factory=falling_adam(3e-3, 3e-5, clip_norm=10.0))
    learning_rate: Positive | Linear | None = None
    """In place of the optimiser's."""
    batch_size: BatchSize = 256

    loop_defaults = OFFLINE

    def __post_init__(self) -> None:
        self._behaviour = behaviour_of(self.network, self.observation_spec, self.action_spec, "BC")
        self._parameters = self._behaviour.network.variables
        self._optimizer = Optimizer(self.optimizer, self._parameters, self.learning_rate)

    def initialize(self, keys: Keys) -> None:
        self._behaviour.initialize(keys)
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
        return Decision(self._behaviour.likeliest(observation, mask))

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor | None:
        return self._behaviour.scores(observation)

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        self._behaviour.observe(transition.action)

    def gradients(self, batch: Batch, keys: Keys) -> tuple[Gradients, Update]:
        with tf.GradientTape() as tape:
            losses = self._behaviour.losses(
                self._behaviour.network(batch.observation), batch.action
            )
            loss = tf.reduce_mean(batch.weight * losses)
        return tape.gradient(loss, self._parameters), Update(losses, {"loss": loss})

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        self._optimizer.apply(gradients, step)

    def policy_variables(self) -> Variables:
        return specs.named("behaviour", self._behaviour.variables)

    def learner_variables(self) -> Variables:
        return specs.named("optimizer/behaviour", self._optimizer.variables)
