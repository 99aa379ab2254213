"""A gated recurrent unit (Cho et al., 2014), between an encoder and a dense head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks.base import Architecture, Layer, Network
from rl_train.components.networks.dense import DenseNetwork
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.keys import Keys
from rl_train.runtime import memory, xla
from rl_train.specs import Nest


@configurable
class GRU(Architecture):
    """Dense `layers`, a memory of `size` numbers, and dense `head_layers`.

    An `encoder`, such as a CNN, takes the place of `layers`.
    """

    size: Count = 64
    layers: tuple[Count, ...] = (64,)
    head_layers: tuple[Count, ...] = (64,)
    activation: Literal["relu", "tanh", "elu", "silu"] = "relu"
    encoder: Architecture | None = None

    is_recurrent = True

    def build(self, input_spec: Nest, num_outputs: int) -> "RecurrentNetwork":
        return RecurrentNetwork(self, input_spec, num_outputs)


@dataclass(frozen=True)
class History:
    """What a recurrent network learns from: B sequences of T steps, with axes [B, T]."""

    observation: Nest
    first_state: tf.Tensor
    ended: tf.Tensor
    """After these steps the state starts again."""
    next_observation: Nest | None = None
    """If given, the outputs are for these, each seen after the step at its place in `after`."""
    after: tf.Tensor | None = None


class RecurrentNetwork(Network):
    def __init__(self, settings: GRU, input_spec: Nest, num_outputs: int) -> None:
        size = self.size = settings.size
        memory.require(8 * 4 * 3 * size * size, f"A GRU of size {size:,}")
        # Its outputs are the inputs' shares of the three gates.
        self._encoder = (
            settings.encoder.build(input_spec, 3 * size)
            if settings.encoder
            else DenseNetwork(input_spec, settings.layers, 3 * size, settings.activation)
        )
        self._cell = Layer((size, 3 * size))
        self.state_spec = tf.TensorSpec([size])
        self._head = DenseNetwork(
            self.state_spec, settings.head_layers, num_outputs, settings.activation
        )
        inner = {"encoder": self._encoder.variables, "cell": self._cell.variables}
        self.variables = specs.named("", inner) | self._head.variables

    def initialize(self, keys: Keys) -> None:
        self._encoder.initialize(keys.fold("encoder"))
        self._cell.initialize(keys, "cell")
        self._head.initialize(keys)

    def step(self, inputs: Nest, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The outputs [B, outputs], and the next state [B, size]."""
        state = _next_state(self._encoder(inputs), state, *self._weights())
        return self._head(state), state

    def __call__(self, inputs: Nest) -> tf.Tensor:
        """[B × T, outputs] for a `History`."""
        if not isinstance(inputs, History):
            raise UserError("GRU is for the agents that can have memory: PPO, DQN and C51.")
        count, length = inputs.ended.shape
        encoded = self._encoder(specs.merge_axes(inputs.observation))
        kept = tf.pad(
            1 - tf.cast(inputs.ended[:, :-1], tf.float32), [[0, 0], [1, 0]], constant_values=1
        )
        states = _unroll(
            tf.transpose(tf.reshape(encoded, [count, length, -1]), [1, 0, 2]),
            tf.transpose(kept)[:, :, None],
            inputs.first_state,
            *self._weights(),
        )
        states = tf.transpose(states, [1, 0, 2])
        if inputs.next_observation is None:
            return self._head(specs.merge_axes(states))
        states = tf.gather(states, inputs.after, batch_dims=1)
        return self.step(*specs.merge_axes((inputs.next_observation, states)))[0]

    def _weights(self) -> list[tf.Tensor]:
        return [self._cell.variables[name].value() for name in ("kernel", "bias")]


def _gates(
    encoded: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """The reset gate, the update gate, the candidate, and the state's share of the candidate."""
    new, old = tf.split(encoded, 3, axis=1), tf.split(state @ kernel + bias, 3, axis=1)
    reset, update = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
    return reset, update, tf.tanh(new[2] + reset * old[2]), old[2]


def _next_state(
    encoded: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    _, update, candidate, _ = _gates(encoded, state, kernel, bias)
    return candidate + update * (state - candidate)


@xla.custom_gradient
def _unroll(
    encoded: tf.Tensor, kept: tf.Tensor, first: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], Nest]]:
    """The state after each step, [T, B, size]. `kept` is 0 where a step starts an episode.

    The gradient is written out so that its loop holds one product, and all else is batched.
    """
    states = tf.scan(
        lambda state, now: _next_state(now[0], state * now[1], kernel, bias), (encoded, kept), first
    )

    def backward(upstream: tf.Tensor) -> Nest:
        before = specs.merge_axes(tf.concat([first[None], states[:-1]], axis=0) * kept)
        reset, update, candidate, old = _gates(specs.merge_axes(encoded), before, kernel, bias)
        by_candidate = (1 - update) * (1 - candidate**2)
        by_gates = [
            by_candidate * old * reset * (1 - reset),
            (before - candidate) * update * (1 - update),
        ]
        by_encoded = tf.concat([*by_gates, by_candidate], axis=1)
        by_product = tf.concat([*by_gates, by_candidate * reset], axis=1)
        transposed = tf.transpose(kernel)

        def back(later: Nest, now: Nest) -> Nest:
            own, factors, passed, is_kept = now
            total = own + later[1]
            return total, (
                total * passed + (tf.tile(total, [1, 3]) * factors) @ transposed
            ) * is_kept

        inputs = (
            upstream,
            tf.reshape(by_product, encoded.shape),
            tf.reshape(update, states.shape),
            kept,
        )
        totals, earlier = tf.scan(back, inputs, (tf.zeros_like(first),) * 2, reverse=True)
        totals = tf.tile(specs.merge_axes(totals), [1, 3])
        products = totals * by_product
        return (
            tf.reshape(totals * by_encoded, encoded.shape),
            None,
            earlier[0],
            tf.transpose(before) @ products,
            tf.reduce_sum(products, axis=0),
        )

    return states, backward
