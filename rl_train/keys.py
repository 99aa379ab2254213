"""Random numbers as a pure function of (seed, stream, step).

The generator is SplitMix64 (Steele, Lea and Flood, 2014), used as a hash. TensorFlow's stateless
ops take one seed for a whole tensor, so a row's draw would depend on the batch around it, and
they give other numbers under XLA than outside it. Here every row has its own key.
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
# Keeps the numbers drawn from a key apart from the keys folded out of it.
_DRAW_SALT = np.uint64(0xD1B54A32D192ED03)


def _shift(bits: tf.Tensor, places: int) -> tf.Tensor:
    return tf.bitwise.right_shift(bits, np.uint64(places))


def _mix(bits: tf.Tensor) -> tf.Tensor:
    bits = tf.bitwise.bitwise_xor(bits, _shift(bits, 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = tf.bitwise.bitwise_xor(bits, _shift(bits, 27)) * np.uint64(0x94D049BB133111EB)
    return tf.bitwise.bitwise_xor(bits, _shift(bits, 31))


class Keys:
    """A random key, or one for each row of a batch.

    A draw has the keys' shape followed by `shape`. The same keys always give the same numbers,
    so `fold` a name in for each separate use.
    """

    def __init__(self, seed: int | tf.Tensor | tf.Variable) -> None:
        if isinstance(seed, int):
            seed = tf.constant(seed, tf.int64)
        self._state = tf.cast(tf.convert_to_tensor(seed), tf.uint64)

    def fold(self, value: str | int | tf.Tensor) -> "Keys":
        """Independent keys for a name, an index, or each of a vector of indices."""
        if isinstance(value, str):
            value = zlib.crc32(value.encode())
        return Keys(_mix(_mix(self._state + _GOLDEN_GAMMA) + Keys(value)._state * _GOLDEN_GAMMA))

    def uniform(
        self,
        shape: Sequence[int] = (),
        low: float | np.ndarray = 0.0,
        high: float | np.ndarray = 1.0,
        dtype: tf.DType = tf.float32,
    ) -> tf.Tensor:
        """Uniform between `low` and `high`. On the unit interval, never exactly 0 or 1."""
        precision = 52 if dtype == tf.float64 else 23
        cells = tf.cast(_shift(self._bits(shape), 64 - precision), tf.int64)
        unit = (tf.cast(cells, dtype) + 0.5) * 2.0**-precision
        return unit * tf.constant(high - low, dtype) + tf.constant(low, dtype)

    def normal(self, shape: Sequence[int] = (), dtype: tf.DType = tf.float32) -> tf.Tensor:
        """Standard normal."""
        return math.sqrt(2) * tf.math.erfinv(2 * self.uniform(shape, dtype=dtype) - 1)

    def integers(self, count: int | tf.Tensor, shape: Sequence[int] = ()) -> tf.Tensor:
        """Uniform on 0, ..., count - 1, as int32."""
        unit = self.uniform(shape, dtype=tf.float64)
        return tf.cast(unit * tf.cast(count, tf.float64), tf.int32)

    def _bits(self, shape: Sequence[int]) -> tf.Tensor:
        offsets = np.arange(math.prod(shape), dtype=np.uint64) * _GOLDEN_GAMMA + _DRAW_SALT
        state = self._state[(..., *[tf.newaxis] * len(shape))] if shape else self._state
        return _mix(state + offsets.reshape(shape))
