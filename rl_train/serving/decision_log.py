"""Decisions, and the rewards that follow them, in a SQLite file that processes can share."""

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
from rl_train.errors import UserError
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
_SPELLING = "SELECT arms FROM offers WHERE name = ?"


@dataclass(frozen=True)
class Choice:
    arm: str
    probability: float
    """The arm's whole chance in this call, at its position, the floor included."""
    decision_id: str


class DecisionLog:
    """A decision waits `window` seconds for its reward, and has `default_reward` if none comes."""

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

    def reward(self, decision_id: str, reward: float) -> bool:
        """Whether it counted. It does not if it is late, a repeat, or for an unknown id."""
        reward = _checked_reward("reward", reward)
        decision_id = _valid_unicode(checked("decision_id", values.plain(decision_id), str))
        return self._database.write(self._join, decision_id, reward)

    def export(self, path: str | os.PathLike[str], *, since: float = 0.0) -> int:
        """Writes, as JSON Lines, the decisions whose window has closed. Returns their number.

        One that is still open stays out even if its reward is in, or recent rows would all be
        clicks. `since` leaves out the decisions made before that time.
        """
        path, since = local_path(path), checked("since", since, float)
        if path.suffix.lower() != ".jsonl" or path.resolve() == self._database.path.resolve():
            raise UserError(f"{path}: export to a file of its own, with a name ending in .jsonl.")
        path.parent.mkdir(parents=True, exist_ok=True)
        count = 0
        with files.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
            for row in self._closed_rows(since):
                file.write(json.dumps(row) + "\n")
                count += 1
        return count

    def close(self) -> None:
        self._database.close()

    def _join(self, database: sqlite3.Connection, decision_id: str, reward: float) -> bool:
        changed = database.execute(
            "UPDATE decisions SET reward = ?, rewarded = 1 "
            "WHERE id = ? AND NOT rewarded AND ? < closes",
            (reward, decision_id, float(self._clock())),
        )
        return changed.rowcount == 1

    def _present(self, database: sqlite3.Connection) -> tuple[float, int]:
        """The time and the last row."""
        (last,) = database.execute("SELECT ifnull(max(rowid), 0) FROM decisions").fetchone()
        return float(self._clock()), last

    def _closed_rows(self, since: float) -> Iterator[dict[str, Any]]:
        # As a writer, since a reward that was in time is then on disk.
        now, last = self._database.write(self._present)
        spelt_out: set[str] = set()
        # A page at a time, so that neither decisions nor forks wait for the whole export.
        for start in range(0, last, _PAGE_ROWS):
            for *own, allowed, position, ranking, features in self._database.read(
                "SELECT id, arm, propensity, reward, allowed, position, ranking, features FROM "
                "decisions WHERE rowid > ? AND rowid <= ? AND closes <= ? AND time >= ? "
                "ORDER BY rowid",
                *(start, min(start + _PAGE_ROWS, last), now, since),
            ):
                if (name := Offer.read(allowed).name) and name not in spelt_out:
                    spelt_out.add(name)
                    for (arms,) in self._database.read(_SPELLING, name):
                        allowed = f"{name}|{arms}"
                row = dict(zip(COLUMNS, (*own, allowed), strict=True))
                if position:
                    row |= {POSITION_COLUMN: position, RANKING_COLUMN: ranking}
                yield row | {key: _readable(value) for key, value in json.loads(features).items()}

    def _record(self, choices: Sequence[Choice], offer: Offer, features: str, ranked: bool) -> None:
        """All of a ranking's choices, or none. `features` is JSON."""
        self._database.write(self._insert, choices, offer, features, ranked)

    def _insert(
        self,
        database: sqlite3.Connection,
        choices: Sequence[Choice],
        offer: Offer,
        features: str,
        ranked: bool,
    ) -> None:
        known = "SELECT 1 FROM offers WHERE name = ?"
        if offer.name and not database.execute(known, (offer.name,)).fetchone():
            database.execute("INSERT INTO offers VALUES (?, ?)", offer)
        now = float(self._clock())
        shared = (now, now + self._window, offer.name or offer.text, features, self._default_reward)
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


def _checked_reward(name: str, value: Any) -> float:
    value = values.plain(value)
    if isinstance(value, bool | np.bool | Decimal):
        value = float(value)
    # A whole number may be too large even to become a float.
    reward = value if isinstance(value, int) else checked(name, value, float)
    if abs(reward) > MAX_REWARD:
        raise UserError(f"{name} must lie within ±{MAX_REWARD:g}, not {Decimal(reward):.3g}.")
    return float(reward)
