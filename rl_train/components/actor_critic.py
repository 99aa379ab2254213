"""The parts of actor-critics for continuous actions. Actions are flat and lie in [-1, 1]."""

import math

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks import Architecture, Network
from rl_train.keys import Keys
from rl_train.specs import Nest

LOG_STD_RANGE = (-20.0, 2.0)


class Twins(Network):
    """Two networks of one architecture, with weights of their own. It gives [2, B, outputs]."""

    def __init__(self, architecture: Architecture, input_spec: Nest, num_outputs: int) -> None:
        self.critics = [architecture.build(input_spec, num_outputs) for _ in range(2)]
        self.variables = specs.named("", [critic.variables for critic in self.critics])

    def initialize(self, keys: Keys) -> None:
        for number, critic in enumerate(self.critics):
            critic.initialize(keys.fold(f"critic {number}"))

    def __call__(self, inputs: Nest) -> tf.Tensor:
        return tf.stack([critic(inputs) for critic in self.critics])

    def move_towards(self, other: Network, rate: float) -> None:
        assert isinstance(other, Twins)
        for own, theirs in zip(self.critics, other.critics, strict=True):
            own.move_towards(theirs, rate)


class TwinCritics(Twins):
    """Two independent estimates of Q(s, a), whose minimum curbs overestimation (Fujimoto et al.,
    2018). Called with `(observation, action)`, it gives [2, B].
    """

    def __init__(
        self, architecture: Architecture, observation_spec: Nest, action_size: int
    ) -> None:
        super().__init__(architecture, (observation_spec, tf.TensorSpec([action_size])), 1)

    def __call__(self, inputs: Nest) -> tf.Tensor:
        return tf.stack([critic(inputs)[:, 0] for critic in self.critics])


class SquashedGaussian:
    """tanh of a diagonal Gaussian, from a network's [B, 2 × size]: means, then log deviations."""

    def __init__(self, outputs: tf.Tensor) -> None:
        self.mean, log_std = tf.split(outputs, 2, axis=1)
        self.log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)

    def mode(self) -> tf.Tensor:
        """The greedy action: tanh of the mean."""
        return tf.tanh(self.mean)

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action [B, size] from standard normal `noise`, and its log density [B] (Haarnoja et
        al., 2018, equation 26). Gradients flow through both.
        """
        unsquashed = self.mean + tf.exp(self.log_std) * noise
        log_density = -0.5 * (tf.square(noise) + math.log(2 * math.pi)) - self.log_std
        # log(1 - tanh²), in a form that stays finite where tanh rounds to ±1.
        log_density -= 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
        return tf.tanh(unsquashed), tf.reduce_sum(log_density, axis=1)
