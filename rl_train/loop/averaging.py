"""An exponential average of the policy's weights, for evaluation and export."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from rl_train import specs
from rl_train.components import wrappers
from rl_train.errors import UserError
from rl_train.interfaces import Agent


class WeightAverage:
    """With no `decay` it holds nothing and changes nothing."""

    def __init__(self, agent: Agent, decay: float | None) -> None:
        self._decay = decay
        self._weights = {} if decay is None else agent.policy_variables()
        if decay is not None and not (
            self._weights and all(v.trainable for v in self._weights.values())
        ):
            raise UserError(
                f"train_eval.weight_averaging needs a policy that is a network alone, and "
                f"{wrappers.name_of(agent)}'s is not."
            )
        self.variables = specs.zero_variables(self._weights)

    def restart(self) -> None:
        specs.assign(self.variables, self._weights)

    def update(self, updates_before: tf.Tensor) -> None:
        if self._decay is None:
            return
        # A short memory at first, or the untrained weights would linger.
        count = tf.cast(updates_before, tf.float32)
        decay = tf.minimum(self._decay, (1 + count) / (10 + count))
        for name, average in self.variables.items():
            kept = tf.cast(decay, average.dtype)
            average.assign(kept * average + (1 - kept) * self._weights[name])

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """The agent acts with the average inside the block."""
        live = {name: variable.numpy() for name, variable in self._weights.items()}
        specs.assign(self._weights, self.variables)
        try:
            yield
        finally:
            specs.assign(self._weights, live)
