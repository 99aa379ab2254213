"""The baseline that picks any action with equal probability and learns nothing."""

import tensorflow as tf

from rl_train.actions import Actions, ContinuousActions, RealActions
from rl_train.components import exploration
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Agent, Batch, Decision, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


@configurable
class Uniform(Agent):
    """It has no best action, so it is random in evaluation too."""

    observation_spec: Nest
    action_spec: Nest

    learns = False

    def __post_init__(self) -> None:
        if isinstance(Actions.of(self.action_spec), RealActions):
            ContinuousActions.of(self.action_spec, "Uniform")

    def initialize(self, keys: Keys) -> None:
        pass

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        return exploration.uniform(self.action_spec, keys, mask)

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        return Update(tf.zeros_like(batch.reward), {})

    def policy_variables(self) -> Variables:
        return {}
