"""Values that change over a run.

A schedule counts absolute steps and never reads `num_steps`, so extending a run keeps its past. A
`Share` reads the run's budget, which is fixed when the run begins.
"""

import contextlib
import threading
from collections.abc import Iterator

import tensorflow as tf

from rl_train.configuration.checks import Count, CountOrZero, NonNegative, Positive
from rl_train.configuration.registry import configurable

_OUTSIDE_A_RUN = 100_000
_budgets: list[tuple[int, int | None, object]] = []
"""The thread and the budget of each open `with_budget` block."""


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
    return length.of(_budget() or _OUTSIDE_A_RUN)


@contextlib.contextmanager
def with_budget(budget: int | None) -> Iterator[None]:
    """Around code that builds or traces an agent. One schedule may thus serve many runs."""
    _budgets.append(block := (threading.get_ident(), budget or _budget(), object()))
    try:
        yield
    finally:
        _budgets.remove(block)


def _budget() -> int | None:
    """This thread's, or else the latest: each replica is traced on a thread of its own."""
    blocks = _budgets.copy()
    blocks = [block for block in blocks if block[0] == threading.get_ident()] or blocks
    return blocks[-1][1] if blocks else None
