"""A compiled loop that calls Python once a step, in place of Python calling TensorFlow.

Entering TensorFlow takes hundreds of microseconds, and a call back takes a few. Whenever one goes
unanswered, the loop ends and Python enters it again, so the bits never depend on which happened.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.runtime import xla_callback
from rl_train.runtime.host_call import Entry, Respond
from rl_train.runtime.xla import compiled

# A call that a signal cuts short leaves old bytes in its results, some of them written over by
# other ops. So an answer is marked (turn, -turn), where no turn has been in memory before.
_TURNS = itertools.count(0x5EED_CA11_0000_0000, 2**32)
_TURN, _MARK = tf.TensorSpec((), tf.int64), tf.TensorSpec([2], tf.int64)


def is_possible() -> bool:
    return (
        not tf.config.functions_run_eagerly()
        and not tf.config.list_logical_devices("GPU")
        and xla_callback.is_available()
    )


class HostLoop:
    """As `HostCall.repeat`, but `respond` must not touch a variable that `function` uses.

    `respond` runs on the caller's thread alone, which signals need, and simulators that use OpenGL.
    """

    def __init__(
        self, function: Callable[..., tf.Tensor], arguments: list[Any], result: tf.TensorSpec
    ) -> None:
        self._specs = [_MARK, *tf.nest.flatten(arguments)]
        self._arguments, self._result = arguments, result

        def loop(ticket: tf.Tensor, first_turn: tf.Tensor) -> list[tf.Tensor]:
            def take_turn(_: tf.Tensor, turn: tf.Tensor, value: tf.Tensor) -> list[tf.Tensor]:
                mark, *leaves = xla_callback.call(ticket, value, self._specs)
                inputs = tf.nest.pack_sequence_as(arguments, leaves)
                is_answered = (mark[0] == turn) & (mark[1] == -turn)
                # A loop of one pass or none: a branch could make XLA copy the replay.
                _, value = tf.while_loop(
                    lambda is_due, _: is_due,
                    lambda *_: [False, tf.ensure_shape(function(*inputs), result.shape)],
                    [is_answered, value],
                )
                return [is_answered, turn + 1, value]

            start = [True, first_turn, tf.zeros(result.shape, result.dtype)]
            return tf.while_loop(lambda goes_on, *_: goes_on, take_turn, start)[1:]

        self._enter = Entry(compiled(loop).get_concrete_function(_TURN, _TURN))

    def locks_only(self, variables: Iterable[tf.Variable]) -> bool:
        """Whether these include every variable, table or other resource that `function` uses."""
        handles = {id(variable.handle) for variable in variables}
        return all(
            id(each) in handles for each in self._enter.captured if each.dtype == tf.resource
        )

    def repeat(self, arguments: Sequence[Any], respond: Respond) -> np.ndarray:
        while True:
            result, is_done = self._run(arguments, respond)
            if is_done or (following := respond(result)) is None:
                return result
            arguments = following

    def _run(self, first: Sequence[Any], respond: Respond) -> tuple[np.ndarray, bool]:
        """The last result, and whether `respond` has had it."""
        turn = first_turn = next(_TURNS)
        is_done, count = False, len(self._specs)

        @functools.cache
        def arrays_at(*addresses: int) -> tuple[np.ndarray, np.ndarray, list[Any]]:
            value, mark, *leaves = map(_array_at, addresses, [self._result, *self._specs])
            return value, mark, tf.nest.pack_sequence_as(self._arguments, leaves)

        def answer(results: Any, operand: int, is_callers_thread: bool) -> None:
            nonlocal turn, is_done
            value, mark, buffers = arrays_at(operand, *results[:count])
            mark[0] = mark[1] = 0
            arguments: Sequence[Any] | None = first
            if turn != first_turn:
                if not is_callers_thread:
                    return
                if is_done := (arguments := respond(value.copy())) is None:
                    return
            _fill(buffers, arguments)
            mark[0], mark[1] = turn, -turn
            turn += 1

        with xla_callback.answered_by(answer) as ticket:
            end, result = self._enter(*(np.array(n, np.int64) for n in (ticket, first_turn)))
        if end.numpy() != turn + 1:
            raise RuntimeError("The compiled loop has taken a step that Python did not give it.")
        return result.numpy(), is_done


def _fill(buffers: Any, values: Any) -> None:
    """Copies a nest into one of arrays. `tf.nest.flatten` would take longer than the copying."""
    for key, buffer in buffers.items() if isinstance(buffers, dict) else enumerate(buffers):
        if type(buffer) is np.ndarray:
            buffer[...] = values[key]
        else:
            _fill(buffer, values[key])


def _array_at(address: int | None, spec: tf.TensorSpec) -> np.ndarray:
    size = spec.shape.num_elements() * spec.dtype.size
    memory = (ctypes.c_char * size).from_address(address or 0)
    return np.ndarray(spec.shape, spec.dtype.as_numpy_dtype, memory)
