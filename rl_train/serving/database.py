"""The SQLite file of a decision log, which threads and forked processes share."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from rl_train.errors import TrainingError, UserError, warn
from rl_train.serving import forks, migrations
from rl_train.storage import files

FORMAT_VERSION = 3

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"rlDL")
_SYNC_SECONDS = 0.5
_READER_SECONDS = 5.0  # how long another program's query may keep the file from being whole
_WRITER_SECONDS = 60


class _Connection(sqlite3.Connection):
    """It keeps to the file that it opened, whatever becomes of that file's name."""

    timer: threading.Timer | None = None
    """Set while there are writes that may not be on the disk."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(path, _WRITER_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            self._name, self._file, self._status = str(path), path.resolve(), path.stat()
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        # A first read removes the -wal of a file that was moved away, and fails if another process
        # has just done so.
        with contextlib.suppress(sqlite3.OperationalError):
            self.execute("PRAGMA schema_version")
        self.execute("PRAGMA synchronous = NORMAL")
        with self:
            self.execute("BEGIN IMMEDIATE")
            if not self.execute("SELECT 1 FROM sqlite_master").fetchone():
                self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                # Workers may still be using these for a file that has been moved away.
                for suffix in ("-wal", "-shm"):
                    Path(f"{self._file}{suffix}").unlink(missing_ok=True)
            if self.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise UserError(f"{self._name} is a database, but not a decision log.")
            (version,) = self.execute("PRAGMA user_version").fetchone()
            files.check_version(self._file, version, FORMAT_VERSION)
            for statements in migrations.STATEMENTS[version:]:
                for statement in (*statements, f"PRAGMA user_version = {FORMAT_VERSION}"):
                    self.execute(statement)
        # This fails at once while another process opens the file; that one then sets the mode.
        with contextlib.suppress(sqlite3.OperationalError):
            self.execute("PRAGMA journal_mode = WAL")

    def has_moved(self) -> bool:
        try:
            return not os.path.samestat(os.stat(self._name), self._status)  # noqa: PTH116
        except FileNotFoundError:
            return True

    def is_deleted(self) -> bool:
        """Asks SQLite's own descriptor, since closing another would drop the process's locks."""
        for descriptor in Path("/dev/fd").glob("*"):
            with contextlib.suppress(OSError):
                if os.path.samestat(status := os.fstat(int(descriptor.name)), self._status):
                    return not status.st_nlink
        return True

    def sync(self) -> None:
        if self.timer:
            self.timer.cancel()
            self.timer = None
            # A checkpoint syncs nothing while an older query is open.
            with contextlib.suppress(FileNotFoundError):
                files.sync(Path(f"{self._file}-wal"))
            self.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def fold_in(self) -> bool:
        """Whether the write-ahead log could be emptied into the file."""
        deadline = time.monotonic() + _READER_SECONDS
        self.execute("PRAGMA busy_timeout = 50")  # Other workers cannot write while it waits.
        try:
            while True:
                busy, frames, folded = self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                if (is_whole := not busy or 0 <= frames == folded) or time.monotonic() > deadline:
                    return is_whole
                time.sleep(0.05)
        finally:
            self.execute(f"PRAGMA busy_timeout = {1000 * _WRITER_SECONDS}")

    def copy_to(self, path: Path) -> None:
        with contextlib.closing(_Connection(path)) as new, new:
            new.execute("PRAGMA synchronous = FULL")
            new.execute("BEGIN IMMEDIATE")
            for table in ("offers", "decisions", "rewards", "exports"):
                rows = self.execute(f"SELECT * FROM {table}")
                marks = ", ".join("?" * len(rows.description))
                new.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)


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
        self._connections: dict[int, _Connection] = {}
        super().__init__()
        try:
            _wait_if_just_renamed(path)
            with self:
                _Connection(path).close()
        except (OSError, sqlite3.DatabaseError) as error:
            raise UserError(f"{path} cannot be used as a decision log: {error}.") from None

    def write(self, change: Callable[..., T], *arguments: Any, as_one: bool = True) -> T:
        """Calls `change(connection, *arguments)` as one transaction, while no one else writes.

        Without `as_one` each statement is a transaction, which is quicker if there is only one.
        """
        with self, self._connection() as connection:
            if as_one:
                connection.execute("BEGIN IMMEDIATE")
            result = change(connection, *arguments)
            connection.commit()
            if not connection.timer:
                connection.timer = threading.Timer(_SYNC_SECONDS, self._sync, [connection])
                connection.timer.daemon = False  # A process that ends waits for it.
                try:
                    connection.timer.start()
                except RuntimeError:  # Python is shutting down, or has no thread to spare.
                    connection.sync()
            return result

    def read(self, query: str, *parameters: float | str | None) -> list[tuple]:
        with self:
            return self._connection().execute(query, parameters).fetchall()

    def read_neighbours(self, query: str) -> Iterator[tuple]:
        """The query's rows in each other log of this folder, as a writer finds them."""
        for path in neighbours(self.path):
            other = LogDatabase(path)
            rows = other.write(lambda connection: connection.execute(query).fetchall())
            with other:
                other._disconnect()
            yield from rows

    def close(self) -> None:
        """Also folds in the write-ahead log of workers that ended without closing."""
        with self:
            self._disconnect()
            is_whole = not self.path.exists() or self._connection().fold_in()
            self._disconnect()
        if not is_whole:
            raise TrainingError(
                f"{self.path} lacks the newest entries, which stay in its -wal file while another "
                f"program has a query open. End that query and call close() again."
            )

    def before_fork(self) -> None:
        self._disconnect()

    def _sync(self, connection: _Connection) -> None:
        with self:
            connection.sync()

    def _disconnect(self) -> None:
        if connection := self._connections.get(os.getpid()):
            connection.sync()
            # The write-ahead log does not move with its file, so only this connection has it all.
            is_lost = connection.has_moved() and (
                connection.is_deleted() or not connection.fold_in()
            )
            if is_lost:
                connection.copy_to(self.path)
            self._connections.pop(os.getpid()).close()
            if is_lost:
                warn(f"{self.path} was taken away while in use, so its entries are written anew.")

    def _connection(self) -> _Connection:
        connection = self._connections.get(process := os.getpid())
        if not connection or connection.has_moved():
            self._disconnect()
            connection = self._connections[process] = _Connection(self.path)
        return connection


def _wait_if_just_renamed(path: Path) -> None:
    """Until workers that had it under its former name have folded in their last entries."""
    if path.exists() and (status := path.stat()).st_ctime_ns > status.st_mtime_ns:
        time.sleep(max(2 * _SYNC_SECONDS - abs(time.time() - status.st_ctime), 0))


def neighbours(own: Path) -> list[Path]:
    """The other logs of its folder, in a format that has a table of rewards."""
    logs = (path for path in sorted(own.parent.iterdir()) if format_of(path) >= FORMAT_VERSION)
    return [path for path in logs if not (own.exists() and path.samefile(own))]


def format_of(path: Path) -> int:
    """0 for anything but a decision log. The file is neither locked nor changed."""
    try:
        # A database is whole pages. Closing a -shm file would drop this process's locks on it.
        if not path.is_file() or path.stat().st_size % 512 or path.name.endswith("-shm"):
            return 0
        uri = f"{path.as_uri()}?mode=ro&immutable=1"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as file:
            file.execute("PRAGMA writable_schema = ON")  # Or one that is growing seems damaged.
            (kind,) = file.execute("PRAGMA application_id").fetchone()
            (version,) = file.execute("PRAGMA user_version").fetchone()
        return version if kind == _APPLICATION_ID else 0
    except (OSError, sqlite3.DatabaseError):
        return 0
