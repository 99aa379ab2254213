"""The `fit` command that makes a model of an evaluation's winner."""

import itertools
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from rl_train.comparisons.verdicts import BETTER
from rl_train.configuration.checks import local_path
from rl_train.logged.evaluation import LogEvaluation
from rl_train.logged.findings import name_of
from rl_train.logged.linear import LinearCandidate
from rl_train.logged.log import Log
from rl_train.logged.options import Columns
from rl_train.logged.policies import BestArm, Candidate


def columns_for_fit(log: Log, columns: Columns, others: Sequence[str]) -> dict[str, Any]:
    """What gives `fit` the same features. It is to ignore `others`, which it has no flags for."""
    values = {field.name: getattr(columns, field.name) for field in fields(Columns)}
    own = log.columns
    used = {*log.roles.values(), *map(log.table.find, (*own.feature, *own.ignore))}
    unused = [name for name in dict.fromkeys(map(log.table.find, others)) if name not in used]
    return values | {"ignore": (*columns.ignore, *unused)}


def advice(
    evaluation: LogEvaluation, sources: list[Any], columns: dict[str, Any], folder: Path | None
) -> list[str]:
    """For the best agent that is better than its rival, and for BestArm if that may be as good."""
    found = [
        each for each in evaluation.better if isinstance(each.candidate, LinearCandidate | BestArm)
    ]
    if not found:
        return []
    best, single = found[0], evaluation.best_arm
    who = "the winner" if best is evaluation.winner else f"{name_of(best)}, the best of the agents"
    chosen = {who: best.candidate}
    is_ahead = best.over_best_arm and best.over_best_arm.outcome == BETTER
    if (
        single
        and single.verdict.outcome == BETTER
        and not (is_ahead or isinstance(best.candidate, BestArm))
    ):
        chosen = {"the best single arm, which may do as well": single.candidate} | chosen
    return [
        line
        for who, agent in chosen.items()
        for line in (
            f"To serve {who}, fit it with:",
            f"  {_command(agent, sources, columns, folder)}",
        )
    ]


def _command(
    agent: Candidate, sources: list[Any], columns: dict[str, Any], folder: Path | None
) -> str:
    named: dict[str, Any] = {"agent": agent.name}
    if isinstance(agent, LinearCandidate):
        named = {"agent": agent.source, "gin_bindings": agent.bindings}
    # `fit` refuses a folder that holds a model.
    names = itertools.chain(["model"], map("model-{}".format, itertools.count(2)))
    model = next(path for name in names if not (path := (folder or Path.cwd()) / name).exists())
    values = columns | named | {"model": str(model)}
    table: Any = values.pop("arms")
    values = {name: value for name, value in values.items() if value not in (None, ())}
    is_file = isinstance(table, str | os.PathLike)
    if is_file:
        values = {"arms": str(local_path(table))} | values
    if all(isinstance(each, Path) for each in sources) and (is_file or table is None):
        return _shell_command({"log": tuple(sources)} | values)
    keywords = ", ".join(f"{name}={value!r}" for name, value in values.items())
    keywords = "arms=arms, " * (table is not None and not is_file) + keywords
    return f"rl_train.logged.fit(log, {keywords})"


def _shell_command(values: dict[str, Any]) -> str:
    python = "python" if shutil.which("python") == sys.executable else sys.executable
    flags = [
        f"--{name}={_quoted(str(each))}"
        for name, value in values.items()
        for each in (value if isinstance(value, tuple) else [value])
    ]
    return " ".join([_quoted(python), "-m rl_train.logged fit", *flags])


def _quoted(text: str) -> str:
    """A control character is spelt out, in a form that bash and zsh read back."""
    if text.isprintable():
        return shlex.quote(text)
    spelt = (char if char.isprintable() and char not in "'\\!" else _escaped(char) for char in text)
    return f"$'{''.join(spelt)}'"


def _escaped(char: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(char))
