"""How a host environment and the compiled step take turns."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rl_train.components import wrappers
from rl_train.components.devices import is_one_program
from rl_train.components.networks import CNN, GRU, MLP, Architecture
from rl_train.interfaces import Agent
from rl_train.runtime import host_loop
from rl_train.runtime.host_call import HostCall
from rl_train.runtime.host_loop import HostLoop
from rl_train.training.settings import Plan


class HostPrograms:
    """A `HostLoop` keeps the agent's variables locked while the environment steps. So it serves
    only agents whose variables no user's code can hold, as it might for self-play.
    """

    def __init__(self, plan: Plan, agent: Agent) -> None:
        self._whole = is_one_program(plan.devices)
        self._is_sealed = _is_shipped(plan.agent) and _has_shipped_networks(wrappers.core(agent))

    def make(
        self, function: Callable[..., tf.Tensor], arguments: list[Any], action: tf.TensorSpec
    ) -> HostCall | HostLoop:
        if self._whole and self._is_sealed and host_loop.is_possible():
            return HostLoop(function, arguments, action)
        return HostCall(function, arguments, self._whole)


def _is_shipped(factory: Any) -> bool:
    while isinstance(factory, functools.partial):
        factory = factory.func
    return isinstance(factory, type) and factory.__module__.startswith("rl_train.agents.")


def _has_shipped_networks(owner: object) -> bool:
    modules = {kind.__module__ for kind in (MLP, CNN, GRU)}
    return all(
        type(part).__module__ in modules and _has_shipped_networks(part)
        for part in vars(owner).values()
        if isinstance(part, Architecture)
    )
