"""`train_eval`: from Python's keywords to the command that `launch` runs."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, ParamSpec

import gymnasium

from rl_train.components.devices import Devices
from rl_train.components.schedules import Share
from rl_train.configuration import gin_files, other_names, python_bindings, registry
from rl_train.configuration.checks import checked
from rl_train.configuration.gin_files import Binding, Command, Kind, Whole
from rl_train.configuration.python_terms import python_terms
from rl_train.datasets.episode_dataset import EpisodeDataset
from rl_train.envs import GymEnv
from rl_train.envs.gym_env import GymFunction, has_rows
from rl_train.errors import UserError
from rl_train.experiment.running import Summary
from rl_train.interfaces import Agent, Env
from rl_train.loop.display import OnRow, display_for
from rl_train.loop.settings import Checkpoints, EarlyStopping, Evaluation, Plan, Rounds
from rl_train.loop.warm_start import WarmStart
from rl_train.replay import Replay
from rl_train.run import api, launch
from rl_train.runtime import caller, global_random
from rl_train.vector.attributes import is_gym_env
from rl_train.vector.worker_envs import Workers


class _AgentsOwn:
    def __repr__(self) -> str:
        return "<the agent's>"


_AGENTS: Any = _AgentsOwn()
_PASSED = " passed"
P = ParamSpec("P")

MakeEnv = str | Callable[..., Any]

run_experiment = caller.one_run(python_terms()(api.run_experiment))


def _noting_keywords(function: Callable[P, Summary]) -> Callable[P, Summary]:
    """A keyword counts as given even if it has its default's value."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Summary:
        keywords[_PASSED] = set(keywords)
        return function(*arguments, **keywords)

    return call


@caller.one_run
@python_terms()
@_noting_keywords
def train_eval(
    env: MakeEnv | None = None,
    agent: Callable[..., Agent] | None = None,
    *,
    root_dir: str | Path,
    dataset: EpisodeDataset | None = None,
    offline: bool = _AGENTS,
    num_steps: int = _AGENTS,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
    info_metrics: Sequence[str] = (),
    limits: dict[str, float] | None = None,
    budget: int | None = None,
    num_envs: int | tuple[int, ...] = _AGENTS,
    normalize_observations: bool | Literal["auto"] = _AGENTS,
    action_masks: bool = True,
    exploration_hold: int | tuple[int, ...] = _AGENTS,
    hold_until: int | Share | None = _AGENTS,
    rounds: Rounds = _AGENTS,
    replay: Replay = _AGENTS,
    weight_averaging: float | None = None,
    log_every: int | Literal["auto"] = "auto",
    eval_every: int | Literal["auto"] | None = "auto",
    eval_episodes: int | Literal["auto"] = "auto",
    eval_env: MakeEnv | None = None,
    baseline: Callable[..., Any] | str | Path | None = None,
    checkpoint_every: int | Literal["auto"] | None = "auto",
    evaluation: Evaluation | None = None,
    checkpoints: Checkpoints | None = None,
    early_stopping: EarlyStopping | None = None,
    warm_start: WarmStart | None = None,
    workers: Workers | None = None,
    call_back: bool = True,
    devices: Devices | None = None,
    profile_steps: tuple[int, ...] = (),
    threads: int | None = None,
    mirror: str | None = None,
    accept_changes: bool = False,
    on_row: OnRow | None = None,
    on_evaluation: OnRow | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Summary:
    """Trains `agent` on `env` in the folder `root_dir`, and returns the run's summary.

    `env` is a Gymnasium id, or a function or class that makes an environment, with `env_kwargs`.
    That may be a Gymnasium vector environment, or a PettingZoo parallel one with a shared policy.
    `agent` is a class such as `PPO`, or a `functools.partial` that gives it settings. Where a
    default is the agent's, `help(PPO)` shows it under `loop_defaults`. An object such as
    `Replay(capacity=5_000)` changes only the settings that it was given.

    `dataset` is what BC and IQL learn from, with no need of `env`, and gives others a head start.

    With `limits={"cost": 25}`, the mean of an episode's summed `info["cost"]` is to stay within 25.

    `info_metrics` lists the keys of `info` to log. `on_row` is called with every metric row, and
    `on_evaluation` with those that hold an evaluation. The same call again continues the run: on
    any machine if it has the URL of a `mirror`, and after an edit with `accept_changes`.
    """
    given, passed = dict(locals()), {"env", "agent", *settings.pop(_PASSED)}
    known = [name for name in registry.setting_names(Plan) if name in given]
    for name in settings:
        hint = other_names.hint(name, known) or " Stages are lines of gin." * (name == "stages")
        raise python_bindings.UnknownKeyword(
            f"train_eval has no setting {name!r}.{hint} An agent's settings go to the agent, as in "
            "functools.partial(PPO, clip=0.1)."
        )
    settings = {name: given[name] for name in known if name in passed}
    return launch.train(
        command_for(settings, env_kwargs, info_metrics),
        root_dir,
        display_for(quiet, on_row, on_evaluation),
        threads=threads,
        mirror=mirror,
        accept_changes=accept_changes,
    )


def command_for(
    settings: dict[str, Any], env_kwargs: Any = None, info_metrics: Sequence[str] = ()
) -> Command:
    """`settings` are `Plan`'s."""
    gin_files.register_shipped()
    bindings = [] if gin_files.is_configured() else python_bindings.of_program()
    env_kwargs = checked("env_kwargs", env_kwargs, dict[str, Any] | None)
    groups = {each.name: each.default_factory for each in registry.fields_of(Plan)}
    envs = {
        name: _factory(name, settings[name], keywords, info_metrics)
        for name, keywords in (("env", env_kwargs), ("eval_env", None))
        if settings.get(name) is not None
    }
    bindings += _of_envs(**envs)
    for name, value in settings.items():
        if name in envs or (value is None and (name in ("env", "agent") or callable(groups[name]))):
            continue
        if name == "agent":
            if isinstance(value, str | Agent):
                raise UserError(
                    f"agent must be a class, such as rl_train.agents.PPO, not {value!r:.60}. "
                    "functools.partial gives it settings."
                )
            own = python_bindings.of_factory(name, value)
            bindings += [dataclasses.replace(each, is_of_agent=True) for each in own]
        elif type(value) is groups.get(name):  # A run has one of each, so they need no scope.
            bindings += python_bindings.of_settings("", type(value), registry.given_to(value))
        else:
            bindings += python_bindings.of_value(("", python_bindings.LOOP, name), value)
    main = sys.modules["__main__"]
    is_script = hasattr(main, "__file__") and getattr(main, "__spec__", None) is None
    # Where a module beside the script lies, for a process that loads the run later.
    folders = [str(Path(str(main.__file__)).resolve().parent)] if is_script else []
    imports = python_bindings.modules_registering(list(settings.values()))
    return Command(objects=bindings, imports=imports, import_folders=folders)


def _factory(name: str, env: Any, keywords: dict[str, Any] | None, info_metrics: Any) -> Any:
    """Something that makes one of rl_train's environments."""
    if has_rows(env):
        raise UserError(
            f"{name} is an environment that is already made, and a run needs one of its own. Give "
            "a function that makes it, such as lambda: gymnasium.make_vec(...) or parallel_env."
        )
    if is_gym_env(env) or isinstance(env, Env):
        raise UserError(
            f"{name} is an environment that is already made, and a run needs copies of its own. "
            "Give its id, its class, or a function such as lambda: gymnasium.make(...)."
        )
    env = functools.partial(GymEnv, id=env) if isinstance(env, str) else env
    cls = env.func if isinstance(env, functools.partial) else env
    more = {"info_metrics": info_metrics} if info_metrics else {}
    if isinstance(cls, type) and issubclass(cls, GymEnv):
        more |= {"kwargs": keywords} if keywords else {}
        return functools.partial(env, **more) if more else env
    env = functools.partial(env, **keywords) if keywords else env
    if _makes_gym_env(env, cls):
        return functools.partial(GymFunction, make=env, **more)
    if more and name == "env" and cls is not GymFunction:
        raise UserError(
            "info_metrics= is for a Gymnasium environment, given by its id or by a function."
        )
    return functools.partial(env, **more) if more and cls is GymFunction else env


def _makes_gym_env(factory: Any, cls: Any) -> bool:
    """A function is asked by calling it."""
    if not callable(factory) or (isinstance(cls, type) and issubclass(cls, Env | Agent)):
        return False
    if isinstance(cls, type) and issubclass(cls, gymnasium.Env):
        return True
    with global_random.fixed(), registry.recording():
        made = factory()
    with contextlib.suppress(AttributeError):
        made.close()
    return is_gym_env(made) or has_rows(made)


def _of_envs(env: Any = None, eval_env: Any = None) -> list[Binding]:
    """Gin would hand the training environment's settings to any other of its class."""
    later = [*python_bindings.of_factory("eval_env", eval_env, "eval_env")] if eval_env else []
    is_unscoped = any(isinstance(each.value, Whole) for each in later[:1])
    first = [*python_bindings.of_factory("env", env, "env" * is_unscoped)] if env else []
    cls = registry.own_base(getattr(eval_env, "func", eval_env))
    for field in registry.fields_of(cls) if cls and not is_unscoped else ():
        key = ("eval_env", f"rl_train.{cls.GIN_NAME}", field.name)
        if any((each.selector, each.parameter) == key[1:] for each in first):
            first += python_bindings.of_value(key, registry.default_of(field), Kind.PROGRAM)
    return first + later
