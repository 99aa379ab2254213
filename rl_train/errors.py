"""The failures that commands report in a few words, without a traceback."""

import difflib
import importlib
import traceback
import warnings
from collections.abc import Iterable
from typing import Any

from rl_train.redaction import hidden

ADD_TF_AGENTS = "Add it with: python -m pip install --no-deps tf-agents==0.18.0"


class _WithoutSecrets(Exception):
    def __init__(self, *parts: object) -> None:
        super().__init__(*(hidden(part) if isinstance(part, str) else part for part in parts))


class UserError(_WithoutSecrets, ValueError):
    """The user's input is wrong. Commands exit with status 2."""


class TrainingError(_WithoutSecrets, RuntimeError):
    """A run cannot go on, as after a NaN loss or on a full disk. Commands exit with status 1."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, naming the nearest of `known`; empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the work, and what was done so far is saved."""


def message_of(error: BaseException) -> str:
    """The error's own words, without the call stack that gin appends to them."""
    words = str(error).split("\n  In call to configurable")[0].split("\n  No values supplied")[0]
    return hidden(words)


def unfinished(error: SystemExit) -> TrainingError:
    """In place of a `sys.exit()` in a user's code, such as a game's when its window is closed."""
    frames = traceback.extract_tb(error.__traceback__)
    # The built-in `exit` raises from a frame of Python's own.
    place = next(each for each in reversed(frames) if not each.filename.startswith("<frozen"))
    return TrainingError(
        f"The run did not finish: {place.name} ({place.filename}, line {place.lineno}) called "
        f"sys.exit({'' if error.code is None else repr(error.code)})."
    )


class RunWarning(UserWarning):
    """Something that the user should know, after which the run goes on."""


def warn(message: str) -> None:
    warnings.warn(hidden(message), RunWarning, stacklevel=2)


def import_extra(module: str, extra: str, wanted_by: str) -> Any:
    """A module that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{wanted_by} needs {error.name}. Install this package with its extra, '.[{extra}]'."
        ) from None


def import_tf_agents(module: str, wanted_by: str) -> Any:
    """A module of TF-Agents, which pip installs by itself only on Python 3.11."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != "tf_agents":
            raise
        raise UserError(f"{wanted_by} needs TF-Agents. {ADD_TF_AGENTS}") from None
