"""`x @ kernel + bias`, in the forms that XLA runs fastest on a CPU.

Each library product costs a few microseconds before any arithmetic, and one whose left side is
transposed goes to a slower library.
"""

from collections.abc import Callable

import tensorflow as tf

from rl_train.runtime import xla

THIN = 8
"""A product over at most this many terms is written out, so that it fuses with its neighbours."""
NARROW = 4
"""With at most this many outputs, each has matrix-vector products of its own."""
TINY = 1_024
"""A product with at most this many multiplications is done before a library could start."""


def affine(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """`inputs @ kernel + bias` for matrices, as the shipped networks do it. It trains faster."""
    if xla.is_compiling_for_cpu():
        return _fast_affine(*map(tf.convert_to_tensor, (inputs, kernel, bias)))
    return inputs @ kernel + bias


def product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """`left @ right`, for matrices that need no gradient."""
    if not xla.is_compiling_for_cpu():
        return left @ right
    if left.shape[1] > THIN and (left.shape[0] or TINY) * right.shape.num_elements() <= TINY:
        return tf.reduce_sum(left[:, None] * tf.transpose(right), axis=2)
    return _product(left, right)


@xla.custom_gradient
def _fast_affine(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, ...]]]:
    inputs = xla.materialized(inputs)

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        upstream = xla.materialized(upstream)
        downstream = _product(upstream, tf.transpose(kernel))
        if kernel.shape[1] <= NARROW:
            rows = [column[None] @ inputs for column in tf.unstack(upstream, axis=1)]
            return downstream, tf.transpose(tf.concat(rows, 0)), tf.reduce_sum(upstream, axis=0)
        # With a row of ones, one product gives the bias's gradient too.
        both = tf.pad(tf.transpose(inputs), [[0, 1], [0, 0]], constant_values=1) @ upstream
        return downstream, both[:-1], both[-1]

    if kernel.shape[0] > THIN and 1 < kernel.shape[1] <= NARROW and inputs.shape[0] != 1:
        columns = [inputs @ column for column in tf.split(kernel, kernel.shape[1], axis=1)]
        return tf.concat(columns, 1) + bias, backward
    return _product(inputs, kernel) + bias, backward


def _product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    if left.shape[1] > THIN:
        return left @ right
    columns, rows = tf.split(left, left.shape[1], axis=1), tf.unstack(right)
    return tf.add_n([column * row for column, row in zip(columns, rows, strict=True)])
