"""Loads a file into a private DuckDB table of text, so that every format is then treated alike.

The table is `cells`. Its columns are c0, c1 and so on, stripped, with '' for an empty cell, and its
`rowid` counts rows from 0 in the file's order. It spills to disk, so memory does not grow with it.
"""

import glob
import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from rl_train.errors import UserError
from rl_train.tables.delimited import Layout, find_layout

_MEMORY_MB = 1000
_FRUGAL_MB = 64  # and 1 for each column
_NOT_TABLES = (".xlsx", ".xls", ".ods", ".gz", ".zip", ".zst", ".pkl", ".pickle", ".npy", ".npz")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
# What `str.strip` removes, less the exotic: the encoder strips the same values in Python.
_SPACES = " \t\r\n\u00a0\u2009\u202f\u3000"


class Source:
    """The cells of one file, and the means to say where in the file a cell is."""

    def __init__(self, path: Path, frugal: bool = False) -> None:
        self.path = path
        self._frugal = frugal
        self.names: list[str] = []  # '' where the header has no name
        self.nested: set[int] = set()  # columns that hold lists or objects
        self.layout: Layout | None = None
        self.database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "threads": 1,  # sums then have the same bits on every run
                # DuckDB makes the folder only if it spills, and removes it on closing.
                "temp_directory": str(Path(tempfile.gettempdir(), f"rl_train-{uuid.uuid4().hex}")),
            }
        )
        self._limit_memory(_MEMORY_MB)
        self.database.execute("SET enable_progress_bar = false")
        # This pass is quadratic in the columns: ten seconds to plan the loading of a thousand.
        self.database.execute("SET disabled_optimizers = 'common_subexpressions'")
        self._literal_path = glob.escape(str(path.absolute()))
        suffix = path.suffix.lower()
        if suffix in _NOT_TABLES:
            raise UserError(
                f"{path}: {suffix} files are not read. Use CSV, TSV, Parquet or JSON Lines."
            )
        with self._explaining_errors():
            if not path.is_file():
                raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
            if not path.stat().st_size:
                raise UserError(f"{path} is empty.")
            if suffix in (".parquet", ".pq"):
                self._load_parquet()
            elif suffix in _JSON_LINES:
                self._load_json_lines()
            else:
                self._load_delimited()
        self.num_rows: int = self.one("SELECT count(*) FROM cells")[0]

    def execute(self, query: str, *parameters: object) -> duckdb.DuckDBPyConnection:
        while True:
            try:
                return self.database.execute(query, parameters)
            except duckdb.OutOfMemoryException:
                if self._megabytes == _MEMORY_MB:
                    raise
                self._limit_memory(2 * self._megabytes)  # for long cells, or many distinct ones

    def one(self, query: str, *parameters: object) -> tuple[Any, ...]:
        """The first row of a query's result; empty if there is none."""
        return self.execute(query, *parameters).fetchone() or ()

    def place(self, row: int, column: int | None = None) -> str:
        """The start of a message about a row or cell. Reads the file again to count its lines."""
        lines: Iterator[int] = iter(())
        with self._explaining_errors(), self.path.open("rb") as file:
            if self.layout:
                lines = (record.line for record in self.layout.rows())
            elif self.path.suffix.lower() in _JSON_LINES:
                lines = (number for number, text in enumerate(file, 1) if text.strip())
            line = next(islice(lines, row, None), None)
        where = f"{self.path}, line {line}" if line else f"{self.path}, row {row + 1}"
        return where if column is None else f"{where}, column {self.names[column]!r}"

    def _load_parquet(self) -> None:
        scan = "read_parquet(?, hive_partitioning = false)"
        schema = self.database.execute(f"DESCRIBE FROM {scan}", [self._literal_path]).fetchall()
        self.names = [name.strip() for name, *_ in schema]
        self.nested = {i for i, row in enumerate(schema) if re.search(r"\]$|^STRUCT|^MAP", row[1])}
        texts = [f"#{i + 1}::VARCHAR" for i in range(len(schema))]
        self._create(f"SELECT {_stripped(texts)} FROM {scan}", self._literal_path)

    def _load_json_lines(self) -> None:
        scan = "read_ndjson_objects(?, hive_partitioning = false)"
        shapes = self.database.execute(
            f"SELECT json_keys(json) AS keys, json_type(json), min(row) AS first "
            f"FROM (SELECT json, row_number() OVER () - 1 AS row FROM {scan}) "
            f"GROUP BY ALL ORDER BY first",
            [self._literal_path],
        ).fetchall()
        for keys, kind, row in shapes:
            if kind != "OBJECT" or len(set(keys)) < len(keys):
                raise UserError(f"{self.place(row)}: expected one JSON object with distinct keys.")
        keys = list(dict.fromkeys(key for shape in shapes for key in shape[0]))
        if not keys:
            raise UserError(f"{self.path} is empty.")
        self.names = [key.strip() for key in keys]
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        texts = [f"texts[{i + 1}]" for i in range(len(keys))]
        self._create(
            f"SELECT {_stripped(texts)} FROM (SELECT json_extract_string(json, ?) AS texts "
            f"FROM {scan})",
            pointers,
            self._literal_path,
        )
        nested = self.one(
            r"SELECT bool_or(regexp_matches(COLUMNS(*), '^[\[{]') AND json_valid(COLUMNS(*))) "
            "FROM cells"
        )
        self.nested = {i for i, is_nested in enumerate(nested) if is_nested}

    def _load_delimited(self) -> None:
        self.layout = layout = find_layout(self.path)
        self.names = layout.header.cells
        raw = [f"raw{i}" for i in range(len(self.names))]
        last_named = max(i for i, name in enumerate(self.names) if name)
        # Padding lets titles through. No cell equals `nullstr`, so NULL marks a short row.
        # OFFSET stands in for `skip`, which miscounts when line endings are mixed.
        query = f"""
            SELECT {_stripped(raw)},
                CASE WHEN raw{last_named} IS NULL THEN error('short row') END AS complete
            FROM (
                FROM read_csv(?, auto_detect = false, header = false, hive_partitioning = false,
                    delim = ?, columns = ?, quote = '"', escape = '"', null_padding = true,
                    parallel = false, nullstr = ?, allow_quoted_nulls = false, strict_mode = ?)
                WHERE regexp_matches(concat({", ".join(raw)}), '[^{_SPACES}]')
                OFFSET {layout.num_titles + 1})
        """
        options = (self._literal_path, layout.delimiter, dict.fromkeys(raw, "VARCHAR"), "\n")
        try:
            self._create(query, *options, True)
        except duckdb.InvalidInputException:
            # Strict mode also refuses mixed line endings, as in a file that two programs wrote to.
            # Lenient mode drops surplus cells silently, so it is safe only once rows are checked.
            expected = layout.count_checked_rows()
            self._create(query, *options, False)
            if self.one("SELECT count(*) FROM cells") != (expected,):
                raise

    def _limit_memory(self, megabytes: int) -> None:
        self._megabytes = min(megabytes, _MEMORY_MB)
        self.database.execute(f"SET memory_limit = '{self._megabytes}MB'")

    def _create(self, query: str, *parameters: object) -> None:
        if self._frugal:
            self._limit_memory(_FRUGAL_MB + len(self.names))
        self.execute(f"CREATE TABLE cells AS {query}", *parameters)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise UserError(f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be read: {error.strerror}.") from None
        except duckdb.Error as error:
            raise UserError(f"{self.path} cannot be read: {_cause(str(error))}") from None


def _stripped(texts: Sequence[str]) -> str:
    # `trim` with a set of characters is slow, and few cells need it.
    return ", ".join(
        f"coalesce(CASE WHEN unicode({text}) BETWEEN 33 AND 126 "
        f"AND unicode(right({text}, 1)) BETWEEN 33 AND 126 THEN {text} "
        f"ELSE trim({text}, '{_SPACES}') END, '') AS c{i}"
        for i, text in enumerate(texts)
    )


def _cause(message: str) -> str:
    """DuckDB's message, without its advice about options that users cannot set."""
    if "Malformed JSON" in message:
        detail = message.partition(", at byte")[2].partition(" in ")[2].partition(".")[0]
        return f"{detail}. JSON Lines needs one whole object on each line, in UTF-8."
    lines = message.partition("Error: ")[2].partition("\nPossible")[0].strip().splitlines()
    return ". ".join(dict.fromkeys(lines[:1] + lines[-1:])) or message
