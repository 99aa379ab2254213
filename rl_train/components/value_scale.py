"""Values in the rewards' own units, from networks that need not know those units."""

from collections.abc import Sequence

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks import Architecture, Network
from rl_train.components.optimizers import Gradients
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

_MEMORY = 1_000
"""About how many updates' targets the statistics cover."""
_MOMENTS = "target moments"
_OUTPUT_LAYER = ("output/kernel", "output/bias")


class ValueScale:
    """How a network's outputs stand for values. Here, they are the values."""

    def __init__(self) -> None:
        self.transform: Variables = {}
        """What `values` reads."""
        self.running: Variables = {}

    def initialize(self) -> None:
        specs.clear([self.transform, self.running])

    def after_warm_start(self) -> None:
        pass

    def values(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def in_outputs(self, differences: tf.Tensor) -> tf.Tensor:
        """Differences between values, in the outputs' units."""
        return differences

    def reward_size(self) -> tf.Tensor:
        """A unit for rewards."""
        return tf.constant(1.0)

    def is_known(self) -> tf.Tensor:
        """Whether values tell anything yet."""
        return tf.constant(True)

    def measure(self, targets: tf.Tensor, rewards: tf.Tensor) -> Gradients:
        """Means over a batch. They travel with the gradients, so replicas average them too."""
        return {}

    def update(self, measured: Gradients) -> None:
        pass


class PopArt(ValueScale):
    """Outputs are standard deviations from the mean of the recent targets. As those move, the
    output layers of `networks` move the other way, so values stay (van Hasselt et al., 2016). The
    networks come from a `WithOutputLayer`.

    The scale starts at 0, and is no less than the rewards' size. So every value is exactly 0 until
    a reward has been seen, and nothing depends on the rewards' units.
    """

    def __init__(self, networks: Sequence[Network]) -> None:
        self._networks = networks
        # Trainable in name, so that it is averaged with the weights that depend on it.
        self.transform = {"shift_and_scale": tf.Variable(tf.zeros([2]))}
        # The count, and the means of the targets, of their squares and of the rewards' squares.
        self.running = {"moments": specs.zero_variable([4], tf.float64)}

    def after_warm_start(self) -> None:
        """The outputs of a source that kept no statistics are its values."""
        if not self.running["moments"].numpy().any():
            self.transform["shift_and_scale"].assign([0.0, 1.0])

    def values(self, outputs: tf.Tensor) -> tf.Tensor:
        shift, scale = self._shift_and_scale()
        return shift + scale * outputs

    def in_outputs(self, differences: tf.Tensor) -> tf.Tensor:
        return differences * tf.math.reciprocal_no_nan(self._shift_and_scale()[1])

    def reward_size(self) -> tf.Tensor:
        return tf.cast(tf.sqrt(self.running["moments"][3]), tf.float32)

    def is_known(self) -> tf.Tensor:
        return self._shift_and_scale()[1] > 0

    def measure(self, targets: tf.Tensor, rewards: tf.Tensor) -> Gradients:
        targets = tf.cast(targets, tf.float64)
        return {_MOMENTS: tf.reduce_mean([targets, targets**2, rewards**2], axis=1)}

    def update(self, measured: Gradients) -> None:
        count, before = self.running["moments"][:1] + 1, self.running["moments"][1:]
        moments = before + (measured[_MOMENTS] - before) / tf.minimum(count, _MEMORY)
        self.running["moments"].assign(tf.concat([count, moments], 0))
        mean, square, reward_square = tf.unstack(moments)
        spread = tf.sqrt(tf.nn.relu(square - mean**2) + reward_square)
        shift, scale = tf.cast(mean, tf.float32), tf.cast(spread, tf.float32)
        old_shift, old_scale = self._shift_and_scale()
        factor = tf.math.divide_no_nan(old_scale, scale)
        offset = tf.math.divide_no_nan(old_shift - shift, scale)
        for network in self._networks:
            kernel, bias = (network.variables[name] for name in _OUTPUT_LAYER)
            specs.assign([kernel, bias], [kernel * factor, bias * factor + offset])
        self.transform["shift_and_scale"].assign([shift, scale])

    def _shift_and_scale(self) -> list[tf.Tensor]:
        return tf.unstack(tf.stop_gradient(self.transform["shift_and_scale"]))


class WithOutputLayer(Architecture):
    """Gives a gain and a bias for each output to a network whose own last layer cannot be found.

    With no layer to undo it, each change of PopArt's scale would feed the next, and diverge.
    """

    def __init__(self, inner: Architecture) -> None:
        self._inner = inner

    def build(self, input_spec: Nest, num_outputs: int) -> Network:
        network = self._inner.build(input_spec, num_outputs)
        is_found = network.variables.keys() >= set(_OUTPUT_LAYER)
        return network if is_found else _Gained(network, num_outputs)


class _Gained(Network):
    def __init__(self, inner: Network, num_outputs: int) -> None:
        self._inner = inner
        self._layer = [tf.Variable(tf.zeros([num_outputs])) for _ in _OUTPUT_LAYER]
        self.variables = inner.variables | dict(zip(_OUTPUT_LAYER, self._layer, strict=True))

    def initialize(self, keys: Keys) -> None:
        self._inner.initialize(keys)
        gain, bias = self._layer
        specs.assign(self._layer, [tf.ones_like(gain), tf.zeros_like(bias)])

    def __call__(self, inputs: Nest) -> tf.Tensor:
        gain, bias = self._layer
        return gain * self._inner(inputs) + bias

    def move_towards(self, other: Network, rate: float) -> None:
        assert isinstance(other, _Gained)
        self._inner.move_towards(other._inner, rate)
        for own, goal in zip(self._layer, other._layer, strict=True):
            own.assign((1 - rate) * own + rate * goal)
