"""What agents are made of. The shipped agents use these same parts."""

from rl_train.actions import ContinuousActions, DiscreteActions
from rl_train.components.actor_critic import SquashedGaussian, TwinCritics
from rl_train.components.exploration import chosen, epsilon_greedy, greedy
from rl_train.components.masks import masked
from rl_train.components.networks.affine import affine
from rl_train.components.optimizers import Optimizer
from rl_train.components.schedules import steps_of, value_at
from rl_train.components.targets import Target
from rl_train.specs import named

__all__ = [
    "ContinuousActions",
    "DiscreteActions",
    "Optimizer",
    "SquashedGaussian",
    "Target",
    "TwinCritics",
    "affine",
    "chosen",
    "epsilon_greedy",
    "greedy",
    "masked",
    "named",
    "steps_of",
    "value_at",
]
