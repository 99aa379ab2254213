"""Compiling with XLA."""

import contextvars
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rl_train.runtime import compilation_cache

# TensorFlow counts traces by source line, so it takes one trace each for several runs in a process
# for a fault, and says so at length.
tf.get_logger().addFilter(
    lambda record: (
        not re.search(r"(rl_train|compiled.<locals>|HostCall).* retracing", record.getMessage())
    )
)


_tracing = contextvars.ContextVar("tracing", default=False)


def compiled(function: Callable[..., Any]) -> Any:
    def traced(*arguments: Any) -> Any:
        token = _tracing.set(True)
        try:
            with compilation_cache.tracing():
                return function(*arguments)
        finally:
            _tracing.reset(token)

    return tf.function(traced, jit_compile=True, autograph=False)


def is_compiling_for_cpu() -> bool:
    """Whether the ops that are made now go into a compiled program, on a machine with no GPU."""
    return _tracing.get() and not tf.config.list_logical_devices("GPU")


def repeat(count: tf.Tensor, body: Callable[[], None]) -> None:
    """Runs `body`, which works on variables, `count` times. The count needs no new compilation."""

    def iteration(done: tf.Tensor) -> list[tf.Tensor]:
        body()
        return [done + 1]

    tf.while_loop(lambda done: done < count, iteration, [tf.zeros_like(count)])


def as_one_task(step: tf.Tensor, body: Callable[[], None]) -> None:
    """Runs `body`, which works on variables, once. `step` is any number that is not negative.

    Whenever more than eight ops are ready, XLA wakes a second thread for half of them, which takes
    far longer than small ops do. A branch counts as one op, if XLA cannot tell that it is taken.
    """
    if is_compiling_for_cpu():
        tf.cond(step >= 0, body, lambda: None)
    else:
        body()
