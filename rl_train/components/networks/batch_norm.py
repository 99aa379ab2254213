"""Batch normalisation (Ioffe and Szegedy, 2015), for critics that have no target network."""

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks.base import Architecture, Network
from rl_train.components.networks.dense import MLP, DenseNetwork
from rl_train.keys import Keys
from rl_train.specs import Nest

_MEMORY = 100  # updates, for the running moments
_FEATURES = 256  # that any other network than a plain MLP is asked for


class BatchNormalized(Architecture):
    """A plain MLP with each hidden layer normalised. Any other network serves as one such layer."""

    def __init__(self, inner: Architecture) -> None:
        self._inner = inner

    def build(self, input_spec: Nest, num_outputs: int) -> "BatchNormNetwork":
        inner = self._inner
        if type(inner) is MLP and inner.layers and not inner.layer_norm:
            first = DenseNetwork(input_spec, (), inner.layers[0], rescale=inner.rescale)
            return BatchNormNetwork(first, inner.layers, num_outputs, inner.activation)
        return BatchNormNetwork(inner.build(input_spec, _FEATURES), (_FEATURES,), num_outputs)


class BatchNormNetwork(Network):
    """A call normalises by the running `moments`, and `on_batch` by those of its own rows."""

    def __init__(
        self, first: Network, widths: tuple[int, ...], num_outputs: int, activation: str = "relu"
    ) -> None:
        self._activation = getattr(tf.nn, activation)
        *later, self._output = (
            DenseNetwork(tf.TensorSpec([width]), (), outputs)
            for width, outputs in zip(widths, (*widths[1:], num_outputs), strict=True)
        )
        self._hidden = [first, *later]
        self._affine = [tf.Variable(tf.zeros([2, width])) for width in widths]  # gain and offset
        self.moments = [specs.zero_variable([2, width]) for width in widths]  # mean and variance
        parts = {"hidden": [each.variables for each in self._hidden], "affine": self._affine}
        self.variables = specs.named("", parts) | self._output.variables

    def initialize(self, keys: Keys) -> None:
        for number, layer in enumerate([*self._hidden, self._output]):
            layer.initialize(keys.fold(f"layer {number}"))
        for affine, moments in zip(self._affine, self.moments, strict=True):
            affine.assign(tf.ones_like(affine) * [[1], [0]])
            moments.assign(tf.ones_like(moments) * [[0], [1]])

    def __call__(self, inputs: Nest) -> tf.Tensor:
        for number, layer in enumerate(self._hidden):
            inputs = self._activated(number, layer(inputs), self.moments[number])
        return self._output(inputs)

    def on_batch(self, inputs: Nest) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The outputs, and each layer's moments."""
        found = []
        for number, layer in enumerate(self._hidden):
            mean = tf.reduce_mean(values := layer(inputs), axis=0)
            found.append(tf.stack([mean, tf.reduce_mean(tf.square(values - mean), axis=0)]))
            inputs = self._activated(number, values, found[-1])
        return self._output(inputs), found

    def after_step(self, found: list[tf.Tensor]) -> None:
        """The moments follow those that were `found`. A unit's weights go back to length 1, since
        their length changes nothing but how fast they learn (Palenicek et al., 2025).
        """
        for moments, latest in zip(self.moments, found, strict=True):
            moments.assign_add((latest - moments) / _MEMORY)
        for layer in self._hidden:
            if isinstance(layer, DenseNetwork):
                kernel = layer.variables["output/kernel"]
                kernel.assign(tf.math.l2_normalize(kernel, axis=0))

    def _activated(self, number: int, values: tf.Tensor, moments: tf.Tensor) -> tf.Tensor:
        (mean, variance), (gain, offset) = tf.unstack(moments), tf.unstack(self._affine[number])
        return self._activation((values - mean) * (gain * tf.math.rsqrt(variance + 1e-5)) + offset)
