"""Checks a setting against its type annotation."""

import collections.abc
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from rl_train.configuration import relocation
from rl_train.errors import UserError


@dataclass(frozen=True)
class Limit:
    words: str
    holds: Callable[[Any], bool]


Count = Annotated[int, Limit("of at least 1", lambda value: 1 <= value < 2**62)]
CountOrZero = Annotated[int, Limit("of at least 0", lambda value: 0 <= value < 2**62)]
BatchSize = Annotated[int, Limit("from 1 to 1,000,000", lambda value: 1 <= value <= 10**6)]
Positive = Annotated[float, Limit("above 0", lambda value: value > 0)]
NonNegative = Annotated[float, Limit("of at least 0", lambda value: value >= 0)]
Fraction = Annotated[float, Limit("from 0 to 1", lambda value: 0 <= value <= 1)]
Rate = Annotated[float, Limit("above 0 and at most 1", lambda value: 0 < value <= 1)]

_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    Path: "a path in quotes",
    types.NoneType: "None",
    dict: "a dict",
    collections.abc.Callable: "a class or function, written @Name with no ()",
}


class _Mismatch(Exception):
    pass


class Unset(int):
    """A default that can be told from the same number given by the user."""


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value in its annotated type (1e5 becomes 100000, a list a tuple), or a UserError."""
    try:
        return _convert(value, annotation)
    except _Mismatch:
        shown = f"@{value.__name__}" if isinstance(value, type) else repr(value)
        raise UserError(f"{name} must be {_describe(annotation)}, not {shown[:80]}.") from None


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in str(path):
        shown = re.sub(r"(?<=://).*@|\?.*", "", str(path))  # Either part may be a credential.
        raise UserError(f"{shown} is a URL. Give a local path.")
    return relocation.to_copy(Path(path).expanduser().absolute())


def _convert(value: Any, annotation: Any) -> Any:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is Any or isinstance(value, Unset):
        return value
    if kind is Annotated:
        value = _convert(value, parts[0])
        if parts[1].holds(value):
            return value
    elif kind in (typing.Union, types.UnionType):
        for part in parts:
            try:
                return _convert(value, part)
            except _Mismatch:
                continue
    elif kind is Literal:
        if value in parts and not isinstance(value, bool):
            return parts[parts.index(value)]
    elif kind in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and math.isfinite(value) and (kind is float or value == int(value)):
            return kind(value)
    elif kind is Path:
        if isinstance(value, str | os.PathLike):
            return local_path(value)
    elif kind is tuple:
        if isinstance(value, list | tuple):
            return tuple(_convert(item, parts[0]) for item in value)
    elif isinstance(value, kind):
        return value
    raise _Mismatch


def _describe(annotation: Any) -> str:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is Annotated:
        return f"{_describe(parts[0])} {parts[1].words}"
    if kind in (typing.Union, types.UnionType):
        return ", or ".join(map(_describe, parts))
    if kind is Literal:
        return " or ".join(map(repr, parts))
    if kind is tuple:
        return f"a list, each item {_describe(parts[0])}"
    if kind in _WORDS:
        return _WORDS[kind]
    example = next(iter(kind.__subclasses__()), kind)
    return f"an object such as @{example.__name__}()"
