"""What LinUCB and LinTS share: a ridge regression of the reward. Only their exploring differs."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass

import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions
from rl_train.agents.regression import Regression
from rl_train.agents.ridge import Ridge, with_intercept
from rl_train.agents.shared_ridge import SharedRidge
from rl_train.agents.tuned_ridge import TunedRidge
from rl_train.bandit_model.ridge import Settings
from rl_train.bandit_model.tuning import Auto
from rl_train.components import exploration
from rl_train.components.arm_features import ARM_FEATURES, ArmFeatures, arms_of
from rl_train.configuration.checks import NonNegative, Positive
from rl_train.errors import warn
from rl_train.interfaces import Agent, Batch, Decision, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


@dataclass(eq=False)
class LinearAgent(Agent):
    """`alpha` scales exploration. Where it or `prior_weight` is 'auto', it follows from the
    rewards seen. After `half_life` steps a row counts half, for every arm.

    Each arm has a regression of its own, unless the observation has `arm_features`. Then all
    share one.
    """

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    alpha: NonNegative | Auto = Settings.alpha
    prior_weight: Positive | Auto = Settings.prior_weight
    intercept: bool = Settings.intercept
    half_life: Positive | None = Settings.half_life

    def __post_init__(self) -> None:
        self._ridge = self._regression(
            DiscreteActions.of(self.action_spec, type(self).__name__).count
        )

    def _regression(self, num_arms: int) -> Regression:
        is_auto = "auto" in (self.alpha, self.prior_weight)
        if isinstance(arms := arms_of(self.observation_spec, num_arms), ArmFeatures):
            if not self.intercept:
                warn(
                    f"{type(self).__name__}.intercept = False has no effect with {ARM_FEATURES!r}: "
                    "each arm's own effect is one."
                )
            return SharedRidge(arms, self.prior_weight, self.half_life, centred=is_auto)
        width = specs.flat_size(self.observation_spec) + self.intercept
        if is_auto:
            return TunedRidge(num_arms, width, self.prior_weight, self.half_life, self.intercept)
        return Ridge(num_arms, width, float(self.prior_weight), self.half_life)

    @abstractmethod
    def _explore(self, features: Nest, keys: Keys, mask: tf.Tensor | None) -> Decision:
        """Chooses an arm for each row."""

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
        self._ridge.after_warm_start()

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        features = self._features(batch.observation)
        errors = batch.reward - tf.gather(self._ridge.means(features), batch.action, batch_dims=1)
        self._ridge.add(features, batch.action, batch.reward)
        return Update(errors, {"loss": tf.reduce_mean(tf.square(errors))})

    def policy_variables(self) -> Variables:
        return specs.named("ridge", self._ridge.variables)

    def learner_variables(self) -> Variables:
        return specs.named("ridge", self._ridge.learner_variables())

    def _spreads(self, features: Nest, auto_alpha: float) -> tf.Tensor:
        """α √(xᵀA⁻¹x), as [B, arms]. With 'auto', α is `auto_alpha` times the noise."""
        alpha = auto_alpha * self._ridge.noise() if self.alpha == "auto" else self.alpha
        return alpha * self._ridge.widths(features)

    def _features(self, observation: Nest, dtype: tf.DType = tf.float64) -> Nest:
        if isinstance(self._ridge, SharedRidge):
            return self._ridge.features(observation, dtype)
        features = specs.flatten(self.observation_spec, observation, dtype)
        return with_intercept(features) if self.intercept else features
