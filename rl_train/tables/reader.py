"""CSV, TSV, Parquet or JSON Lines files, or data frames, as labels, numbers and features."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.errors import UserError, did_you_mean
from rl_train.runtime import memory
from rl_train.tables import cells, fitting, frames, time_order, times_and_tags
from rl_train.tables.cell_sql import is_gap, plain_number
from rl_train.tables.clock import ClockColumn
from rl_train.tables.encoder import Column, Encoder, NumberColumn
from rl_train.tables.numeric import (
    has_words,
    holds_numbers,
    number_expression,
    percent_expression,
    truth_expression,
)
from rl_train.tables.parts import Part
from rl_train.tables.source import CellSource, listed
from rl_train.tables.structure import check_has_header, may_be_index
from rl_train.tables.times import DURATION, seconds
from rl_train.tables.tokens import MAX_CHARACTERS
from rl_train.tables.wide import LIST, WideColumn

_BATCH_CELLS = 2**21
_COLUMNS_PER_QUERY = 16  # DuckDB holds over 1 MB for each column of a query, however short

_ALL_ROWS = slice(None)

Paths = Any
"""A path, a pandas, Polars or Arrow table, or a list of those."""
_BATCH_ROWS = 65_536
# `cells.category` leaves such text as it is, unless it is one of the words.
_PLAIN = r"[!-\-/-~]+"
# Of two numbers or more. A data frame's lists are themselves the one text of a list.
_LIST = re.compile(r"(\['?)?[\[(]\s*[-+]?\.?\d[\d.eE+-]*[,\s]\s*[-+]?\.?\d")
_WORDS = ("true", "false", "?", "<na>")


class Table:
    """Files or folders as they were when opened. A method that takes `rows` reads just that slice.

    A `frugal` table keeps little of them in memory, and the rest on disk. A data frame's index is
    not among the `columns`, but can be asked for by name.
    """

    def __init__(
        self,
        path: Paths,
        frugal: bool = False,
        frame_name: Path = frames.NAME,
        wants_text: Callable[[str], bool] = lambda name: True,
        export_names: Mapping[str, str] | None = None,
    ) -> None:
        """`frame_name` is what messages call a data frame.

        A column of numbers is read far sooner if `wants_text` is false for its name. A part
        that has every key of `export_names` is a server's export, and takes the values as names.
        """

        def may_drop_text(name: str) -> bool:
            return not (wants_text(name) or may_be_index(name) or time_order.may_count_time(name))

        self._source = source = CellSource(
            listed(path), frugal, frame_name, may_drop_text, export_names
        )
        self.path, self.num_rows = source.path, source.num_rows
        self.parts: list[tuple[Part, int]] = [(file.part, file.num_rows) for file in source.files]
        """Each file, with its number of rows."""
        self.columns = [n for i, n in enumerate(source.names) if n and i not in source.row_indexes]
        self._by_key = {cells.name_key(name): name for name in source.names if name}
        self.has_exports = bool(source.exports)
        self._indexes: dict[str, int] = {}
        self._lists: set[int] = set()
        self._fills: dict[int, str] = {}
        self._number_expressions: dict[int, str] = {}
        self._special_readings: dict[int, str | None] = {}
        self._holds_numbers = functools.cache(functools.partial(holds_numbers, self._source))

    @property
    def plain_columns(self) -> list[str]:
        """Those that hold no lists or objects, with any index that has a name."""
        return [n for i, n in enumerate(self._source.names) if n and i not in self._source.nested]

    def has(self, name: str) -> bool:
        return cells.name_key(name) in self._by_key

    def is_exported(self, column: str) -> bool:
        """Whether any of a server's exports has it."""
        holders = self._source.holders(self._source.names.index(self.find(column)))
        return not set(holders).isdisjoint(self._source.exports)

    def make_optional(self, column: str, fill: str = "") -> None:
        """Lets parts lack it. Their text is then `fill`, their id '' and their chance NaN."""
        self._fills[self._source.names.index(self.find(column))] = fill

    def holds_numbers(self, column: str) -> bool:
        return self._holds_numbers(self._index(column))

    def holds_plain_text(self, column: str) -> bool:
        """Whether it holds neither numbers, dates, durations nor tags."""
        index = self._index(column)
        return not (self._holds_numbers(index) or times_and_tags.fit(self._source, index))

    def holds_lists(self, column: str) -> bool:
        """Whether most of its first values are lists of numbers. It can then be read as text."""
        index = self._source.names.index(self.find(column))
        if index in self._source.numbers:
            return False
        first = self._first_values(index)
        found = 2 * sum(bool(_LIST.match(text)) for text in first) > len(first)
        if found and index in self._source.nested:
            self._lists.add(index)
        return found

    def first_values(self, column: str) -> list[str]:
        """The beginnings of a few hundred cells that are not gaps."""
        return self._first_values(self._index(column))

    def holds_whole_numbers(self, column: str, different: int) -> bool:
        """Whether it holds nothing else, and more than so many different ones."""
        index = self._index(column)
        if index in self._source.numbers:
            value, where = f"n{index}", f"n{index} IS NOT NULL"
        else:
            value, where = plain_number(f"c{index}"), f"NOT {is_gap(f'c{index}')}"
        query = (
            f"SELECT bool_and(coalesce(x = floor(x), false)), count(DISTINCT x) "
            f"FROM (SELECT {value} AS x FROM cells WHERE {where})"
        )
        are_whole, count = self._source.one(query)
        return bool(are_whole) and count > different

    def find(self, name: str) -> str:
        """The column that `name` means, ignoring case and surrounding spaces."""
        if found := self._by_key.get(cells.name_key(name)):
            return found
        check_has_header(self._source.files[0])
        shown = ", ".join(repr(each[:40]) for each in self.columns[:8])
        more = ", ..." if len(self.columns) > 8 else "."
        layout = self._source.files[0].layout
        header = f"The header on line {layout.header.line} has" if layout else "It has"
        hint = did_you_mean(name.strip(), self.columns) or f" {header} {shown}{more}"
        raise UserError(f"{self.path} has no column {name!r}.{hint}")

    def place(self, row: int, column: str | None = None) -> str:
        """'file, line N, column C' for the row at index `row`, to start a message with."""
        return self._source.place(row, None if column is None else self._index(column))

    def refusal(self, row: int, column: str, cause: str) -> UserError:
        """An error that gives a cell's place and text, and goes on with `cause`."""
        (text,) = self.texts(column, slice(row, row + 1))
        return UserError(f"{self.place(row, column)}: {text[:60]!r} {cause}")

    def labels(
        self, column: str, rows: slice = _ALL_ROWS, known: Container[str] = ()
    ) -> np.ndarray:
        """A column of labels or arms as strings. A missing one is refused.

        Among numbers, a word such as `n/a` is a missing label, unless it is in `known`.
        """
        names, places = self.coded_labels(column, rows, known)
        return np.array(names, dtype=str)[places]

    def coded_labels(
        self, column: str, rows: slice = _ALL_ROWS, known: Container[str] = ()
    ) -> tuple[list[str], np.ndarray]:
        """As `labels`: one for each different text, and each row's place among those."""
        texts, places = cells.distinct(self.texts(column, rows))
        names = list(map(cells.category, texts))
        for place, (text, name) in enumerate(zip(texts, names, strict=True)):
            if text.lower() in cells.GAP_WORDS and text not in known:
                is_empty = name in (cells.MISSING, "<NA>")
                if is_empty or self.holds_numbers(column):
                    row = range(self.num_rows)[rows][int((places == place).argmax())]
                    why = f" Among numbers, {text!r} is read as a gap." * (not is_empty)
                    raise UserError(f"{self._missing(row, column)}{why}")
        return names, places

    def check_spellings(self, column: str, advice: str = "") -> None:
        """Refuses labels that differ only in case or a final full stop."""
        fitting.check_spellings(self._source, self._index(column), advice)

    def sort_by_time(self, column: str) -> None:
        time_order.sort_by(self._source, self._index(column))

    def times(self, column: str) -> list[np.ndarray]:
        """As numbers, with dates and durations in seconds: an array for each way to read them."""
        if self.holds_numbers(column):
            return [self.numbers(column)]
        if seconds(self.texts(column, slice(1))[0], DURATION) is not None:
            texts, places = cells.distinct(self.texts(column))
            if None not in (found := [seconds(text, DURATION) for text in texts]):
                return [np.array(found)[places]]
        return self._fetch(time_order.in_seconds(self._source, self._index(column)), _ALL_ROWS)

    def sort_by_likely_time(
        self, excluded: Iterable[str], may_move: bool = True
    ) -> time_order.Order:
        names = set(self._by_key.values()) - set(excluded)
        indexes = [i for i, name in enumerate(self._source.names) if name in names]
        return time_order.sort_by_likely(self._source, indexes, may_move)

    def put_first(self, counts: Sequence[int]) -> None:
        """Moves the first `counts[i]` rows of each part to the top. The rest keep their order."""
        self._source.put_first(counts)

    def ids(self, column: str, rows: slice = _ALL_ROWS) -> list[str]:
        """A column in which nearly every value differs, as strings. A missing one is refused."""
        ids = [cells.category(text) for text in self.texts(column, rows)]
        ids = [cells.MISSING if each == "<NA>" else each for each in ids]
        if cells.MISSING in ids:
            self._refuse_gaps(np.array([not each for each in ids]), column, rows)
        return ids

    def sorted_ids(self, column: str, start: int) -> Iterator[tuple[np.ndarray, list[str]]] | None:
        """Batches of rows and their ids, by id and then by row. None if some id needs `ids`.

        The rows of a part that has no ids are left out.
        """
        index = self._index(column)
        source, where = self._source, self._required(index)
        return (
            _sorted_ids(source, index, start, where)
            if _are_plain_ids(source, index, where)
            else None
        )

    def texts(self, column: str, rows: slice = _ALL_ROWS) -> list[str]:
        """A column's cells as they were written, less surrounding spaces."""
        text = f"c{(index := self._index(column))}"
        if fill := self._fills.get(index):
            text = f"CASE WHEN {self._required(index)} THEN {text} ELSE '{fill}' END"
        return self._fetch([text], rows)[0].tolist()

    def count_distinct(self, column: str) -> int:
        return self._source.one(f"SELECT count(DISTINCT c{self._index(column)}) FROM cells")[0]

    def counts(self, column: str, once_for: str | None = None) -> Counter[str]:
        """How many rows have each text. Rows that share a value of `once_for` count as one."""
        rows = "*"
        if once_for:
            rows = f"DISTINCT coalesce(nullif(c{self._index(once_for)}, ''), rowid::VARCHAR)"
        text = f"c{self._index(column)}"
        query = f"SELECT {text}, count({rows}) FROM cells GROUP BY {text} ORDER BY min(rowid)"
        return Counter(dict(self._source.rows(query)))

    def has_words(self, column: str) -> bool:
        """Whether any cell is neither a plain number nor a gap."""
        return has_words(self._source, self._index(column), "true")

    def has_exported_words(self, column: str) -> bool:
        """Whether any cell of a server's exports is neither a plain number nor a gap."""
        where = self._source.among(self._source.exports)
        return has_words(self._source, self._index(column), where)

    def count_gaps(self, column: str) -> int:
        """In a column of numbers."""
        numbers = self._numbers(self._index(column))
        return self._source.one(f"SELECT count(*) - count({numbers}) FROM cells")[0]

    def numbers(self, column: str, rows: slice = _ALL_ROWS, allow_gaps: bool = False) -> np.ndarray:
        """A column of rewards or the like as float64, unscaled. A gap is refused, or else NaN.

        A column of `true` and `false`, or `yes` and `no`, reads as 1 and 0.
        """
        index = self._index(column)
        if index not in self._special_readings:
            self._special_readings[index] = truth_expression(self._source, index)
        (values,) = self._fetch([self._special_readings[index] or self._numbers(index)], rows)
        self._refuse_gaps(np.isnan(values) & (not allow_gaps), column, rows)
        return values

    def chances(self, column: str, rows: slice = _ALL_ROWS) -> np.ndarray:
        """As `numbers`, but a column written like `85%` throughout reads as 0.85."""
        index = self._index(column)
        if index not in self._special_readings and (
            percent := percent_expression(self._source, index)
        ):
            self._special_readings[index] = percent
        return self.numbers(column, rows)

    def fit_encoder(
        self, columns: Iterable[str], categorical: Iterable[str] = (), lenient: bool = False
    ) -> Encoder:
        """Fits on `columns`. Those in `categorical` are plain categories, whatever they hold.

        With `lenient`, so are dates and tags that cannot be read as such.
        """
        forced = {self._index(name) for name in categorical}
        indexes = dict.fromkeys(self._index(name) for name in columns)
        if not indexes:
            raise UserError(f"{self.path} has no feature columns.")
        return Encoder([self._fit(index, index in forced, lenient) for index in indexes])

    def encode(
        self, encoder: Encoder, rows: slice = _ALL_ROWS, unseen: Counter[str] | None = None
    ) -> np.ndarray:
        """Features of shape [rows, encoder.width]. Unseen categories are counted in `unseen`."""
        start, stop, _ = rows.indices(self.num_rows)
        count = max(stop - start, 0)
        if not encoder.width:
            return np.empty((count, 0))
        self._check_memory(count, encoder)
        if count <= (size := max(1, _BATCH_CELLS // encoder.row_size)):
            return encoder.encode(self.values(encoder, rows), unseen)
        features = np.empty((count, encoder.width))
        for first in range(0, count, size):
            batch = self.values(encoder, slice(start + first, min(start + first + size, stop)))
            features[first : first + size] = encoder.encode(batch, unseen)
        return features

    def values(self, encoder: Encoder, rows: slice = _ALL_ROWS) -> dict[str, np.ndarray]:
        """The raw values of each of the encoder's columns."""
        values = self._fetch([self._expression(column) for column in encoder.columns], rows)
        return dict(zip((column.name for column in encoder.columns), values, strict=True))

    def batches(self, size: int = 65_536) -> Iterator[slice]:
        """Consecutive values for `rows` that cover the table, to read it in bounded memory."""
        for start in range(0, self.num_rows, size):
            yield slice(start, min(start + size, self.num_rows))

    def _index(self, name: str) -> int:
        if name in self._indexes:
            return self._indexes[name]
        index = self._source.names.index(self.find(name))
        if index not in self._fills and (file := self._source.file_without(index)):
            check_has_header(file)
            for other in self._source.files:
                if self._source.names[index] in other.names:
                    check_has_header(other)
            raise UserError(
                f"{file.path} has no column {name!r}, and another file of the table has. Give them "
                f"the same columns, or leave it out."
            )
        if index in self._source.nested - self._lists:
            raise UserError(
                f"{self.path}, column {name!r}: it holds lists or objects. Give each value a "
                f"column of its own, or write tags like a|b."
            )
        self._indexes[name] = index
        return index

    def _first_values(self, index: int) -> list[str]:
        bare = f"trim(c{index}, '[]'' ')"
        query = f"SELECT left(c{index}, 200) FROM cells WHERE NOT {is_gap(bare)} LIMIT 300"
        return [text for (text,) in self._source.rows(query)]

    def _required(self, index: int) -> str:
        """SQL for whether a row must have the column."""
        return self._source.among(self._source.holders(index)) if index in self._fills else "true"

    def _refuse_gaps(self, gaps: np.ndarray, column: str, rows: slice) -> None:
        if gaps.any():
            (required,) = self._fetch([self._required(self._index(column))], rows)
            for row in np.flatnonzero(gaps & required)[:1]:
                raise self._missing(range(self.num_rows)[rows][row], column)

    def _missing(self, row: int, column: str) -> UserError:
        return UserError(
            f"{self.place(row, column)}: the value is missing. Fill it in, or remove the row if "
            f"it holds units, totals or a note."
        )

    def _numbers(self, index: int, advice: str = "") -> str:
        if index not in self._number_expressions:
            self._number_expressions[index] = number_expression(self._source, index, advice)
        return self._number_expressions[index]

    def _expression(self, column: Column) -> str:
        if isinstance(column, ClockColumn) and not self.has(column.name):
            return "''"
        if isinstance(column, WideColumn) and column.kind == LIST:
            self._lists.add(self._source.names.index(self.find(column.name)))
        index = self._index(column.name)
        if isinstance(column, WideColumn) and column.kind != LIST:
            return f"left(c{index}, {MAX_CHARACTERS})"
        is_number = isinstance(column, NumberColumn) and not column.unit
        return self._numbers(index) if is_number else f"c{index}"

    def _fetch(self, expressions: list[str], rows: slice) -> list[np.ndarray]:
        start, stop, step = rows.indices(self.num_rows)
        if step != 1:
            raise ValueError(f"rows must be consecutive, not {rows}.")
        arrays: list[Any] = []
        for first in range(0, len(expressions), _COLUMNS_PER_QUERY):
            group = expressions[first : first + _COLUMNS_PER_QUERY]
            selected = ", ".join(f"{each} AS value{i}" for i, each in enumerate(group))
            query = f"SELECT {selected} FROM cells WHERE rowid >= {start} AND rowid < {stop}"
            arrays += self._source.rows(query, as_arrays=True)
        return [np.ma.filled(array, np.nan) for array in arrays]

    def _fit(self, index: int, categorical: bool, lenient: bool) -> Column:
        with contextlib.suppress(*[UserError] * lenient):
            if not categorical and (column := times_and_tags.fit(self._source, index)):
                return column
        if categorical or not holds_numbers(self._source, index):
            return fitting.category_column(self._source, index, is_declared=categorical)
        value = self._numbers(index, " If the column holds categories, list it as categorical.")
        return fitting.number_column(self._source, index, value)

    def _check_memory(self, count: int, encoder: Encoder) -> None:
        needed, available = 8 * count * encoder.width, memory.available()
        if needed > available:
            widest = max(encoder.columns, key=lambda column: len(column.feature_names))
            raise UserError(
                f"{self.path}: {count:,} rows of {encoder.width:,} features need "
                f"{needed / 1e9:.1f} GB, and {available / 1e9:.1f} GB is available. Use fewer "
                f"rows or columns; {widest.name!r} makes {len(widest.feature_names):,} features."
            )


def _are_plain_ids(source: CellSource, column: int, where: str) -> bool:
    """Whether no id is missing, and none has a second spelling, as `12.0` has."""
    text = f"c{column}"
    is_word = f"strlen({text}) <= 5 AND lower({text}) IN {_WORDS!r}"
    is_odd = f"NOT regexp_full_match({text}, ?) OR ({is_word})"
    return not source.one(f"SELECT 1 FROM cells WHERE {where} AND ({is_odd}) LIMIT 1", _PLAIN)


def _sorted_ids(
    source: CellSource, column: int, start: int, where: str
) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Batches of rows from `start` on, with their texts, sorted by text and then by row."""
    ((count,),) = source.rows(
        f"CREATE OR REPLACE TABLE ids AS SELECT rowid AS row, c{column} AS id FROM cells "
        f"WHERE rowid >= {start} AND {where} ORDER BY id, row"
    )
    for first in range(0, count, _BATCH_ROWS):
        query = f"FROM ids WHERE rowid >= {first} AND rowid < {first + _BATCH_ROWS}"
        rows, ids = source.rows(query, as_arrays=True)
        yield np.asarray(rows), ids.tolist()
    source.rows("DROP TABLE ids")
