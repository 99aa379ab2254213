"""What differs on a GPU from TensorFlow's defaults."""

import os

import tensorflow as tf


def keep_float32() -> None:
    """Turns off TF32, in which a GPU's float32 products keep 10 bits of each input's 23.

    The switch is the whole process's, so it is thrown as an agent is built, and not on import.
    TensorFlow does not tell a user's choice from its default, hence RL_TRAIN_TF32.
    """
    is_wanted = os.environ.get("RL_TRAIN_TF32", "").lower() not in ("", "0", "off", "false", "no")
    # With no GPU it would still change the programs that XLA is given.
    if not is_wanted and tf.config.list_physical_devices("GPU"):
        tf.config.experimental.enable_tensor_float_32_execution(False)
