"""A compiled loop that takes turns with Python, in place of Python calling TensorFlow at each step.

Entering TensorFlow takes hundreds of microseconds, and a turn takes about ten. XLA may move a
program to a thread of its own at any point, while signals and OpenGL need an environment to stay on
the caller's. So another thread enters the program, and the two wake each other in turn.
"""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.runtime import xla_callback
from rl_train.runtime.host_call import Entry, Respond
from rl_train.runtime.xla import compiled

# A program keeps its variables locked, and an environment may be waiting for one of them, as in
# self-play. So a program that is kept waiting ends, and is entered again when the step has come.
_PATIENCE_NANOSECONDS = 10_000_000
_IMPATIENT_TURNS = 100
"""Then it does not wait for so many steps, which costs about as much as the patience did."""

_FLAG = tf.TensorSpec((), tf.bool)


def is_possible() -> bool:
    return (
        not tf.config.functions_run_eagerly()
        and not tf.config.list_logical_devices("GPU")
        and xla_callback.is_available()
    )


class HostLoop:
    """As `HostCall.repeat`, with the same bits. `meanwhile` runs beside `respond`."""

    def __init__(
        self,
        function: Callable[..., tf.Tensor],
        arguments: list[Any],
        result: tf.TensorSpec,
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        self._arguments, self._result = arguments, result

        def loop(asking: tf.Tensor, telling: tf.Tensor) -> tf.Tensor:
            def take_step(inputs: list[Any]) -> tf.Tensor:
                value = tf.ensure_shape(function(*inputs), result.shape)
                if meanwhile:
                    is_told, _ = xla_callback.call(telling, value, [_FLAG, _FLAG])
                    _once_if(is_told, meanwhile)
                return value

            def take_turn(_: tf.Tensor, value: tf.Tensor) -> list[tf.Tensor]:
                leaves = xla_callback.call(asking, value, tf.nest.flatten([_FLAG, arguments]))
                is_answered, inputs = tf.nest.pack_sequence_as([_FLAG, arguments], leaves)
                return [is_answered, *_once_if(is_answered, lambda: take_step(inputs), value)]

            start = [True, tf.zeros(result.shape, result.dtype)]
            return tf.while_loop(lambda goes_on, _: goes_on, take_turn, start)[1]

        ticket = tf.TensorSpec((), tf.int64)
        self._enter = Entry(compiled(loop).get_concrete_function(ticket, ticket))

    def repeat(self, arguments: Sequence[Any], respond: Respond) -> np.ndarray:
        turns = _Turns(self._arguments, self._result)
        with ThreadPoolExecutor(1) as thread:
            try:
                program = thread.submit(turns.run_program, self._enter)
                following: Sequence[Any] | None = arguments
                while following is not None and (result := turns.take(following)) is not None:
                    following = respond(result)
            finally:
                turns.end()
            program.result()
        assert result is not None
        return result


def _once_if(is_due: tf.Tensor, body: Callable[[], Any], *otherwise: tf.Tensor) -> list[tf.Tensor]:
    """What `body` gives, if anything. It is a loop, as a branch could make XLA copy the replay."""

    def once(*_: tf.Tensor) -> list[Any]:
        return [False, body()][: 1 + len(otherwise)]

    return tf.while_loop(lambda due, *_: due, once, [is_due, *otherwise])[1:]


class _Bell:
    """A C semaphore. With one of Python's, a thread would wake only to wait for the interpreter."""

    def __init__(self) -> None:
        self._state, self._deadline = (ctypes.c_long * 8)(), (ctypes.c_long * 2)()
        _libc(ctypes.CDLL).sem_init(self._state, 0, 0)
        self.ring = functools.partial(_libc(ctypes.CDLL).sem_post, self._state)
        self.ring_and_go_on = functools.partial(_libc(ctypes.PyDLL).sem_post, self._state)
        """It keeps the interpreter, which the woken thread might not give back for a long time."""
        self._wait, self._wait_until = _libc(ctypes.CDLL).sem_wait, _libc(ctypes.CDLL).sem_timedwait

    def wait(self) -> None:
        while self._wait(self._state):  # A signal has come, and its handler runs here.
            pass

    def rings_within(self, nanoseconds: int) -> bool:
        self._deadline[0], self._deadline[1] = divmod(time.time_ns() + nanoseconds, 10**9)
        return not self._wait_until(self._state, self._deadline)


class _Turns:
    """What the two threads hand each other in one `repeat`."""

    def __init__(self, arguments: list[Any], result: tf.TensorSpec) -> None:
        self._to_program, self._to_caller = _Bell(), _Bell()
        self._arguments: Sequence[Any] | None = None
        self._result: np.ndarray | None = None
        self._is_told = False
        self._is_new, self._is_over, self._impatient_turns = True, False, 0
        leaves = tf.nest.flatten(arguments)
        self._count = 1 + len(leaves)

        @functools.cache
        def arrays_at(operand: int, *addresses: int) -> tuple[np.ndarray, Any, list[Any]]:
            flag, *inputs = map(_array_at, addresses, [_FLAG, *leaves])
            return _array_at(operand, result), flag, tf.nest.pack_sequence_as(arguments, inputs)

        self._arrays_at = arrays_at
        self._result_at = functools.cache(functools.partial(_array_at, spec=result))

    def take(self, arguments: Sequence[Any]) -> np.ndarray | None:
        """The program's result, or None if it has failed."""
        self._arguments = arguments
        self._to_program.ring()
        self._to_caller.wait()
        return self._result

    def end(self) -> None:
        self._arguments = None
        self._to_program.ring()

    def run_program(self, enter: Entry) -> None:
        try:
            while not self._is_over:
                self._to_program.wait()
                self._is_new = True
                with (
                    xla_callback.answered_by(self._ask) as asking,
                    xla_callback.answered_by(self._tell) as telling,
                ):
                    enter(np.array(asking, np.int64), np.array(telling, np.int64))
        except BaseException:
            self._result = None
            self._to_caller.ring()
            raise

    def _tell(self, results: Any, operand: int) -> None:
        ctypes.c_bool.from_address(results[0]).value = True
        self._result, self._is_told = self._result_at(operand).copy(), True
        self._to_caller.ring_and_go_on()

    def _ask(self, results: Any, operand: int) -> None:
        result, is_answered, buffers = self._arrays_at(operand, *results[: self._count])
        is_answered[...] = False
        if not self._is_new:
            if not self._is_told:
                self._result = result.copy()
                self._to_caller.ring()
            if self._impatient_turns:
                self._impatient_turns -= 1
                if not self._to_program.rings_within(0):
                    return
            elif not self._to_program.rings_within(_PATIENCE_NANOSECONDS):
                self._impatient_turns = _IMPATIENT_TURNS
                return
        if (arguments := self._arguments) is None:
            self._is_over = True
        else:
            _fill(buffers, arguments)
            is_answered[...], self._is_new, self._is_told = True, False, False


@functools.cache
def _libc(kind: type[ctypes.CDLL]) -> ctypes.CDLL:
    return kind(None)


def _fill(buffers: Any, values: Any) -> None:
    """Copies a nest into one of arrays. `tf.nest.flatten` would take longer than the copying."""
    for key, buffer in buffers.items() if isinstance(buffers, dict) else enumerate(buffers):
        if type(buffer) is np.ndarray:
            buffer[...] = values[key]
        elif buffer:
            _fill(buffer, values[key])


def _array_at(address: int | None, spec: tf.TensorSpec) -> np.ndarray:
    size = spec.shape.num_elements() * spec.dtype.size
    memory = (ctypes.c_char * size).from_address(address or 0)
    return np.ndarray(spec.shape, spec.dtype.as_numpy_dtype, memory)
