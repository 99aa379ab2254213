"""The user's own policies, which are columns of the log, as candidates."""

import abc
import contextlib
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from rl_train.documents import wording
from rl_train.errors import UserError, did_you_mean, warn
from rl_train.logged.log import Log
from rl_train.logged.options import EvaluateOptions
from rl_train.logged.policies import BlindSpot, Candidate, Folds, TargetPolicy
from rl_train.logged.rows import Rows, may_lack_arms
from rl_train.tables import cells
from rl_train.tables.reader import Table

_ROUNDING = 1e-6  # A float32 softmax can come to a little over 1.


class OwnPolicy(Candidate):
    """The column at `place` in `Rows.policies`."""

    learns = False

    def __init__(self, column: str, place: int) -> None:
        self._column, self._place = column, place

    @property
    def name(self) -> str:
        return self._column

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        return self

    @abc.abstractmethod
    def chances(self, rows: Rows) -> np.ndarray: ...

    def find_blind_spot(self, rows: Rows, rankings: np.ndarray | None = None) -> None:
        """Notes, and warns of, the rows in which the log says nothing of what it plays."""

    def _values(self, rows: Rows) -> np.ndarray:
        assert rows.policies is not None
        return rows.policies[:, self._place]


class OwnArms(OwnPolicy):
    """The arm that it would play. Numbers past the log's arms stand for names that are new."""

    def __init__(self, column: str, place: int, names: Sequence[str]) -> None:
        super().__init__(column, place)
        self._names = names
        self._is_played: np.ndarray | bool = True

    def chances(self, rows: Rows) -> np.ndarray:
        """All zeros in a row of its blind spot."""
        picked = self._values(rows)[:, None] == np.arange(rows.num_arms)
        return (picked & rows.allowed & self._is_played).astype(float)

    def find_blind_spot(self, rows: Rows, rankings: np.ndarray | None = None) -> None:
        picks = self._values(rows).astype(np.intp)
        plays = np.bincount(rows.arms, minlength=len(self._names))
        self._is_played = plays[: rows.num_arms] > 0
        is_new = plays[picks] == 0
        is_barred = ~is_new & ~rows.is_offered(np.where(is_new, 0, picks))
        is_repeat = np.zeros(len(rows), bool)
        if rankings is not None:  # No ranking can show an arm twice, so such a row judges nothing.
            is_repeat = ~(is_new | is_barred)
            is_repeat[np.unique(rankings * len(plays) + picks, return_index=True)[1]] = False
            self._values(rows)[is_repeat] = -1
        kinds = {
            "which the log never plays": is_new,
            "not on offer": is_barred,
            "for a second time in one ranking": is_repeat,
        }
        causes = [
            f"{self._listed(picks[where])}, {what}, in {wording.counted(int(where.sum()), 'row')}"
            for what, where in kinds.items()
            if where.any()
        ]
        if not causes:
            return
        hint = ""
        if is_new.any() and (commonest := np.bincount(picks[is_new]).argmax()) >= rows.num_arms:
            hint = did_you_mean(self._names[int(commonest)], self._names[: rows.num_arms])
        warn(wording.printable(f"Column {self.name!r} names {'; and '.join(causes)}.{hint}"))
        is_by_chance = not (is_barred | is_repeat).any() and may_lack_arms(plays)
        spread = (
            rows.rewards.min() - rows.rewards.mean(),
            rows.rewards.max() - rows.rewards.mean(),
        )
        share = float(np.mean(is_new | is_barred | is_repeat))
        self.blind_spot = BlindSpot(
            share, f"It plays {'; and '.join(causes)}.", spread, is_by_chance
        )

    def _listed(self, picks: np.ndarray) -> str:
        counts = np.bincount(picks)
        ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        shown = [repr(self._names[pick][:40]) for pick in ranked[:3]]
        return wording.listed(shown + [f"{len(ranked) - 3:,} more"] * (len(ranked) > 3))


class OwnChances(OwnPolicy):
    """The chance that it would play the logged arm."""

    knows_all_chances = False

    def chances(self, rows: Rows) -> np.ndarray:
        return (rows.arms[:, None] == np.arange(rows.num_arms)) * self._values(rows)[:, None]


def read(
    log: Log, options: EvaluateOptions, arms: Sequence[str]
) -> tuple[list[OwnPolicy], np.ndarray | None]:
    """The policies, and their columns for `Rows.policies`."""
    table = log.table
    of_arms, of_chances = (
        list(dict.fromkeys(map(table.find, names)))
        for names in (options.policy, options.policy_probability)
    )
    taken = dict.fromkeys(map(table.find, log.columns.feature), "feature")
    taken |= {column: role for role, column in log.roles.items() if role != "propensity"}
    policies: list[OwnPolicy] = []
    columns = []
    for place, column in enumerate([*of_arms, *of_chances]):
        role = "policy" if place < len(of_arms) else "policy_probability"
        if column in taken:
            raise UserError(
                f"{log.path}, column {column!r} cannot be both {taken[column]} and {role}."
            )
        taken[column] = role
        if role == "policy":
            picks, names = _read_arms(log, column, arms)
            policies.append(OwnArms(column, place, names))
            columns.append(picks)
        else:
            policies.append(OwnChances(column, place))
            columns.append(_read_chances(table, column))
    return policies, np.column_stack(columns) if columns else None


def _read_arms(log: Log, column: str, arms: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's arm, as its place in a list that starts with `arms`."""
    indexes = {arm: index for index, arm in enumerate(arms)}
    alike: dict[object, list[str]] = {}
    for arm in () if log.spells_arms_exactly else arms:
        alike.setdefault(_likeness(arm), []).append(arm)
    names, picks = list(arms), np.empty(log.table.num_rows)
    for rows in log.table.batches():
        for row, name in enumerate(log.table.labels(column, rows, indexes).tolist(), rows.start):
            if name not in indexes:
                twins = alike.get(likeness := _likeness(name), [])
                if len(twins) == 1 and isinstance(likeness, Decimal):  # 2.5 beside 2.50
                    indexes[name] = indexes[twins[0]]
                elif twins:
                    cause = (
                        f"looks like another spelling of the arm {twins[0]!r}. Spell them alike."
                    )
                    raise log.table.refusal(row, column, cause)
                else:
                    indexes[name] = len(names)
                    names.append(name)
            picks[row] = indexes[name]
    return picks, names


def _likeness(name: str) -> object:
    with contextlib.suppress(InvalidOperation):
        if "_" not in name and (number := Decimal(name)).is_finite():
            return number
    return cells.likeness_key(name)


def _read_chances(table: Table, column: str) -> np.ndarray:
    chances = table.chances(column)
    if (outside := (chances < 0) | (chances > 1 + _ROUNDING)).any():
        cause = "is outside [0, 1]. Give the chance that your policy would play the logged arm."
        if chances.min() >= 0 and chances.max() <= 100:
            cause += " If these are percentages, divide them by 100."
        raise table.refusal(int(outside.argmax()), column, cause)
    return np.minimum(chances, 1)
