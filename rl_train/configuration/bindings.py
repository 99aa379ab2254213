"""Reads `Name.setting=value` with gin's parser, but without its registry or TensorFlow."""

import tokenize
from typing import Any

from gin import config_parser

from rl_train.errors import UserError

PYTHON_OBJECT = "# a Python object that gin cannot name"


class Unresolved(str):
    """A reference or macro, left as it was written: only a worker can resolve it."""

    def __repr__(self) -> str:
        return str(self)


class Unresolving(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> Unresolved:
        return Unresolved(f"@{name}{'()' * evaluate}")

    def macro(self, name: str) -> Unresolved:
        return Unresolved(f"%{name}")


def statements_in(text: str) -> list[Any]:
    """Raises ValueError for what is not gin."""
    try:
        return list(config_parser.ConfigParser(text, Unresolving()))
    except (SyntaxError, tokenize.TokenError, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def values_in(text: str) -> dict[str, str]:
    """Gin text by binding name. Includes, imports and Python's objects are left out."""
    lines = (line for line in text.split("\n") if not line.endswith(PYTHON_OBJECT))
    try:
        statements = statements_in("\n".join(lines))
    except ValueError as error:
        raise UserError(f"A stored setting cannot be read: {error}") from None
    return {
        f"{each.scope}/{each.selector}.{each.arg_name}".strip("/."): repr(each.value)
        for each in statements
        if isinstance(each, config_parser.BindingStatement)
    }


def value_of(binding: str) -> Any:
    """Raises ValueError unless this is one binding."""
    (statement,) = statements_in(binding.strip())
    if not isinstance(statement, config_parser.BindingStatement):
        raise ValueError(binding)
    return statement.value
