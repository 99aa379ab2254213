"""Which column of a table of steps has which role, where the user has not said."""

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rl_train.errors import UserError, warn
from rl_train.tables.cells import letters_key

if TYPE_CHECKING:
    from rl_train.tables.reader import Table

LIST_THEM = "list the columns that the policy sees in `observation`"

_USUAL_NAMES = {
    "episode": "episode(id|index|number)?",
    "action": "actions?",
    "reward": "rewards?",
    "truncated": "(is)?truncated|truncations?|timeouts",
}
_END = "(is)?(terminated|terminals?|terminations?|dones?)"
_OUTCOME = (
    "(total|cum|cumulative|episode)(reward|return)s?|return(togo)?"
    "|(action|log)prob(ability)?|propensity"
)
_NEXT = "next|new|after|prime|tp1|'"
_PREVIOUS = "prev|lag|last|past|before|old|ago|yesterday|tm1"
_SAMPLE = 1_000  # transitions
_FEWEST = 10  # transitions, among which columns do not agree by chance

Role = tuple[str, ...] | None


class Columns(NamedTuple):
    """The columns in each role. None where the user has not said."""

    episode: Role
    observation: Role
    action: Role
    reward: Role
    terminated: Role
    truncated: Role
    time: Role
    categorical: Role

    def found_in(self, table: "Table") -> "Columns":
        """As the table spells them, and with those whose own names say what they are."""
        found = Columns(*(each and tuple(dict.fromkeys(map(table.find, each))) for each in self))
        for role, pattern in _USUAL_NAMES.items():
            if getattr(found, role) is None:
                found = found._replace(**{role: tuple(found.unused(table, pattern)[:1])})
        for role in ("action", "reward"):
            if not getattr(found, role):
                raise UserError(f"Set EpisodeDataset.{role} to a column of {table.path}.")
        if found.observation == ():
            raise UserError("EpisodeDataset.observation names no column.")
        roles: dict[str, str] = {}
        for role in ("action", "reward", "terminated", "episode", "time", "observation"):
            for name in getattr(found, role) or ():
                other = roles.setdefault(name, role)
                # A policy may know the time, and the reward may be whether the goal was reached.
                is_known = role == "observation" and other in ("episode", "time")
                if other != role and not is_known and (other, role) != ("reward", "terminated"):
                    raise UserError(f"{name!r} cannot be both EpisodeDataset.{other} and .{role}.")
        return found

    def unused(self, table: "Table", pattern: str = ".*") -> list[str]:
        """Those with no role whose names match, whatever their case and spacing."""
        used = {name for names in self[:-1] for name in names or ()}
        free = (n for n in dict.fromkeys(table.columns + table.plain_columns) if n not in used)
        return [name for name in free if re.fullmatch(pattern, letters_key(name), re.DOTALL)]


def outcomes(
    table: "Table", columns: Columns, values: dict[str, np.ndarray], is_last: np.ndarray
) -> set[str]:
    """Those of `values` that tell how the step turned out, such as whether it was the last."""
    flags = set(columns.unused(table, _END))
    for name, column in values.items():
        is_on, is_off = (
            (np.isin(column, ["true", "yes"]), np.isin(column, ["false", "no", ""]))
            if column.dtype == object
            else (column == 1, (column == 0) | np.isnan(column))
        )
        is_only_there = is_off[~is_last].all() and (is_on | is_off).all()
        if is_only_there and is_on.sum() > 1 and (~is_last).sum() >= _FEWEST:
            flags.add(name)
        if name in flags and is_on.any() and columns.terminated is None:
            raise UserError(_unnamed_end(table, name))
    return flags | set(columns.unused(table, _OUTCOME))


def warn_of_unnamed_ends(table: "Table", columns: Columns) -> None:
    for name in columns.unused(table, _END) if columns.terminated is None else ():
        if table.count_distinct(name) > 1:
            warn(_unnamed_end(table, name))


def _unnamed_end(table: "Table", name: str) -> str:
    return (
        f"{table.path}: {name!r} seems to mark the ends of episodes. If those are true ends, give "
        f"terminated={name!r}. If they are time limits, give truncated={name!r}."
    )


def next_observations(
    table: "Table", columns: Columns, values: dict[str, np.ndarray], has_next: np.ndarray
) -> dict[str, str]:
    """The columns that hold another's value of one step later, each with that other."""
    keys = {letters_key(name): name for name in (*values, *(columns.action or ()))}
    named = {name: keys.get(re.sub("next", "", letters_key(name), count=1)) for name in values}
    found = {name: other for name, other in named.items() if other and other != name}
    rows = np.flatnonzero(has_next)
    rows = rows[:: len(rows) // _SAMPLE + 1]
    later = {repr(column[rows + 1].tolist()): name for name, column in values.items()}
    for name, column in values.items():
        other = later.get(repr(column[rows].tolist()))
        if not other or name in found or (column[rows] != column[rows + 1]).sum() < _FEWEST:
            continue
        if np.array_equal(column[rows].astype(str), column[rows + 1].astype(str)):
            continue  # nothing but gaps
        if re.search(_NEXT, letters_key(name)):
            found[name] = other
        elif not re.search(_PREVIOUS, letters_key(other)):
            raise UserError(
                f"{table.path}: {name!r} holds the next row's {other!r}, so it may not have been "
                f"known before the step. Please {LIST_THEM}."
            )
    return found
