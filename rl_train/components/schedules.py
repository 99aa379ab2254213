"""Values that change over a run.

A schedule counts absolute steps and never reads `num_steps`, so extending a run keeps its past.
"""

import tensorflow as tf

from rl_train.configuration.checks import Count, CountOrZero, NonNegative
from rl_train.configuration.registry import configurable


@configurable
class Linear:
    """`start` for `delay` steps, then a straight line to `end` over `steps` steps, then `end`."""

    start: NonNegative
    end: NonNegative
    steps: Count
    delay: CountOrZero = 0

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        progress = tf.clip_by_value(tf.cast(step - self.delay, tf.float32) / self.steps, 0.0, 1.0)
        return (1 - progress) * self.start + progress * self.end


def value_at(schedule: float | Linear, step: tf.Tensor) -> tf.Tensor:
    """A float32 scalar, from a plain number or a schedule."""
    return schedule(step) if callable(schedule) else tf.constant(schedule, tf.float32)
