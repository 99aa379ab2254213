"""Which of the user's own code a run is made of."""

import functools
import inspect
from typing import Any

import gymnasium

from rl_train.components import wrappers
from rl_train.configuration import user_code
from rl_train.configuration.operative_config import OperativeConfig
from rl_train.configuration.registry import is_own, settings_of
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
    return user_code.digests([*config.imports, *named], definitions)
