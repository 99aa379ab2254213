"""What is settled before TensorFlow starts, and a quicker import of it for our own processes."""

import gc
import importlib
import os
import sys
import traceback
from typing import Any

from rl_train.errors import UserError

STAGING = "ram://rl_train"
"""Where XLA looks for compiled programs and leaves new ones: a folder in this process's memory."""
cache_root: str | None = None
"""The folder that RL_TRAIN_CACHE names, '' for the usual one, or None if there is no cache."""
_LEFT_OUT = ("tf_keras.src.optimizers", "scipy.sparse")
_NOT_ON_WINDOWS = (
    "rl_train needs Linux, except to serve a fitted bandit. On Windows, run `wsl --install`, and "
    "install rl_train inside WSL 2."
)
_FOR_SERVING = ("serving", "bandit_model", "tables", "storage", "configuration", "runtime", "cli")


class _WindowsRefusal:
    """An import hook, since a command's own imports would fail before it could say anything."""

    def find_spec(self, name: str, *_: Any) -> None:
        package, _dot, part = name.partition(".")
        if package != "rl_train" or part.partition(".")[0] in _FOR_SERVING:
            return
        frames = traceback.walk_stack(sys._getframe(1))
        callers = (frame.f_globals.get("__name__", "") for frame, _line in frames)
        importer = next((each for each in callers if "importlib" not in each), None)
        if importer in ("runpy", "rl_train.cli"):  # It is a command that is starting.
            print(f"Error: {_NOT_ON_WINDOWS}", file=sys.stderr)
            raise SystemExit(2)
        raise UserError(_NOT_ON_WINDOWS)


def refuse_windows() -> None:
    """It lacks the signals, forks and limits that all but serving relies on."""
    if sys.platform == "win32":
        sys.meta_path.insert(0, _WindowsRefusal())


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
