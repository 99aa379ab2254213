"""Names the macros or references that gin has followed in a circle."""

import contextlib
import graphlib
from collections.abc import Iterator

from gin import config as gin_config

from rl_train.errors import UserError

_Call = tuple[str, str]
"""A scope and a configurable's full name."""


@contextlib.contextmanager
def refusing_cycles() -> Iterator[None]:
    """Looks for a cycle only once gin has run into one, since an unused one is harmless."""
    try:
        yield
    except RecursionError:
        if cycle := _cycle(only_calls=True) or _cycle(only_calls=False):
            shown = " -> ".join(map(_as_written, cycle))
            raise UserError(
                f"These gin values refer to each other in a cycle: {shown}. Give one of them a "
                "plain value, or tell two uses of a class apart with a scope."
            ) from None
        raise


def _cycle(only_calls: bool) -> list[_Call]:
    """With `only_calls`, `@Name` with no () is not followed: what receives it may not call it."""
    needs: dict[_Call, list[_Call]] = {}
    waiting = list(gin_config._CONFIG)
    while waiting:
        if (call := waiting.pop()) in needs:
            continue
        scope, selector = call
        bound = gin_config._get_bindings(selector, scope.split("/") if scope else [])
        needs[call] = [
            (reference.config_key[0] or scope, reference.config_key[1])
            for reference in gin_config.iterate_references(bound)
            if reference.evaluate or not only_calls
        ]
        waiting += needs[call]
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def _as_written(call: _Call) -> str:
    scope, selector = call
    if selector == "gin.macro":
        return f"%{scope}"
    return "@" + f"{scope}/{gin_config._REGISTRY.minimal_selector(selector)}".lstrip("/")
