"""How a host environment and the compiled step take turns."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rl_train.components.devices import is_one_program
from rl_train.loop.settings import Plan
from rl_train.runtime import host_loop, limits
from rl_train.runtime.host_call import HostCall
from rl_train.runtime.host_loop import HostLoop


def make(
    plan: Plan,
    function: Callable[..., tf.Tensor],
    arguments: list[Any],
    action: tf.TensorSpec,
    meanwhile: Callable[[], None] | None = None,
) -> HostCall | HostLoop:
    """`function` gives the action. `meanwhile` follows it, and need not hold up the environment."""

    def in_turn(*inputs: Any) -> tf.Tensor:
        chosen = function(*inputs)
        if meanwhile:
            meanwhile()
        return chosen

    is_whole = is_one_program(plan.devices)
    if not (is_whole and plan.call_back and host_loop.is_possible()):
        return HostCall(in_turn, arguments, is_whole)
    if limits.usable_cores() == 1:  # The threads would only change places more often.
        return HostLoop(in_turn, arguments, action)
    return HostLoop(function, arguments, action, meanwhile)
