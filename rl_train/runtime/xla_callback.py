"""A call from inside a compiled program back into Python.

XLA can call a C function, but TensorFlow has no Python name for the registry of such functions, so
this reaches it through ctypes. Where that fails, `is_available` says so.
"""

import contextlib
import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf

from rl_train.runtime.xla import compiled

Handler = Callable[[Any, Any, bool], None]
"""Takes the addresses of the results' buffers and of the operand's, and whether it is on the thread
that began the program. XLA may move a program to a thread of its own at any point.
"""

_TARGET = b"rl_train_callback"
_REGISTRY = "_ZN3xla24CustomCallTargetRegistry"
_GLOBAL = f"{_REGISTRY}6GlobalEv"
_REGISTER = f"{_REGISTRY}8RegisterERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEPvS8_"
_ADDRESSES = ctypes.POINTER(ctypes.c_void_p)
_FloatSettings = ctypes.c_char * 64  # Room for C's fenv_t.


@dataclass
class _Listener:
    handler: Handler
    thread: int = field(default_factory=threading.get_ident)
    float_settings: Any = field(default_factory=_FloatSettings)
    error: BaseException | None = None


_listeners: dict[int, _Listener] = {}
_tickets = itertools.count()


def call(ticket: tf.Tensor, operand: tf.Tensor, results: list[tf.TensorSpec]) -> list[tf.Tensor]:
    """The op. It needs two results or more, which hold anything unless the handler fills them."""
    from tensorflow.compiler.tf2xla.ops import gen_xla_ops

    return gen_xla_ops.xla_custom_call_v2(
        [operand, ticket],
        call_target_name=_TARGET,
        backend_config="",
        has_side_effect=True,
        result_dtypes=[result.dtype for result in results],
        result_shapes=[result.shape for result in results],
    )


@contextlib.contextmanager
def answered_by(handler: Handler) -> Iterator[int]:
    """Gives the ticket for `call`. The handler's exception is raised when the block ends. The
    handler must not touch the program's variables, which are locked.
    """
    ticket, listener, hook = next(_tickets), _Listener(handler), sys.unraisablehook

    def keep_interrupt(unraisable: Any) -> None:
        """A signal that came while XLA worked is raised on entering `_answer`, before its `try`."""
        trace = unraisable.exc_traceback
        if trace and trace.tb_frame.f_code is _answer.__code__:
            listener.error = unraisable.exc_value
        else:
            hook(unraisable)

    _libm().fegetenv(listener.float_settings)
    with contextlib.ExitStack() as undo:
        _listeners[ticket] = listener
        undo.callback(_listeners.pop, ticket)
        if threading.current_thread() is threading.main_thread():
            undo.callback(setattr, sys, "unraisablehook", hook)
            sys.unraisablehook = keep_interrupt
        yield ticket
    if listener.error:
        raise listener.error


def _answer(results: Any, operands: Any) -> None:
    listener = _listeners[ctypes.c_int64.from_address(operands[1]).value]
    # XLA has the processor take the smallest floats for zero, which would change NumPy's results.
    libm, theirs = _libm(), _FloatSettings()
    libm.fegetenv(theirs)
    try:
        libm.fesetenv(listener.float_settings)
        listener.handler(results, operands[0], threading.get_ident() == listener.thread)
    except BaseException as error:  # It cannot pass through XLA.
        listener.error = error
    finally:
        libm.fesetenv(theirs)


_C_FUNCTION = ctypes.CFUNCTYPE(None, _ADDRESSES, _ADDRESSES)(_answer)


@functools.cache
def _libm() -> ctypes.PyDLL:
    return ctypes.PyDLL("libm.so.6")


class _String(ctypes.Structure):
    """libstdc++'s std::string, for a function that only reads it."""

    _fields_ = (("text", ctypes.c_char_p), ("size", ctypes.c_size_t), ("rest", ctypes.c_char * 16))


@functools.cache
def is_available() -> bool:
    """Registers the function, and tries it."""
    heard = []
    try:
        library = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")))
        find, register = library[_GLOBAL], library[_REGISTER]
        find.restype, register.restype = ctypes.c_void_p, None
        name, platform = (ctypes.byref(_String(text, len(text))) for text in (_TARGET, b"Host"))
        register(ctypes.c_void_p(find()), name, _C_FUNCTION, platform)
        with answered_by(lambda *_: heard.append(True)) as ticket:
            program = compiled(lambda ticket: call(ticket, ticket, [tf.TensorSpec([])] * 2))
            program(tf.constant(ticket, tf.int64))
    except (OSError, AttributeError, ImportError, tf.errors.OpError):
        return False
    return bool(heard)
