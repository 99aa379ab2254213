"""What every network offers, and the precision that the built-in ones multiply in."""

import contextvars
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import tensorflow as tf

from rl_train.components.networks.affine import affine
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

product_dtype = contextvars.ContextVar("product_dtype", default=tf.float32)
"""For the layers that are being traced. Their weights and outputs stay float32."""


class Network(ABC):
    variables: Variables
    """Every weight, by a name that stays the same from run to run."""

    @abstractmethod
    def initialize(self, keys: Keys) -> None:
        """Draws the starting weights from one key."""

    @abstractmethod
    def __call__(self, inputs: Nest) -> tf.Tensor:
        """[B, outputs] float32."""

    def move_towards(self, other: "Network", rate: float) -> None:
        """Polyak averaging. A rate of 1 is an exact copy."""
        for name, variable in self.variables.items():
            goal = other.variables[name]
            variable.assign(goal if rate == 1 else (1 - rate) * variable + rate * goal)


class Architecture(ABC):
    is_recurrent = False

    @abstractmethod
    def build(self, input_spec: Nest, num_outputs: int) -> Network:
        """A new network with weights of its own."""


class Layer:
    """`function(inputs, kernel, bias)`. The kernel's last axis is the outputs."""

    def __init__(self, shape: Sequence[int], function: Callable[..., tf.Tensor] = affine) -> None:
        self._function = function
        self.variables = {
            "kernel": tf.Variable(tf.zeros(shape)),
            "bias": tf.Variable(tf.zeros(shape[-1:])),
        }

    def initialize(self, keys: Keys, name: str) -> None:
        bound = math.prod(self.variables["kernel"].shape[:-1]) ** -0.5
        for part, variable in self.variables.items():
            variable.assign(keys.fold(f"{name}/{part}").uniform(variable.shape, -bound, bound))

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        operands = (inputs, self.variables["kernel"].value(), self.variables["bias"].value())
        output = self._function(*(tf.cast(each, product_dtype.get()) for each in operands))
        return tf.cast(output, tf.float32)
