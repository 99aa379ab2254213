"""The commands as Python functions.

Each takes a log, and the command's flags as keywords. A log is a path, a pandas, Polars or Arrow
table, or a list of those. A flag that may be repeated takes one value or a list.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from rl_train.logged import options

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _taking(keywords: type[options.Columns]) -> Callable[[_Function], _Function]:
    """Lists the keywords in the function's signature, for `help` and a notebook's completion."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        named = [inspect.signature(keywords).parameters[each.name] for each in keywords.flags()]
        listed = [each.replace(kind=each.KEYWORD_ONLY, annotation=each.empty) for each in named]
        whole = signature.replace(parameters=[next(iter(signature.parameters.values())), *listed])
        vars(function)["__signature__"] = whole
        return function

    return decorate


@_taking(options.EvaluateOptions)
def evaluate(log: Any, **keywords: Any) -> list[dict[str, Any]]:
    """Says whether candidates beat the policy that wrote the log, a path or a data frame.

    Returns the rows of `evaluation.csv`, with None for an empty cell. Files are written only if
    `root_dir` is given.
    """
    from rl_train.logged import subcommands

    return subcommands.evaluate(log, options.EvaluateOptions.of(keywords))


@_taking(options.FitOptions)
def fit(log: Any, **keywords: Any) -> dict[str, int]:
    """Fits a new model to the log, a path or a data frame. Counts rows `added` and `skipped`."""
    from rl_train.logged import subcommands

    return subcommands.fit(log, options.FitOptions.of(keywords))


@_taking(options.InitOptions)
def init(like: Any, **keywords: Any) -> None:
    """Makes a model with no log. `like` is a sample of visitors, a path or a data frame."""
    from rl_train.logged import subcommands

    subcommands.init(like, options.InitOptions.of(keywords))


@_taking(options.UpdateOptions)
def update(log: Any = None, **keywords: Any) -> dict[str, int]:
    """Adds the log's new rows to a model, or changes its arms. Counts rows as `fit` does."""
    from rl_train.logged import subcommands

    return subcommands.update(log, options.UpdateOptions.of(keywords))


@_taking(options.MonitorOptions)
def monitor(log: Any, **keywords: Any) -> dict[str, Any]:
    """Shows how a service is doing, from its decision log's path, or from a table with times.

    Returns `alarms`, a list of sentences that is empty if all is well, the line on its `health`,
    and the rows of `days`, `models` and `shares`. Files are written only if `root_dir` is given.
    """
    from rl_train.logged import subcommands

    return subcommands.monitor(log, options.MonitorOptions.of(keywords))
