"""Loads one file into a DuckDB table of text, so that every format is then treated alike.

The table is `cells`. Its columns are c0, c1 and so on, stripped, with '' for an empty cell, and its
`rowid` counts rows from 0 in the file's order. `number_columns` describes the one exception.
"""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import duckdb

from rl_train.errors import UserError
from rl_train.tables import parquet
from rl_train.tables.cell_sql import DURATION_TEXT
from rl_train.tables.cells import name_key
from rl_train.tables.database import Database, check_width
from rl_train.tables.delimited import Layout, find_layout
from rl_train.tables.number_columns import WRONG_GUESS, Cell, NumberColumns, WrongGuess
from rl_train.tables.parts import Part
from rl_train.tables.unpacking import Scratch

_TEXTS = {"BLOB": "coalesce(try(decode({0})), {0}::VARCHAR)", "INTERVAL": DURATION_TEXT}
# A FLOAT is read by its text, so that 0.1 stays 0.1.
_EXACT_TYPES = re.compile(r"DOUBLE|U?(TINYINT|SMALLINT|INTEGER|BIGINT)")
# Every escape is matched, so that an escaped backslash starts no other. Group 1 is half a pair.
_JSON_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w)|.)")


class LoadedFile:
    """The columns of one file, and the means to say where in the file a cell is.

    A file with nothing in it has no names, and makes no table.
    """

    def __init__(
        self,
        part: Part,
        database: Database,
        scratch: Scratch,
        number_columns: NumberColumns,
        export_names: Mapping[str, str],
    ) -> None:
        """A file with every key of `export_names` is a server's, and takes the values as names."""
        self._export_names, self.is_export = export_names, False
        self.renamed: dict[str, str] = {}
        self.part, self.path = part, part.path
        self.one = database.one
        self._database, self._scratch, self._number_columns = database, scratch, number_columns
        self.names: list[str] = []  # '' where the header has no name
        self.nested: set[int] = set()  # columns that hold lists or objects
        self.numbers: set[int] = set()  # columns that were loaded as numbers
        self.durations: set[int] = set()  # columns of counts, with a unit after each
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
                lines = (line for _, line, *_ in self.layout.rows())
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

    def _name(self, names: Sequence[str]) -> None:
        check_width(self.path, len(names))
        keys, new = list(map(name_key, names)), self._export_names
        self.is_export = bool(new) and new.keys() <= set(keys)
        new = {own: new[own] for own in new if self.is_export and name_key(new[own]) not in keys}
        self.renamed = {own: name.strip() for own, name in new.items()}
        self.names = [new.get(key, name).strip() for key, name in zip(keys, names, strict=True)]

    def _load_parquet(self) -> None:
        scan, path = "read_parquet(?, hive_partitioning = false)", self._literal_path
        self._name(parquet.names(self._database, path))
        kinds = [row[1] for row in self._database.rows(f"DESCRIBE FROM {scan}", path)]
        self.nested = {i for i, kind in enumerate(kinds) if re.search(r"\]$|^STRUCT|^MAP", kind)}
        units = parquet.duration_units(self._database, path)
        self.durations, raw, cells = set(units), [f"raw{i}" for i in range(len(kinds))], []
        for i, (name, kind) in enumerate(zip(raw, kinds, strict=True)):
            if i in units:
                cells.append(Cell(f"({name} || ' {units[i]}')"))
            else:
                text = _TEXTS.get(kind, "{0}::VARCHAR").format(name)
                cells.append(
                    Cell(text, f"{name}::DOUBLE" if _EXACT_TYPES.fullmatch(kind) else None)
                )
        self._create(cells, f"{scan} AS file({', '.join(raw)})", path)

    def _load_json_lines(self) -> None:
        scan = "read_ndjson_objects(?, hive_partitioning = false, compression = 'uncompressed')"
        query = (
            f"SELECT json_keys(json) AS keys, json_type(json), min(row) AS first "
            f"FROM (SELECT json, row_number() OVER () - 1 AS row FROM {scan}) "
            f"GROUP BY ALL ORDER BY first"
        )
        try:
            shapes = self._database.rows(query, self._literal_path)
        except duckdb.InvalidInputException:
            if not self._mend_surrogates():
                raise
            shapes = self._database.rows(query, self._literal_path)
        for keys, kind, row in shapes:
            if kind != "OBJECT" or len(set(keys)) < len(keys):
                raise UserError(f"{self.place(row)}: expected one JSON object with distinct keys.")
        keys = list(dict.fromkeys(key for shape in shapes for key in shape[0]))
        if not keys:
            return
        self._name(keys)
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
        self._name(layout.header.cells)
        if layout.delimiter == ";":
            self._number_columns.give_up()
        raw = [f"raw{i}" for i in range(len(self.names))]
        scan = """read_csv(?, auto_detect = false, header = false, hive_partitioning = false,
            delim = ?, columns = ?, quote = '"', escape = '"', new_line = '\\n',
            compression = 'none', parallel = false,
            max_line_size = 8_000_000, buffer_size = 8_000_000)"""
        layout.write_tidy(tidy := self._scratch.new_path())
        options = (self._for_duckdb(tidy), layout.delimiter, dict.fromkeys(raw, "VARCHAR"))
        self._create(list(map(Cell, raw)), scan, *options)
        tidy.unlink()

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
            self._database.rows(f"CREATE OR REPLACE TABLE cells AS {query}", *parameters)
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
