"""Function approximators. An architecture is a setting; it builds networks for an agent."""

import itertools
from abc import ABC, abstractmethod
from typing import Literal

import tensorflow as tf

from rl_train import specs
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
    """Dense hidden layers of the given widths over the flattened input, and a linear output."""

    layers: tuple[Count, ...] = (64, 64)
    activation: Literal["relu", "tanh", "elu", "silu"] = "relu"

    def build(self, input_spec: Nest, num_outputs: int) -> "DenseNetwork":
        return DenseNetwork(input_spec, (*self.layers, num_outputs), self.activation)


class DenseNetwork(Network):
    def __init__(self, input_spec: Nest, widths: tuple[int, ...], activation: str) -> None:
        self._input_spec = input_spec
        self._activation = getattr(tf.nn, activation)
        self._layers = [
            {
                "kernel": tf.Variable(tf.zeros([inputs, outputs])),
                "bias": tf.Variable(tf.zeros([outputs])),
            }
            for inputs, outputs in itertools.pairwise((specs.flat_size(input_spec), *widths))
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
        values = specs.flatten(self._input_spec, inputs)
        for layer in self._layers[:-1]:
            values = self._activation(values @ layer["kernel"] + layer["bias"])
        return values @ self._layers[-1]["kernel"] + self._layers[-1]["bias"]
