"""The cells of a table's files, joined in one DuckDB table of text.

The table is `cells`, with the columns c0, c1 and so on. Its `rowid` counts rows from 0: one file
after another, until they are sorted. `number_columns` describes the columns n0, n1 and so on.
If there are several files, `part` numbers them.
"""

import os
import re
import reprlib
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from rl_train.errors import UserError, did_you_mean
from rl_train.tables import frames, number_columns
from rl_train.tables.cells import letters_key, name_key
from rl_train.tables.database import Database, check_width
from rl_train.tables.loading import LoadedFile
from rl_train.tables.number_columns import NumberColumns, WrongGuess
from rl_train.tables.parts import find_parts
from rl_train.tables.structure import check_structure, find_row_indexes
from rl_train.tables.unpacking import Scratch

_SPILLING_BYTES = 2**25


class NoRecords(UserError):
    """A table that rightly has no rows: nothing but empty JSON Lines files, or data frames."""


def listed(given: Any) -> list[Any]:
    """A path, a data frame or a list of those, as a list of `Path`s and data frames."""
    found = []
    for each in given if isinstance(given, list | tuple) and given else [given]:
        if isinstance(each, str | os.PathLike):
            if re.match(r"[A-Za-z][\w+.-]+://", str(each)):
                raise UserError(f"{each} is a URL. Download the file and give its local path.")
            each = Path(each).expanduser()
        elif not frames.is_frame(each):
            kinds = "a path, or a pandas, Polars or Arrow table"
            raise UserError(f"A table must be {kinds}, not {reprlib.repr(each)}.")
        found.append(each)
    return found


class CellSource:
    """Columns are matched across files by name. `path` is what messages call the whole."""

    def __init__(
        self,
        paths: Sequence[Any],
        frugal: bool = False,
        name: Path = frames.NAME,
        may_drop_text: Callable[[str], bool] | None = None,
        export_names: Mapping[str, str] | None = None,
    ) -> None:
        """Each of `paths` is a `Path` or a data frame, which messages call `name`.

        The columns whose names pass `may_drop_text` may be loaded as numbers. That is only a matter
        of speed: a query that names the text of such a column has the files read again.
        """
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        self.path = Path(f"{name if frames.is_frame(paths[0]) else paths[0]}{more}")
        self._scratch, self._database = Scratch(), Database(frugal)
        saved = [frames.as_part(p, self._scratch, name) if frames.is_frame(p) else p for p in paths]
        self._parts = find_parts(saved, self._scratch)
        self._orders: list[str] = []
        self._export_names = export_names or {}
        size = sum(part.stamp[0] for part in self._parts)
        if frugal and size >= _SPILLING_BYTES:
            self._database.keep_in(self._scratch.new_path())
        try:
            self._load(NumberColumns(may_drop_text if size >= number_columns.MIN_BYTES else None))
        except WrongGuess:
            self._load(NumberColumns())

    def rows(self, query: str, *parameters: object, as_arrays: bool = False) -> list[Any]:
        if self.numbers and not self._number_columns.keeps_text:
            named = map(int, re.findall(r"\bc(\d+)\b", query))
            if not self.numbers.isdisjoint(named):
                self._load_with_text()
        return self._database.rows(query, *parameters, as_arrays=as_arrays)

    def one(self, query: str, *parameters: object) -> tuple[Any, ...]:
        """The first row of a query's result; empty if there is none."""
        return next(iter(self.rows(query, *parameters)), ())

    def _load_with_text(self) -> None:
        for part in self._parts:
            part.check_unchanged()
        self._number_columns.keeps_text = True
        self._load(self._number_columns)
        orders, self._orders = self._orders, []
        for order in orders:
            self.sort(order)

    def _load(self, numbers: NumberColumns) -> None:
        self.names: list[str] = []  # '' where the header has no name
        self.numbers: set[int] = set()  # columns that were loaded as numbers
        self.nested: set[int] = set()  # columns that hold lists or objects
        self.row_indexes: set[int] = set()  # columns that hold a data frame's index
        self.durations: set[int] = set()  # columns of counts, with a unit after each
        self.files: list[LoadedFile] = []  # those with rows
        self._held: list[Collection[int]] = []  # each file's columns
        self._number_columns, parts = numbers, self._parts
        self._columns: dict[str, int] = {}
        self._origin = "rowid"  # SQL for a row's position before any sorting

        is_whole = len(parts) == 1 and not parts[0].keys
        has_header = False
        for part in parts:
            file = LoadedFile(part, self._database, self._scratch, numbers, self._export_names)
            has_header |= bool(file.names)
            if not file.num_rows:
                continue
            numbers.settle()
            indexes = find_row_indexes(file)
            check_structure(file)
            self.files.append(file)
            if is_whole:
                self.names, self.nested, self.row_indexes = file.names, file.nested, indexes
                self.numbers, self.durations = file.numbers, file.durations
                self._held.append(range(len(file.names)))
            else:
                self._append(file, indexes)
        if not self.files:
            quiet = all(part.format == "json_lines" and not part.stamp[0] for part in parts)
            quiet |= all(part.text for part in parts)
            cause = "has a header but no rows" if has_header else "is empty"
            raise (NoRecords if quiet else UserError)(f"{self.path} {cause}.")
        if not is_whole:
            self._replace_cells_with("joined")
        *self._starts, self.num_rows = accumulate((f.num_rows for f in self.files), initial=0)
        self.exports = [part for part, file in enumerate(self.files) if file.is_export]
        self._check_renamings()

    def _check_renamings(self) -> None:
        """An export's column goes by another name only to join a file that has that name."""
        real = [n for file in self.files for n in file.names if n not in file.renamed.values()]
        keys = set(map(name_key, real))
        for own, name in (pair for file in self.files for pair in file.renamed.items()):
            if name_key(name) not in keys:
                others = [each for each in real if name_key(each) not in self._export_names]
                hint = did_you_mean(name, others) or f" A server's export calls it {own!r}."
                raise UserError(f"{self.path} has no column {name!r}.{hint}")

    @property
    def has_semicolons(self) -> bool:
        return any(file.layout and file.layout.delimiter == ";" for file in self.files)

    def holders(self, column: int) -> list[int]:
        """The numbers of the files that have the column."""
        return [part for part, columns in enumerate(self._held) if column in columns]

    def among(self, parts: Collection[int]) -> str:
        """SQL for whether a row is from one of these files."""
        if 0 < len(parts) < len(self.files):
            return f"(part IN ({', '.join(map(str, parts))}))"
        return str(bool(parts))

    def file_without(self, column: int) -> LoadedFile | None:
        """A file whose header lacks the column. In JSON Lines that is just a missing value."""
        pairs = zip(self.files, self._held, strict=True)
        lacking = (file for file, columns in pairs if column not in columns)
        return next((file for file in lacking if file.part.format != "json_lines"), None)

    def place(self, row: int, column: int | None = None) -> str:
        """The start of a message about a row or cell."""
        (origin,) = self.one(f"SELECT {self._origin} FROM cells WHERE rowid = {row}")
        number = bisect_right(self._starts, origin) - 1
        where = self.files[number].place(origin - self._starts[number])
        return where if column is None else f"{where}, column {self.names[column]!r}"

    def sort(self, order: str) -> None:
        """Sorts the rows by the terms of an ORDER BY clause."""
        origin = ", rowid AS origin" if self._origin == "rowid" else ""
        self.rows(f"CREATE TABLE sorted AS SELECT *{origin} FROM cells ORDER BY {order}")
        self._replace_cells_with("sorted")
        self._origin = "origin"
        self._orders.append(order)

    def put_first(self, counts: Sequence[int]) -> None:
        """Moves the first `counts[i]` rows of each file to the top. The rest keep their order."""
        spans = [(start, start + n) for start, n in zip(self._starts, counts, strict=True) if n]
        in_place = self._origin == "rowid" and spans and spans[-1][1] == sum(counts)
        if spans and not in_place and sum(counts) < self.num_rows:
            self.rows(
                "CREATE OR REPLACE TABLE leading_rows AS "
                "SELECT unnest(range(span[1], span[2])) AS n FROM (SELECT unnest(?) AS span)",
                [list(span) for span in spans],
            )
            self.sort(f"cells.{self._origin} NOT IN (FROM leading_rows), cells.rowid")

    def _append(self, file: LoadedFile, indexes: set[int]) -> None:
        columns = {i: self._column(name) for i, name in enumerate(file.names) if name}
        if len(set(columns.values())) < len(columns):
            raise UserError(f"{file.path} has two columns whose names differ only in spacing.")
        values = {"part": str(len(self._held))}
        values |= {f"c{columns[i]}": f"c{i}" for i in file.texts if i in columns}
        values |= {f"n{columns[i]}": f"n{i}" for i in file.numbers}
        self.nested |= {self._column(file.names[i]) for i in file.nested if file.names[i]}
        self.durations |= {columns[i] for i in file.durations & columns.keys()}
        self.row_indexes |= {self._column(file.names[i]) for i in indexes}
        keys = {self._column(name): value for name, value in file.part.keys.items()}
        keys = {column: value for column, value in keys.items() if column not in columns.values()}
        self._held.append({*columns.values(), *keys})
        if self.numbers & keys.keys():
            raise WrongGuess
        targets = ", ".join([*values, *(f"c{column}" for column in keys)])
        selected = ", ".join([*values.values(), *"?" * len(keys)])
        texts = (value.encode(errors="replace").decode() for value in keys.values())
        query = f"INSERT INTO joined ({targets}) SELECT {selected} FROM cells"
        self._database.rows(query, *texts)

    def _column(self, name: str) -> int:
        """The joined table's column of this name, which is added if it is new."""
        own = (each for each in self._export_names if letters_key(each) == letters_key(name))
        if (key := next(own, name_key(name))) not in self._columns:
            check_width(self.path, len(self.names) + 1)
            self._columns[key] = column = len(self.names)
            new = [f"c{column} VARCHAR DEFAULT ''"]
            if key in self._number_columns.keys:
                self.numbers.add(column)
                new = [f"n{column} DOUBLE", *new * self._number_columns.keeps_text]
            if not column:
                self._database.rows("CREATE OR REPLACE TABLE joined (part INTEGER)")
            for each in new:
                self._database.rows(f"ALTER TABLE joined ADD {each}")
            self.names.append(name)
        return self._columns[key]

    def _replace_cells_with(self, table: str) -> None:
        self.rows("DROP TABLE cells")
        self.rows(f"ALTER TABLE {table} RENAME TO cells")
