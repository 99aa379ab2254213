"""Compiling with XLA."""

import contextlib
import contextvars
import re
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import ops

from rl_train.runtime import compilation_cache, program_names
from rl_train.runtime.caller import holding

# TensorFlow counts traces by source line, so it takes one trace each for several runs in a process
# for a fault, and says so at length.
tf.get_logger().addFilter(
    lambda record: (
        not re.search(r"(rl_train|compiled.__init__|HostCall).* retracing", record.getMessage())
    )
)

_GRADIENT = "_gradient_op_type"
_tracing = contextvars.ContextVar("tracing", default=False)


class compiled:
    """As `tf.function` with XLA, whose code is kept in the `compilation_cache`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        def traced(*arguments: Any) -> Any:
            program_names.before_tracing()
            with holding(_tracing, True):
                return function(*arguments)

        self.function = tf.function(traced, jit_compile=True, autograph=False)

    def get_concrete_function(self, *arguments: Any) -> Any:
        compilation_cache.add(traced := self.function.get_concrete_function(*arguments))
        return traced

    def __call__(self, *arguments: Any) -> Any:
        if not tf.config.functions_run_eagerly():
            self.get_concrete_function(*arguments)
        return self.function(*arguments)


def custom_gradient(function: Callable[..., Any]) -> Callable[..., tf.Tensor]:
    """As `tf.custom_gradient`, whose registry would keep every graph that has called it."""
    usual = tf.custom_gradient(function)

    def call(*arguments: Any) -> tf.Tensor:
        result = usual(*arguments)
        if not tf.executing_eagerly():
            entry = ops.gradient_registry._registry[result.op.get_attr(_GRADIENT).decode()]
            result.graph.add_to_collection(_GRADIENT, entry["type"])
            entry["type"] = weakref.proxy(entry["type"])
        return result

    return call


def is_compiling_for_cpu() -> bool:
    """Whether the ops that are made now go into a compiled program, on a machine with no GPU."""
    is_traced = _tracing.get() and not tf.executing_eagerly()
    return is_traced and not tf.config.list_logical_devices("GPU")


def materialized(values: tf.Tensor) -> tf.Tensor:
    """The same values, worked out once. XLA would do that again in each op that reads them.

    That is for one thread alone: with the barriers, a wide network gains nothing from a second.
    """
    if is_compiling_for_cpu() and tf.config.threading.get_intra_op_parallelism_threads() == 1:
        return gen_xla_ops.xla_optimization_barrier([values])[0]
    return values


with contextlib.suppress(KeyError):  # It has one already.
    tf.RegisterGradient("XlaOptimizationBarrier")(lambda _, *upstream: upstream)


def ascending(draws: tf.Tensor) -> tf.Tensor:
    """A stable `argsort` of each row of float32 draws from `Keys.uniform`."""
    if not is_compiling_for_cpu():
        return tf.argsort(draws, stable=True)
    # XLA sorts plain integers several times as fast as pairs.
    count = draws.shape[-1]
    codes = tf.cast(draws * 2**24, tf.int64) * count + tf.range(count, dtype=tf.int64)
    return tf.cast(gen_xla_ops.xla_sort(codes) % count, tf.int32)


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
