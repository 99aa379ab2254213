"""Messages are written for the command line. A caller from Python reads them in Python's terms."""

import contextlib
import contextvars
import functools
import re
import warnings
from collections.abc import Iterator
from typing import Any

from rl_train.errors import Interrupted, RunWarning, TrainingError, UserError, message_of
from rl_train.runtime import caller

_NAMES = "root_dir|source_dir|checkpoint|timeout|video|output|mirror"
_FLAG = re.compile(rf"(?<![\w/.'\"-])--({_NAMES})\b=?")
_MODE = re.compile(r"--mode=(\w+)")

_from_python = contextvars.ContextVar("from_python", default=False)


def worded(message: str) -> str:
    """For whoever is calling."""
    if not _from_python.get():
        return message
    message = _MODE.sub(r"run_experiment(mode='\1')", _FLAG.sub(r"\1=", message))
    message = message.replace("--accept_changes", "accept_changes=True")
    return message.replace("he same command", "he same call")


@contextlib.contextmanager
def python_terms() -> Iterator[None]:
    """Around a public call. Its warnings are single lines, and a second call gives them again."""
    # Calls nest, as when an environment loads an opponent for every episode.
    rewording = contextlib.nullcontext() if _from_python.get() else _reworded()
    with caller.turn(), caller.holding(_from_python, True), rewording:
        yield


@contextlib.contextmanager
def _reworded() -> Iterator[None]:
    usual = warnings.formatwarning

    def format_warning(message: Any, category: type[Warning], *place: Any, **more: Any) -> str:
        if issubclass(category, RunWarning):
            return f"Warning: {worded(str(message))}\n"
        return usual(message, category, *place, **more)

    warnings.formatwarning = format_warning
    try:
        with warnings.catch_warnings():  # It makes Python forget which ones it has shown.
            yield
    except (UserError, TrainingError, Interrupted) as error:
        if len(error.args) == 1:
            error.args = (worded(str(error.args[0])),)
        if not isinstance(error, TrainingError):
            # IPython shows these lines in place of a traceback through this package.
            line = f"{type(error).__name__}: {worded(message_of(error))}"
            error._render_traceback_ = functools.partial(list, [line])  # type: ignore[union-attr]
        raise
    finally:
        warnings.formatwarning = usual
