"""What each command takes. A field here is both a flag and a keyword of the Python function."""
# ruff: noqa: RUF009  (`flag` and `repeated` return fields)

import numbers
import os
import typing
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from rl_train.bandit_model.probabilities import DEFAULT_FLOOR
from rl_train.configuration.checks import CountOrZero, Fraction, checked
from rl_train.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from rl_train.tables.reader import Table

Repeated = tuple[str, ...]


def flag(words: str, metavar: str = "COL", default: Any = None, **others: Any) -> Any:
    """`others` are for `add_argument`."""
    return field(default=default, metadata={"help": words, "metavar": metavar, **others})


def repeated(words: str, metavar: str = "COL") -> Any:
    return flag(f"{words}; may be repeated", metavar, (), action="append")


def _bindings() -> Any:
    return repeated("an agent's setting, like LinUCB.alpha=0.5", "B")


@dataclass(frozen=True)
class Columns:
    """How to read a log, in every command."""

    lacks: ClassVar[tuple[str, ...]] = ()
    """The fields that mean nothing to this command."""

    action: str = flag("the arm that was played", default=MISSING)
    reward: str = flag("what it earned", default=MISSING)
    propensity: str | None = flag(
        "the chance that this arm had (default: `propensity`, if there is one)"
    )
    decision_id: str | None = flag(
        "an id that counts once (default: `decision_id`, if there is one)"
    )
    allowed: str | None = flag(
        "the arms on offer, like a|b|c (default: `allowed_arms`, if there is one)"
    )
    position: str | None = flag(
        "the arm's place in a ranking, from 1 (default: `rl_train_position`, if there is one)"
    )
    time: str | None = flag("when the decision was made (default: a column that is plainly that)")
    """Empty to take the rows as they come."""
    feature: Repeated = repeated("a feature (default: all other columns)")
    ignore: Repeated = repeated("a column that is no feature")
    categorical: Repeated = repeated("a column of codes, to take as they are spelt")
    text: Repeated = repeated("a column of free text, to learn from its words")
    arms: Any = flag(
        "a row for each arm: its name, in a column named as --action is, and its features", "TABLE"
    )

    def within(self, table: "Table", other: "Table | None" = None) -> Self:
        """Less the features that `table` lacks. Given `other`, less only those that it has."""

        def own(names: Repeated) -> Repeated:
            return tuple(n for n in names if table.has(n) or (other and not other.has(n)))

        named = map(own, (self.feature, self.ignore, self.categorical, self.text))
        feature, ignore, categorical, text = named
        return replace(self, feature=feature, ignore=ignore, categorical=categorical, text=text)

    @classmethod
    def flags(cls) -> list[Field[Any]]:
        return [each for each in fields(cls) if each.name not in cls.lacks]

    @classmethod
    def of(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Checks each value, where None means the default. Messages put `prefix` before a name."""
        hints = typing.get_type_hints(cls, include_extras=True)
        types = {each.name: hints[each.name] for each in cls.flags()}
        for name in values.keys() - types.keys():
            raise UserError(f"There is no keyword {name!r}.{did_you_mean(name, types)}")
        given = {name: value for name, value in values.items() if value is not None}
        for each in fields(cls):
            if each.default is MISSING and each.name not in given:
                raise UserError(f"{prefix}{each.name} is required: {each.metadata['help']}.")
        return cls(**{n: _checked(prefix + n, value, types[n]) for n, value in given.items()})


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(Columns):
    """say whether candidates beat the policy that wrote the log"""

    policy: Repeated = repeated("the arm that a policy of yours would play")
    policy_probability: Repeated = repeated(
        "the chance that a policy of yours would play the logged arm"
    )
    baseline: str | None = flag(
        "what to beat in place of the logger: a column of arms, one arm, or an agent like Uniform",
        "POLICY",
    )
    cluster: str | None = flag(
        "what joins rows that are not independent (default: a column that is plainly a user's id)"
    )
    agents: str | Repeated | None = flag(
        "agents' names or gin files (default: Uniform,BestArm,LinUCB,LinTS, and Trees if fit "
        "would choose it)",
        "A,B",
    )
    gin_bindings: Repeated = _bindings()
    sweep: Repeated = repeated("Name.setting=[values]", "S")
    # Python is given the results, and so needs no folder.
    root_dir: Path | None = flag("where the results go", "D", required=True)
    floor: Fraction = flag(
        "the exploration floor that you will serve with (default: %(default)s)",
        "F",
        DEFAULT_FLOOR,
        type=float,
    )
    replay_steps: CountOrZero = flag(
        "a replay ends when it has kept this many rows; 0 for none (default: %(default)s)",
        "N",
        10_000,
        type=int,
    )
    seed: CountOrZero = flag("for the folds and replay (default: 0)", "N", 0, type=int)


@dataclass(frozen=True, kw_only=True)
class FitOptions(Columns):
    """fit a model that rl_train.serving can serve"""

    agent: str | None = flag(
        "LinUCB, LinTS, Trees, BestArm or a gin file (default: LinUCB or Trees, by held-out rows)",
        "A",
    )
    gin_bindings: Repeated = _bindings()
    model: Path = flag("the new model's folder", "P", MISSING)


@dataclass(frozen=True, kw_only=True)
class InitOptions(FitOptions):
    """make a model with no log, which plays uniformly until its first update"""

    lacks = ("propensity", "decision_id", "allowed", "position")

    action: str = flag(
        "the arms' column in --arms (default: `arm`, or its first), and in an old log",
        default="",
    )
    reward: str = flag("the rewards' column, if the sample has one", default="")
    arm: Repeated = repeated("an arm", "ARM")


@dataclass(frozen=True, kw_only=True)
class UpdateOptions(Columns):
    """add a log's new rows to a model, or change its arms"""

    # Changing the arms needs no log.
    action: str = flag("the arm that was played", default="")
    reward: str = flag("what it earned", default="")
    model: Path = flag("the model's folder", "P", MISSING)
    add_arm: Repeated = repeated("a new or retired arm", "ARM")
    retire_arm: Repeated = repeated("an arm to stop serving", "ARM")


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(Columns):
    """show how a service is doing, from its decision log; the exit status is 3 on an alarm"""

    lacks = ("position", "categorical", "text", "arms")

    action: str = flag("in a table, the arm that was played (default: arm)", default="arm")
    reward: str = flag("in a table, what it earned (default: reward)", default="reward")
    root_dir: Path | None = flag("where the results go", "D", required=True)
    now: Any = flag("look at the log as it was then, like 2026-01-31T02:00 (in UTC)", "TIME")


COMMANDS: dict[str, type[Columns]] = {
    "evaluate": EvaluateOptions,
    "fit": FitOptions,
    "init": InitOptions,
    "update": UpdateOptions,
    "monitor": MonitorOptions,
}


def _checked(name: str, value: Any, annotation: Any) -> Any:
    """A name may also be given as a number or a path, and one name stands for a list of one."""
    kinds = (annotation, *typing.get_args(annotation))
    if str in kinds:
        if isinstance(value, str | numbers.Real | os.PathLike):
            value = (str(value),) if annotation == Repeated else str(value)
        elif Repeated in kinds and not isinstance(value, Mapping) and hasattr(value, "__iter__"):
            value = tuple(_checked(name, each, str) for each in value)
    return checked(name, value, annotation)
