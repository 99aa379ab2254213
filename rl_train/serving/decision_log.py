"""Decisions, and the rewards that follow them, in a SQLite file that processes can share."""

import contextlib
import csv
import io
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rl_train import files
from rl_train.configuration.checks import NonNegative, checked, local_path
from rl_train.errors import UserError
from rl_train.tables import cells

FORMAT_VERSION = 1
ID_COLUMN, ALLOWED_COLUMN = "decision_id", "allowed_arms"
COLUMNS = (ID_COLUMN, "arm", "propensity", "reward", ALLOWED_COLUMN)
MAX_REWARD = 1e100

_APPLICATION_ID = int.from_bytes(b"rlDL")
_SCHEMA = """
    CREATE TABLE decisions (
        id TEXT NOT NULL UNIQUE, time REAL NOT NULL, closes REAL NOT NULL, arm TEXT NOT NULL,
        propensity REAL NOT NULL, allowed TEXT NOT NULL, features TEXT NOT NULL,
        reward REAL NOT NULL, rewarded INTEGER NOT NULL DEFAULT 0)
"""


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
        self._path = local_path(path)
        self._window = checked("window", window, NonNegative)
        self._default_reward = _checked_reward("default_reward", default_reward)
        self._clock = clock
        self._lock, self._exporting = threading.Lock(), threading.Lock()
        self._connections: dict[int, sqlite3.Connection] = {}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(self._connect()) as database:
                self._prepare(database)
        except sqlite3.DatabaseError as error:
            raise UserError(f"{self._path} cannot be used as a decision log: {error}.") from None

    def reward(self, decision_id: str, reward: float) -> bool:
        """Whether it counted. It does not if it is late, a repeat, or for an unknown id."""
        reward = _checked_reward("reward", reward)
        decision_id = checked("decision_id", decision_id, str)
        with self._writing() as database:
            changed = database.execute(
                "UPDATE decisions SET reward = ?, rewarded = 1 "
                "WHERE id = ? AND NOT rewarded AND ? < closes",
                (reward, decision_id, self._clock()),
            )
            return changed.rowcount == 1

    def export(self, path: str | os.PathLike[str], *, since: float = 0.0) -> int:
        """Writes, as JSON Lines, the decisions whose window has closed. Returns their number.

        One that is still open stays out even if its reward is in, or recent rows would all be
        clicks. `since` leaves out the decisions made before that time.
        """
        path, since = local_path(path), checked("since", since, float)
        if path.suffix.lower() != ".jsonl" or path.resolve() == self._path.resolve():
            raise UserError(f"{path}: export to a file of its own, with a name ending in .jsonl.")
        with self._writing():  # A reward that was in time is then on disk.
            now = self._clock()
        path.parent.mkdir(parents=True, exist_ok=True)
        count = 0
        with (
            self._exporting,
            contextlib.closing(self._connect()) as database,
            files.replacing(path) as partial,
            partial.open("w", encoding="utf-8") as file,
        ):
            for *own, features in database.execute(
                "SELECT id, arm, propensity, reward, allowed, features FROM decisions "
                "WHERE closes <= ? AND time >= ? ORDER BY rowid",
                (now, since),
            ):
                row = dict(zip(COLUMNS, own, strict=True)) | json.loads(features)
                file.write(json.dumps(row) + "\n")
                count += 1
        return count

    def close(self) -> None:
        with self._lock:
            if database := self._connections.pop(os.getpid(), None):
                database.close()

    def _record(
        self,
        decision_id: str,
        arm: str,
        propensity: float,
        allowed: Sequence[str],
        features: Mapping[str, Any],
    ) -> None:
        row = (arm, propensity, join_arms(allowed), json.dumps(features), self._default_reward)
        with self._writing() as database:
            now = self._clock()
            database.execute(
                "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
                (decision_id, now, now + self._window, *row),
            )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            # A connection must not cross a fork.
            if (process := os.getpid()) not in self._connections:
                self._connections[process] = self._connect()
            with self._connections[process] as database:
                database.execute("BEGIN IMMEDIATE")
                yield database

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, 60, isolation_level=None, check_same_thread=False)
        database.execute("PRAGMA synchronous = NORMAL")
        return database

    def _prepare(self, database: sqlite3.Connection) -> None:
        with database:
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.execute(_SCHEMA)
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise UserError(f"{self._path} is a database, but not a decision log.")
        check_database_version(self._path, database, FORMAT_VERSION)
        # This fails at once while another process opens the file; that one then sets the mode.
        with contextlib.suppress(sqlite3.OperationalError):
            database.execute("PRAGMA journal_mode = WAL")


def check_database_version(path: Path, database: sqlite3.Connection, newest: int) -> None:
    files.check_version(path, database.execute("PRAGMA user_version").fetchone()[0], newest)


def check_feature_names(names: Iterable[str]) -> None:
    for name in names:
        if cells.name_key(name) in COLUMNS:
            raise UserError(
                f"The feature {name!r} has the name of one of the decision log's own columns. "
                f"Rename it, and fit the model again."
            )


def join_arms(arms: Sequence[str]) -> str:
    """`a|b|c`, with quotes as in CSV round a name that needs them."""
    text = io.StringIO()
    csv.writer(text, delimiter="|").writerow(arms)
    return text.getvalue().removesuffix("\r\n")


def split_arms(text: str) -> list[str]:
    names = next(csv.reader(io.StringIO(text, newline=""), delimiter="|"), [])
    return list(filter(None, map(cells.category, names)))


def _checked_reward(name: str, value: Any) -> float:
    reward = checked(name, float(value) if isinstance(value, bool | np.bool) else value, float)
    if abs(reward) > MAX_REWARD:
        raise UserError(f"{name} must lie within ±{MAX_REWARD:g}, not {reward:g}.")
    return reward
