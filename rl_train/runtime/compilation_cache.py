"""Keeps XLA's compiled programs between runs.

TensorFlow has a cache of its own, but it fails a call when an entry is damaged or cannot be
written, runs whatever it finds, and holds the user's own functions too. So its folder is one in
memory, `STAGING`. A program is copied there from the disk when it is traced, and from there to the
disk once it is compiled. Its key is a digest of the program, the machine and the compiler.
"""

import atexit
import contextlib
import functools
import os
import platform
import re
import sys
import threading
import traceback
import weakref
from pathlib import Path
from typing import Any
from unittest import mock

import platformdirs
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager.execute import quick_execute

from rl_train.runtime import limits, program_names, startup
from rl_train.runtime.cache_folder import CacheFolder
from rl_train.version import VERSION

_COMPILER_TYPE = 0x6B406BD7CBE180FF
"""TensorFlow's Hash64 of the C++ name of `DeviceCompiler<LocalExecutable, LocalClient>`."""
_ABOUT_PROCESSOR = re.compile(
    r"^(?:vendor_id|cpu family|model|model name|stepping|flags|Features|CPU [a-z]+)\s*:.*", re.M
)

_lock = threading.Lock()
_loaded: set[str] = set()
_keys = weakref.WeakKeyDictionary[Any, str]()


def add(traced: Any) -> None:
    """Lets a concrete function that XLA will compile find the code of an equal one."""
    if traced not in _keys:
        _keys[traced] = program_names.rename(traced, _machine())
        _load(_keys[traced])


def release() -> None:
    """Gives back the memory of all compiled programs, which TensorFlow would keep for ever. One
    that is called again is read from the disk.
    """
    save()
    with _lock:
        while _loaded:
            tf.io.gfile.remove(f"{startup.STAGING}/{_loaded.pop()}")
    for key in {*_keys.values()}:
        _load(key)
    gate, usual = threading.RLock(), pywrap_tfe.TFE_Py_Execute

    def in_turn(*arguments: Any) -> Any:
        with gate:
            pass
        return usual(*arguments)

    # A program would crash if its code went, so none may be running, or start meanwhile.
    with gate, mock.patch.object(pywrap_tfe, "TFE_Py_Execute", in_turn):
        stacks = map(traceback.walk_stack, sys._current_frames().values())
        if all(frame.f_code is not quick_execute.__code__ for each in stacks for frame, _ in each):
            _destroy_compiler()


def _destroy_compiler() -> None:
    """The CPU's, which owns the programs. TensorFlow makes another when it needs one."""
    device, handle = tf.config.list_logical_devices("CPU")[0].name, TensorProto(dtype="DT_RESOURCE")
    with tf.device(device):
        handle.resource_handle_val.add(
            device=tf.constant(0).device,
            container="localhost",
            name="xla_device_compiler",
            hash_code=_COMPILER_TYPE,
        )
        resource = tf.io.parse_tensor(handle.SerializeToString(), tf.resource)
        tf.raw_ops.DestroyResourceOp(resource=resource, ignore_lookup_error=True)


def _load(key: str) -> None:
    if (folder := _folder()) and (content := folder.read(key)):
        name, _, entry = content.partition(b"\n")
        with _lock:
            _loaded.add(name.decode())
            with tf.io.gfile.GFile(f"{startup.STAGING}/{name.decode()}", "wb") as file:
                file.write(entry)


def save() -> None:
    """Moves what has been compiled since the last call to the disk. With nothing, it is quick."""
    if not (folder := _folder()):
        return
    with _lock:
        for name in tf.io.gfile.listdir(startup.STAGING):
            if name in _loaded or not name.endswith(".pb"):
                continue
            with tf.io.gfile.GFile(f"{startup.STAGING}/{name}", "rb") as file:
                entry = file.read()
            tf.io.gfile.remove(file.name)
            if key := program_names.key_in(entry[:1_000]):  # Otherwise it is the user's own.
                folder.write(key, name.encode() + b"\n" + entry)


@functools.cache
def _folder() -> CacheFolder | None:
    if startup.cache_root is None:
        return None
    try:
        root = Path(startup.cache_root or platformdirs.user_cache_dir("rl_train"))
    except RuntimeError:
        return None
    if not root.is_absolute():  # The user has no home.
        return None
    tf.io.gfile.makedirs(startup.STAGING)
    atexit.register(save)
    return CacheFolder(root / "programs")


@functools.cache
def _machine() -> list[Any]:
    """All besides the program that decides which machine code XLA writes."""
    gpus = tf.config.list_physical_devices("GPU")
    return [
        _processor(),
        [tf.config.experimental.get_device_details(gpu) for gpu in gpus],
        len(limits.allowed_cores()),
        tf.config.threading.get_intra_op_parallelism_threads(),
        (VERSION, tf.__version__, tf.version.GIT_VERSION, platform.python_version()),
        sorted(
            (name, value)
            for name, value in os.environ.items()
            if name.startswith(("XLA_", "TF_")) and name != "TF_CONFIG"  # It holds only addresses.
        ),
    ]


def _processor() -> list[str]:
    """Its model and instruction sets. Where the system does not list them, this machine's name."""
    with contextlib.suppress(OSError):
        if lines := _ABOUT_PROCESSOR.findall(Path("/proc/cpuinfo").read_text(errors="replace")):
            return sorted(set(lines))
    return [platform.machine(), platform.node()]
