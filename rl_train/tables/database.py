"""A private DuckDB database that spills to disk, so that memory does not grow with a table."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from rl_train.errors import UserError

MAX_COLUMNS = 2_000

_MEMORY_MB = 1000
_FRUGAL_MB = 64  # and 1 for each column
# A group is held until it is full. One of DuckDB's own size would push the text being read to disk.
_GROUP_ROWS = 30_720


def check_width(place: object, num_columns: int) -> None:
    if num_columns > MAX_COLUMNS:
        raise UserError(
            f"{place} has more than {MAX_COLUMNS:,} columns, the limit. Save just the columns "
            f"that you need."
        )


@contextmanager
def interruptible() -> Iterator[None]:
    """DuckDB answers Ctrl-C with an error of its own."""
    try:
        yield
    except (RuntimeError, duckdb.Error) as error:
        if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


class Database:
    @interruptible()
    def __init__(self, frugal: bool) -> None:
        self._frugal = frugal
        self._widest = 0
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "threads": 1,  # sums then have the same bits on every run
                # DuckDB makes the folder only if it spills, and removes it on closing.
                "temp_directory": str(Path(tempfile.gettempdir(), f"rl_train-{uuid.uuid4().hex}")),
            }
        )
        self._limit_memory(_MEMORY_MB)
        self.connection.execute("SET enable_progress_bar = false")
        self.connection.execute("SET TimeZone = 'UTC'")  # for times that name no zone
        # This pass is quadratic in the columns: ten seconds to plan the loading of a thousand.
        self.connection.execute("SET disabled_optimizers = 'common_subexpressions'")

    @interruptible()
    def rows(self, query: str, *parameters: object, as_arrays: bool = False) -> list[Any]:
        """A query's result: a tuple for each row, or an array for each column."""
        while True:
            try:
                result = self.connection.execute(query, parameters)
                return list(result.fetchnumpy().values()) if as_arrays else result.fetchall()
            except duckdb.OutOfMemoryException:
                if self._megabytes == _MEMORY_MB:
                    raise
                self._limit_memory(2 * self._megabytes)  # for long cells, or many distinct ones

    def one(self, query: str, *parameters: object) -> tuple[Any, ...]:
        """The first row of a query's result; empty if there is none."""
        return next(iter(self.rows(query, *parameters)), ())

    def make_room(self, num_columns: int) -> None:
        """A frugal database takes only what loading this many columns needs."""
        if self._frugal and num_columns > self._widest:
            self._widest = num_columns
            self._limit_memory(_FRUGAL_MB + num_columns)

    @interruptible()
    def keep_in(self, file: Path) -> None:
        """Puts the tables to come in a new file, which no crash need leave whole.

        What spills from memory is compressed and written again each time that it is read. A file
        is written once.
        """
        name = str(file).replace("'", "''")
        self.connection.execute(
            f"SET fsync_mode = 'none'; ATTACH '{name}' AS file "
            f"(RECOVERY_MODE no_wal_writes, ROW_GROUP_SIZE {_GROUP_ROWS}); "
            "USE file; SET force_compression = 'uncompressed'; "
            "SET write_buffer_row_group_count = 1; PRAGMA disable_checkpoint_on_shutdown"
        )

    @interruptible()
    def _limit_memory(self, megabytes: int) -> None:
        self._megabytes = min(megabytes, _MEMORY_MB)
        self.connection.execute(f"SET memory_limit = '{self._megabytes}MB'")
