"""Convolutions over images, followed by dense layers."""

import functools
import math

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks.affine import affine
from rl_train.components.networks.base import Architecture, Layer, Network
from rl_train.components.networks.dense import DenseNetwork
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.keys import Keys
from rl_train.runtime import memory, xla
from rl_train.specs import Nest

_SMALL_PATCH = 100
"""Up to this many terms, a CPU trains faster on a matrix of patches than on XLA's convolution."""
_FOR_SMALL_IMAGES = ((16, 2, 1), (32, 2, 1))


@configurable
class CNN(Architecture):
    """Unpadded ReLU `convolutions`, each (filters, size, stride), and then dense `layers`.

    An image is an input with two axes or more: height, width, and channels after them. uint8 is
    scaled to [0, 1]. Inputs that are not images join at the dense layers. An image with sides
    under 36 is too small for the default convolutions: it gets two of size 2, and is not scaled.
    """

    convolutions: tuple[tuple[Count, ...], ...] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    layers: tuple[Count, ...] = (512,)

    def __post_init__(self) -> None:
        if any(len(convolution) != 3 for convolution in self.convolutions):
            raise UserError("Each of CNN.convolutions must be (filters, size, stride).")

    def build(self, input_spec: Nest, num_outputs: int) -> Network:
        return _ConvolutionalNetwork(self, input_spec, num_outputs)


class _ConvolutionalNetwork(Network):
    def __init__(self, settings: CNN, input_spec: Nest, num_outputs: int) -> None:
        leaves = tf.nest.flatten(input_spec)
        self._towers = {
            place: _Tower(settings, leaf)
            for place, leaf in enumerate(leaves)
            if len(leaf.shape) > 1 and not specs.is_categorical(leaf)
        }
        if not self._towers:
            raise UserError("CNN needs an image among the observations. Use MLP.")
        for place, tower in self._towers.items():
            leaves[place] = tf.TensorSpec([tower.width])
        self._head = DenseNetwork(leaves, settings.layers, num_outputs)
        towers = [[layer.variables for layer in tower.layers] for tower in self._towers.values()]
        self.variables = specs.named("convolution", towers) | self._head.variables

    def initialize(self, keys: Keys) -> None:
        self._head.initialize(keys)
        for place, tower in self._towers.items():
            for number, layer in enumerate(tower.layers):
                layer.initialize(keys, f"convolution/{place}/{number}")

    def __call__(self, inputs: Nest) -> tf.Tensor:
        leaves = tf.nest.flatten(inputs)
        for place, tower in self._towers.items():
            leaves[place] = tower(leaves[place])
        return self._head(leaves)


class _Tower:
    """From one image to a row of features."""

    def __init__(self, settings: CNN, spec: tf.TensorSpec) -> None:
        height, width, channels = self._shape = (*spec.shape[:2], math.prod(spec.shape[2:]))
        convolutions = settings.convolutions
        self._divides = True
        if convolutions == CNN.convolutions and specs.is_small_image(spec):
            convolutions = _FOR_SMALL_IMAGES[: min(height, width) - 1]
            self._divides = False  # Its numbers are codes, and lie far below 255.
        self.layers = []
        for filters, size, stride in convolutions:
            if size > min(height, width):
                raise UserError(
                    f"An image of shape {tuple(spec.shape)} is too small for CNN.convolutions = "
                    f"{settings.convolutions}. Its axes must be height, width, channels."
                )
            shape = (size, size, channels, filters)
            memory.require(8 * 4 * math.prod(shape), f"A convolution of shape {shape}")
            convolve = functools.partial(_convolve, stride)
            self.layers.append(Layer(shape, convolve))
            height, width = ((side - size) // stride + 1 for side in (height, width))
            channels = filters
        self.width = height * width * channels

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        values = tf.reshape(tf.cast(images, tf.float32), [-1, *self._shape])
        if images.dtype == tf.uint8 and self._divides:
            values /= 255
        for layer in self.layers:
            values = tf.nn.relu(layer(values))
        return tf.reshape(values, [-1, self.width])


def _convolve(stride: int, images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    size, filters, terms = kernel.shape[0], kernel.shape[3], math.prod(kernel.shape[:3])
    if stride > 1 or terms > _SMALL_PATCH or not xla.is_compiling_for_cpu():
        return tf.nn.conv2d(images, kernel, stride, "VALID") + bias
    height, width = (side - size + 1 for side in images.shape[1:3])
    patches = tf.concat([images[:, :, left : left + width] for left in range(size)], axis=3)
    patches = tf.concat([patches[:, top : top + height] for top in range(size)], axis=3)
    outputs = affine(tf.reshape(patches, [-1, terms]), tf.reshape(kernel, [terms, filters]), bias)
    return tf.reshape(outputs, [-1, height, width, filters])
