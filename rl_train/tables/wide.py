"""A column of texts, ids or lists of numbers, brought down to a few features. Needs NumPy alone."""
# ruff: noqa: RUF009  (`_empty` returns fields)

import base64
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from rl_train.errors import UserError
from rl_train.tables import tokens

TEXT, ID, LIST = KINDS = ("text", "id", "list")

_ARRAYS = ("keys", "scales", "centres", "weights")
_SIZES = {TEXT: tokens.MAX_WORDS // 2, ID: 16}
_CHUNK_CELLS = 2**21
_MAX_NEW, _MIN_NEW_ROWS = 8, 3
_FARTHEST = 1e3  # standard deviations, for a number of a list


def _empty(*shape: int, kind: type = np.float32) -> Any:
    return field(default_factory=lambda: np.zeros(shape, kind))


@dataclass(frozen=True, eq=False)
class WideColumn:
    """A value is a sparse vector over the known terms, and its features are that times `weights`.

    The terms are a text's words, an id as a whole, or the places in a list.
    """

    name: str
    kind: str
    is_scored: bool = False
    """Whether the weights are learnt from rewards. Each of `outputs` then names what it scores."""
    outputs: tuple[str, ...] = ()
    keys: np.ndarray = _empty(0, kind=np.uint32)
    """[terms], sorted: the `tokens.key` of each, or its place in the list."""
    scales: np.ndarray = _empty(0)
    centres: np.ndarray = _empty(0)
    """[terms] for a list."""
    weights: np.ndarray = _empty(0, 0)
    """[terms, outputs]"""
    evidence: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What it takes to go on learning the weights."""

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}: {output}" for output in self.outputs]

    @property
    def size(self) -> int:
        """About how many numbers' worth of memory a value takes."""
        return _SIZES.get(self.kind) or 4 * len(self.keys)

    def spelling(self, value: object) -> str | None:
        if self.kind != LIST:
            return tokens.text(value)
        numbers = self.numbers(value)
        return f"[{', '.join(map(str, numbers))}]" if len(numbers) else None

    def numbers(self, value: object) -> np.ndarray:
        """A list's, or none for a gap."""
        try:
            if len(numbers := tokens.numbers(value)) in (0, len(self.keys)):
                return numbers
            cause = (
                f"has {len(numbers):,} number(s), and the column's lists have {len(self.keys):,}"
            )
        except ValueError:
            cause = "is not a list of finite numbers, like [0.1, 0.2]"
        raise UserError(f"Column {self.name!r}: {str(value)[:60]!r} {cause}.")

    def terms(self, values: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of texts or ids: each term's row, its key, known or not, and its count in that row."""
        found: dict[str, list[int]] = {}
        each = []
        for value in values:
            if type(value) is not str or (keys := found.get(value)) is None:
                text = tokens.text(value)
                terms = tokens.terms(text) if self.kind == TEXT else (text,)
                found[text] = keys = sorted(map(tokens.key, terms))
            each.append(keys)
        rows = np.arange(len(each)).repeat(list(map(len, each)))
        every = np.fromiter(chain.from_iterable(each), np.uint32, len(rows))
        is_edge = np.ones(len(rows) + 1, bool)
        is_edge[1:-1] = (rows[1:] != rows[:-1]) | (every[1:] != every[:-1])
        edges = is_edge.nonzero()[0]
        return rows[edges[:-1]], every[edges[:-1]], edges[1:] - edges[:-1]

    def entries(self, values: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values' sparse vectors: each entry's row, its place in `keys`, and its amount."""
        if self.kind == LIST:
            lists = list(map(self.numbers, values))
            rows = np.flatnonzero(list(map(len, lists)))
            numbers = np.array([lists[row] for row in rows], float).reshape(-1, len(self.keys))
            amounts = ((numbers - self.centres) * self.scales).clip(-_FARTHEST, _FARTHEST)
            places = np.tile(np.arange(len(self.keys)), len(rows))
            return rows.repeat(len(self.keys)), places, amounts.ravel()
        rows, keys, counts = self.terms(values if len(self.keys) else ())
        places = self.keys.searchsorted(keys)
        is_known = self.keys.take(places, mode="clip") == keys
        rows, places = rows[is_known], places[is_known]
        amounts = self.scales[places] * (1 + np.log(counts[is_known]))
        return rows, places, amounts / np.sqrt(np.bincount(rows, amounts**2))[rows]

    def write(self, values: Any, out: np.ndarray) -> None:
        """Fills `out`, zeros of shape [rows, outputs]."""
        size = max(_CHUNK_CELLS // (self.size * max(len(self.outputs), 1)), 1)
        for first in range(0, len(values) if self.weights.size else 0, size):
            rows, places, amounts = self.entries(values[first : first + size])
            if len(rows):
                starts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
                products = self.weights[places] * amounts[:, None]
                out[first + rows[starts]] = np.add.reduceat(products, starts)

    def common_new_terms(self, values: Any) -> Counter[str]:
        """The keys of a few unknown words or ids that recur, with their numbers of rows."""
        keys = self.terms(values)[1] if self.kind != LIST else self.keys
        is_pair = keys % 2 * (self.kind == TEXT) > 0
        counts = Counter(map(str, keys[~np.isin(keys, self.keys) & ~is_pair]))
        return Counter({key: n for key, n in counts.most_common(_MAX_NEW) if n >= _MIN_NEW_ROWS})

    def with_features_for(self, new: Sequence[str]) -> "WideColumn":
        """Gives each of some `common_new_terms` a feature of its own."""
        keys = np.append(self.keys, np.array(new, np.uint32))
        scales = np.append(self.scales, [self.scales.max(initial=1)] * len(new))
        weights = np.pad(self.weights, (0, len(new)))
        weights[-len(new) :, -len(new) :] = 2 * np.eye(len(new))  # A word's amount is about 1/2.
        order, outputs = keys.argsort(), (*self.outputs, *(f"term {key}" for key in new))
        return replace(
            self, outputs=outputs, keys=keys[order], scales=scales[order], weights=weights[order]
        )

    def saved(self) -> dict[str, Any]:
        """For JSON."""
        plain = {name: getattr(self, name) for name in ("kind", "name", "is_scored", "outputs")}
        arrays = {name: _packed(getattr(self, name)) for name in _ARRAYS}
        return plain | arrays | {"evidence": {n: _packed(a) for n, a in self.evidence.items()}}

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "WideColumn":
        plain = saved["name"], saved["kind"], saved["is_scored"], tuple(saved["outputs"])
        keys, scales, centres, weights = (_unpacked(**saved[name]) for name in _ARRAYS)
        if weights.shape != (len(keys), len(saved["outputs"])) or scales.shape != keys.shape:
            raise ValueError(f"The arrays of {saved['name']} do not fit together.")
        evidence = {name: _unpacked(**array) for name, array in saved["evidence"].items()}
        return cls(*plain, keys, scales, centres, weights, evidence)


def _packed(array: np.ndarray) -> dict[str, Any]:
    data = base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
    return {"dtype": array.dtype.str, "shape": array.shape, "data": data}


def _unpacked(dtype: str, shape: list[int], data: str) -> np.ndarray:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(data)), dtype).reshape(shape)
    except zlib.error as error:
        raise ValueError(error) from None
