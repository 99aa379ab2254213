"""Windows lacks the signals, forks and limits that all but serving relies on."""

import sys
import traceback
from typing import Any

from rl_train.errors import UserError

_ADVICE = (
    "rl_train needs Linux, except to serve a fitted bandit. On Windows, run `wsl --install`, and "
    "install rl_train inside WSL 2."
)
_FOR_SERVING = ("serving", "linear_model", "tables", "storage", "configuration", "runtime", "cli")


class _Refusal:
    """An import hook, since a command's own imports would fail before it could say anything."""

    def find_spec(self, name: str, *_: Any) -> None:
        package, _dot, part = name.partition(".")
        if package != "rl_train" or part.partition(".")[0] in _FOR_SERVING:
            return
        frames = traceback.walk_stack(sys._getframe(1))
        callers = (frame.f_globals.get("__name__", "") for frame, _line in frames)
        importer = next((each for each in callers if "importlib" not in each), None)
        if importer in ("runpy", "rl_train.cli"):  # It is a command that is starting.
            print(f"Error: {_ADVICE}", file=sys.stderr)
            raise SystemExit(2)
        raise UserError(_ADVICE)


def refuse_all_but_serving() -> None:
    if sys.platform == "win32":
        sys.meta_path.insert(0, _Refusal())
