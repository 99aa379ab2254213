"""From `train_eval`'s arguments to an experiment."""

import dataclasses
import functools
import sys
from pathlib import Path
from typing import Any

import gymnasium

from rl_train.components import wrappers
from rl_train.components.devices import Devices
from rl_train.configuration.operative_config import config_from_objects
from rl_train.envs import GymEnv
from rl_train.envs.gym_function import GymFunction
from rl_train.errors import UserError, did_you_mean
from rl_train.interfaces import Agent, Env
from rl_train.run.templates import plan_over_template
from rl_train.storage.beginning import Beginning
from rl_train.storage.run_folder import RunFolder
from rl_train.training import python_agent
from rl_train.training.experiment import Experiment
from rl_train.training.settings import Plan
from rl_train.training.setup import MakesGymEnv
from rl_train.training.trainer import Trainer
from rl_train.vector.attributes import is_gym_env

_ENVS = ("env", "eval_env")


class PythonExperiment(Experiment):
    """Its header also says how to find the agent again."""

    def __init__(
        self, settings: dict[str, Any], info_metrics: Any, threads: int, beginning: Beginning
    ) -> None:
        trainer, shipped = _trainer(settings, info_metrics, beginning)
        folders = [str(Path.cwd()), *_script_folder()]
        config = config_from_objects(trainer.plan, trainer.env, wrappers.core(trainer.agent))
        beginning = dataclasses.replace(beginning, shipped=shipped)
        super().__init__(trainer, config, threads, folders, beginning)

    def check_folder(self, folder: RunFolder, seed: int) -> dict[str, Any]:
        header = super().check_folder(folder, seed)
        record = python_agent.remember(self.trainer.plan.agent, header.get("python_agent"))
        return header | {"python_agent": record}


def hosts_in(settings: dict[str, Any]) -> int:
    """`Devices.hosts`, which is needed before there is a plan. The plan refuses any other value."""
    devices = settings["devices"] if "devices" in settings else Devices()
    return devices.hosts if isinstance(devices, Devices) else 1


def _script_folder() -> list[str]:
    """Where a module beside the main script lies, for a process that loads the run later."""
    main = sys.modules["__main__"]
    is_script = hasattr(main, "__file__") and getattr(main, "__spec__", None) is None
    return [str(Path(str(main.__file__)).resolve().parent)] if is_script else []


def _trainer(
    settings: dict[str, Any], info_metrics: Any, beginning: Beginning
) -> tuple[Trainer, dict[str, str]]:
    """And the shipped files that its defaults come from."""
    _check(settings)
    # What a function makes is known only once it has been called. A call ahead of the usual ones
    # would change a run whose function counts them.
    for_gym = {name for name in _ENVS if isinstance(settings.get(name), str)}
    while True:
        envs = {
            name: _factory(settings[name], name in for_gym, info_metrics)
            for name in _ENVS
            if settings.get(name) is not None
        }
        if "env" in for_gym and "agent" in settings:
            plan, shipped = plan_over_template(
                settings["agent"], settings | envs, beginning.shipped
            )
        else:
            plan, shipped = Plan(**settings | envs), {}
        plan.budget = plan.budget or beginning.budget
        if plan.stages:
            raise UserError("Stages are lines of gin. Run them with run_experiment.")
        try:
            trainer = Trainer(plan, is_probed=beginning.is_probed)
        except MakesGymEnv as error:
            if not (names := {name for name in envs if envs[name] is error.factory}):
                raise
            for_gym |= names
            continue
        if info_metrics and not trainer.env.logged_info_keys:
            trainer.close()
            raise UserError(
                "info_metrics= is for a Gymnasium environment, given by its id or by a function."
            )
        return trainer, shipped


def _check(settings: dict[str, Any]) -> None:
    for name in _ENVS:
        value = settings.get(name)
        if isinstance(value, gymnasium.vector.VectorEnv):
            raise UserError(
                f"{name} is a vector environment. Give an id or a function that makes one copy, "
                "and the number of copies as num_envs=."
            )
        if is_gym_env(value) or isinstance(value, Env):
            raise UserError(
                f"{name} is an environment that is already made, and a run needs copies of its "
                "own. Give its id, its class, or a function such as lambda: gymnasium.make(...)."
            )
    if isinstance(agent := settings.get("agent"), str | Agent):
        raise UserError(
            f"agent must be a class, such as rl_train.agents.PPO, not {agent!r:.60}. "
            "functools.partial gives it settings."
        )
    known = [field.name for field in dataclasses.fields(Plan)]
    if "agent" in settings and (unknown := [name for name in settings if name not in known]):
        raise _UnknownKeyword(
            f"train_eval has no setting {unknown[0]!r}.{did_you_mean(unknown[0], known)} An "
            "agent's settings go to the agent, as in functools.partial(PPO, clip=0.1)."
        )


class _UnknownKeyword(UserError, TypeError):
    """Python's own error for it is a TypeError."""


def _factory(env: Any, is_for_gym: bool, info_metrics: Any) -> Any:
    more = {"info_metrics": info_metrics} if info_metrics else {}
    if isinstance(env, str):
        return functools.partial(GymEnv, id=env, **more)
    if is_for_gym:
        return functools.partial(GymFunction, make=env, **more)
    cls = env.func if isinstance(env, functools.partial) else env
    if more and isinstance(cls, type) and issubclass(cls, GymEnv):
        return functools.partial(env, **more)
    return env
