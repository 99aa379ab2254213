"""Fills a setting's `<secret:NAME>` from the environment variable NAME, and asks for that form
where a secret cannot be left out of what is stored.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_train import redaction
from rl_train.configuration.catalog import text_of
from rl_train.errors import UserError

_ADVICE = "Put it in an environment variable, such as MY_KEY, and write '<secret:MY_KEY>' instead."


class _Unfilled(str):
    """Gin copies a bound value for each call, and records the original. So the secret reaches
    only what is built, and loading a policy needs none of its environment's secrets.
    """

    def __deepcopy__(self, _: Any) -> str:
        return filled(self)


def filled(text: str) -> str:
    def read(placeholder: re.Match[str]) -> str:
        if not (secret := os.environ.get(placeholder[1])):
            raise UserError(
                f"A setting holds {placeholder[0]}, since secrets are not stored. Set the "
                f"environment variable {placeholder[1]} to that secret."
            )
        redaction.remember(secret)
        return secret

    return redaction.PLACEHOLDER.sub(read, text)


def filled_on_use(value: Any) -> Any:
    """For gin to bind."""
    if isinstance(value, dict):
        return {key: filled_on_use(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(filled_on_use, value))
    return _Unfilled(value) if type(value) is str and redaction.PLACEHOLDER.search(value) else value


def check_sweeps(combinations: list[dict[str, str]], other_gin: Sequence[str]) -> None:
    """A study stores its swept values with their secrets masked, and must still tell them apart."""
    lines = sorted({" = ".join(item) for each in combinations for item in each.items()})
    if not (secrets := redaction.secrets_in("\n".join([*other_gin, *lines]))):
        return
    stored = [redaction.masked(each) for each in combinations]
    # Only the other gin can show that a macro is a secret.
    macros = {text[1:-1] for each in stored for name, text in each.items() if "." not in name}
    if len(set(map(str, stored))) < len(combinations) or macros & secrets:
        raise UserError(f"A --sweep varies a secret, which the study would store. {_ADVICE}")


def check_can_be_sent(paths: Sequence[Path], bindings: Sequence[str]) -> None:
    texts = {path: text_of(path) for path in paths}
    secrets = redaction.secrets_in("\n".join([*texts.values(), *bindings]))
    for path, text in texts.items():
        if any(secret in text for secret in secrets):
            raise UserError(f"{path} holds a secret, which Ray would store on its nodes. {_ADVICE}")
