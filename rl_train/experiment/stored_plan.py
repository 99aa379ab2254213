"""The one way from a stored run back to the bindings that it was trained with.

Gin cannot name some parts of an agent that was given in Python. The process that trained it
remembers the very objects. Another one follows a recipe in `run.json`: names of classes, and plain
values. No code is stored, and a recipe calls nothing but the classes of agents and their parts, and
the functions of the notebook or main script.
"""

import contextlib
import functools
import importlib
import inspect
import json
import math
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rl_train import redaction
from rl_train.components.networks import Architecture
from rl_train.components.optimizers import UpdateRule
from rl_train.configuration import gin_files, python_bindings
from rl_train.configuration.bindings import PYTHON_OBJECT
from rl_train.configuration.gin_files import Binding, Command, is_python, parsed
from rl_train.configuration.operative_config import BASELINE, differences
from rl_train.configuration.registry import is_own, settings_of
from rl_train.configuration.secret_values import filled
from rl_train.errors import UserError, warn
from rl_train.interfaces import Agent
from rl_train.runtime import global_random
from rl_train.storage import migrations
from rl_train.storage.run_folder import RunFolder, StoredDefaults

_AGENT, _ENV, _EVAL_ENV = "train_eval.agent", "train_eval.env", "train_eval.eval_env"
_AS_TRAINED = "pass load_policy the agent that train_eval was given, as agent="

_remembered: dict[str, dict[str, Any]] = {}


def command_of(
    folder: RunFolder, bindings: Sequence[str], needs_env: bool, agent: Callable[..., Agent] | None
) -> Command:
    """`agent` takes the place of the stored one."""
    header = folder.whole_header()
    imports, values = _values(folder)
    values = {name: text for name, text in values.items() if not _is_for_training(name)}
    gin_files.register_shipped()
    failures = []
    with gin_files.on_path([str(Path.cwd()), *header["import_folders"]]), global_random.fixed():
        for module in imports:
            try:
                importlib.import_module(module)
            except (ImportError, SyntaxError) as error:  # It may be the environment's alone.
                failures.append(f"{module} cannot be imported: {error}.")
        objects = {_AGENT: agent} if agent else {}
        if not agent and "python_objects" in header:
            objects = recall(header["python_objects"], folder.path)
    defaults = StoredDefaults.of(folder).defaults
    stored = parsed({k: v for k, v in defaults.items() if not _is_for_training(k)} | values)
    of_envs = (_ENV, _EVAL_ENV, "eval_env/", values.get(_ENV, "").lstrip("@") + ".")
    for name in values.keys() - {each.name for each in parsed(values)} - objects.keys():
        is_needed = needs_env if name.startswith(of_envs) else _AGENT not in objects
        # A setting of an unknown class matters only through the binding that names that class.
        if is_needed and parsed({name: "None"}):
            raise UserError(_lack(folder, name, values[name], failures))
    if not needs_env:
        stored += parsed({_ENV: "None", _EVAL_ENV: "None"})
    stored += [each for name, value in objects.items() for each in _of_object(name, value)]
    return Command((), bindings, stored, imports, header["import_folders"])


def _is_for_training(name: str) -> bool:
    return name in (BASELINE, "train_eval.dataset") or "EpisodeDataset." in name


def _values(folder: RunFolder) -> tuple[list[str], dict[str, str]]:
    """The imports and values in `config.gin`, mended from `run.json`."""
    lines = gin_files.text_of(folder.config_path).split("\n")
    imports = [line.split()[1] for line in lines if line.startswith("import ")]
    pairs = (line.removesuffix(PYTHON_OBJECT).partition("=") for line in lines if "=" in line)
    written = {name.strip(): text.strip() for name, _, text in pairs}
    trained_with = (header := folder.whole_header())["settings"]
    if lost := [name for name in trained_with if name not in written]:
        warn(
            f"{folder.config_path} is damaged or cut short: it lacks {len(lost)} of the run's "
            f"settings, such as {lost[0]}. They are taken from run.json."
        )
    same = migrations.comparable(header, written)
    other = {name: text for name, text in written.items() if text != trained_with.get(name, text)}
    if changed := differences(same, same | other, set()):
        warn(f"{folder.config_path} has been edited. run.json counts: {'; '.join(changed[:8])}")
    return imports, written | trained_with


def _of_object(name: str, value: Any) -> Iterator[Binding]:
    if name == _AGENT:
        return python_bindings.of_factory("agent", value)
    (place,) = parsed({name: "None"})
    return python_bindings.of_value((place.scope, place.selector, place.parameter), value)


def _lack(folder: RunFolder, name: str, text: str, failures: list[str]) -> str:
    if is_python(text):
        return (
            f"This run was made in Python, and its {name} is an object that gin cannot name. Give "
            "an environment by its id, or register the object with gin.configurable, before "
            "training. load_policy needs no environment."
        )
    cure = " ".join(failures) or "Define or import it in Python, and call run_experiment there."
    return f"This process lacks what `{name} = {text}` names in {folder.path}. {cure}"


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
