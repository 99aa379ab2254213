"""The rule that --baseline names, for the candidates to beat in place of the logger."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rl_train.bandit_model import probabilities
from rl_train.errors import UserError, did_you_mean
from rl_train.logged import arm_table, candidates
from rl_train.logged.log import Log
from rl_train.logged.options import EvaluateOptions
from rl_train.logged.policies import Candidate, Folds, TargetPolicy
from rl_train.logged.rows import Rows
from rl_train.tables import cells


class FixedArm(Candidate):
    """Where its arm is not on offer, and below it in a ranking, the others are equally likely."""

    learns = False

    def __init__(self, arm: str, index: int) -> None:
        self._arm, self._index = arm, index

    @property
    def name(self) -> str:
        return f"always {self._arm}"

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        return self

    def chances(self, rows: Rows) -> np.ndarray:
        allowed, is_own = rows.allowed, np.arange(rows.num_arms) == self._index
        is_top = True if rows.positions is None else rows.positions[:, None] == 0
        wanted = allowed & (is_own == is_top)
        return probabilities.uniform(np.where(wanted.any(axis=1, keepdims=True), wanted, allowed))


def with_its_column(sources: list[Any], options: EvaluateOptions) -> EvaluateOptions:
    """Adds the baseline to --policy if it names a column of the log, and no arm."""
    name, own = options.baseline, (*options.policy, *options.policy_probability)
    if name is None or cells.name_key(name) in map(cells.name_key, own):
        return options
    log = Log(sources, options, arm_table=arm_table.opened(options))
    arms = map(cells.category, log.table.counts(log.roles["action"]))
    if not log.table.has(name) or cells.category(name) in arms:
        return options
    return replace(options, policy=(*options.policy, name))


def find(
    options: EvaluateOptions, given: Sequence[Candidate], arms: Sequence[str]
) -> Candidate | None:
    """One of `given`, or else an arm, or else another agent."""
    if (name := options.baseline) is None:
        return None
    key, arm = cells.name_key(name), cells.category(name)
    found = [each for each in given if each.name == name]
    found += [FixedArm(arm, arms.index(arm))] if arm in arms else []
    found += [each for each in given if cells.name_key(each.name) == key]
    if not found:
        source = next((each for each in candidates.BUILT_IN if each.lower() == key), name)
        try:
            found = candidates.candidates([source], shared=options.arms is not None)
        except UserError as error:
            if name.endswith(".gin"):
                raise
            hint = did_you_mean(name, [*arms, *candidates.BUILT_IN, *(e.name for e in given)])
            raise UserError(
                f"--baseline names {name[:60]!r}, which is not a column of the log, an arm or an "
                f"agent.{hint}"
            ) from error
    if all(each is found[0] for each in given):
        raise UserError(f"{name!r} is the baseline, so there is no candidate to compare with it.")
    return found[0]
