"""What a comparison of policies has found, in a simulator or from a log."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rl_train.comparisons import verdicts
from rl_train.comparisons.means import Mean
from rl_train.errors import UserError
from rl_train.evaluate.changes import Change
from rl_train.playing.controllers import AnyPolicy, name_of

UNKNOWN = Mean(math.nan, math.nan, 0)


@dataclass
class Result:
    name: str
    value: Mean = UNKNOWN
    difference: Mean = UNKNOWN
    """From the rival, paired by episode."""
    episodes: int = 0
    obstacle: str = ""
    """Why the log cannot tell."""
    change: Change | None = None


@dataclass
class Comparison:
    place: str
    """The name of the environment or the log."""
    about: list[str]
    results: list[Result] = field(default_factory=list)
    rival: str | None = None
    """What the differences are from."""
    cautions: list[str] = field(default_factory=list)

    @property
    def candidates(self) -> list[Result]:
        return [each for each in self.results if each.obstacle or each.difference.count]

    def span(self, result: Result) -> tuple[float, float]:
        """Of its difference, so wide that all candidates' hold together."""
        return result.difference.interval(len(self.candidates))

    def verdict(self, result: Result) -> str | None:
        if result.obstacle:
            return verdicts.CANNOT_TELL
        return verdicts.outcome_of(*self.span(result)) if result.difference.count else None


def named(policies: Any) -> dict[str, AnyPolicy]:
    if isinstance(policies, Mapping):
        found = {str(name): policy for name, policy in policies.items()}
    else:
        found = {}
        for policy in policies if isinstance(policies, list | tuple) else [policies]:
            found[free_name(name_of(policy), found)] = policy
    if not found:
        raise UserError("Give at least one policy.")
    return found


def free_name(name: str, taken: Mapping[str, Any]) -> str:
    names = [name, *(f"{name} {number}" for number in range(2, len(taken) + 2))]
    return next(each for each in names if each not in taken)
