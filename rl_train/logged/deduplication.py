"""Which files and decision ids a model has learnt from: `seen.sqlite` in its folder.

Any earlier or later `model.npz` may be put back, so the updates form a tree. Each has a number, its
generation, and names the update that it followed. A model has seen what lies on the way from its
own generation to the root. An update is committed before its model is written, so one that never
finished is just a branch that no model is on.
"""

import contextlib
import hashlib
import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rl_train.bandit_model.model import Model
from rl_train.errors import TrainingError, UserError
from rl_train.logged import decision_ids, migrations
from rl_train.logged.log import Log
from rl_train.storage import files
from rl_train.tables.encoder import Encoder
from rl_train.tables.parts import Part

FORMAT_VERSION = 3
FILE_NAME = "seen.sqlite"

_LINEAGE = """
    INSERT INTO lineage WITH RECURSIVE line (generation) AS (
        VALUES (?) UNION SELECT parent FROM updates JOIN line USING (generation))
    SELECT generation FROM line
"""
_EARLIER_FILES = """
    SELECT bytes, sha256, rows, folder_keys FROM logs WHERE bytes <= ? AND generation IN lineage
"""
# The + keeps SQLite from searching once for each generation of the lineage.
_SEEN = """
    SELECT id, reward, checksum, generation FROM (VALUES {}) CROSS JOIN ids ON id = column1
    WHERE +generation IN lineage
"""
_ANY_BETWEEN = "SELECT 1 FROM ids WHERE id BETWEEN ? AND ? LIMIT 1"
_IDS_PER_STATEMENT = 333  # Older builds of SQLite take up to 999 parameters.
_CHECKSUM_PRECISION = 1e-4
_ADVICE = "so rows could be counted twice. Copy a model's whole folder, or fit a new model."


class SeenRows:
    """One update's entries. Nothing lasts until `commit`."""

    def __init__(self, database: sqlite3.Connection, parent: int, encoder: Encoder) -> None:
        self._database, self._encoder = database, encoder
        entry = database.execute("INSERT INTO updates (parent) VALUES (?)", (parent,))
        self._generation = entry.lastrowid or 0
        database.execute("CREATE TEMP TABLE lineage (generation INTEGER PRIMARY KEY)")
        database.execute(_LINEAGE, (self._generation,))

    def claim_log(self, log: Log) -> np.ndarray:
        """Enters the log, and says which rows are new. Those of known files are put first."""
        for name in self.id_columns():
            log.assume("decision_id", name)
        counts = []
        for part, num_rows in log.table.parts:
            counts.append(self.claim_file(part, num_rows, log.roles.get("decision_id")))
            part.check_unchanged()
        log.table.put_first(counts)
        is_new = np.arange(log.table.num_rows) >= (start := sum(counts))
        if "decision_id" in log.roles:
            contents = decision_ids.contents(log, self._encoder, start)
            for rows, ids in decision_ids.batches(log, start):
                for first in range(0, len(ids), _IDS_PER_STATEMENT):
                    some = rows[part_of := slice(first, first + _IDS_PER_STATEMENT)]
                    is_new[some] = self._claim(log, some, ids[part_of], contents[some - start])
            if not is_new[start:].all():
                decision_ids.counting(log, [column.name for column in self._encoder.columns])
        return is_new

    def id_columns(self) -> list[str]:
        query = "SELECT DISTINCT id_column FROM logs JOIN lineage USING (generation)"
        return [name for (name,) in self._database.execute(query) if name is not None]

    def claim_file(self, part: Part, num_rows: int, id_column: str | None) -> int:
        """Enters the file, and says how many of its first rows are not new; it may have grown."""
        content = part.text or part.file
        size = content.stat().st_size
        known = {
            (length, sha256): rows
            for length, sha256, rows, keys in self._database.execute(_EARLIER_FILES, (size,))
            # The same bytes under `day=1` and under `day=2` are different rows.
            if all(part.keys.get(key, value) == value for key, value in json.loads(keys).items())
        }
        digest, seen, seen_bytes = hashlib.sha256(), 0, 0
        with content.open("rb") as file:
            for end in sorted({size, *(length for length, _ in known)}):
                while block := file.read(min(end - file.tell(), 2**20)):
                    digest.update(block)
                if rows := known.get((end, digest.hexdigest())):
                    seen, seen_bytes = rows, end
            file.seek(max(seen_bytes - 1, 0))
            if 0 < seen_bytes < size and not set(file.read(2)) & set(b"\r\n"):
                raise UserError(
                    f"{part.path}: row {seen:,} was learnt from while it was only half written. "
                    "Fit a new model, or to keep that row's error, give a log of the later rows "
                    "alone."
                )
        if seen_bytes < size:
            entry = (self._generation, size, digest.hexdigest(), num_rows, id_column)
            keys = json.dumps(part.keys)
            self._database.execute("INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?)", (*entry, keys))
        return seen

    def _claim(
        self, log: Log, rows: np.ndarray, ids: Sequence[str], contents: np.ndarray
    ) -> list[bool]:
        """Enters the ids, and says which of them are new."""
        execute, seen = self._database.execute, {}
        if execute(_ANY_BETWEEN, (min(ids), max(ids))).fetchone():
            found = execute(_SEEN.format(",".join(["(?)"] * len(ids))), ids)
            seen = {id_: entry for id_, *entry in found}
        is_new, entries = [], list[str | float]()
        for row, id_, (reward, checksum) in zip(rows.tolist(), ids, contents.tolist(), strict=True):
            is_new.append(id_ not in seen)
            if id_ in seen:
                # The rows of this log are compared later, and earlier formats kept only the id.
                if (entry := seen[id_])[0] is not None and entry[2] != self._generation:
                    _check_same(log, row, reward, checksum, *entry[:2])
            elif id_:
                seen[id_] = [None]
                entries += (id_, reward, checksum)
        if entries:
            marks = ",".join([f"(?, {self._generation}, ?, ?)"] * (len(entries) // 3))
            execute(f"INSERT INTO ids VALUES {marks}", entries)
        return is_new

    def commit(self, model: Model) -> None:
        """Ties the entries to the model that has learnt them, which is then to be written."""
        model.generation = self._generation
        _enter_digest(self._database, model)
        self._database.execute("COMMIT")


def _check_same(
    log: Log, row: int, reward: float, checksum: float, old_reward: float, old_checksum: float
) -> None:
    if abs(checksum - old_checksum) > _CHECKSUM_PRECISION:
        cause = "another arm or other features. Give each decision an id of its own"
    elif not math.isclose(reward, old_reward, rel_tol=decision_ids.PRECISION):
        cause = f"the reward {old_reward:.9g}, and now has {reward:.9g}. Leave such rows out"
    else:
        return
    advice = "or fit a new model on the corrected log."
    raise decision_ids.refusal(log, row, f"was counted earlier with {cause}, {advice}")


@contextlib.contextmanager
def opened(folder: Path, model: Model) -> Iterator[SeenRows]:
    """The seen ids as this model knows them."""
    path = folder / FILE_NAME
    if model.generation and not path.exists():
        raise UserError(f"{path} is missing, {_ADVICE}")
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA cache_size = -16000")
            database.execute("BEGIN IMMEDIATE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            files.check_version(path, version, FORMAT_VERSION)
            for statement in migrations.STATEMENTS.get(version, ()):
                database.execute(statement)
            if model.generation:
                _check_belongs(database, path, model)
            yield SeenRows(database, model.generation, model.encoder)
    except sqlite3.OperationalError as error:
        raise TrainingError(f"{path}: {error}. The model is as it was.") from None
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def _check_belongs(database: sqlite3.Connection, path: Path, model: Model) -> None:
    query = "SELECT model_digest FROM updates WHERE generation = ?"
    entry = database.execute(query, (model.generation,)).fetchone()
    if entry != (model.digest(),) and not (
        entry == (None,) and migrations.counts_fit(database, path, model)
    ):
        raise UserError(f"{path} is older than the model or belongs to another, {_ADVICE}")
    _enter_digest(database, model)


def _enter_digest(database: sqlite3.Connection, model: Model) -> None:
    query = "UPDATE updates SET model_digest = ? WHERE generation = ?"
    database.execute(query, (model.digest(), model.generation))
