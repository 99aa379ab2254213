"""Compiling with XLA."""

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# TensorFlow counts traces by source line, so it takes one trace each for several runs in a process
# for a fault, and says so at length.
tf.get_logger().addFilter(
    lambda record: not re.search(r"rl_train.* triggered tf.function retracing", record.getMessage())
)


def compiled(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def repeat(count: tf.Tensor, body: Callable[[], None]) -> None:
    """Runs `body`, which works on variables, `count` times. The count needs no new compilation."""

    def iteration(done: tf.Tensor) -> list[tf.Tensor]:
        body()
        return [done + 1]

    tf.while_loop(lambda done: done < count, iteration, [tf.zeros_like(count)])
