"""What is settled before TensorFlow starts, and a quicker import of it for our own processes."""

import gc
import importlib
import os
import sys
from typing import Any

STAGING = "ram://rl_train"
"""Where XLA looks for compiled programs and leaves new ones: a folder in this process's memory."""
cache_root: str | None = None
"""The folder that RL_TRAIN_CACHE names, '' for the usual one, or None if there is no cache."""
_LEFT_OUT = ("tf_keras.src.optimizers", "scipy.sparse")


def request_cache() -> None:
    """Tells XLA to use `STAGING`, unless the user has said otherwise. It touches no file."""
    global cache_root
    setting = os.environ.get("RL_TRAIN_CACHE")
    ours = f"--tf_xla_persistent_cache_directory={STAGING} "
    only_cpu = "--tf_xla_persistent_cache_device_types=CPU "
    # A parent process may have left ours.
    flags = os.environ.get("TF_XLA_FLAGS", "").removeprefix(ours + only_cpu).removeprefix(ours)
    is_off = setting is not None and setting.lower() in ("", "0", "off", "false", "no")
    is_file_name = flags.strip() and not flags.lstrip().startswith("--")
    if is_off or is_file_name or "tf_xla_persistent_cache" in flags:
        if "TF_XLA_FLAGS" in os.environ:
            os.environ["TF_XLA_FLAGS"] = flags
        cache_root = None
        return
    os.environ["TF_XLA_FLAGS"] = ours + ("" if setting else only_cpu) + flags
    cache_root = os.path.realpath(os.path.expanduser(setting)) if setting else ""  # noqa: PTH111


def import_tensorflow() -> None:
    """Leaves out what TensorFlow tries to load early and does without if it cannot.
    Whatever needs one of those modules imports it later as usual.
    """
    if "tensorflow" in sys.modules:
        return
    left_out: dict[str, Any] = {name: None for name in _LEFT_OUT if name not in sys.modules}
    sys.modules.update(left_out)
    gc.disable()  # The import makes a great many objects, and no garbage.
    try:
        importlib.import_module("tensorflow")
    finally:
        for name in left_out:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
