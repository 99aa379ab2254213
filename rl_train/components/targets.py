"""Target networks."""

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks import Network
from rl_train.components.schedules import Share, steps_of
from rl_train.specs import Nest


class Target:
    """A slow copy of the `online` network, kept in `copy`, which is built in the same way.

    An update moves it `rate` of the way; a rate of 1 is a hard copy. With `every`, it moves only
    once in that many steps.
    """

    def __init__(
        self, online: Network, copy: Network, rate: float = 1.0, every: int | Share | None = None
    ) -> None:
        self.network = copy
        self._online, self._rate, self._every = online, rate, every
        self._clock = {} if every is None else {"period": specs.zero_variable(dtype=tf.int64)}
        self.variables = copy.variables | self._clock
        """All its state, for `learner_variables`."""

    def initialize(self) -> None:
        """Call it after the online network's `initialize`."""
        specs.assign(self.network.variables, self._online.variables)
        specs.clear(self._clock)

    def __call__(self, inputs: Nest) -> tf.Tensor:
        return self.network(inputs)

    def update(self, step: tf.Tensor) -> None:
        if self._every is None:
            self._move()
            return
        period = step // steps_of(self._every)
        tf.cond(period > self._clock["period"], self._move, lambda: None)
        self._clock["period"].assign(period)

    def rate_at(self, step: tf.Tensor) -> tf.Tensor:
        """How far `update(step)` will move it."""
        is_due = self._every is None or step // steps_of(self._every) > self._clock["period"]
        return tf.where(is_due, float(self._rate), 0.0)

    def _move(self) -> None:
        self.network.move_towards(self._online, self._rate)
