"""A call from inside a compiled program back into Python.

XLA can call a C function, but TensorFlow has no Python name for the registry of such functions, so
this reaches it through ctypes. Where that fails, `is_available` says so.
"""

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from rl_train.runtime.xla import compiled

Handler = Callable[[Any, Any], None]
"""Takes the addresses of the results' buffers and of the operand's. It runs on any thread, with the
program's variables locked, and with the smallest floats taken for zero.
"""

_TARGET = b"rl_train_callback"
_REGISTRY = "_ZN3xla24CustomCallTargetRegistry"
_GLOBAL = f"{_REGISTRY}6GlobalEv"
_REGISTER = f"{_REGISTRY}8RegisterERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEPvS8_"
_ADDRESSES = ctypes.POINTER(ctypes.c_void_p)


@dataclass
class _Listener:
    handler: Handler
    error: BaseException | None = None


_listeners: dict[int, _Listener] = {}
_tickets = itertools.count()
_thread = threading.local()


def call(ticket: tf.Tensor, operand: tf.Tensor, results: list[tf.TensorSpec]) -> list[tf.Tensor]:
    """The op. It needs two results or more, which hold anything unless the handler fills them."""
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
    """Gives the ticket for `call`. The handler's exception is raised when the block ends."""
    _listeners[ticket := next(_tickets)] = listener = _Listener(handler)
    try:
        yield ticket
    finally:
        del _listeners[ticket]
    if listener.error:
        raise listener.error


def _answer(results: Any, operands: Any) -> None:
    listener = _listeners[ctypes.c_int64.from_address(operands[1]).value]
    try:
        listener.handler(results, operands[0])
    except BaseException as error:  # It cannot pass through XLA.
        listener.error = error
    if not _thread.__dict__:
        # Or Python would make its state for a thread of XLA's anew at every call.
        _thread.state = ctypes.pythonapi.PyGILState_Ensure()


_C_FUNCTION = ctypes.CFUNCTYPE(None, _ADDRESSES, _ADDRESSES)(_answer)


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
