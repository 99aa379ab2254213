"""Digests of Python objects that gin cannot name, and that may have no source file.

A notebook's class is known by its compiled code, so comments and line numbers do not count. A
function is also known by the values that it reads from around it, unless it changes them itself.
"""

import argparse
import dataclasses
import datetime
import dis
import enum
import functools
import hashlib
import inspect
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from rl_train.configuration import user_code
from rl_train.configuration.registry import is_own, settings_of

_PLAIN = (
    types.NoneType,
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    PurePath,
    enum.Enum,
    datetime.date,
    datetime.timedelta,
)
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_MUTATORS = ("append", "extend", "add", "update", "pop", "clear", "insert", "setdefault")
_MAX_DEPTH = 40


def of_code(value: Any) -> str:
    """Of all the code and values in it. It starts with the Python version, on which it depends."""
    return f"{sys.implementation.cache_tag}:{_Walk(follows_code=True).digest(value)}"


def of_call(function: Any) -> str:
    """Of what a function passes on: its names, constants and values, but not the code it calls."""
    return _Walk(follows_code=False).digest(function)[:8]


def reaches_main(value: Any) -> bool:
    """Whether any of it was defined in the notebook or the main script."""
    walk = _Walk(follows_code=True)
    walk.digest(value)
    return walk.met_main


class _Walk:
    def __init__(self, follows_code: bool) -> None:
        self._follows_code = follows_code
        self._seen: dict[int, tuple[Any, str]] = {}
        self._is_users = functools.cache(user_code.is_users)
        self.met_main = False

    def digest(self, value: Any) -> str:
        return hashlib.sha256(repr(self._described(value, 0)).encode()).hexdigest()

    def _described(self, value: Any, depth: int) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._seen and depth < _MAX_DEPTH:
            self._seen[id(value)] = value, "itself"  # Held, so that no other object gets its id.
            parts = [self._described(part, depth + 1) for part in self._parts(value)]
            self._seen[id(value)] = value, hashlib.sha256(ascii(parts).encode()).hexdigest()
        return self._seen.get(id(value), (None, ""))[1]

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, set | frozenset):
            return sorted(repr(item) for item in value if isinstance(item, _PLAIN))
        if isinstance(value, types.ModuleType):
            return [value.__name__]
        if isinstance(value, types.CodeType):
            return self._code(value)
        if isinstance(value, functools.partial):
            return [value.func, value.args, sorted(value.keywords.items())]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.hasobject:
                return [value.tolist()]
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return [value.shape, hashlib.sha256(content.data).hexdigest()]
        if isinstance(value, dict):
            return list(value.items())
        if _is_definition(value):
            return [getattr(value, "__qualname__", ""), *self._definition(value)]
        return [type(value), *self._state(value)]

    def _state(self, instance: Any) -> Iterable[Any]:
        if is_own(instance):
            return settings_of(instance).items()
        if type(instance).__module__.startswith("pandas") and hasattr(instance, "to_numpy"):
            return [instance.to_numpy()]
        is_record = dataclasses.is_dataclass(instance) or isinstance(
            instance, types.SimpleNamespace | argparse.Namespace
        )
        if is_record or (self._follows_code and self._is_users(type(instance).__module__)):
            return sorted(getattr(instance, "__dict__", {}).items())
        return []

    def _definition(self, value: Any) -> Iterator[Any]:
        if inspect.isfunction(value):
            value = inspect.unwrap(value)
        module = getattr(value, "__module__", None) or ""
        self.met_main |= module == "__main__"
        # What lies at the top of a module is covered by that module's digest.
        is_loose = module == "__main__" or "<" in getattr(value, "__qualname__", "")
        if not (is_loose and self._is_users(module)):
            return
        if inspect.isfunction(value):
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            yield from self._surroundings(value)
        elif inspect.isclass(value) and self._follows_code:
            members = vars(value)
            methods = [inspect.unwrap(m) for m in members.values() if inspect.isfunction(m)]
            changed = _changed_by(m.__code__ for m in methods if inspect.isfunction(m))
            yield value.__bases__
            for name, member in members.items():
                is_data = not name.startswith(("__", "_abc_")) and name not in changed
                if is_data or inspect.isfunction(member):
                    yield name, member

    def _code(self, code: types.CodeType) -> list[Any]:
        if self._follows_code:
            return [code.co_code, code.co_consts, code.co_names]
        return [[each for each in code.co_consts if each is not None], code.co_names]

    def _surroundings(self, function: types.FunctionType) -> Iterator[Any]:
        code = function.__code__
        read = {each.argval for each in _instructions(code) if each.opname == "LOAD_GLOBAL"}
        values = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                values[name] = cell.cell_contents
            except ValueError:  # It is not assigned yet.
                continue
        for name in sorted(values.keys() - _changed_by([code])):
            value = values[name]
            # A list may have been handed over to be filled, which makes no other environment.
            if self._follows_code or not (inspect.isfunction(value) or isinstance(value, list)):
                yield name, value


def _is_definition(value: Any) -> bool:
    return inspect.isclass(value) or inspect.isroutine(value)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


def _changed_by(codes: Iterable[types.CodeType]) -> set[str]:
    """The names that are assigned or added to, as a counter or a log is."""
    names = set()
    for code in codes:
        for first, second in itertools.pairwise(_instructions(code)):
            if first.opname in _STORES:
                names.add(first.argval)
            elif first.opname in _LOADS and second.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                names.update([first.argval] if second.argval in _MUTATORS else [])
    return names
