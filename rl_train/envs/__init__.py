"""The environments."""

from rl_train.envs.acrobot import Acrobot
from rl_train.envs.atari import Atari
from rl_train.envs.cartpole import CartPole
from rl_train.envs.catalogue_bandit import CatalogueBandit
from rl_train.envs.dataset_bandit import DatasetBandit
from rl_train.envs.drifting_linear_bandit import DriftingLinearBandit
from rl_train.envs.gym_env import GymEnv
from rl_train.envs.linear_bandit import LinearBandit
from rl_train.envs.minatar import MinAtar
from rl_train.envs.mountain_car import MountainCar
from rl_train.envs.pendulum import Pendulum
from rl_train.envs.tf_agents_env import TFAgentsEnv
from rl_train.envs.wheel_bandit import WheelBandit, WheelMeans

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
