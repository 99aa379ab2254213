"""The environments."""

from rl_train.envs.catalogue_bandit import CatalogueBandit
from rl_train.envs.classic_control import Acrobot, CartPole, MountainCar, Pendulum
from rl_train.envs.dataset_bandit import DatasetBandit
from rl_train.envs.games import Atari, MinAtar
from rl_train.envs.gym_env import GymEnv
from rl_train.envs.synthetic_bandits import (
    DriftingLinearBandit,
    LinearBandit,
    WheelBandit,
    WheelMeans,
)
from rl_train.envs.tf_agents_env import TFAgentsEnv

__all__ = [
    "Acrobot",
    "Atari",
    "CartPole",
    "CatalogueBandit",
    "DatasetBandit",
    "DriftingLinearBandit",
    "GymEnv",
    "LinearBandit",
    "MinAtar",
    "MountainCar",
    "Pendulum",
    "TFAgentsEnv",
    "WheelBandit",
    "WheelMeans",
]
