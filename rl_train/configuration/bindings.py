"""Reads one `Name.setting=value` with gin's parser, but without its registry or TensorFlow."""

import tokenize
from typing import Any

from gin import config_parser


class Unresolved(str):
    """A reference or macro, left as it was written: only a worker can resolve it."""

    def __repr__(self) -> str:
        return str(self)


class Unresolving(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> Unresolved:
        return Unresolved(f"@{name}{'()' * evaluate}")

    def macro(self, name: str) -> Unresolved:
        return Unresolved(f"%{name}")


def value_of(binding: str) -> Any:
    """Raises ValueError unless this is one binding."""
    try:
        (statement,) = config_parser.ConfigParser(binding.strip(), Unresolving())
    except (SyntaxError, tokenize.TokenError, TypeError, RecursionError) as error:
        raise ValueError(binding) from error
    if not isinstance(statement, config_parser.BindingStatement):
        raise ValueError(binding)
    return statement.value
