"""What DuckDB does not tell of a Parquet file: its columns' own names, and its durations."""

import base64
import struct

from rl_train.tables.database import Database

_DURATION = 18  # in the `Type` union of Arrow's Schema.fbs
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")


def names(database: Database, path: str) -> list[str]:
    """DuckDB renames the second of two that differ only in case."""
    found, inner = [], 0
    for name, children in database.rows("SELECT name, num_children FROM parquet_schema(?)", path)[
        1:
    ]:
        found += [name] * (not inner)
        inner += (children or 0) - bool(inner)
    return found


def duration_units(database: Database, path: str) -> dict[int, str]:
    """pandas, Polars and Arrow store a duration as a bare count, with its unit in Arrow's schema.

    That is a FlatBuffer, and is read here since Arrow need not be installed.
    """
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'ARROW:schema'"

    def read(form: str, place: int | None, default: int = 0) -> int:
        return default if place is None else struct.unpack_from(form, message, place)[0]

    def slot(table: int, number: int) -> int | None:
        layout, entry = table - read("<i", table), 4 + 2 * number
        offset = entry < read("<H", layout) and read("<H", layout + entry)
        return table + offset if offset else None

    def follow(place: int | None) -> int:
        return (place or 0) + read("<I", place)

    try:
        message = base64.b64decode(database.one(query, path)[0]).removeprefix(b"\xff" * 4)[4:]
        start = follow(slot(follow(slot(follow(0), 2)), 1))  # Message.header, Schema.fields
        fields = (follow(start + 4 + 4 * i) for i in range(read("<I", start)))
        return {
            column: _UNITS[read("<h", slot(follow(slot(field, 3)), 0), default=1)]
            for column, field in enumerate(fields)
            if read("<B", slot(field, 2)) == _DURATION
        }
    except (IndexError, ValueError, struct.error):  # Other writers leave no such schema.
        return {}
