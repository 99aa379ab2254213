"""The SQLite file of a decision log, which threads and forked processes share."""

import contextlib
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rl_train.errors import UserError
from rl_train.serving import forks, migrations
from rl_train.storage import files

FORMAT_VERSION = 2

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"rlDL")
_SCHEMA = (
    """CREATE TABLE decisions (
        id TEXT NOT NULL UNIQUE, time REAL NOT NULL, closes REAL NOT NULL, arm TEXT NOT NULL,
        propensity REAL NOT NULL, allowed TEXT NOT NULL, features TEXT NOT NULL,
        reward REAL NOT NULL, rewarded INTEGER NOT NULL DEFAULT 0, position INTEGER, ranking TEXT)
    """,
    "CREATE TABLE offers (name TEXT PRIMARY KEY, arms TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class LogDatabase(forks.Lock):
    """One connection, opened on first use and closed before every fork.

    A child inherits SQLite's record of the file locks that are held, but not the locks. Even with
    a connection of its own it would then write unprotected, to a write-ahead log that the next
    process to close the file deletes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # By process, since a fork from C skips Python's hooks, and a child must then neither use
        # nor close its parent's connection.
        self._connections: dict[int, sqlite3.Connection] = {}
        super().__init__()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with self:
                self._connect().close()
        except (OSError, sqlite3.DatabaseError) as error:
            raise UserError(f"{path} cannot be used as a decision log: {error}.") from None

    def write(self, change: Callable[..., T], *arguments: Any) -> T:
        """Calls `change(connection, *arguments)` as one transaction, while no one else writes."""
        with self, self._connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            result = change(connection, *arguments)
            connection.execute("COMMIT")  # The block's own would be parsed anew each time.
            return result

    def read(self, query: str, *parameters: float | str) -> list[tuple]:
        with self:
            return self._connection().execute(query, parameters).fetchall()

    def close(self) -> None:
        """Also folds in the write-ahead log of workers that ended without closing."""
        with self:
            if self.path.exists() and Path(f"{self.path}-wal").exists():
                self._connection().execute("PRAGMA wal_checkpoint").fetchall()
            self._disconnect()

    def before_fork(self) -> None:
        self._disconnect()

    def _disconnect(self) -> None:
        if connection := self._connections.pop(os.getpid(), None):
            connection.close()

    def _connection(self) -> sqlite3.Connection:
        if (process := os.getpid()) not in self._connections:
            self._connections[process] = self._connect()
        return self._connections[process]

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, 60, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    connection.execute(statement)
            if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise UserError(f"{self.path} is a database, but not a decision log.")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            files.check_version(self.path, version, FORMAT_VERSION)
            for statement in migrations.STATEMENTS.get(version, ()):
                connection.execute(statement)
        # This fails at once while another process opens the file; that one then sets the mode.
        with contextlib.suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
