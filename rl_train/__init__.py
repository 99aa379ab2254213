"""Train and evaluate reinforcement-learning agents and contextual bandits.

Importing this package does not import TensorFlow: the names below load on first use.
"""

# ruff: noqa: F401

import contextlib
import importlib
import os
from typing import TYPE_CHECKING, Any

from rl_train.errors import TrainingError, UserError
from rl_train.runtime import notebook as _notebook
from rl_train.runtime import startup as _startup
from rl_train.version import VERSION as __version__

_startup.refuse_windows()

# TF-Agents and TensorFlow Probability need Keras 2, and TensorFlow reads both names on import.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# XLA does not use these ops, and on some processors they announce themselves at any log level.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
_startup.request_cache()
# gym prints its deprecation notice whenever anything imports it, as TF-Agents does.
with contextlib.suppress(ModuleNotFoundError):  # A service has NumPy and filelock alone.
    importlib.import_module("gym_notices.notices").notices.clear()
# Running a cell again defines its classes again, which gin otherwise refuses.
if _notebook.is_interactive():
    with contextlib.suppress(ModuleNotFoundError, AttributeError):
        importlib.import_module("gin").enter_interactive_mode()

if TYPE_CHECKING:
    from rl_train.components.devices import Devices
    from rl_train.components.exploration import Ladder
    from rl_train.components.networks import (
        CNN,
        GRU,
        MLP,
        Architecture,
        KerasNetwork,
        Network,
        TFAgentsNetwork,
    )
    from rl_train.components.optimizers import Adam, RMSProp
    from rl_train.components.schedules import Linear, Share
    from rl_train.datasets.episode_dataset import EpisodeDataset
    from rl_train.evaluate.public import evaluate, record
    from rl_train.export.policy import load_policy
    from rl_train.interfaces import (
        Agent,
        Bandit,
        Batch,
        Decision,
        Draw,
        HostEnv,
        NeuralAgent,
        TensorEnv,
        Transition,
        Update,
        VectorEnv,
    )
    from rl_train.keys import Keys
    from rl_train.loop.settings import Checkpoints, EarlyStopping, Evaluation, Rounds
    from rl_train.loop.warm_start import WarmStart
    from rl_train.replay import Priorities, Replay
    from rl_train.run.curves import show_curves
    from rl_train.run.public import run_experiment, train_eval
    from rl_train.samplers import Once, Rollout, Sequences, Transitions
    from rl_train.specs import BoundedTensorSpec, discrete_spec
    from rl_train.vector.worker_envs import Workers

_NAMES = {
    "components.devices": "Devices",
    "components.exploration": "Ladder",
    "components.networks": "CNN GRU MLP Architecture KerasNetwork Network TFAgentsNetwork",
    "components.optimizers": "Adam RMSProp",
    "components.schedules": "Linear Share",
    "datasets.episode_dataset": "EpisodeDataset",
    "evaluate": "record",
    "export.policy": "load_policy",
    "interfaces": "Agent Bandit Batch Decision Draw HostEnv NeuralAgent TensorEnv "
    "Transition Update VectorEnv",
    "keys": "Keys",
    "replay": "Priorities Replay",
    "run.curves": "show_curves",
    "run.public": "run_experiment train_eval",
    "samplers": "Once Rollout Sequences Transitions",
    "specs": "BoundedTensorSpec discrete_spec",
    "loop.settings": "Checkpoints EarlyStopping Evaluation Rounds",
    "loop.warm_start": "WarmStart",
    "vector.worker_envs": "Workers",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = ["TrainingError", "UserError", "evaluate", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "evaluate":  # A package that can be called.
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
