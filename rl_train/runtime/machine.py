"""What a run's bits depend on besides its settings: threads, precision and versions."""

import functools
import importlib.metadata
import os
import platform

import tensorflow as tf

from rl_train.runtime import limits, memory
from rl_train.version import VERSION

DEFAULT_THREADS = 1
"""Small networks run no faster on more, and several runs can then share a machine."""


def use_threads(count: int) -> int:
    """Sets TensorFlow's thread count, unless it has already started. Returns the count in force."""
    memory.spare_address_space()
    try:
        tf.config.threading.set_intra_op_parallelism_threads(count)
    except RuntimeError:
        return tf.config.threading.get_intra_op_parallelism_threads() or len(limits.allowed_cores())
    return count


def keep_float32() -> None:
    """Turns off TF32, in which a GPU's float32 products keep 10 bits of each input's 23.

    The switch is the whole process's, so it is thrown as an agent is built, and not on import.
    TensorFlow does not tell a user's choice from its default, hence RL_TRAIN_TF32.
    """
    is_wanted = os.environ.get("RL_TRAIN_TF32", "").lower() not in ("", "0", "off", "false", "no")
    # With no GPU it would still change the programs that XLA is given.
    if not is_wanted and tf.config.list_physical_devices("GPU"):
        tf.config.experimental.enable_tensor_float_32_execution(False)


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("numpy", "gymnasium")}
    return {
        "rl_train": VERSION,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        **libraries,
    }
