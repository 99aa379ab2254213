"""Values that change over a run.

A schedule counts absolute steps and never reads `num_steps`, so extending a run keeps its past. A
`Share` reads the run's budget, which is fixed when the run begins.
"""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from rl_train.configuration.checks import Count, CountOrZero, NonNegative, Positive
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError

# Not a context variable: each replica is traced on a thread of its own.
_budgets: list[int | None] = [None]


@configurable
class Share:
    """A number of steps: `fraction` of the run's budget, but no more than `at_most`."""

    fraction: Positive
    at_most: Count | None = None

    def of(self, budget: int) -> int:
        return max(1, round(min(self.fraction * budget, self.at_most or 2**61)))


@configurable
class Linear:
    """`start` for `delay` steps, then a straight line to `end` over `steps` steps, then `end`."""

    start: NonNegative
    end: NonNegative
    steps: Count | Share
    delay: CountOrZero | Share = 0

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        elapsed = tf.cast(step - steps_of(self.delay), tf.float32)
        progress = tf.clip_by_value(elapsed / steps_of(self.steps), 0.0, 1.0)
        return (1 - progress) * self.start + progress * self.end


def value_at(schedule: float | Linear, step: tf.Tensor) -> tf.Tensor:
    """A float32 scalar, from a plain number or a schedule."""
    return schedule(step) if callable(schedule) else tf.constant(schedule, tf.float32)


def steps_of(length: int | Share) -> int:
    """A count, from a plain number or a share. For an agent's constructor, `act` and `update`."""
    if not isinstance(length, Share):
        return length
    if _budgets[-1] is None:
        raise UserError("A Share is part of a run's budget. Outside a run, give a number of steps.")
    return length.of(_budgets[-1])


@contextlib.contextmanager
def with_budget(budget: int | None) -> Iterator[None]:
    """Around code that builds or traces an agent. One schedule may thus serve many runs."""
    _budgets.append(budget or _budgets[-1])
    try:
        yield
    finally:
        _budgets.pop()
