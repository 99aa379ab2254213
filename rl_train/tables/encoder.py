"""Turns raw values into features. Needs NumPy alone, so that it can run where a policy serves."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from rl_train.errors import UserError, did_you_mean
from rl_train.tables import cells

FORMAT_VERSION = 1


@dataclass(frozen=True)
class NumberColumn:
    """A standardised number, then a missing-indicator if the fitted data had gaps."""

    name: str
    mean: float
    deviation: float  # 0 for a constant column, which always encodes as 0
    has_gaps: bool

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.has_gaps else [self.name]

    def parse(self, value: object, row: int | None = None) -> float:
        if type(value) is float and math.isfinite(value):
            return value
        try:
            number = cells.number(value)
        except (TypeError, ValueError, OverflowError):
            number = math.inf
        if math.isinf(number):
            place = "Column" if row is None else f"Row {row + 1}, column"
            raise UserError(f"{place} {self.name!r}: {str(value)!r} is not a finite number.")
        return number

    def write(self, values: Any, out: np.ndarray) -> None:
        """Fills `out`, zeros of shape [rows, features of this column]."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            numbers = values.astype(np.float64, copy=False)
            for row in np.flatnonzero(np.isinf(numbers)):
                self.parse(numbers[row], int(row))
        else:
            numbers = np.array([self.parse(value, row) for row, value in enumerate(values)])
        gaps = np.isnan(numbers)
        if self.deviation:
            out[:, 0] = np.where(gaps, 0.0, (numbers - self.mean) / self.deviation)
        if self.has_gaps:
            out[:, 1] = gaps


@dataclass(frozen=True)
class CategoryColumn:
    """One-hot over `categories`, where the empty string stands for a missing value."""

    name: str
    categories: tuple[str, ...]

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={c}" if c else f"{self.name} is missing" for c in self.categories]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {category: position for position, category in enumerate(self.categories)}

    def position(self, value: object) -> int:
        """The index of the value's feature, or -1 for an unseen category."""
        if isinstance(value, str) and value in self._positions:
            return self._positions[value]
        return self._positions.get(self.spelling(value), -1)

    def spelling(self, value: object) -> str:
        """`pd.NA` and its text are missing, unless that text was fitted as a category."""
        text = str(value) if cells.is_missing(value) else cells.category(value)
        if text in cells.PANDAS_GAPS:
            return text if text in self._positions else cells.MISSING
        return cells.MISSING if cells.is_missing(value) else text

    def write(self, values: Any, out: np.ndarray) -> int:
        """Fills `out`, zeros of shape [rows, categories], and counts the unseen values."""
        places: Any = slice(None)
        if isinstance(values, np.ndarray) and set(map(type, texts := values.tolist())) == {str}:
            values, places = cells.distinct(texts)
        positions = np.fromiter(map(self.position, values), np.intp, len(values))[places]
        rows = np.flatnonzero(positions >= 0)
        out[rows, positions[rows]] = 1.0
        return len(positions) - len(rows)


Column = NumberColumn | CategoryColumn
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
        self._spans = list(zip(self.columns, edges, edges[1:], strict=False))
        self._scalings = [
            (column, column.name, start, *_scaling(column)) for column, start, _ in self._spans
        ]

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
            if isinstance(column, NumberColumn):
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
            elif isinstance(column, NumberColumn):
                number = column.parse(value)
                if math.isnan(number):
                    if column.has_gaps:
                        out[start + 1] = 1.0
                elif deviation:
                    out[start] = (number - mean) / deviation
            elif (position := column.position(value)) >= 0:
                out[start + position] = 1.0
            elif unseen is not None:
                unseen[name] += 1

    def plain_row(self, row: Mapping[str, Any]) -> dict[str, float | str | None]:
        """The row's raw values as JSON can hold them. They encode as the row itself does."""
        plain: dict[str, float | str | None] = {}
        for column, name, _, _, deviation in self._scalings:
            value = row[name] if name in row else _look_up(row, name)
            if deviation and type(value) is float and math.isfinite(value):
                plain[name] = value
            elif isinstance(column, NumberColumn):
                plain[name] = None if math.isnan(number := column.parse(value)) else number
            else:
                plain[name] = column.spelling(value)
        return plain

    def to_json(self) -> str:
        columns = [
            {"kind": "number" if isinstance(column, NumberColumn) else "category", **asdict(column)}
            for column in self.columns
        ]
        return json.dumps({"format_version": FORMAT_VERSION, "columns": columns}, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> "Encoder":
        try:
            saved = json.loads(text)
            if (version := saved["format_version"]) == FORMAT_VERSION:
                return cls([_load_column(column) for column in saved["columns"]])
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"This is not a saved encoder, or it is damaged: {error!r}.") from None
        raise UserError(
            f"The encoder was saved in format {version!r}, and this version of rl_train reads "
            f"format {FORMAT_VERSION}. Upgrade rl_train."
        )


def _scaling(column: Column) -> tuple[float, float]:
    return (column.mean, column.deviation) if isinstance(column, NumberColumn) else (0.0, 0.0)


def _load_column(saved: dict[str, Any]) -> Column:
    if saved["kind"] == "category":
        return CategoryColumn(saved["name"], tuple(saved["categories"]))
    mean, deviation = float(saved["mean"]), float(saved["deviation"])
    if saved["kind"] != "number" or not math.isfinite(mean) or not 0 <= deviation < math.inf:
        raise ValueError(saved)
    return NumberColumn(saved["name"], mean, deviation, bool(saved["has_gaps"]))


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
