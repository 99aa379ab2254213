"""Keeps XLA's compiled programs between runs.

TensorFlow has a cache of its own, but it fails a call when an entry is damaged or cannot be
written, runs whatever it finds, and holds the user's own functions too. So its folder is one in
memory, `STAGING`. A program is copied there from the disk when it is traced, and from there to the
disk once it is compiled. TensorFlow still checks that an entry is for exactly the program at hand,
so a key has to be exact only about the machine and the compiler.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import platform
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
import tensorflow as tf
from tensorflow.python.framework import ops

from rl_train.runtime import cores, startup
from rl_train.runtime.cache_folder import CacheFolder
from rl_train.version import VERSION

_UID_BLOCK = 2**14
_KEY_IN_ENTRY = re.compile(rb"rl_train_([0-9a-f]{32})_")
_ABOUT_PROCESSOR = re.compile(
    r"^(?:vendor_id|cpu family|model|model name|stepping|flags|Features|CPU [a-z]+)\s*:.*", re.M
)

_lock = threading.Lock()
_loaded: set[str] = set()


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Goes around the body of a function that XLA will compile."""
    if tf.executing_eagerly() or not (folder := _folder()):
        yield
        return
    # TensorFlow numbers functions and eager tensors from one counter, and the numbers are part of
    # a program. From a round one, they are the same after a few more tensors or a few less.
    while ops.uid() % _UID_BLOCK:
        pass
    yield
    graph = tf.compat.v1.get_default_graph()
    key = _key(graph)
    graph.name = f"rl_train_{key}"  # That is how `save` knows the entry.
    if content := folder.read(key):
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
            if key := _KEY_IN_ENTRY.search(entry[:1_000]):  # Otherwise it is the user's own.
                folder.write(key[1].decode(), name.encode() + b"\n" + entry)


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


def _key(graph: Any) -> str:
    """Leaves out the nodes' names, some of which say how many tensors came before."""
    shapes = [(each.shape, each.dtype) for each in (*graph.inputs, *graph.variables)]
    digest = hashlib.sha256(repr((_machine(), ops.uid(), shapes)).encode())
    definition = graph.as_graph_def()
    functions = sorted(definition.library.function, key=lambda each: each.signature.name)
    for nodes in (definition.node, *(function.node_def for function in functions)):
        for node in nodes:
            digest.update(node.op.encode())
            if node.op == "Const":
                digest.update(node.attr["value"].SerializeToString())
    return digest.hexdigest()[:32]


@functools.cache
def _machine() -> list[Any]:
    """All besides the program that decides which machine code XLA writes."""
    gpus = tf.config.list_physical_devices("GPU")
    return [
        _processor(),
        [tf.config.experimental.get_device_details(gpu) for gpu in gpus],
        len(cores.allowed()),
        tf.config.threading.get_intra_op_parallelism_threads(),
        (VERSION, tf.__version__, tf.version.GIT_VERSION, platform.python_version()),
        __file__,  # A program names its source files.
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
