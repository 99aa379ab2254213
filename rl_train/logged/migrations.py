"""Seen ids in format 1, which held one line of updates, each of one file, and no digests."""

import sqlite3
from pathlib import Path

from rl_train.errors import warn
from rl_train.linear_model.model import Model


def statements(version: int, schema: tuple[str, ...]) -> tuple[str, ...]:
    """What brings a database to `schema`. A new one has version 0."""
    from_1 = (
        "ALTER TABLE logs RENAME TO old_logs",
        "ALTER TABLE ids RENAME TO old_ids",
        *schema,
        "INSERT INTO updates SELECT generation, generation - 1, NULL FROM old_logs",
        "INSERT INTO logs SELECT *, '{}' FROM old_logs",
        "INSERT INTO ids SELECT * FROM old_ids",
        "DROP TABLE old_logs",
        "DROP TABLE old_ids",
    )
    return {0: schema, 1: from_1}.get(version, ())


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
