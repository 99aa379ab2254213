"""An exported policy's named inputs, and their encoding as TensorFlow ops."""

import contextlib
import keyword
import re
import unicodedata
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import leaves_of
from rl_train.components import masks
from rl_train.errors import UserError
from rl_train.loop.signature import Signature
from rl_train.specs import Nest
from rl_train.tables import cells, times
from rl_train.tables.encoder import CategoryColumn, NumberColumn, PlainColumn

Named = dict[str, Any]
UNSEEN = -1
"""The code of a category that was not fitted. That of a fitted one is its position."""
_WORDS = (
    *("?", "NA", "N/A", "n/a", "None", *sorted(cells.PRINTED_GAPS)),
    *("true", "True", "TRUE", "1", "1.0", "false", "False", "FALSE", "0", "0.0"),
)


def inputs_for(signature: Signature, lite: bool) -> "Inputs":
    """With `lite`, numbers are float32 and categories are codes."""
    if signature.encoder is None:
        return ObservationInputs(signature, lite)
    return (MatrixInputs if signature.takes_matrix else ColumnInputs)(signature, lite)


class Inputs(ABC):
    specs: dict[str, tf.TensorSpec]
    """By input name, with no batch axis."""

    def __init__(self, signature: Signature, lite: bool) -> None:
        self._signature, self._lite = signature, lite
        self._float = tf.float32 if lite else tf.float64
        self.categories: dict[str, CategoryColumn] = {}
        """The columns of categories, by input name."""

    @abstractmethod
    def encode(self, inputs: Named) -> Nest:
        """The batch of observations that the agent sees."""

    @abstractmethod
    def sample(self, count: int, random: np.random.Generator) -> tuple[Any, Named]:
        """Random observations: as a loaded policy takes them, and as these inputs do."""

    def vocabulary(self) -> dict[str, Any]:
        """What a caller needs to know to fill the inputs and read the action."""
        inputs = {
            name: {"dtype": spec.dtype.name, "shape": list(spec.shape)}
            for name, spec in self.specs.items()
        }
        return {"inputs": inputs, "arms": self._signature.arms}


class ObservationInputs(Inputs):
    """`observation`, or an input for each key of a Dict."""

    def __init__(self, signature: Signature, lite: bool) -> None:
        super().__init__(signature, lite)
        spec = signature.observation_spec
        leaves = specs.named("" if isinstance(spec, dict) else "observation", spec)
        self._leaves = dict(zip(_input_names(list(leaves)), leaves.values(), strict=True))
        replaced = {tf.float64: tf.float32, tf.uint64: tf.int64} if lite else {}
        self.specs = {
            name: tf.TensorSpec(leaf.shape, replaced.get(leaf.dtype, leaf.dtype))
            for name, leaf in self._leaves.items()
        }

    def encode(self, inputs: Named) -> Nest:
        return tf.nest.pack_sequence_as(
            self._signature.observation_spec, [inputs[name] for name in self.specs]
        )

    def sample(self, count: int, random: np.random.Generator) -> tuple[Any, Named]:
        inputs = {
            name: _sample(leaf, count, random).astype(self.specs[name].dtype.as_numpy_dtype)
            for name, leaf in self._leaves.items()
        }
        if masks.has_mask(observation := self.encode(inputs)):
            mask = observation[masks.MASK]
            for part in self._signature.actions.mask_parts(mask):
                part[np.arange(count), random.integers(part.shape[1], size=count)] = 1
        return observation, inputs

    def starting_with(self, first: Nest, sampled: Nest) -> tuple[Any, Named]:
        """As `sample`, with other first rows. The loaded policy sees them as they were."""
        raw = tf.nest.map_structure(lambda a, b: np.concatenate([a, b[len(a) :]]), first, sampled)
        pairs = zip(self.specs.items(), tf.nest.flatten(raw), strict=True)
        return raw, {name: rows.astype(spec.dtype.as_numpy_dtype) for (name, spec), rows in pairs}


class StateInputs:
    """A policy's memory, as inputs and as outputs of the same names. There may be none."""

    def __init__(self, spec: Nest, others: Inputs) -> None:
        leaves, self._spec = specs.named("state", spec), spec
        names = _input_names([*others.specs, *leaves])[len(others.specs) :]
        self.specs = dict(zip(names, leaves.values(), strict=True))

    def packed(self, named: Named) -> Nest:
        return tf.nest.pack_sequence_as(self._spec, [named[name] for name in self.specs])

    def named(self, state: Nest) -> Named:
        return dict(zip(self.specs, tf.nest.flatten(state), strict=True))

    def sample(self, count: int, random: np.random.Generator) -> Named:
        return {
            name: random.uniform(-1, 1, (count, *leaf.shape)).astype(leaf.dtype.as_numpy_dtype)
            for name, leaf in self.specs.items()
        }


class ColumnInputs(Inputs):
    """An input for each column of a table. NaN is a gap in a number, and '' in a category.

    A duration is a number of seconds, and a date is one since 1970.
    """

    def __init__(self, signature: Signature, lite: bool) -> None:
        super().__init__(signature, lite)
        assert signature.encoder is not None
        columns = signature.encoder.plain_columns
        self._columns = dict(
            zip(_input_names([each.name for each in columns]), columns, strict=True)
        )
        for name, column in self._columns.items():
            if isinstance(column, CategoryColumn):
                self.categories[name] = column
            elif lite and column.bounds and 0 < column.deviation < 1e-4 * abs(column.mean):
                raise UserError(
                    f"The dates in column {column.name!r} lie too close together for float32, "
                    "which tflite takes. Use --format=onnx or saved_model."
                )
        category = tf.int32 if lite else tf.string
        self.specs = {
            name: tf.TensorSpec((), self._float if isinstance(column, NumberColumn) else category)
            for name, column in self._columns.items()
        }

    def encode(self, inputs: Named) -> Nest:
        return tf.concat(
            [self._encode(column, inputs[name]) for name, column in self._columns.items()], axis=1
        )

    def sample(self, count: int, random: np.random.Generator) -> tuple[Any, Named]:
        raw, inputs = {}, {}
        for name, column in self._columns.items():
            if isinstance(column, NumberColumn):
                values = random.normal(column.mean, column.deviation, count)
                values[random.random(count) < 0.02] = np.nan
                raw[column.name] = inputs[name] = values.astype(self._float.as_numpy_dtype)
                if column.unit:
                    raw[column.name] = _as_times(column, inputs[name])
            else:
                codes = random.integers(-1, len(column.categories), size=count, dtype=np.int32)
                unseen = "unseen " + max(column.categories, key=len)
                raw[column.name] = texts = np.array([*column.categories, unseen], object)[codes]
                if not self._lite:
                    texts[::4] = random.choice(list(spellings(column)), len(texts[::4]))
                    texts[::8] += f" {cells.TAG_MARK} " + random.permutation(texts)[::8]
                inputs[name] = codes if self._lite else texts
        return raw, inputs

    def vocabulary(self) -> dict[str, Any]:
        vocabulary = super().vocabulary()
        for name, column in self._columns.items():
            vocabulary["inputs"][name]["column"] = column.name
            if isinstance(column, CategoryColumn):
                vocabulary["inputs"][name]["categories"] = list(column.categories)
            elif column.unit:
                since = "" if column.unit == times.DURATION else " since 1970"
                vocabulary["inputs"][name]["unit"] = f"seconds{since}"
        return vocabulary

    def _encode(self, column: PlainColumn, values: tf.Tensor) -> tf.Tensor:
        if isinstance(column, NumberColumn):
            return _standardised([column], values[:, None])
        positions = np.arange(len(column.categories), dtype=np.int32)
        if self._lite:
            return tf.cast(values[:, None] == positions, self._float)
        codes = _codes(column, values) if values.dtype == tf.string else values
        # Blanks count for nothing beside a tag, and for a gap where there is none.
        is_gap = tf.reduce_min(codes, axis=1, keepdims=True) == len(positions)
        codes = tf.where(is_gap, _position(column, cells.MISSING), codes)
        marks = tf.cast(codes[:, :, None] == positions, tf.float32)
        return tf.cast(tf.reduce_max(marks, axis=1), self._float)


class MatrixInputs(ColumnInputs):
    """A table of numbers as one `observation`."""

    def __init__(self, signature: Signature, lite: bool) -> None:
        super().__init__(signature, lite)
        self.specs = {"observation": tf.TensorSpec([len(self._columns)], self._float)}

    def encode(self, inputs: Named) -> Nest:
        return _standardised(list(self._columns.values()), inputs["observation"])

    def sample(self, count: int, random: np.random.Generator) -> tuple[Any, Named]:
        matrix = np.stack(list(super().sample(count, random)[1].values()), axis=1)
        return matrix, {"observation": matrix}

    def vocabulary(self) -> dict[str, Any]:
        return Inputs.vocabulary(self)


def spellings(column: CategoryColumn) -> dict[str, int]:
    """The usual ways to write its categories, with their codes. A blank has the highest."""
    texts = [*column.categories, *_WORDS]
    for category in column.categories:
        texts += [unicodedata.normalize("NFD", category), f"{category}.0", f"{category}.00"]
        with contextlib.suppress(ValueError):
            texts += [str(float(category)), str(float(category)).removesuffix(".0")]
    codes = {text: code for text in texts if (code := _position(column, text)) != UNSEEN}
    return codes | {"": len(column.categories)}


def _position(column: CategoryColumn, text: str) -> int:
    return column.positions.get(column.spelling(text), UNSEEN)


def _codes(column: CategoryColumn, texts: tf.Tensor) -> tf.Tensor:
    """From strings [B] to the code of each of their tags, [B, tags]."""
    has_tags = column.has_tags
    tags = tf.strings.split(texts, cells.TAG_MARK).to_tensor("") if has_tags else texts[:, None]
    tags = tf.strings.regex_replace(tf.strings.strip(tags), r"^(-?\d+)\.0*$", r"\1")
    lower = tf.strings.lower(tags)
    tags = tf.where((lower == "true") | (lower == "false"), lower, tags)
    known = spellings(column)
    matches = tags[:, :, None] == tf.constant(list(known))
    return tf.reduce_max(tf.where(matches, list(known.values()), UNSEEN), axis=2)


def _as_times(column: NumberColumn, seconds: np.ndarray) -> np.ndarray:
    """As a loaded policy takes them, which is never as bare numbers."""
    kind = "timedelta64" if column.unit == times.DURATION else "datetime64"
    return (seconds.astype(float) * 1e6).round().astype(f"{kind}[us]")


def _standardised(columns: list[Any], values: tf.Tensor) -> tf.Tensor:
    """[B, columns] to features."""
    means = np.array([column.mean for column in columns])
    scales = np.array([column.deviation and 1 / column.deviation for column in columns])
    known = tf.equal(values, values)  # TFLite has no IsNan.
    if any(column.bounds for column in columns):
        low, high = np.array([column.bounds or (-np.inf, np.inf) for column in columns]).T
        values = tf.minimum(tf.maximum(values, low), high)
    features = tf.where(known, (values - means) * scales, tf.zeros_like(values))
    if not any(column.has_gaps for column in columns):
        return features
    # A column's indicator for gaps follows its number.
    places = np.arange(2 * len(columns)).reshape(2, -1).T
    places = places[np.array([(True, column.has_gaps) for column in columns])]
    features = tf.concat([features, 1 - tf.cast(known, values.dtype)], axis=1)
    return tf.gather(features, places, axis=1) if len(columns) > 1 else features


def named_action(signature: Signature, action: Nest) -> Named:
    """The output `action`, or one for each part of a tuple or a dict."""
    paths, leaves = zip(*leaves_of(signature.action_parts, action), strict=True)
    return dict(zip(_input_names(list(paths)), leaves, strict=True))


def _input_names(names: list[str]) -> list[str]:
    """A signature's names must be lower-case identifiers."""
    plain = [re.sub(r"[^a-z0-9]+", "_", str(name).lower()).strip("_") for name in names]
    return unique([n if n[:1].isalpha() and not keyword.iskeyword(n) else f"x_{n}" for n in plain])


def unique(names: list[str]) -> list[str]:
    """With `_` after each that an earlier one has taken."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _sample(spec: tf.TensorSpec, count: int, random: np.random.Generator) -> np.ndarray:
    shape = (count, *spec.shape)
    low = np.asarray(getattr(spec, "minimum", -np.inf), float)
    high = np.asarray(getattr(spec, "maximum", np.inf), float)
    bounded = np.maximum(np.abs(low), np.abs(high)) < 1e6
    reach = not spec.dtype.is_floating  # Flooring must be able to give the highest integer.
    within = random.uniform(np.where(bounded, low, 0), np.where(bounded, high + reach, 1), shape)
    values = np.where(bounded, within, np.clip(random.normal(size=shape), low, high))
    return np.floor(values) if reach else values
