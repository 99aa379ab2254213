"""ε-greedy play on a network's predicted rewards."""

from dataclasses import KW_ONLY

import tensorflow as tf

from rl_train.agents.reward_network import RewardNetworkAgent
from rl_train.components import exploration
from rl_train.components.exploration import Ladder
from rl_train.components.schedules import Linear
from rl_train.configuration.checks import Fraction
from rl_train.configuration.registry import configurable
from rl_train.interfaces import Decision
from rl_train.keys import Keys
from rl_train.specs import Nest


@configurable
class NeuralEpsilonGreedy(RewardNetworkAgent):
    _: KW_ONLY
    epsilon: Fraction | Linear | Ladder = 0.05

    def __post_init__(self) -> None:
        exploration.check_epsilon("NeuralEpsilonGreedy", self.epsilon)
        super().__post_init__()

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        rewards = self.scores(observation)
        if not explore:
            return exploration.greedy(rewards, mask)
        return exploration.epsilon_greedy(rewards, self.epsilon, keys, step, mask)
