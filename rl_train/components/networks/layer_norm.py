"""Layer normalisation (Ba et al., 2016), in two halves: centring a layer, and scaling its rows."""

from collections.abc import Callable

import tensorflow as tf

from rl_train.components.networks.affine import affine
from rl_train.runtime import xla

_EPSILON = 1e-5


def centred_affine(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """`affine`, less each row's mean. For a large batch it is quicker to centre the weights."""
    if xla.is_compiling_for_cpu() and (inputs.shape[0] or 0) > kernel.shape[0]:
        return affine(inputs, xla.materialized(_centred(kernel)), bias - tf.reduce_mean(bias))
    return _centred(affine(inputs, kernel, bias))


def scaled(rows: tf.Tensor) -> tf.Tensor:
    """Each with a mean square of 1."""
    return _fast_scaled(rows) if xla.is_compiling_for_cpu() else rows * _scale(rows)


@xla.custom_gradient
def _fast_scaled(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    scale = _scale(rows := xla.materialized(rows))

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        upstream = xla.materialized(upstream)
        return scale * upstream - rows * (scale * scale * scale * _means(upstream * rows))

    return rows * scale, backward


def _scale(rows: tf.Tensor) -> tf.Tensor:
    return tf.math.rsqrt(_means(rows * rows) + _EPSILON)


def _centred(rows: tf.Tensor) -> tf.Tensor:
    return rows - _means(rows)


def _means(rows: tf.Tensor) -> tf.Tensor:
    """[B, 1]. XLA runs a matrix-vector product faster than a sum."""
    if xla.is_compiling_for_cpu():
        return rows @ tf.ones([rows.shape[1], 1], rows.dtype) / rows.shape[1]
    return tf.reduce_mean(rows, axis=1, keepdims=True)
