"""What the neural bandit agents share: a network that predicts each arm's reward."""

from dataclasses import KW_ONLY, dataclass, field

import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions
from rl_train.components import chosen
from rl_train.components.networks import MLP, Architecture
from rl_train.components.optimizers import Adam, Gradients, Optimizer, UpdateRule
from rl_train.configuration.checks import BatchSize
from rl_train.interfaces import Batch, NeuralAgent, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


@dataclass(eq=False)
class RewardNetworkAgent(NeuralAgent):
    """Fits the played arm's output to its reward by least squares, on batches from the replay."""

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    network: Architecture = field(default_factory=MLP)
    optimizer: UpdateRule = field(default_factory=Adam)
    batch_size: BatchSize = 64

    def __post_init__(self) -> None:
        self._num_arms = DiscreteActions.of(self.action_spec, type(self).__name__).count
        self._network = self.network.build(self.observation_spec, self._num_arms)
        self._optimizer = Optimizer(self.optimizer, self._network.variables)

    def initialize(self, keys: Keys) -> None:
        self._network.initialize(keys)
        self._optimizer.initialize()

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor:
        return self._network(observation)

    def gradients(self, batch: Batch, keys: Keys) -> tuple[Gradients, Update]:
        with tf.GradientTape() as tape:
            predicted = chosen(self._network(batch.observation), batch.action)
            errors = tf.cast(batch.reward, tf.float32) - predicted
            loss = tf.reduce_mean(batch.weight * tf.square(errors))
        return tape.gradient(loss, self._network.variables), Update(errors, {"loss": loss})

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        self._optimizer.apply(gradients, step)

    def policy_variables(self) -> Variables:
        return specs.named("reward", self._network.variables)

    def learner_variables(self) -> Variables:
        return specs.named("optimizer/reward", self._optimizer.variables)
