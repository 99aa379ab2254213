"""The agents. Each is built as `agent(observation_spec, action_spec, **settings)`."""

from rl_train.agents.bc import BC
from rl_train.agents.c51 import C51
from rl_train.agents.crossq import CrossQ
from rl_train.agents.dqn import DQN
from rl_train.agents.iql import IQL
from rl_train.agents.lints import LinTS
from rl_train.agents.linucb import LinUCB
from rl_train.agents.neural_epsilon_greedy import NeuralEpsilonGreedy
from rl_train.agents.neural_linear import NeuralLinear
from rl_train.agents.ppo import PPO
from rl_train.agents.sac import SAC
from rl_train.agents.uniform import Uniform

__all__ = [
    "BC",
    "C51",
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "CrossQ",
    "LinTS",
    "LinUCB",
    "NeuralEpsilonGreedy",
    "NeuralLinear",
    "Uniform",
]
