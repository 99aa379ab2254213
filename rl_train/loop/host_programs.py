"""How a host environment and the compiled step take turns."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from rl_train.components.devices import is_one_program
from rl_train.components.exploration import Ladder
from rl_train.components.schedules import Linear, Share
from rl_train.interfaces import Agent, Env
from rl_train.loop.settings import Plan
from rl_train.runtime import host_loop
from rl_train.runtime.host_call import HostCall
from rl_train.runtime.host_loop import HostLoop

_SCHEDULES = (Linear, Share, Ladder)
"""They are handed no variable, so they can pass on only those that they bring."""
_GIVEN = (Plan, Env, functools.partial)
"""A variable in one of these is the user's."""
_LIBRARIES = {"rl_train", "tensorflow", "numpy", "builtins", "abc", "functools", "typing"}


class HostPrograms:
    """A `HostLoop` keeps the variables that it captures locked while the environment steps, and an
    environment that touched one would wait for ever. So it serves only where each of them belongs
    to a part of the run, and no user's code has had it to pass on, as it might for self-play.
    """

    def __init__(self, plan: Plan, agent: Agent) -> None:
        self._whole = is_one_program(plan.devices)
        parts = _parts([plan.agent, plan.replay, agent], _SCHEDULES)
        self._is_sealed = not any(map(_has_users_code, parts))

    def make(
        self, function: Callable[..., tf.Tensor], arguments: list[Any], action: tf.TensorSpec
    ) -> HostCall | HostLoop:
        """`function` is a method of the part that holds the agent and the other variables."""
        if self._whole and self._is_sealed and host_loop.is_possible():
            loop = HostLoop(function, arguments, action)
            parts = _parts(function, _SCHEDULES + _GIVEN)
            if loop.locks_only(part for part in parts if isinstance(part, tf.Variable)):
                return loop
        return HostCall(function, arguments, self._whole)


def _parts(root: object, left_out: tuple[type, ...]) -> Iterator[object]:
    """All that `root` holds through containers and this package's objects."""
    waiting, seen = [root], set()
    while waiting:
        part = waiting.pop()
        if id(part) in seen or (part is not root and isinstance(part, left_out)):
            continue
        seen.add(id(part))
        yield part
        if isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple):
            waiting += part
        elif isinstance(part, functools.partial):
            waiting += [part.func, part.args, part.keywords]
        elif inspect.ismethod(part):
            waiting.append(part.__self__)
        elif "rl_train" in map(_package, type(part).__mro__) and not _has_users_code(part):
            waiting += getattr(part, "__dict__", {}).values()


def _has_users_code(part: object) -> bool:
    """A subclass that only sets values has none."""
    if inspect.isfunction(part):
        return _package(part) not in _LIBRARIES
    return any(
        callable(member) or inspect.ismethoddescriptor(member) or isinstance(member, property)
        for kind in (part if isinstance(part, type) else type(part)).__mro__
        if _package(kind) not in _LIBRARIES
        for member in vars(kind).values()
    )


def _package(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]
