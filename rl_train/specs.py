"""What observations and actions look like, and how a network sees them."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

# This is the class that `tf_agents.specs` exports. Importing TF-Agents for it costs over a second.
from tensorflow.python.framework.tensor import BoundedTensorSpec

Nest = Any
"""A tensor or spec, or dicts and tuples of them."""

Variables = dict[str, tf.Variable]
"""State under the stable names that checkpoints use."""

LARGE_OFFSET = 1e3
"""Numbers that lie this many times their spread from 0 lose too much of it in float32."""

AS_WRITTEN = "bounds_as_written"
"""The name of a spec whose bound, such as 1e9, is meant and does not stand for none."""

_MIXED = "choices_and_reals_"


def discrete_spec(count: int) -> BoundedTensorSpec:
    return BoundedTensorSpec((), tf.int32, 0, count - 1)


def is_discrete(spec: Nest) -> bool:
    """Whether the spec is one choice among several: a bounded integer scalar."""
    return isinstance(spec, BoundedTensorSpec) and spec.dtype.is_integer and spec.shape.rank == 0


def categories_spec(shape: Any, first: Any, last: Any) -> BoundedTensorSpec:
    """An array of categories. Its name tells it from an array of counts."""
    return BoundedTensorSpec(shape, tf.int64, first, last, name="categories")


def is_categorical(spec: tf.TensorSpec) -> bool:
    """Whether a network sees each of its numbers one-hot."""
    return is_discrete(spec) or (spec.name == "categories" and spec.dtype.is_integer)


def mixed_spec(low: np.ndarray, high: np.ndarray, is_choice: np.ndarray) -> BoundedTensorSpec:
    """A row of floats, some of which number a choice. Its name tells which."""
    name = _MIXED + "".join(np.where(is_choice, "c", "r"))
    return BoundedTensorSpec(low.shape, low.dtype, low, high, name)


def choices_in(spec: tf.TensorSpec) -> np.ndarray:
    """The places of a `mixed_spec` that number a choice. Any other spec has none."""
    name = spec.name or ""
    kinds = name.removeprefix(_MIXED) if name.startswith(_MIXED) else ""
    return np.flatnonzero([kind == "c" for kind in kinds])


def is_small_image(spec: tf.TensorSpec) -> bool:
    """A grid of codes or counts, as in MiniGrid, and no picture."""
    return spec.shape.rank > 1 and max(spec.shape[:2]) < 36


def counts_of(spec: BoundedTensorSpec) -> list[int]:
    """The number of values that each of an integer array's numbers can take."""
    spans = spec.maximum.astype(object) - spec.minimum.astype(object) + 1
    return np.broadcast_to(spans, spec.shape).ravel().tolist()


def num_choices(spec: BoundedTensorSpec) -> int:
    return int(spec.maximum) - int(spec.minimum) + 1


def real_bounds(spec: tf.TensorSpec) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest values in float64, infinite where a bound stands for "none"."""
    low, high = (
        np.broadcast_to(np.asarray(getattr(spec, name, missing), float), spec.shape)
        for name, missing in (("minimum", -np.inf), ("maximum", np.inf))
    )

    @np.errstate(all="ignore")
    def is_none(end: np.ndarray, other: np.ndarray) -> np.ndarray:
        powers = np.array([np.log10(end), np.log2(end)])
        is_round = (np.abs(powers - powers.round()) < 1e-6).any(axis=0)
        is_far = (end >= 1e15) | (is_round & (end >= 1e9 - 1)) | (end == tf.float16.max)
        # A range such as 9e9 to 1e10 is meant as it is written.
        return (end >= 1e30) | (is_far & (other < end / 1e3) & (spec.name != AS_WRITTEN))

    return np.where(is_none(-low, -high), -np.inf, low), np.where(is_none(high, low), np.inf, high)


def as_written(spec: tf.TensorSpec) -> tf.TensorSpec:
    """The spec itself, unless the name `AS_WRITTEN` changes its `real_bounds`."""
    if not isinstance(spec, BoundedTensorSpec) or is_categorical(spec):
        return spec
    other = BoundedTensorSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum, AS_WRITTEN)
    return spec if np.array_equal(real_bounds(spec), real_bounds(other)) else other


def exceeds_float32(dtype: tf.DType) -> bool:
    """Whether it has numbers that float32 cannot tell apart."""
    return dtype.size >= 4 and dtype != tf.float32


def less(values: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    """`values - offset` in float32, rounded only once the float64 `offset` has been taken off."""
    if tf.as_dtype(values.dtype).is_floating:
        return tf.cast(tf.cast(values, tf.float64) - offset, tf.float32)
    whole = tf.cast(offset, tf.int64)  # TFLite has int64, and no float64.
    rest = tf.cast(offset - tf.cast(whole, tf.float64), tf.float32)
    return tf.cast(tf.cast(values, tf.int64) - whole, tf.float32) - rest


def flat_size(spec: Nest) -> int:
    """The width of `flatten`'s rows."""
    return sum(
        sum(counts_of(leaf)) if is_categorical(leaf) else math.prod(leaf.shape)
        for leaf in tf.nest.flatten(spec)
    )


def flatten(spec: Nest, batch: Nest, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """A batch as rows of numbers: discrete parts one-hot, a dict's keys in sorted order."""
    columns = [
        _one_hot(leaf, value, dtype)
        if is_categorical(leaf)
        else tf.reshape(tf.cast(value, dtype), [-1, math.prod(leaf.shape)])
        for leaf, value in zip(tf.nest.flatten(spec), tf.nest.flatten(batch), strict=True)
    ]
    return tf.concat(columns, axis=1) if len(columns) > 1 else columns[0]


def _one_hot(spec: BoundedTensorSpec, value: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if is_discrete(spec):
        return tf.one_hot(
            tf.cast(value, tf.int32) - int(spec.minimum), num_choices(spec), dtype=dtype
        )
    counts = counts_of(spec)
    numbers = tf.reshape(
        tf.cast(value, tf.int32) - spec.minimum.astype(np.int32), [-1, len(counts)]
    )
    repeated = tf.gather(numbers, np.repeat(np.arange(len(counts)), counts), axis=1)
    return tf.cast(
        repeated == np.concatenate([np.arange(n, dtype=np.int32) for n in counts]), dtype
    )


def merge_axes(nest: Nest) -> Nest:
    """[B, T, ...] as [B × T, ...]."""
    return tf.nest.map_structure(lambda leaf: tf.reshape(leaf, [-1, *leaf.shape[2:]]), nest)


def batched(spec: Nest, size: int | None) -> Nest:
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec([size, *leaf.shape], leaf.dtype), spec)


def select_rows(condition: tf.Tensor, where_true: Nest, where_false: Nest) -> Nest:
    """`tf.where` over the first axis of every part."""

    def select(yes: tf.Tensor, no: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reshape(condition, [-1] + [1] * (yes.shape.rank - 1)), yes, no)

    return tf.nest.map_structure(select, where_true, where_false)


def named(prefix: str, nest: Nest) -> dict[str, Any]:
    """The leaves of a nest by path: `{"a": {"b": x}}` under "p" is `{"p/a/b": x}`."""
    if not tf.nest.is_nested(nest):
        return {prefix: tf_variable(nest)}
    if hasattr(nest, "_asdict"):
        nest = nest._asdict()
    children = sorted(nest.items()) if isinstance(nest, dict) else enumerate(nest)
    return {
        path: leaf
        for name, child in children
        for path, leaf in named(f"{prefix}/{name}" if prefix else str(name), child).items()
    }


def tf_variable(variable: Any) -> Any:
    """The `tf.Variable` inside one of Keras 3's. Anything else as it is."""
    return variable.value if type(variable).__module__.startswith("keras.") else variable


def zero_variable(shape: Any = (), dtype: tf.DType = tf.float32) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)


def stored_dtype(dtype: tf.DType) -> tf.DType:
    """TensorFlow cannot hold an int32 variable on a GPU."""
    return tf.int64 if dtype == tf.int32 else dtype


def zero_variables(spec: Nest) -> Nest:
    return tf.nest.map_structure(
        lambda leaf: zero_variable(leaf.shape, stored_dtype(leaf.dtype)), spec
    )


def cast_like(spec: Nest, values: Nest) -> Nest:
    """`values` as tensors with the dtypes of `spec`'s leaves."""
    leaves = zip(tf.nest.flatten(spec), tf.nest.flatten(values), strict=True)
    return tf.nest.pack_sequence_as(
        values,
        [
            tf.cast(tf.convert_to_tensor(value, dtype_hint=leaf.dtype), leaf.dtype)
            for leaf, value in leaves
        ],
    )


def assign(variables: Nest, values: Nest) -> None:
    values = tf.nest.flatten(cast_like(variables, values))
    for variable, value in zip(tf.nest.flatten(variables), values, strict=True):
        tf_variable(variable).assign(value, read_value=False)


def scatter(variables: Nest, rows: tf.Tensor, values: Nest) -> None:
    """Writes `values` over those rows of each variable, in place."""
    values = tf.nest.flatten(cast_like(variables, values))
    for variable, value in zip(tf.nest.flatten(variables), values, strict=True):
        # A GPU scatters bools only at int32 indices. Others keep theirs, for the largest arrays.
        indices = tf.cast(rows, tf.int32) if variable.dtype == tf.bool else rows
        variable.scatter_update(tf.IndexedSlices(value, indices))


def is_finite(array: np.ndarray) -> bool:
    """For a few numbers, Python is done before NumPy could start."""
    if array.size > 32:
        return bool(np.isfinite(array).all())
    return all(map(math.isfinite, array.ravel().tolist()))


def clear(variables: Nest) -> None:
    for variable in tf.nest.flatten(variables):
        variable.assign(tf.zeros(variable.shape, variable.dtype), read_value=False)


def values_of(variables: Variables) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}
