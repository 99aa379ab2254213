"""What programs are written against: names, arguments, gin names, experiments and flags.

Run as a script, it prints the surface of the installed release as JSON.
"""

import argparse
import importlib
import inspect
import json
from pathlib import Path
from unittest import mock

import rl_train  # isort: skip  (sets TensorFlow's environment variables)
from gin import config as gin_config

MODULES = ("rl_train", "rl_train.agents", "rl_train.envs", "rl_train.serving")
COMMANDS = ("run", "study", "report", "export", "logged", "evaluate")


def arguments_of(function):
    """[name, kind, default] for each argument. A default that is no plain value is "<object>"."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "<required>"
        return "<object>" if "<" in repr(value) else repr(value)

    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception's class.
        return []
    return [[each.name, each.kind.name, default(each.default)] for each in parameters]


def _members(cls):
    found = {}
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        if not name.startswith("_") and owner.__module__.startswith("rl_train"):
            member = getattr(cls, name)
            found[name] = arguments_of(member) if inspect.isfunction(member) else []
    return found


def names():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = arguments_of(value)
            if inspect.isclass(value):
                found |= {f"{path}.{key}": each for key, each in _members(value).items()}
    return found


def abstract_methods():
    classes = {name: getattr(rl_train, name) for name in rl_train.__all__}
    return {
        name: sorted(cls.__abstractmethods__)
        for name, cls in classes.items()
        if inspect.isabstract(cls)
    }


def gin_names():
    names()  # Registers them.
    return {
        selector: arguments_of(each.wrapped)
        for selector, each in sorted(gin_config._REGISTRY.items())
        if selector.startswith("rl_train.")
    }


def experiments():
    folder = Path(importlib.import_module("rl_train.gin").__path__[0])
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.gin"))


def flags():
    """For each command, its flags and the choices that they take."""

    def collect(name, parser):
        found = {name: {}}
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for word, inner in action.choices.items():
                    found |= collect(f"{name} {word}", inner)
            else:
                for flag in action.option_strings or ["<positional>"]:
                    found[name][flag] = {
                        "required": action.required,
                        "choices": list(action.choices or ()),
                    }
        return found

    found = {}
    for name in COMMANDS:
        parse = mock.patch.object(
            argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
        )
        with parse as called:
            try:
                importlib.import_module(f"rl_train.{name}").main([])
            except SystemExit:
                found |= collect(name, called.call_args.args[0])
    return found


if __name__ == "__main__":
    parts = (names, abstract_methods, gin_names, experiments, flags)
    blocks = []
    for part in parts:
        value = part()
        if isinstance(value, dict):
            lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(v)}" for key, v in value.items())
            blocks.append(f'"{part.__name__}": {{\n{lines}\n}}')
        else:
            blocks.append(f'"{part.__name__}": {json.dumps(value)}')
    print("{\n" + ",\n".join(blocks) + "\n}")
