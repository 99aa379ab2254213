"""Which of the user's own code a run is made of."""

import functools
import inspect
import sys
from typing import Any

import gymnasium

from rl_train.components import wrappers
from rl_train.components.networks import Architecture
from rl_train.configuration import fingerprints, user_code
from rl_train.configuration.gin_files import PYTHON_OBJECT
from rl_train.configuration.operative_config import OperativeConfig
from rl_train.configuration.registry import is_own, settings_of
from rl_train.runtime import notebook
from rl_train.training.trainer import Trainer


def code_of(trainer: Trainer, config: OperativeConfig) -> user_code.Digests:
    plan, env = trainer.plan, trainer.env
    made = [env, wrappers.core(trainer.agent)]
    definitions: list[Any] = [each for instance in made for each in type(instance).__mro__]
    waiting: list[Any] = [plan.env, plan.eval_env, plan.agent, *made]
    while waiting:
        value = waiting.pop()
        if isinstance(value, functools.partial):
            waiting += [value.func, *value.args, *value.keywords.values()]
        elif is_own(value):
            waiting += settings_of(value).values()
        elif isinstance(value, list | tuple):
            waiting += value
        else:
            definitions.append(
                value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
            )
    # An id with no module in it was registered by an import that may be anywhere.
    if registered := gymnasium.registry.get(str(getattr(env, "id", ""))):
        definitions.append(registered.entry_point)
    texts = [*config.values.values(), str(registered and registered.entry_point)]
    named = user_code.modules_named_in(" ".join(texts))
    digests = user_code.digests([*config.imports, *named], definitions)
    return digests | _without_files(trainer, PYTHON_OBJECT in config.text(), registered)


def _without_files(trainer: Trainer, has_objects: bool, registered: Any) -> user_code.Digests:
    """For what no module's source covers: a notebook's definitions, and the values in objects."""
    plan, env, agent = trainer.plan, trainer.env, wrappers.core(trainer.agent)
    architectures = [type(each) for each in vars(agent).values() if isinstance(each, Architecture)]
    parts: dict[str, list[Any]] = {
        "the environment": [_made_of(plan.env), type(env), getattr(env, "wrappers", None)],
        "the evaluation environment": [_made_of(plan.eval_env)],
        "the agent": [plan.agent, type(agent), architectures],
    }
    # An id may be registered again, with another class or with other arguments.
    spec = registered or getattr(
        getattr(getattr(env, "inner", None), "unwrapped", None), "spec", None
    )
    entry_point = getattr(spec, "entry_point", None)
    if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
        entry_point = getattr(sys.modules["__main__"], entry_point.partition(":")[2], None)
    if spec := gymnasium.registry.get(getattr(spec, "id", "")):
        parts["the environment"].append([entry_point, spec.kwargs, spec.max_episode_steps])
    found = {
        name: fingerprints.of_code(part)
        for name, part in parts.items()
        if has_objects or fingerprints.reaches_main(part)
    }
    if spec and notebook.is_interactive():
        found["the environment"] = fingerprints.of_code(parts["the environment"])
    return found


def _made_of(factory: Any) -> Any:
    """What is logged of an environment is no part of its code."""
    if not isinstance(factory, functools.partial):
        return factory
    keywords = {name: value for name, value in factory.keywords.items() if name != "info_metrics"}
    return functools.partial(factory.func, *factory.args, **keywords)
