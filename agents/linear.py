"""What LinUCB and LinTS share: a ridge regression for each arm. They differ in how they explore."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass

import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions
from rl_train.agents.ridge import Ridge, with_intercept
from rl_train.components import exploration
from rl_train.configuration.checks import NonNegative, Positive
from rl_train.interfaces import Agent, Batch, Decision, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


@dataclass(eq=False)
class LinearAgent(Agent):
    """`alpha` scales exploration. After `half_life` steps a row counts half, for every arm."""

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    alpha: NonNegative = 1.0
    prior_weight: Positive = 1.0
    intercept: bool = True
    half_life: Positive | None = None

    def __post_init__(self) -> None:
        num_arms = DiscreteActions.of(self.action_spec, type(self).__name__).count
        width = specs.flat_size(self.observation_spec) + self.intercept
        self._ridge = Ridge(num_arms, width, self.prior_weight, self.half_life)

    @abstractmethod
    def _explore(self, features: tf.Tensor, keys: Keys, mask: tf.Tensor | None) -> Decision:
        """Chooses an arm for each row of [B, width]."""

    def initialize(self, keys: Keys) -> None:
        self._ridge.initialize()

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        features = self._features(observation)
        if explore:
            return self._explore(features, keys, mask)
        return exploration.greedy(self._ridge.means(features), mask)

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor:
        return self._ridge.means(self._features(observation, dtype or tf.float64))

    def after_warm_start(self) -> None:
        self._ridge.solve()  # The source may have had another prior weight.

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        features = self._features(batch.observation)
        errors = batch.reward - tf.gather(self._ridge.means(features), batch.action, batch_dims=1)
        self._ridge.add(features, batch.action, batch.reward)
        return Update(errors, {"loss": tf.reduce_mean(tf.square(errors))})

    def policy_variables(self) -> Variables:
        return specs.named("ridge", self._ridge.variables)

    def _features(self, observation: Nest, dtype: tf.DType = tf.float64) -> tf.Tensor:
        features = specs.flatten(self.observation_spec, observation, dtype)
        return with_intercept(features) if self.intercept else features
