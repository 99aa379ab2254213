"""Loads one file into a DuckDB table of text, so that every format is then treated alike.

The table is `cells`. Its columns are c0, c1 and so on, stripped, with '' for an empty cell, and its
`rowid` counts rows from 0 in the file's order. `number_columns` describes the one exception.
"""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import duckdb

from rl_train.errors import UserError
from rl_train.tables.cell_sql import SPACES
from rl_train.tables.database import Database
from rl_train.tables.delimited import Layout, find_layout
from rl_train.tables.number_columns import WRONG_GUESS, Cell, NumberColumns, WrongGuess
from rl_train.tables.parts import Part
from rl_train.tables.unpacking import Scratch

# A FLOAT is read by its text, so that 0.1 stays 0.1.
_EXACT_TYPES = re.compile(r"DOUBLE|U?(TINYINT|SMALLINT|INTEGER|BIGINT)")
# Every escape is matched, so that an escaped backslash starts no other. Group 1 is half a pair.
_JSON_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w)|.)")


class LoadedFile:
    """The columns of one file, and the means to say where in the file a cell is.

    A file with nothing in it has no names, and makes no table.
    """

    def __init__(
        self, part: Part, database: Database, scratch: Scratch, number_columns: NumberColumns
    ) -> None:
        self.part, self.path = part, part.path
        self.one = database.one
        self._database, self._scratch, self._number_columns = database, scratch, number_columns
        self.names: list[str] = []  # '' where the header has no name
        self.nested: set[int] = set()  # columns that hold lists or objects
        self.numbers: set[int] = set()  # columns that were loaded as numbers
        self.layout: Layout | None = None
        self.num_rows = 0
        with self._explaining_errors():
            self._literal_path = self._for_duckdb(part.file)
            if not part.file.stat().st_size:
                return
            if part.format == "parquet":
                self._load_parquet()
            elif part.format == "json_lines":
                self._load_json_lines()
            else:
                self._load_delimited()
        if self.names:
            (self.num_rows,) = self.one("SELECT count(*) FROM cells")

    @property
    def texts(self) -> list[int]:
        """The columns that were loaded as text."""
        keeps_text = self._number_columns.keeps_text
        return [i for i in range(len(self.names)) if keeps_text or i not in self.numbers]

    def place(self, row: int, column: int | None = None) -> str:
        """The start of a message about a row or cell. Reads the file again to count its lines."""
        lines: Iterator[int] = iter(())
        with self._explaining_errors(), self.part.file.open("rb") as file:
            if self.layout:
                lines = (record.line for record in self.layout.rows())
            elif self.part.format == "json_lines":
                lines = (number for number, text in enumerate(file, 1) if text.strip())
            line = next(islice(lines, row, None), None)
        where = f"{self.path}, line {line}" if line else f"{self.path}, row {row + 1}"
        return where if column is None else f"{where}, column {self.names[column]!r}"

    def _for_duckdb(self, file: Path) -> str:
        """DuckDB takes a pattern in UTF-8, whatever the encoding of the system's file names."""
        if not str(file := file.absolute()).isascii():
            (link := self._scratch.new_path()).symlink_to(file)
            file = link
        return glob.escape(str(file))

    def _load_parquet(self) -> None:
        scan = "read_parquet(?, hive_partitioning = false)"
        schema = self._database.execute(f"DESCRIBE FROM {scan}", self._literal_path).fetchall()
        self.names = [name.strip() for name, *_ in schema]
        self.nested = {i for i, row in enumerate(schema) if re.search(r"\]$|^STRUCT|^MAP", row[1])}
        raw = [f"raw{i}" for i in range(len(schema))]
        cells = [
            Cell(f"{name}::VARCHAR", f"{name}::DOUBLE" if _EXACT_TYPES.fullmatch(row[1]) else None)
            for name, row in zip(raw, schema, strict=True)
        ]
        self._create(cells, f"{scan} AS file({', '.join(raw)})", self._literal_path)

    def _load_json_lines(self) -> None:
        scan = "read_ndjson_objects(?, hive_partitioning = false, compression = 'uncompressed')"
        query = (
            f"SELECT json_keys(json) AS keys, json_type(json), min(row) AS first "
            f"FROM (SELECT json, row_number() OVER () - 1 AS row FROM {scan}) "
            f"GROUP BY ALL ORDER BY first"
        )
        try:
            shapes = self._database.execute(query, self._literal_path).fetchall()
        except duckdb.InvalidInputException:
            if not self._mend_surrogates():
                raise
            shapes = self._database.execute(query, self._literal_path).fetchall()
        for keys, kind, row in shapes:
            if kind != "OBJECT" or len(set(keys)) < len(keys):
                raise UserError(f"{self.place(row)}: expected one JSON object with distinct keys.")
        keys = list(dict.fromkeys(key for shape in shapes for key in shape[0]))
        if not keys:
            return
        self.names = [key.strip() for key in keys]
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        cells = [Cell(f"texts[{i + 1}]") for i in range(len(keys))]
        texts = f"(SELECT json_extract_string(json, ?) AS texts FROM {scan})"
        self._create(cells, texts, pointers, self._literal_path)
        tests = [
            rf"bool_or(regexp_matches(c{i}, '^[\[{{]') AND json_valid(c{i}))" for i in self.texts
        ]
        nested = self.one(f"SELECT {', '.join(tests)} FROM cells") if tests else ()
        # As text, the string "[]" cannot be told from a list.
        query = f"SELECT 1 FROM {scan} WHERE json_type(json, ?) IN ('ARRAY', 'OBJECT') LIMIT 1"
        self.nested = {
            i
            for i, seems_nested in zip(self.texts, nested, strict=True)
            if seems_nested and self.one(query, self._literal_path, pointers[i])
        }

    def _load_delimited(self) -> None:
        self.layout = layout = find_layout(self.path, self.part.file)
        if layout is None:
            return
        self.names = list(layout.header.cells)
        if layout.delimiter == ";":
            self._number_columns.give_up()
        raw = [f"raw{i}" for i in range(len(self.names))]
        last_named = max(i for i, name in enumerate(self.names) if name)
        # Padding lets titles through. No cell equals `nullstr`, so NULL marks a short row.
        # OFFSET stands in for `skip`, which miscounts when line endings are mixed.
        scan = f"""(
            FROM (
                FROM read_csv(?, auto_detect = false, header = false, hive_partitioning = false,
                    delim = ?, columns = ?, quote = '"', escape = '"', null_padding = true,
                    compression = 'none', parallel = false,
                    nullstr = ?, allow_quoted_nulls = false, strict_mode = ?)
                WHERE CASE WHEN unicode(raw0) BETWEEN 33 AND 126 THEN true
                    ELSE regexp_matches(concat({", ".join(raw)}), '[^{SPACES}]') END
                OFFSET {layout.num_titles + 1})
            WHERE CASE WHEN raw{last_named} IS NULL THEN error('short row') ELSE true END
        )"""
        cells = list(map(Cell, raw))
        options = (self._literal_path, layout.delimiter, dict.fromkeys(raw, "VARCHAR"), "\n")
        try:
            self._create(cells, scan, *options, True)
        except duckdb.InvalidInputException:
            # Strict mode also refuses mixed line endings, as in a file that two programs wrote to.
            # Lenient mode drops surplus cells silently, so it is safe only once rows are checked.
            expected = layout.count_checked_rows()
            self._create(cells, scan, *options, False)
            if self.one("SELECT count(*) FROM cells") != (expected,):
                raise

    def _mend_surrogates(self) -> bool:
        """Whether a string held half an emoji, which JSON allows and DuckDB refuses."""
        mended, changed = self._scratch.new_path(), False
        with self.part.file.open("rb") as file, mended.open("wb") as target:
            while line := file.readline(2**25):
                whole = _JSON_ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], line)
                changed |= whole != line
                target.write(whole)
        self._literal_path = self._for_duckdb(mended)
        return changed

    def _create(self, cells: Sequence[Cell], scan: str, *parameters: object) -> None:
        self._database.make_room(len(self.names))
        self.numbers = self._number_columns.choose(
            self.names, cells, scan, lambda query: self.one(query, *parameters)
        )
        query = self._number_columns.query(cells, self.numbers, scan)
        try:
            self._database.execute(f"CREATE OR REPLACE TABLE cells AS {query}", *parameters)
        except duckdb.InvalidInputException as error:
            if WRONG_GUESS in str(error):
                raise WrongGuess from None
            raise

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise UserError(
                f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8', or, if it is compressed, "
                "end its name in .gz, .bz2, .xz, .zst or .zip."
            ) from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be read: {error.strerror}.") from None
        except duckdb.Error as error:
            raise UserError(f"{self.path} cannot be read: {_cause(str(error))}") from None


def _cause(message: str) -> str:
    """DuckDB's message, without its advice about options that users cannot set."""
    if "Malformed JSON" in message:
        detail = message.partition(", at byte")[2].partition(" in ")[2].partition(".")[0]
        return f"{detail}. JSON Lines needs one whole object on each line, in UTF-8."
    lines = message.partition("Error: ")[2].partition("\nPossible")[0].strip().splitlines()
    return ". ".join(dict.fromkeys(lines[:1] + lines[-1:])) or message
