"""The multilayer perceptron."""

import itertools
import math
from typing import Literal

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.networks.affine import affine
from rl_train.components.networks.base import Architecture, Layer, Network
from rl_train.components.networks.layer_norm import centred_affine, scaled
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import configurable
from rl_train.keys import Keys
from rl_train.runtime import memory
from rl_train.specs import Nest


@configurable
class MLP(Architecture):
    """Dense hidden layers of the given widths over the flattened input, and a linear output.

    `rescale` maps each input that has finite bounds onto [-1, 1] first. `layer_norm`
    standardises each hidden layer's units before the activation (Ba et al., 2016).
    """

    layers: tuple[Count, ...] = (64, 64)
    activation: Literal["relu", "tanh", "elu", "silu"] = "relu"
    rescale: bool = False
    layer_norm: bool = False

    def build(self, input_spec: Nest, num_outputs: int) -> "DenseNetwork":
        return DenseNetwork(
            input_spec, self.layers, num_outputs, self.activation, self.rescale, self.layer_norm
        )


class DenseNetwork(Network):
    def __init__(
        self,
        input_spec: Nest,
        layers: tuple[int, ...],
        num_outputs: int,
        activation: str = "relu",
        rescale: bool = False,
        layer_norm: bool = False,
    ) -> None:
        self._input_spec = input_spec
        self._rescale, self._layer_norm = rescale, layer_norm
        self._activation = getattr(tf.nn, activation)
        widths = (specs.flat_size(input_spec), *layers, num_outputs)
        shapes = list(itertools.pairwise(widths))
        # With its gradient, the optimiser's moments and a checkpoint's copy of them.
        memory.require(8 * 4 * sum(map(math.prod, shapes)), f"A network with layers {widths}")
        kind = centred_affine if layer_norm else affine
        self._layers = [*(Layer(shape, kind) for shape in shapes[:-1]), Layer(shapes[-1])]
        *hidden, output = (layer.variables for layer in self._layers)
        self.variables = specs.named("hidden", hidden) | specs.named("output", output)

    def initialize(self, keys: Keys) -> None:
        for number, layer in enumerate(self._layers):
            layer.initialize(keys, str(number))

    def __call__(self, inputs: Nest) -> tf.Tensor:
        return self._layers[-1](self.features(inputs))

    def features(self, inputs: Nest) -> tf.Tensor:
        """What the output layer sees."""
        if self._rescale:
            inputs = tf.nest.map_structure(_rescaled, self._input_spec, inputs)
        values = specs.flatten(self._input_spec, inputs)
        for layer in self._layers[:-1]:
            values = layer(values)
            values = self._activation(scaled(values) if self._layer_norm else values)
        return values


def _rescaled(spec: tf.TensorSpec, values: tf.Tensor) -> tf.Tensor:
    if specs.is_categorical(spec) or not isinstance(spec, specs.BoundedTensorSpec):
        return values
    low, high = specs.real_bounds(spec)
    bounded = np.isfinite(low) & np.isfinite(high) & (low < high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    middle, scale = (low + high) / 2, 2 / (high - low)
    if specs.exceeds_float32(spec.dtype) and (np.abs(middle) * scale > specs.LARGE_OFFSET).any():
        return specs.less(values, tf.constant(middle)) * scale
    return (tf.cast(values, tf.float32) - middle) * scale
