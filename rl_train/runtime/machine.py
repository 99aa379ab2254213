"""What a run's bits depend on besides its settings: the thread count and the versions."""

import functools
import importlib.metadata
import platform

import tensorflow as tf

from rl_train.runtime import cores, memory
from rl_train.version import VERSION

DEFAULT_THREADS = 1
"""Small networks run no faster on more, and several runs can then share a machine."""


def use_threads(count: int) -> int:
    """Sets TensorFlow's thread count, unless it has already started. Returns the count in force."""
    memory.spare_address_space()
    try:
        tf.config.threading.set_intra_op_parallelism_threads(count)
    except RuntimeError:
        return tf.config.threading.get_intra_op_parallelism_threads() or len(cores.allowed())
    return count


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("numpy", "gymnasium")}
    return {
        "rl_train": VERSION,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        **libraries,
    }
