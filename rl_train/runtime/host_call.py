"""Calls into TensorFlow that come once a step.

A call through `tf.function` checks, converts and binds each argument, which takes several times as
long as a small network's update. This traces once, and hands the runtime its inputs directly.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework.ops import EagerTensor

from rl_train.runtime.xla import compiled

_MOST_PACKED = 1_024
_EXACT_IN_FLOAT64 = (tf.bool, tf.int32, tf.float32, tf.float64)

Respond = Callable[[np.ndarray], Sequence[Any] | None]


class Entry:
    """A traced function, entered with NumPy arrays and none of `tf.function`'s work."""

    def __init__(self, traced: Any) -> None:
        self._traced = traced  # The runtime forgets a function that is collected.
        self._name, self._count = traced.name.decode(), len(traced.outputs)
        self._captured: list[tf.Tensor] = traced.captured_inputs
        self._context = context.context()
        # This process's own comes first. With no name, a tensor would be copied there.
        self._host = tf.config.list_logical_devices("CPU")[0].name
        options = self._context.function_call_options.as_attrs()
        self._options = tuple(itertools.chain(*options.items()))

    def __call__(self, *arrays: Any) -> list[tf.Tensor]:
        inputs = [EagerTensor(array, self._host) for array in arrays] + self._captured
        return execute.execute(self._name, self._count, inputs, self._options, self._context)


class OneRow:
    """`function`, compiled for batches of one row that are like `arguments`. It gives that row of
    each result. Several threads may call it at once.
    """

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        like = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), arguments)
        traced = compiled(function).get_concrete_function(*like)
        self._enter, self._results = Entry(traced), traced.structured_outputs

    def __call__(self, *arguments: Any) -> Any:
        rows = [each.numpy()[0] for each in self._enter(*tf.nest.flatten(arguments))]
        is_nested = tf.nest.is_nested(self._results)  # Packing one array takes as long as the call.
        return tf.nest.pack_sequence_as(self._results, rows) if is_nested else rows[0]


class HostCall:
    """From NumPy values, with exactly the shapes and dtypes of `arguments`, to one array.

    Each input tensor has a fixed cost, so the small ones travel together as one float64 row.
    """

    def __init__(
        self, function: Callable[..., tf.Tensor], arguments: list[Any], compile_it: bool = True
    ) -> None:
        self._plain = function if tf.config.functions_run_eagerly() else None
        if self._plain:
            return
        leaves = tf.nest.flatten(arguments)
        sizes = {
            place: size
            for place, leaf in enumerate(leaves)
            if (size := leaf.shape.num_elements()) <= _MOST_PACKED
            and leaf.dtype in _EXACT_IN_FLOAT64
        }
        self._apart = [place for place in range(len(leaves)) if place not in sizes]
        self._row = np.zeros(sum(sizes.values()))
        pieces = np.split(self._row, list(itertools.accumulate(sizes.values())))
        self._views = {
            place: piece.reshape(leaves[place].shape)
            for place, piece in zip(sizes, pieces, strict=False)
        }

        def unpack_and_call(row: tf.Tensor, apart: list[tf.Tensor]) -> tf.Tensor:
            values = dict(zip(self._apart, apart, strict=True))
            for place, piece in zip(sizes, tf.split(row, [*sizes.values(), 0]), strict=False):
                values[place] = tf.cast(tf.reshape(piece, leaves[place].shape), leaves[place].dtype)
            ordered = [values[place] for place in range(len(leaves))]
            return function(*tf.nest.pack_sequence_as(arguments, ordered))

        traced = (
            compiled(unpack_and_call)
            if compile_it
            else tf.function(unpack_and_call, autograph=False)
        ).get_concrete_function(
            tf.TensorSpec(self._row.shape, tf.float64), [leaves[place] for place in self._apart]
        )
        self._enter = Entry(traced)

    def __call__(self, *arguments: Any) -> np.ndarray:
        if self._plain:
            return self._plain(*tf.nest.map_structure(tf.constant, arguments)).numpy()
        leaves = tf.nest.flatten(arguments)
        for place, view in self._views.items():
            view[...] = leaves[place]
        return self._enter(self._row, *(leaves[place] for place in self._apart))[0].numpy()

    def repeat(self, arguments: Sequence[Any], respond: Respond) -> np.ndarray:
        """Calls, and calls again with what `respond` makes of the result, until that is None.
        Returns the last result.
        """
        while (following := respond(result := self(*arguments))) is not None:
            arguments = following
        return result
