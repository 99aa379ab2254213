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
from typing import Any

import numpy as np

from rl_train.configuration.checks import NonNegative, checked, local_path
from rl_train.errors import UserError, warn
from rl_train.serving import rewards
from rl_train.serving.database import LogDatabase
from rl_train.serving.offers import Offer
from rl_train.storage import files
from rl_train.tables import cells, values
from rl_train.tables.values import MAX_TEXT

ID_COLUMN, ALLOWED_COLUMN = "decision_id", "allowed_arms"
COLUMNS = (ID_COLUMN, "arm", "propensity", "reward", ALLOWED_COLUMN)
POSITION_COLUMN, RANKING_COLUMN = RANKING_COLUMNS = ("rl_train_position", "rl_train_ranking")
"""Only a ranking's rows have these. The prefix keeps them apart from features like `position`."""
MAX_REWARD = 1e100

_MAX_NUMBER = 1e130  # A column's variance then cannot overflow.
_PAGE_ROWS = 256
_ENTRY = "id, arm, propensity, time, closes, allowed, features, reward, position, ranking"
_INSERT = f"INSERT INTO decisions ({_ENTRY}) VALUES ({'?, ' * 9}?)"
_PAGE = """
    SELECT id, arm, propensity, d.reward, allowed, position, ranking, features, d.time,
        ifnull(d.time + ?, closes) AS closing, r.time, r.reward, reward_id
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
        count, delays = 0, []
        # As a writer, since a reward that was in time is then on disk.
        now, last = self._database.write(self._present)
        with files.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
            for row, late in self._closed_rows(since, now, last, window):
                file.write(json.dumps(row) + "\n")
                count += 1
                delays += late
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

    def _closed_rows(
        self, since: float, now: float, last: int, window: float | None
    ) -> Iterator[tuple[dict[str, Any], list[float]]]:
        """Each with the delays of its late rewards."""
        # After a rotation, rewards reach the new file. They are not copied into this one, which
        # workers may still be finishing under its former name.
        elsewhere: dict[str, list[rewards.Reward]] = {}
        for decision_id, *reward in self._database.read_neighbours(rewards.UNMATCHED):
            elsewhere.setdefault(decision_id, []).append(rewards.Reward(*reward))
        spelt_out: set[str] = set()
        # A page at a time, so that neither decisions nor forks wait for the whole export.
        for start in range(0, last, _PAGE_ROWS):
            end = min(start + _PAGE_ROWS, last)
            page = self._database.read(_PAGE, window, start, end, now, since)
            for decision, joined in itertools.groupby(page, lambda each: each[:-3]):
                *own, default, allowed, position, ranking, features, made, closes = decision
                reported = [rewards.Reward(*each[-3:]) for each in joined if each[-3] is not None]
                earned = list(rewards.without_retries(reported + elsewhere.get(own[0], [])))
                total = math.fsum(
                    [each.amount for each in earned if each.time < closes] or [default]
                )
                total = min(max(total, -MAX_REWARD), MAX_REWARD)
                row = dict(
                    zip(COLUMNS, (*own, total, self._spelt(allowed, spelt_out)), strict=True)
                )
                if position:
                    row |= {POSITION_COLUMN: position, RANKING_COLUMN: ranking}
                row |= {key: _readable(value) for key, value in json.loads(features).items()}
                yield row, [each.time - made for each in earned if each.time >= closes]

    def _spelt(self, cell: str, spelt_out: set[str]) -> str:
        """Spells out the names that are not yet in `spelt_out`, and adds them to it."""
        offer, spellings = Offer.read(cell), dict[str, str]()
        for name, _ in offer.spellings():
            if name not in spelt_out:
                spelt_out.add(name)
                spellings.update(self._database.read(_SPELLING, name))
        return offer.cell(spellings)

    def _record(self, choices: Sequence[Choice], offer: Offer, features: str, ranked: bool) -> None:
        """All of a ranking's choices, or none. `features` is JSON."""
        self._database.write(self._insert, choices, offer, features, ranked, as_one=ranked)

    def _insert(
        self,
        database: sqlite3.Connection,
        choices: Sequence[Choice],
        offer: Offer,
        features: str,
        ranked: bool,
    ) -> None:
        for name, text in offer.spellings():
            if not database.execute("SELECT 1 FROM offers WHERE name = ?", (name,)).fetchone():
                database.execute("INSERT OR IGNORE INTO offers VALUES (?, ?)", (name, text))
        now = float(self._clock())
        shared = (now, now + self._window, offer.cell({}), features, self._default_reward)
        for position, choice in enumerate(choices, 1):
            place = (position, choices[0].decision_id) if ranked else (None, None)
            row = (choice.decision_id, choice.arm, choice.probability, *shared, *place)
            database.execute(_INSERT, row)


def check_feature_names(names: Iterable[str], reserved: Sequence[str] = COLUMNS) -> None:
    for name in names:
        if cells.name_key(name) in reserved:
            raise UserError(
                f"The feature {name!r} has the name of one of the decision log's own columns. "
                f"Rename it, and fit the model again."
            )


def _readable(value: float | str | None) -> float | str | None:
    """A feature's value within what a table can hold, so that no one request spoils an export."""
    if isinstance(value, str):
        return _valid_unicode(value[:MAX_TEXT])
    if value is not None and abs(value) > _MAX_NUMBER:
        return math.copysign(_MAX_NUMBER, value)
    return value


def _valid_unicode(text: str) -> str:
    """Spells out half of a surrogate pair, which a client leaves when it cuts an emoji short."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def _checked_id(name: str, value: Any) -> str:
    value = values.plain(value)
    return _valid_unicode(str(value) if type(value) is int else checked(name, value, str))


def _checked_reward(name: str, value: Any) -> float:
    value = values.plain(value)
    if isinstance(value, bool | np.bool | Decimal):
        value = float(value)
    # A whole number may be too large even to become a float.
    reward = value if isinstance(value, int) else checked(name, value, float)
    if abs(reward) > MAX_REWARD:
        raise UserError(f"{name} must lie within ±{MAX_REWARD:g}, not {Decimal(reward):.3g}.")
    return float(reward)
