"""Makes a pandas, Polars or Arrow table a part of a table, by saving it as a Parquet file.

It is then read by the very code that reads its file. None of those libraries is imported.
"""

import functools
import glob
from collections.abc import Collection
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.errors import UserError
from rl_train.tables import cells
from rl_train.tables.cell_sql import DURATION_TEXT
from rl_train.tables.database import Database, check_width, interruptible
from rl_train.tables.parts import Part, stamp_of
from rl_train.tables.unpacking import Scratch

NAME = Path("the data frame")
_UNNAMED_INDEX = "__index_level_{}__"


def is_frame(value: object) -> bool:
    return hasattr(value, "sink_parquet") or (
        hasattr(value, "__arrow_c_stream__")
        and any(hasattr(type(value), name) for name in ("columns", "schema"))
    )


def as_part(frame: Any, scratch: Scratch, name: Path) -> Part:
    file, text, database = scratch.new_path(), scratch.new_path(), Database(frugal=False)
    try:
        # Parquet's bytes depend on its writer. This text does not, and it grows only at its end.
        with interruptible():
            _save(frame, name, file, database).write_csv(str(text), header=True)
    except UserError:
        raise
    except Exception as error:  # Each library has its own classes.
        cause = str(error).partition("\n")[0]
        raise UserError(f"{name} cannot be read: {cause}") from error
    return Part(name, file, "parquet", {}, stamp_of(file), text)


def _save(frame: Any, name: Path, file: Path, database: Database) -> Any:
    """Returns the rows by whose text a model knows the frame. That text must never change."""
    saved = functools.partial(database.connection.read_parquet, glob.escape(str(file)))
    if hasattr(type(frame), "lazy"):  # Polars, whose columns of nulls DuckDB cannot scan
        _check_names(name, frame.collect_schema().names())
        frame.lazy().sink_parquet(file)
        return saved()
    if hasattr(type(frame), "iloc"):
        relation = database.connection.from_df(_plain(frame, name))
    else:
        _check_names(name, frame.schema.names)
        relation = database.connection.from_arrow(frame.__arrow_c_stream__())
    quoted = ('"' + each.replace('"', '""') + '"' for each in relation.columns)
    kinds = zip(quoted, map(str, relation.types), strict=True)
    if not (durations := [each for each, kind in kinds if kind == "INTERVAL"]):
        relation.write_parquet(str(file))
        return saved()
    relation.create("frame")  # A stream can be read only once.

    def with_durations(sql: str) -> Any:
        columns = ", ".join(f"{sql.format(each)} AS {each}" for each in durations)
        return database.connection.sql(f"SELECT * REPLACE ({columns}) FROM frame")

    # Parquet's own interval cannot be negative, or finer than a millisecond.
    with_durations(DURATION_TEXT).write_parquet(str(file))
    return with_durations("{0} - to_microseconds(microsecond({0}) % 1000)")


def _plain(frame: Any, place: Path) -> Any:
    """A pandas frame with the columns that its file would have, in types that DuckDB knows."""
    columns = [(str(name), column.array) for name, column in frame.items()]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None and name not in frame.columns:
            columns.append((str(name), values.array))
        elif name is None and values.dtype.kind == "M":
            columns.append((_UNNAMED_INDEX.format(level), values.array))
    _check_names(place, [name for name, _ in columns])
    plain = type(frame)(dict(columns), copy=False)
    odd = [
        name
        for name, kind in plain.dtypes.items()
        if kind.kind not in "biufMm" or hasattr(kind, "fill_value")  # the mark of a sparse column
    ]
    plain = plain.astype(dict.fromkeys(odd, object))
    types = {name: set(map(type, plain[name])) for name in odd}
    nested = [name for name in odd if any(map(_is_nested, types[name]))]
    for name in (name for name in odd if types[name] & {bytes, bytearray}):
        plain[name] = plain[name].map(cells.plain)
    for name in nested:
        plain[name] = plain[name].map(_in_full)
    plain = plain.astype(dict.fromkeys(odd, "string"))
    for name in nested:  # As bare text it would pass for a category.
        plain[name] = [[str(value)] for value in plain[name]]
    return plain


def _in_full(value: Any) -> Any:
    """NumPy prints only some digits, and only the ends of a long array."""
    if isinstance(value, list | tuple) and any(isinstance(each, np.number) for each in value):
        return [each.item() if isinstance(each, np.number) else each for each in value]
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" else value


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Collection) and not issubclass(kind, str | bytes | bytearray | Enum)


def _check_names(place: Path, names: list[str]) -> None:
    """DuckDB would rename the second of two."""
    if not names:
        raise UserError(f"{place} is empty.")
    check_width(place, len(names))
    seen: set[str] = set()
    for name in names:
        if cells.name_key(name) in seen:
            raise UserError(
                f"{place} has two columns named {name!r} (case and spaces are ignored). Each "
                f"needs a name of its own."
            )
        seen.add(cells.name_key(name))
