"""Function approximators. An architecture is a setting; it builds networks for an agent."""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
import tensorflow as tf

from rl_train import memory, specs
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import configurable
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


class Network(ABC):
    variables: Variables

    @abstractmethod
    def initialize(self, keys: Keys) -> None:
        """Draws the starting weights from one key."""

    @abstractmethod
    def __call__(self, inputs: Nest) -> tf.Tensor:
        """[B, outputs] float32."""

    def move_towards(self, other: "Network", rate: float | tf.Tensor) -> None:
        """Polyak averaging. A rate of 1 is an exact copy."""
        for name, variable in self.variables.items():
            variable.assign((1 - rate) * variable + rate * other.variables[name])


class Architecture(ABC):
    @abstractmethod
    def build(self, input_spec: Nest, num_outputs: int) -> Network:
        """A new network with weights of its own."""


@configurable
class MLP(Architecture):
    """Dense hidden layers of the given widths over the flattened input, and a linear output.

    `rescale` maps each input that has finite bounds onto [-1, 1] first.
    """

    layers: tuple[Count, ...] = (64, 64)
    activation: Literal["relu", "tanh", "elu", "silu"] = "relu"
    rescale: bool = False

    def build(self, input_spec: Nest, num_outputs: int) -> "DenseNetwork":
        return DenseNetwork(self, input_spec, num_outputs)


class DenseNetwork(Network):
    def __init__(self, settings: MLP, input_spec: Nest, num_outputs: int) -> None:
        self._input_spec = input_spec
        self._rescale = settings.rescale
        self._activation = getattr(tf.nn, settings.activation)
        widths = (specs.flat_size(input_spec), *settings.layers, num_outputs)
        shapes = list(itertools.pairwise(widths))
        # With its gradient, the optimiser's moments and a checkpoint's copy of them.
        memory.require(8 * 4 * sum(map(math.prod, shapes)), f"A network with layers {widths}")
        self._layers = [
            {
                "kernel": tf.Variable(tf.zeros([inputs, outputs])),
                "bias": tf.Variable(tf.zeros([outputs])),
            }
            for inputs, outputs in shapes
        ]
        self.variables = specs.named("hidden", self._layers[:-1]) | specs.named(
            "output", self._layers[-1]
        )

    def initialize(self, keys: Keys) -> None:
        for number, layer in enumerate(self._layers):
            bound = layer["kernel"].shape[0] ** -0.5
            for name, variable in layer.items():
                variable.assign(
                    keys.fold(f"{number}/{name}").uniform(variable.shape, -bound, bound)
                )

    def __call__(self, inputs: Nest) -> tf.Tensor:
        return self.features(inputs) @ self._layers[-1]["kernel"] + self._layers[-1]["bias"]

    def features(self, inputs: Nest) -> tf.Tensor:
        """What the output layer sees."""
        if self._rescale:
            inputs = tf.nest.map_structure(_rescaled, self._input_spec, inputs)
        values = specs.flatten(self._input_spec, inputs)
        for layer in self._layers[:-1]:
            values = self._activation(values @ layer["kernel"] + layer["bias"])
        return values


def _rescaled(spec: tf.TensorSpec, values: tf.Tensor) -> tf.Tensor:
    if specs.is_discrete(spec) or not isinstance(spec, specs.BoundedTensorSpec):
        return values
    low, high = spec.minimum.astype(float), spec.maximum.astype(float)
    # Environments often write "unbounded" as the largest float32.
    bounded = (np.maximum(np.abs(low), np.abs(high)) < 1e30) & (low < high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return (tf.cast(values, tf.float32) - (low + high) / 2) * (2 / (high - low))
