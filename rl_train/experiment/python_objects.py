"""Finds again those parts of a run's agent that were given in Python, and that gin cannot name.

The process that trained it remembers the very objects. Another one follows a recipe in `run.json`:
names of classes, and plain values. No code is stored, and a recipe calls nothing but the classes
of agents and their parts, and the functions of the notebook or main script.
"""

import contextlib
import functools
import importlib
import inspect
import json
import math
import sys
import uuid
from pathlib import Path
from typing import Any

from rl_train import redaction
from rl_train.components.networks import Architecture
from rl_train.components.optimizers import UpdateRule
from rl_train.configuration.registry import is_own, settings_of
from rl_train.configuration.secret_values import filled
from rl_train.errors import UserError
from rl_train.interfaces import Agent

_AS_TRAINED = "pass load_policy the agent that train_eval was given, as agent="

_remembered: dict[str, dict[str, Any]] = {}


class _NoRecipe(Exception):
    pass


def remember(objects: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """`objects` are by binding name, and `earlier` is what the same run has stored. Returns what
    `recall` takes, as JSON.
    """
    _remembered[token := earlier.get("token") or uuid.uuid4().hex] = objects
    recipes = dict.fromkeys(objects)
    for name, value in objects.items():
        with contextlib.suppress(_NoRecipe, json.JSONDecodeError):
            recipes[name] = json.loads(redaction.masked_text(json.dumps(_recipe(value))))
    return {"token": token, "recipes": recipes}


def recall(record: dict[str, Any], run: Path) -> dict[str, Any]:
    try:
        if record.get("token") in _remembered:
            return _remembered[record["token"]]
        if None in record["recipes"].values():
            raise UserError(
                f"The agent of {run} holds a lambda or another object that has no name. "
                f"In Python, {_AS_TRAINED}."
            )
        return {name: _followed(recipe, run) for name, recipe in record["recipes"].items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"The agent of {run} cannot be made as run.json describes it: {error}. "
            f"In Python, {_AS_TRAINED}."
        ) from None


def _recipe(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if type(value) in (list, tuple):
        return {type(value).__name__: [_recipe(item) for item in value]}
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {"dict": {key: _recipe(item) for key, item in value.items()}}
    if isinstance(value, functools.partial) and not value.args:
        return {"partial": _name(value.func), "with": _recipe(value.keywords)}
    if inspect.isclass(value) or inspect.isroutine(value):
        return {"name": _name(value)}
    return {"instance": _name(type(value)), "with": _recipe(_arguments(value))}


def _arguments(instance: Any) -> dict[str, Any]:
    """Known only if it keeps each argument under that argument's name."""
    if is_own(instance):
        return settings_of(instance)
    try:
        return {
            name: getattr(instance, name) for name in inspect.signature(type(instance)).parameters
        }
    except (AttributeError, ValueError):
        raise _NoRecipe from None


def _name(definition: Any) -> str:
    name = getattr(definition, "__qualname__", "<")
    if "<" in name or not _may_be_called(definition):
        raise _NoRecipe
    return f"{definition.__module__}:{name}"


def _may_be_called(definition: Any) -> bool:
    if inspect.isclass(definition) and (
        issubclass(definition, Agent | Architecture | UpdateRule) or "GIN_NAME" in vars(definition)
    ):
        return True
    is_definition = inspect.isclass(definition) or inspect.isfunction(definition)
    return is_definition and definition.__module__ == "__main__"


def _followed(recipe: Any, run: Path) -> Any:
    match recipe:
        case str():
            return filled(recipe)
        case {"list": items}:
            return [_followed(item, run) for item in items]
        case {"tuple": items}:
            return tuple(_followed(item, run) for item in items)
        case {"dict": items}:
            return {key: _followed(item, run) for key, item in items.items()}
        case {"name": name}:
            return _found(name, run)
        case {"partial": name, "with": keywords}:
            return functools.partial(_found(name, run), **_followed(keywords, run))
        case {"instance": name, "with": keywords}:
            return _found(name, run)(**_followed(keywords, run))
    return recipe


def _found(full_name: str, run: Path) -> Any:
    module, _, name = full_name.partition(":")
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        home = sys.modules.get(module) or importlib.import_module(module)
        if _may_be_called(found := functools.reduce(getattr, name.split("."), home)):
            return found
    where = "a notebook or a script" if module == "__main__" else f"the module {module}"
    raise UserError(
        f"{run} was trained with {name} from {where}, and this process has no such definition. "
        f"Define or import {name} in Python, and call load_policy there; its result has an export "
        f"method. If {name} has another name now, {_AS_TRAINED}."
    )
