"""The one way from a stored run back to the bindings that it was trained with."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rl_train.configuration import gin_files, python_bindings
from rl_train.configuration.bindings import PYTHON_OBJECT
from rl_train.configuration.gin_files import Binding, Command, is_python, parsed
from rl_train.configuration.operative_config import differences
from rl_train.errors import UserError, warn
from rl_train.experiment import python_objects
from rl_train.interfaces import Agent
from rl_train.runtime import global_random
from rl_train.storage import migrations
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_defaults import StoredDefaults

_AGENT, _ENV, _EVAL_ENV = "train_eval.agent", "train_eval.env", "train_eval.eval_env"


def command_of(
    folder: RunFolder, bindings: Sequence[str], needs_env: bool, agent: Callable[..., Agent] | None
) -> Command:
    """`agent` takes the place of the stored one."""
    header = folder.whole_header()
    imports, values = _values(folder)
    gin_files.register_shipped()
    with gin_files.on_path([str(Path.cwd()), *header["import_folders"]]), global_random.fixed():
        failures = [failure for module in imports if (failure := _import_failure(module))]
        objects = {_AGENT: agent} if agent else {}
        if not agent and "python_objects" in header:
            objects = python_objects.recall(header["python_objects"], folder.path)
    stored = parsed(StoredDefaults.of(folder).defaults | values)
    of_envs = (_ENV, _EVAL_ENV, "eval_env/", values.get(_ENV, "").lstrip("@") + ".")
    for name in values.keys() - {each.name for each in parsed(values)} - objects.keys():
        is_needed = needs_env if name.startswith(of_envs) else _AGENT not in objects
        # A setting of an unknown class matters only through the binding that names that class.
        if is_needed and parsed({name: "None"}):
            raise UserError(_lack(folder, name, values[name], failures))
    if not needs_env:
        stored += parsed({_ENV: "@rl_train.GymEnv", _EVAL_ENV: "None"})  # A plan must name one.
    stored += [each for name, value in objects.items() for each in _of_object(name, value)]
    return Command((), bindings, stored, imports, header["import_folders"])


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


def _import_failure(module: str) -> str | None:
    """It may be the environment's alone."""
    try:
        importlib.import_module(module)
    except (ImportError, SyntaxError) as error:
        return f"{module} cannot be imported: {error}."
    return None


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
