"""Compiling with XLA."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def compiled(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def repeat(count: tf.Tensor, body: Callable[[], None]) -> None:
    """Runs `body`, which works on variables, `count` times. The count needs no new compilation."""

    def iteration(done: tf.Tensor) -> list[tf.Tensor]:
        body()
        return [done + 1]

    tf.while_loop(lambda done: done < count, iteration, [tf.zeros_like(count)])
