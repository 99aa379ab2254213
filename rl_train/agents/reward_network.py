"""What the neural bandit agents share: a network that predicts each arm's reward."""

from dataclasses import KW_ONLY, dataclass, field

import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions
from rl_train.components import chosen
from rl_train.components.arm_features import arms_of
from rl_train.components.networks import MLP, Architecture, Network
from rl_train.components.optimizers import Adam, Gradients, Optimizer, UpdateRule
from rl_train.components.schedules import Linear
from rl_train.configuration.checks import BatchSize, Positive
from rl_train.interfaces import Batch, NeuralAgent, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


@dataclass(eq=False)
class RewardNetworkAgent(NeuralAgent):
    """Fits the played arm's output to its reward by least squares, on batches from the replay.

    With `arm_features`, the network sees the context and one arm, and has one output.
    """

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    network: Architecture = field(default_factory=MLP)
    optimizer: UpdateRule = field(default_factory=Adam)
    learning_rate: Positive | Linear | None = None
    """In place of the optimiser's."""
    batch_size: BatchSize = 64

    def __post_init__(self) -> None:
        num_arms = DiscreteActions.of(self.action_spec, type(self).__name__).count
        self._arms = arms_of(self.observation_spec, num_arms)
        self._network = self._new_network()
        self._optimizer = Optimizer(self.optimizer, self._network.variables, self.learning_rate)

    def _new_network(self) -> Network:
        return self.network.build(self._arms.input_spec, self._arms.num_outputs)

    def initialize(self, keys: Keys) -> None:
        self._network.initialize(keys)
        self._optimizer.initialize()

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor:
        return self._arms.by_arm(self._network(self._arms.each(observation)))

    def gradients(self, batch: Batch, keys: Keys) -> tuple[Gradients, Update]:
        inputs, output = self._arms.played(batch.observation, batch.action)
        with tf.GradientTape() as tape:
            predicted = chosen(self._network(inputs), output)
            errors = tf.cast(batch.reward, tf.float32) - predicted
            loss = tf.reduce_mean(batch.weight * tf.square(errors))
        return tape.gradient(loss, self._network.variables), Update(errors, {"loss": loss})

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        self._optimizer.apply(gradients, step)

    def policy_variables(self) -> Variables:
        return specs.named("reward", self._network.variables)

    def learner_variables(self) -> Variables:
        return specs.named("optimizer/reward", self._optimizer.variables)
