"""Which files and decision ids a model has learnt from: `seen.sqlite` in its folder.

The ledger and the model are two files, and must change as one. Each entry names the generation of
the model that counted it, and is committed before that model is written. Entries ahead of the
model are therefore from an update that never finished, and the next update drops them.
"""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rl_train.errors import TrainingError, UserError
from rl_train.serving.decision_log import check_database_version

FORMAT_VERSION = 1
FILE_NAME = "seen.sqlite"

_SCHEMA = f"""
    BEGIN;
    CREATE TABLE logs (
        generation INTEGER PRIMARY KEY, bytes INTEGER, sha256 TEXT, rows INTEGER, id_column TEXT);
    CREATE TABLE ids (id TEXT PRIMARY KEY, generation INTEGER) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class Ledger:
    """One log's entries. Nothing lasts until `commit`."""

    def __init__(self, database: sqlite3.Connection, generation: int) -> None:
        self._database = database
        self._generation = generation + 1
        self._size, self._digest = 0, ""

    def id_columns(self) -> list[str]:
        query = "SELECT DISTINCT id_column FROM logs WHERE id_column IS NOT NULL"
        return [name for (name,) in self._database.execute(query)]

    def rows_seen(self, path: Path) -> int:
        """How many of the file's first rows were learnt from before; it may have grown since."""
        self._size = path.stat().st_size
        query = "SELECT bytes, sha256, rows FROM logs WHERE bytes <= ?"
        known = {(b, s): rows for b, s, rows in self._database.execute(query, (self._size,))}
        digest, seen, seen_bytes = hashlib.sha256(), 0, 0
        with path.open("rb") as file:
            for end in sorted({self._size, *(size for size, _ in known)}):
                while block := file.read(min(end - file.tell(), 2**20)):
                    digest.update(block)
                if rows := known.get((end, digest.hexdigest())):
                    seen, seen_bytes = rows, end
            file.seek(max(seen_bytes - 1, 0))
            if 0 < seen_bytes < self._size and not set(file.read(2)) & set(b"\r\n"):
                raise UserError(
                    f"{path}: row {seen:,} was learnt from while it was only half written. Fit a "
                    "new model, or to keep that row's error, give a log of the later rows alone."
                )
        self._digest = digest.hexdigest()
        return seen

    def claim(self, ids: Sequence[str]) -> np.ndarray:
        """Enters the ids, and says which of them are new."""
        new, cursor = np.zeros(len(ids), bool), self._database.cursor()
        # In sorted order each page of the index is visited once. The sort is stable.
        for row in sorted(range(len(ids)), key=ids.__getitem__):
            cursor.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (ids[row], self._generation))
            new[row] = cursor.rowcount
        return new

    def commit(self, num_rows: int, id_column: str | None) -> int:
        """Enters the file that `rows_seen` read. Returns the generation of the model to write."""
        entry = (self._generation, self._size, self._digest, num_rows, id_column)
        self._database.execute("INSERT INTO logs VALUES (?, ?, ?, ?, ?)", entry)
        self._database.execute("COMMIT")
        return self._generation


@contextlib.contextmanager
def opened(folder: Path, generation: int) -> Iterator[Ledger]:
    """The ledger as it was when the model of this generation was written."""
    path = folder / FILE_NAME
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(_SCHEMA)
            check_database_version(path, database, FORMAT_VERSION)
            database.execute("PRAGMA cache_size = -16000")
            database.execute("BEGIN IMMEDIATE")
            (newest,) = database.execute("SELECT ifnull(max(generation), 0) FROM logs").fetchone()
            if newest < generation:
                raise UserError(
                    f"{path} is missing or older than the model, so rows could be counted twice. "
                    f"Copy a model's whole folder, or fit a new model."
                )
            if newest > generation:
                for table in ("logs", "ids"):
                    database.execute(f"DELETE FROM {table} WHERE generation > ?", (generation,))
            yield Ledger(database, generation)
    except sqlite3.OperationalError as error:
        raise TrainingError(f"{path}: {error}. The model is as it was.") from None
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} is damaged: {error}.") from None
