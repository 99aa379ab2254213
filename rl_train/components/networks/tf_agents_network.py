"""A feed-forward `tf_agents.networks.Network` as an agent's network."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks.base import Architecture, Network, product_dtype
from rl_train.components.networks.dense import DenseNetwork
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.errors import UserError, import_tf_agents, message_of
from rl_train.keys import Keys
from rl_train.runtime import global_random
from rl_train.specs import Nest


@configurable
class TFAgentsNetwork(Architecture):
    """`make(input_spec)` gives the network. If it takes an `action_spec`, as QNetwork does, that
    has a choice for each output that the agent needs, and `num_atoms` is then 1. If the network's
    output has another width, a linear layer is added.
    """

    make: Callable[..., Any] = REQUIRED

    def build(self, input_spec: Nest, num_outputs: int) -> Network:
        return _Borrowed(self.make, input_spec, num_outputs)


class _Borrowed(Network):
    def __init__(self, make: Callable[..., Any], input_spec: Nest, num_outputs: int) -> None:
        self._make, self._input_spec, self._num_outputs = make, input_spec, num_outputs
        self._network, self._width = self._new_network()
        self.variables = specs.named("tf_agents", list(self._network.variables))
        self._head = None
        if self._width != num_outputs:
            self._head = DenseNetwork(tf.TensorSpec([self._width]), (), num_outputs)
            self.variables |= self._head.variables

    def initialize(self, keys: Keys) -> None:
        """Keras draws weights only as it builds a layer, so they come from a seeded twin."""
        import tf_keras

        with global_random.borrowed():
            tf_keras.utils.set_random_seed(int(keys.fold("keras").integers(2**31 - 1)))
            specs.assign(self._network.variables, self._new_network()[0].variables)
        if self._head:
            self._head.initialize(keys)

    def __call__(self, inputs: Nest) -> tf.Tensor:
        if product_dtype.get() != tf.float32:
            raise UserError("Devices.mixed_precision is for MLP and CNN, not TFAgentsNetwork.")
        output, _ = self._network(specs.cast_like(self._input_spec, inputs), training=False)
        output = tf.reshape(tf.cast(output, tf.float32), [-1, self._width])
        return self._head(output) if self._head else output

    def _new_network(self) -> tuple[Any, int]:
        """The network with its variables made, and the width of its output."""
        theirs = import_tf_agents("tf_agents.networks.network", "TFAgentsNetwork")
        needed = {"action_spec": specs.discrete_spec(self._num_outputs), "num_atoms": 1}
        taken = inspect.signature(self._make).parameters
        more = {name: value for name, value in needed.items() if name in taken}
        try:
            network = self._make(self._input_spec, **more)
        except (TypeError, ValueError) as error:
            raise UserError(f"TFAgentsNetwork.make failed: {message_of(error)}") from None
        if not isinstance(network, theirs.Network):
            raise UserError(
                f"TFAgentsNetwork.make must give a TF-Agents Network, not {type(network).__name__}."
            )
        if tf.nest.flatten(network.state_spec):
            raise UserError(f"{network.name} is recurrent. Only feed-forward networks fit here.")
        output = network.create_variables(self._input_spec)
        if not isinstance(output, tf.TensorSpec):
            raise UserError(
                f"{network.name} must give one tensor, not a distribution or several. The agent "
                "adds its own head, so give it an EncodingNetwork."
            )
        if len(network.trainable_variables) != len(network.variables):
            raise UserError(
                f"{network.name} has weights that no gradient trains, as batch normalisation does. "
                "Those are not supported."
            )
        return network, math.prod(output.shape)
