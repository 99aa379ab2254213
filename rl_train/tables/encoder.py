"""Turns raw values into features. Needs NumPy alone, so that it can run where a policy serves."""

import enum
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from rl_train.errors import UserError, did_you_mean
from rl_train.tables import cells, times, wide
from rl_train.tables.clock import ClockColumn
from rl_train.tables.wide import WideColumn

FORMAT_VERSION = 2
"""Version 1 is the same without `unit` and `bounds`."""

_PANDAS_GAPS = ("<NA>", "NaT")


@dataclass(frozen=True)
class NumberColumn:
    """A standardised number, then a missing-indicator if the fitted data had gaps."""

    name: str
    mean: float
    deviation: float  # 0 for a constant column, which always encodes as 0
    has_gaps: bool
    unit: str = ""
    """One of `times`, for durations or dates. The number is then in seconds."""
    bounds: tuple[float, float] | None = None
    """For dates, which later requests lie beyond: a trend is not carried past the fitted ones."""

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.has_gaps else [self.name]

    def parse(self, value: object, row: int | None = None) -> float:
        try:
            number = cells.number(value, self.unit)
        except (TypeError, ValueError, OverflowError):
            number = self._as_count(value)
        if math.isinf(number):
            place = "Column" if row is None else f"Row {row + 1}, column"
            kinds = {"": "finite number", times.DURATION: "duration, like 90 seconds"}
            kind = kinds.get(self.unit, "date, like 2026-01-31")
            raise UserError(f"{place} {self.name!r}: {str(value)[:60]!r} is not a {kind}.")
        return number

    def _as_count(self, value: object) -> float:
        """A date, where the table counted seconds since 1970 or parts of them. Else infinite."""
        seconds = times.seconds(str(cells.plain(value)), times.DATE)
        if seconds is None or not self.bounds or self.mean < 1e8:
            return math.inf
        return float(seconds * 1000 ** round(math.log(self.mean / 1e9, 1000)))

    def spelling(self, value: object) -> float | str | None:
        if math.isnan(number := self.parse(value)):
            return None
        if self.unit == times.DURATION:
            return f"{number:f} seconds"
        return f"{np.datetime64(round(number * 1e6), 'us')}Z" if self.unit else number

    def write(self, values: Any, out: np.ndarray) -> None:
        """Fills `out`, zeros of shape [rows, features of this column]."""
        if self.unit:
            values, places = _distinct(values)
            numbers = np.array(list(map(self.parse, values)))[places]
        elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            numbers = values.astype(np.float64, copy=False)
            for row in np.flatnonzero(np.isinf(numbers)):
                self.parse(numbers[row], int(row))
        else:
            numbers = np.array([self.parse(value, row) for row, value in enumerate(values)])
        gaps = np.isnan(numbers)
        if self.bounds:
            numbers = numbers.clip(*self.bounds)
        if self.deviation:
            out[:, 0] = np.where(gaps, 0.0, (numbers - self.mean) / self.deviation)
        if self.has_gaps:
            out[:, 1] = gaps


@dataclass(frozen=True)
class CategoryColumn:
    """A feature for each of `categories`, where the empty string stands for a missing value.

    `a|b` has both the tags `a` and `b`, unless such values were fitted whole.
    """

    name: str
    categories: tuple[str, ...]

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={c}" if c else f"{self.name} is missing" for c in self.categories]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {category: position for position, category in enumerate(self.categories)}

    @cached_property
    def _by_meaning(self) -> dict[object, str]:
        found = {cells.meaning(category): category for category in sorted(self.categories)[::-1]}
        return {key: category for key, category in found.items() if key is not None}

    @cached_property
    def has_tags(self) -> bool:
        return not any(cells.TAG_MARK in category for category in self.categories)

    def spelling(self, value: object) -> str:
        """The category that the value stands for, as it was fitted if it was."""
        if type(value) is str and value in self.positions:
            return value
        if isinstance(value, (list, tuple, set)):
            value = cells.TAG_MARK.join(map(self.spelling, value))
        plain = cells.plain(value)
        # A table may have held such a value as Python prints it, like `Plan.PRO`.
        printed = None if plain is value else str(value)
        if printed in self.positions and (isinstance(value, enum.Enum) or printed in _PANDAS_GAPS):
            return str(value)
        if (text := cells.category(plain)) in self.positions:
            return text
        text = cells.MISSING if text in cells.PRINTED_GAPS else text
        return self._by_meaning.get(cells.meaning(text, isinstance(plain, str)), text)

    def tags(self, value: object) -> list[str]:
        """The spelling of each category that the value has, fitted or not."""
        text = self.spelling(value)
        if cells.TAG_MARK not in text or not self.has_tags:
            return [text]
        parts = filter(str.strip, text.split(cells.TAG_MARK))
        return list(dict.fromkeys(map(self.spelling, parts))) or [self.spelling(None)]

    def unseen(self, counts: Mapping[Any, int]) -> Counter[str]:
        """How often each category that was not fitted comes up, given how often each value does."""
        found: Counter[str] = Counter()
        for value, count in counts.items():
            found.update({tag: count for tag in self.tags(value) if tag not in self.positions})
        return found

    def write(self, values: Any, out: np.ndarray) -> int:
        """Fills `out`, zeros of shape [rows, categories], and counts the unseen values."""
        values, places = _distinct(values)
        marks = np.zeros((len(values), len(self.categories) + 1), bool)
        for row, value in enumerate(values):
            for tag in self.tags(value):
                marks[row, self.positions.get(tag, -1)] = True
        rows, positions = np.divmod(np.flatnonzero(marks[places]), marks.shape[1])
        is_known = positions < len(self.categories)
        out[rows[is_known], positions[is_known]] = 1.0
        return len(rows) - int(is_known.sum())


PlainColumn = NumberColumn | CategoryColumn
Column = PlainColumn | ClockColumn | WideColumn
Counts = Counter[str] | defaultdict[str, int]


class Encoder:
    """A fixed map from named raw values to `width` float64 features. Safe to share by threads.

    The methods that take `unseen` add to it, by column, the categories that encoded as all zeros.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = tuple(columns)
        self.feature_names = [name for column in self.columns for name in column.feature_names]
        self.width = len(self.feature_names)
        edges = [0, *accumulate(len(column.feature_names) for column in self.columns)]
        self.spans = {c.name: slice(*edges[n : n + 2]) for n, c in enumerate(self.columns)}
        """The places of each column's features."""
        self.row_size = self.width + sum(c.size for c in self.columns if isinstance(c, WideColumn))
        """About how many numbers' worth of memory it takes to encode a row."""
        self._spans = list(zip(self.columns, edges, edges[1:], strict=False))
        self._scalings = [
            (column, column.name, start, *_scaling(column)) for column, start, _ in self._spans
        ]

    @property
    def plain_columns(self) -> list[PlainColumn]:
        """All the columns, for code that encodes them in TensorFlow."""
        if other := [column.name for column in self.columns if not isinstance(column, PlainColumn)]:
            raise UserError(f"Column {other[0]!r} is of a kind that only rl_train.serving reads.")
        return [column for column in self.columns if isinstance(column, PlainColumn)]

    @classmethod
    def for_numbers(cls, names: Sequence[str], matrix: np.ndarray) -> "Encoder":
        """Fits on a matrix of shape [rows, len(names)], in which NaN is a gap."""
        columns = []
        for name, values in _by_name(names, matrix).items():
            for row in np.flatnonzero(np.isinf(values)):
                NumberColumn(name, 0.0, 0.0, False).parse(values[row], int(row))
            known = values[~np.isnan(values)]
            mean = float(known.mean()) if known.size else 0.0
            # Rounding leaves a constant column with a tiny deviation, which would be blown up.
            deviation = float(known.std()) if known.size and np.ptp(known) else 0.0
            columns.append(NumberColumn(name, mean, deviation, known.size < values.size))
        return cls(columns)

    def grown(self, new: Mapping[str, Counter[str]], room: int) -> tuple["Encoder", np.ndarray]:
        """With up to `room` more features, and the place of each old feature among them all.

        `new` counts each column's unseen categories, or its gaps under `cells.MISSING`, or its
        `common_new_terms`. The commonest are taken. A new feature was 0 in every row so far, so a
        model's sums stay exact.
        """
        ranked = sorted((-n, name, tag) for name, tags in new.items() for tag, n in tags.items())
        chosen = defaultdict(list)
        for _, name, tag in ranked[: max(room, 0)]:
            chosen[name].append(tag)
        columns: list[Column] = []
        for column in (column for column in self.columns if column.name in chosen):
            if isinstance(column, CategoryColumn):
                more = sorted(chosen[column.name])
                columns.append(replace(column, categories=(*column.categories, *more)))
            elif isinstance(column, NumberColumn):
                columns.append(replace(column, has_gaps=True))
            elif isinstance(column, WideColumn):
                columns.append(column.with_features_for(sorted(chosen[column.name])))
        return self.replaced(columns)

    def replaced(self, columns: Iterable[Column]) -> tuple["Encoder", np.ndarray]:
        """With `columns` for their namesakes, whose features come first. Returns as `grown`."""
        by_name = {column.name: column for column in columns}
        encoder = Encoder([by_name.get(column.name, column) for column in self.columns])
        starts = np.array([start for _, start, _ in encoder._spans], np.intp)
        moves = starts - np.array([start for _, start, _ in self._spans], np.intp)
        widths = [stop - start for _, start, stop in self._spans]
        return encoder, np.arange(self.width) + moves.repeat(widths)

    def encode(self, values: Mapping[str, Any], unseen: Counter[str] | None = None) -> np.ndarray:
        """Encodes a mapping of column to a sequence of raw values. Returns [rows, width]."""
        given = [_look_up(values, column.name) for column in self.columns]
        if any(isinstance(each, str) or not hasattr(each, "__len__") for each in given):
            raise UserError("encode takes a sequence for each column. For one row use encode_row.")
        lengths = {len(each) for each in given}
        if len(lengths) > 1:
            raise UserError(f"The columns differ in length: {sorted(lengths)}.")
        out = np.zeros((max(lengths, default=0), self.width), order="F")  # It is filled by columns.
        for (column, start, stop), each in zip(self._spans, given, strict=True):
            if not isinstance(column, CategoryColumn):
                column.write(each, out[:, start:stop])
            elif (count := column.write(each, out[:, start:stop])) and unseen is not None:
                unseen[column.name] += count
        return np.ascontiguousarray(out)

    def encode_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Encodes a numeric matrix whose columns are in this encoder's order."""
        return self.encode(_by_name([column.name for column in self.columns], matrix))

    def encode_row(self, row: Mapping[str, Any], unseen: Counter[str] | None = None) -> np.ndarray:
        """Encodes one mapping of column to raw value, to the same bits as `encode`: [width]."""
        self.write_row(row, out := np.zeros(self.width), unseen)
        return out

    def write_row(self, row: Mapping[str, Any], out: np.ndarray, unseen: Counts | None) -> None:
        """As `encode_row`, into the first `width` entries of `out`, which are zeros."""
        # Scalar arithmetic, since an array operation for each column would cost far more.
        entries: Any = out.data  # Quicker to write to than the array.
        for column, name, start, mean, deviation in self._scalings:
            value = row[name] if name in row else _look_up(row, name)
            if deviation and type(value) is float and math.isfinite(value):
                entries[start] = (value - mean) / deviation
            elif isinstance(column, CategoryColumn):
                positions, is_known = column.positions, True
                for tag in (
                    (value,) if type(value) is str and value in positions else column.tags(value)
                ):
                    if tag in positions:
                        entries[start + positions[tag]] = 1.0
                    else:
                        is_known = False
                if not is_known and unseen is not None:
                    unseen[name] += 1
            elif not isinstance(column, NumberColumn):
                column.write([value], out[None, self.spans[name]])
            elif math.isnan(number := column.parse(value)):
                if column.has_gaps:
                    entries[start + 1] = 1.0
            elif column.deviation:
                if column.bounds:
                    number = min(max(number, column.bounds[0]), column.bounds[1])
                entries[start] = (number - column.mean) / column.deviation

    def plain_row(self, row: Mapping[str, Any]) -> dict[str, float | str | None]:
        """The row's raw values as JSON can hold them. They encode as the row itself does."""
        plain: dict[str, float | str | None] = {}
        for column, name, _, _, deviation in self._scalings:
            value = row[name] if name in row else _look_up(row, name)
            if deviation and type(value) is float and math.isfinite(value):
                plain[name] = value
            else:
                plain[name] = column.spelling(value)
        return plain

    def to_json(self) -> str:
        kinds = {NumberColumn: "number", CategoryColumn: "category", ClockColumn: "clock"}
        columns = [
            c.saved() if isinstance(c, WideColumn) else {"kind": kinds[type(c)]} | asdict(c)
            for c in self.columns
        ]
        return json.dumps({"format_version": FORMAT_VERSION, "columns": columns}, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> "Encoder":
        try:
            saved = json.loads(text)
            if (version := saved["format_version"]) in (1, FORMAT_VERSION):
                return cls([_load_column(column) for column in saved["columns"]])
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"This is not a saved encoder, or it is damaged: {error!r}.") from None
        raise UserError(
            f"The encoder was saved in format {version!r}, and this version of rl_train reads "
            f"up to format {FORMAT_VERSION}. Upgrade rl_train."
        )


def _scaling(column: Column) -> tuple[float, float]:
    """The mean and deviation of a column whose floats need nothing else, and zeros for others."""
    if not isinstance(column, NumberColumn) or column.unit or column.bounds:
        return 0.0, 0.0
    return column.mean, column.deviation


def _distinct(values: Any) -> tuple[Any, Any]:
    """The values to parse, and each row's place among them. A table's text is parsed just once."""
    if isinstance(values, np.ndarray) and set(map(type, texts := values.tolist())) == {str}:
        return cells.distinct(texts)
    return values, slice(None)


def _load_column(saved: dict[str, Any]) -> Column:
    if saved["kind"] == "category":
        return CategoryColumn(saved["name"], tuple(saved["categories"]))
    if saved["kind"] == "clock":
        return ClockColumn(**{name: value for name, value in saved.items() if name != "kind"})
    if saved["kind"] in wide.KINDS:
        return WideColumn.load(saved)
    mean, deviation = float(saved["mean"]), float(saved["deviation"])
    if saved["kind"] != "number" or not math.isfinite(mean) or not 0 <= deviation < math.inf:
        raise ValueError(saved)
    unit, bounds = saved.get("unit", ""), tuple(saved.get("bounds") or ()) or None
    return NumberColumn(saved["name"], mean, deviation, bool(saved["has_gaps"]), unit, bounds)


def _by_name(names: Sequence[str], matrix: np.ndarray) -> dict[str, np.ndarray]:
    matrix = np.asarray(matrix, np.float64)
    if matrix.ndim != 2 or not matrix.shape[1] == len(names) == len(set(names)):
        raise UserError(
            f"Expected a matrix with a column for each of {len(set(names))} different names, "
            f"but its shape is {matrix.shape}."
        )
    return dict(zip(names, matrix.T, strict=True))


def _look_up(values: Mapping[str, Any], name: str) -> Any:
    if name in values:
        return values[name]
    for key in values:
        if cells.name_key(str(key)) == cells.name_key(name):
            return values[key]
    # Not taken as a gap: a misspelt key would then silently lose a feature.
    raise UserError(f"No value for column {name!r}.{did_you_mean(name, map(str, values))}")
