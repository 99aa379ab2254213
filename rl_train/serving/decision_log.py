"""Decisions, and the rewards that follow them, in a SQLite file that processes can share."""

import itertools
import json
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from rl_train.configuration.checks import NonNegative, checked, local_path
from rl_train.errors import UserError, warn
from rl_train.serving import columns, rewards
from rl_train.serving.database import LogDatabase
from rl_train.serving.offers import Offer, join_arms
from rl_train.storage import files
from rl_train.tables import values

MAX_REWARD = 1e100

_PAGE_ROWS = 256
_MADE_UP = 86_400  # seconds. A clock that is so far from the system's is a simulation's.
_STORED = "id, arm, propensity, time, allowed, features, model, kept, unknown, position, ranking"
_INSERT = f"INSERT INTO decisions ({_STORED}, closes, reward, is_simulated) VALUES ({'?, ' * 13}?)"
_PAGE = f"""
    SELECT {_STORED.replace("time", "d.time")}, ifnull(d.time + ?, closes) AS closing, d.reward,
        r.time, r.reward, reward_id
    FROM decisions d LEFT JOIN rewards r ON decision_id = id
    WHERE d.rowid > ? AND d.rowid <= ? AND closing <= ?
        AND (d.time >= ? OR closing > (SELECT max(time) FROM exports))
    ORDER BY d.rowid, r.rowid
"""
_SPELLING = "SELECT name, arms FROM offers WHERE name = ?"


@dataclass(frozen=True)
class Choice:
    arm: str
    probability: float
    """The arm's whole chance in this call, at its position, the floor included."""
    decision_id: str


class Notes(NamedTuple):
    """What a server logs of a request, as `Entry` has it."""

    features: str
    model: str
    kept: str | None
    unknown: str | None


class Entry(NamedTuple):
    """A stored decision, with all its rewards."""

    id: str
    arm: str
    propensity: float
    time: float
    allowed: str
    features: str
    """JSON, as is `kept`."""
    model: str | None
    """None before format 3, which also kept no reward's time."""
    kept: str | None
    unknown: str | None
    """The columns that had a category which the model did not know, like a|b."""
    position: int | None
    ranking: str | None
    closes: float
    default: float
    earned: list[rewards.Reward]

    @property
    def reward(self) -> float:
        in_time = [each.amount for each in self.earned if each.time < self.closes]
        return min(max(math.fsum(in_time or [self.default]), -MAX_REWARD), MAX_REWARD)

    @property
    def delays(self) -> list[float]:
        """Of the rewards that came late."""
        return [each.time - self.time for each in self.earned if each.time >= self.closes]


class Exported(int):
    """The number of rows that an export wrote."""

    late = 0
    """How many rewards for those rows came after the window, and are left out."""


class DecisionLog:
    """A decision waits `window` seconds for rewards, and has `default_reward` if none comes."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        window: float,
        default_reward: float = 0.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._window = checked("window", window, NonNegative)
        self._default_reward = _checked_reward("default_reward", default_reward)
        self._clock = clock
        self._database = LogDatabase(local_path(path))

    def reward(
        self, decision_id: str, reward: float, *, reward_id: str | int | None = None
    ) -> bool:
        """Stores a reward. Returns whether it is new, in time, and for a decision of this file.

        A decision's rewards add up, but for retries: the same `reward_id` again or, with none, the
        same amount.
        """
        amount = _checked_reward("reward", reward)
        decision_id = _checked_id("decision_id", decision_id)
        own_id = None if reward_id is None else _checked_id("reward_id", reward_id) or None

        def add(database: sqlite3.Connection) -> tuple[bool, rewards.Reward | None]:
            # The clock is read as a writer, so that no export passes a reward that is in time.
            new = rewards.Reward(float(self._clock()), amount, own_id)
            return rewards.add(database, decision_id, new)

        counts, first = self._database.write(add)
        if first and first.amount != amount:
            raise UserError(
                f"The reward {reward_id!r} was {first.amount}, and is now {amount}. The first "
                f"counts. To correct it, report the difference under a new reward_id."
            )
        return counts

    def export(
        self, path: str | os.PathLike[str], *, since: float = 0.0, window: float | None = None
    ) -> Exported:
        """Writes, as JSON Lines, the decisions whose window has closed. Returns their number.

        One that is still open stays out even if its reward is in, or recent rows would all be
        clicks. `since` leaves out the decisions made before that time, unless their window has
        closed since the last export. `window` takes the place of the one that they were made with.
        """
        path, since = local_path(path), checked("since", since, float)
        window = checked("window", window, NonNegative | None)
        if path.suffix.lower() != ".jsonl" or path.resolve() == self._database.path.resolve():
            raise UserError(f"{path}: export to a file of its own, with a name ending in .jsonl.")
        path.parent.mkdir(parents=True, exist_ok=True)
        count, delays, spelt_out, names = 0, [], set[str](), dict[str, str]()
        # As a writer, since a reward that was in time is then on disk.
        now, last = self._database.write(self._present)
        with files.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
            unmatched = self._database.read_neighbours(rewards.UNMATCHED)
            for entry in entries(self._database, unmatched, last, since, now, window):
                file.write(json.dumps(self._row(entry, spelt_out, names)) + "\n")
                count += 1
                delays += entry.delays
        self._database.write(sqlite3.Connection.execute, "INSERT INTO exports VALUES (?)", (now,))
        (exported := Exported(count)).late = len(delays)
        if delays:
            warn(
                f"{path} leaves out {len(delays):,} reward(s) that came late. To count them, "
                f"export with window={math.floor(max(delays)) + 1}."
            )
        return exported

    def close(self) -> None:
        """Leaves every entry in the one file, or raises. A later call opens it again."""
        self._database.close()

    def _present(self, database: sqlite3.Connection) -> tuple[float, int]:
        """The time and the last row."""
        (last,) = database.execute("SELECT ifnull(max(rowid), 0) FROM decisions").fetchone()
        return float(self._clock()), last

    def _row(self, entry: Entry, spelt_out: set[str], names: dict[str, str]) -> dict[str, Any]:
        """`names` has each column's first spelling, since no table may have `User` and `user`."""
        own = entry.id, entry.arm, entry.propensity, entry.reward
        row = dict(zip(columns.PLAIN, (*own, self._spelt(entry.allowed, spelt_out)), strict=True))
        row |= {columns.TIME: columns.moment(entry.time), columns.MODEL: entry.model}
        kept = json.loads(entry.kept) if entry.kept else {}
        some = {
            columns.POSITION: entry.position,
            columns.RANKING: entry.ranking,
            columns.KEPT: kept and join_arms(list(kept)),
            columns.UNKNOWN: entry.unknown,
            columns.LATE: len(entry.delays),
        }
        row |= {name: value for name, value in some.items() if value}
        for name, value in (json.loads(entry.features) | kept).items():
            row[names.setdefault(columns.key(name), name)] = columns.readable(value)
        return row

    def _spelt(self, cell: str, spelt_out: set[str]) -> str:
        """Spells out the names that are not yet in `spelt_out`, and adds them to it."""
        offer, spellings = Offer.read(cell), dict[str, str]()
        for name, _ in offer.spellings():
            if name not in spelt_out:
                spelt_out.add(name)
                spellings.update(self._database.read(_SPELLING, name))
        return offer.cell(spellings)

    def _record(self, choices: Sequence[Choice], offer: Offer, notes: Notes, ranked: bool) -> None:
        """All of a ranking's choices, or none."""
        self._database.write(self._insert, choices, offer, notes, ranked, as_one=ranked)

    def _insert(
        self,
        database: sqlite3.Connection,
        choices: Sequence[Choice],
        offer: Offer,
        notes: Notes,
        ranked: bool,
    ) -> None:
        for name, text in offer.spellings():
            if not database.execute("SELECT 1 FROM offers WHERE name = ?", (name,)).fetchone():
                database.execute("INSERT OR IGNORE INTO offers VALUES (?, ?)", (name, text))
        now = float(self._clock())
        shared = now, offer.cell({}), *notes
        rest = now + self._window, self._default_reward, abs(now - time.time()) > _MADE_UP
        for position, choice in enumerate(choices, 1):
            place = (position, choices[0].decision_id) if ranked else (None, None)
            row = (choice.decision_id, choice.arm, choice.probability, *shared, *place, *rest)
            database.execute(_INSERT, row)


def entries(
    database: LogDatabase,
    unmatched: Iterable[tuple],
    last: int,
    since: float,
    now: float,
    window: float | None = None,
) -> Iterator[Entry]:
    """Up to the row `last`, those whose window has closed by `now`, as in `DecisionLog.export`.

    `unmatched` are the rewards that other files hold for decisions which they lack.
    """
    # After a rotation, rewards reach the new file. They are not copied into this one, which
    # workers may still be finishing under its former name.
    elsewhere: dict[str, list[rewards.Reward]] = {}
    for decision_id, *reward in unmatched:
        elsewhere.setdefault(decision_id, []).append(rewards.Reward(*reward))
    # A page at a time, so that neither decisions nor forks wait for the whole export.
    for start in range(0, last, _PAGE_ROWS):
        page = database.read(_PAGE, window, start, min(start + _PAGE_ROWS, last), now, since)
        for own, joined in itertools.groupby(page, lambda each: each[:-3]):
            reported = [rewards.Reward(*each[-3:]) for each in joined if each[-3] is not None]
            earned = rewards.without_retries(reported + elsewhere.get(own[0], []))
            yield Entry._make((*own, list(earned)))


def _checked_id(name: str, value: Any) -> str:
    value = values.plain(value)
    return columns.valid_unicode(str(value) if type(value) is int else checked(name, value, str))


def _checked_reward(name: str, value: Any) -> float:
    value = values.plain(value)
    if isinstance(value, bool | np.bool | Decimal):
        value = float(value)
    # A whole number may be too large even to become a float.
    reward = value if isinstance(value, int) else checked(name, value, float)
    if abs(reward) > MAX_REWARD:
        raise UserError(f"{name} must lie within ±{MAX_REWARD:g}, not {Decimal(reward):.3g}.")
    return float(reward)
