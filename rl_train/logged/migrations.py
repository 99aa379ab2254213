"""What brings the seen ids of each format to the present one. A new file has format 0.

Format 1 held one line of updates, each of one file, and no digests. Format 2 kept of a row only its
id.
"""

import sqlite3
from pathlib import Path

from rl_train.bandit_model.model import Model
from rl_train.errors import warn

_TABLES_2 = (
    "CREATE TABLE updates (generation INTEGER PRIMARY KEY, parent INTEGER, model_digest TEXT)",
    "CREATE TABLE logs (generation INTEGER, bytes INTEGER, sha256 TEXT, rows INTEGER, "
    "id_column TEXT, folder_keys TEXT)",
    "CREATE TABLE ids (id TEXT, generation INTEGER, PRIMARY KEY (id, generation)) WITHOUT ROWID",
)
_FROM_1 = (
    "ALTER TABLE logs RENAME TO old_logs",
    "ALTER TABLE ids RENAME TO old_ids",
    *_TABLES_2,
    "INSERT INTO updates SELECT generation, generation - 1, NULL FROM old_logs",
    "INSERT INTO logs SELECT *, '{}' FROM old_logs",
    "INSERT INTO ids SELECT * FROM old_ids",
    "DROP TABLE old_logs",
    "DROP TABLE old_ids",
)
_FROM_2 = (
    "ALTER TABLE ids ADD reward REAL",
    "ALTER TABLE ids ADD checksum REAL",
    "PRAGMA user_version = 3",
)
STATEMENTS = {0: _TABLES_2 + _FROM_2, 1: _FROM_1 + _FROM_2, 2: _FROM_2}


def counts_fit(database: sqlite3.Connection, path: Path, model: Model) -> bool:
    """All that can be checked of an update that has no digest."""
    ids, logs_without_ids = database.execute(
        "SELECT (SELECT count(*) FROM ids WHERE generation <= :last), "
        "(SELECT count(*) FROM logs WHERE generation <= :last AND id_column IS NULL)",
        {"last": model.generation},
    ).fetchone()
    rows = int(model.sums.counts.sum())
    if rows > ids and not logs_without_ids:
        message = (
            f"The model has learnt from {rows:,} rows, and {path} lists {ids:,}. That is right if "
            f"the model began as an export of a run. If not, rows may be skipped or counted "
            f"twice: fit a new model."
        )
        warn(message)
    return rows >= ids
