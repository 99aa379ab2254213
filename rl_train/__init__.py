"""Train and evaluate reinforcement-learning agents and contextual bandits.

Importing this package does not import TensorFlow: the names below load on first use.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from gym_notices.notices import notices as _gym_notices

from rl_train.errors import TrainingError, UserError

__version__ = "0.1.0"

# TF-Agents and TensorFlow Probability need Keras 2, and TensorFlow reads both names on import.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# gym prints its deprecation notice whenever anything imports it, as TF-Agents does.
_gym_notices.clear()

if TYPE_CHECKING:
    from rl_train.api import run_experiment, train_eval
    from rl_train.interfaces import (
        Agent,
        Bandit,
        Batch,
        Decision,
        Draw,
        HostEnv,
        TensorEnv,
        Transition,
        Update,
    )
    from rl_train.keys import Keys
    from rl_train.networks import MLP
    from rl_train.optimizers import Adam, RMSProp
    from rl_train.plan import Checkpoints, Evaluation, Rounds
    from rl_train.replay import Replay
    from rl_train.schedules import Linear
    from rl_train.selection import EarlyStopping
    from rl_train.shipping.policy import load_policy
    from rl_train.warm_start import WarmStart

__all__ = [
    "MLP",
    "Adam",
    "Agent",
    "Bandit",
    "Batch",
    "Checkpoints",
    "Decision",
    "Draw",
    "EarlyStopping",
    "Evaluation",
    "HostEnv",
    "Keys",
    "Linear",
    "RMSProp",
    "Replay",
    "Rounds",
    "TensorEnv",
    "TrainingError",
    "Transition",
    "Update",
    "UserError",
    "WarmStart",
    "load_policy",
    "run_experiment",
    "train_eval",
]

_HOMES = (
    "interfaces",
    "keys",
    "schedules",
    "networks",
    "optimizers",
    "replay",
    "plan",
    "api",
    "shipping.policy",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f"{__name__}.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
