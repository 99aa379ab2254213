"""How large a table is, from a glance at its files, so that one too large is never loaded."""

import contextlib
import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from rl_train.tables.database import Database
from rl_train.tables.parts import files_of

_GLANCE = 2**16  # bytes


def estimate(sources: Sequence[Any]) -> tuple[int, int]:
    """Rows, and the most columns. A file that a glance cannot measure counts as empty."""
    shapes = [getattr(source, "shape", (0, 0)) for source in sources]
    database = Database(frugal=False)
    for path in (source for source in sources if isinstance(source, Path)):
        with contextlib.suppress(OSError, duckdb.Error):  # The reader says what is wrong.
            shapes += [_shape(file, database) for file in files_of(path) if file.is_file()]
    return sum(rows for rows, _ in shapes), max(columns for _, columns in shapes)


def _shape(file: Path, database: Database) -> tuple[int, int]:
    if (suffix := file.suffix.lower()) in (".parquet", ".pq"):
        query = "SELECT sum(num_values), count(DISTINCT column_id) FROM parquet_metadata(?)"
        cells, columns = database.one(query, glob.escape(str(file)))
        return (cells // columns, columns) if columns else (0, 0)
    if suffix not in (".csv", ".tsv", ".jsonl", ".ndjson"):
        return 0, 0
    with file.open("rb") as stream:
        # The first rows are often the shortest.
        stream.seek((size := file.stat().st_size) // 2)
        text = stream.read(_GLANCE)
    if not (lines := text.count(b"\n")):
        return 0, 0
    marks = text.count(b"\t") or text.count(b";") or text.count(b",")
    return size * lines // len(text), marks // lines + 1
