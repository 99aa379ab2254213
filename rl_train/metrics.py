"""Running totals, kept inside the compiled loop, and the rows that are logged from them."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.errors import TrainingError
from rl_train.interfaces import Transition
from rl_train.specs import Nest

Row = dict[str, Any]
Totals = dict[str, float]

_NEVER = np.iinfo(np.int64).max
_SUMS = ("return", "regret", "uniform_regret")
_COUNTS = ("episodes", "episode_steps", "suboptimal")


class Metrics:
    """Totals only ever grow. A window's mean is a difference of two readings, taken in Python."""

    def __init__(
        self, observation_spec: Nest, num_envs: int, statistic_names: tuple[str, ...]
    ) -> None:
        self._statistic_names = statistic_names
        self._sums = specs.zero_variable([len(_SUMS)], tf.float64)
        self._counts = specs.zero_variable([len(_COUNTS)], tf.int64)
        self._statistics = specs.zero_variable([len(statistic_names)], tf.float64)
        self._open_return = specs.zero_variable([num_envs], tf.float64)
        self._open_length = specs.zero_variable([num_envs], tf.int64)
        self.variables = {
            "sums": self._sums,
            "counts": self._counts,
            "statistics": self._statistics,
            "open_return": self._open_return,
            "open_length": self._open_length,
        }
        # XLA drops assertions, so the first value that is not finite is noted for `check`, as
        # step * (number of quantities) + (its place among them).
        self._first_fault = tf.Variable(_NEVER, trainable=False)
        self._quantities = [
            f"column {column} of the {name}"
            for name, leaf in specs.named("observation", observation_spec).items()
            if leaf.dtype.is_floating
            for column in range(math.prod(leaf.shape))
        ] + ["the reward", *(f"the {name}" for name in statistic_names)]

    def initialize(self) -> None:
        specs.clear(self.variables)
        self._first_fault.assign(_NEVER)

    def record_step(
        self, transition: Transition, expected_rewards: tf.Tensor | None, step: tf.Tensor
    ) -> None:
        ended = transition.terminated | transition.truncated
        returns, lengths = self._open_return + transition.reward, self._open_length + 1
        regret = uniform_regret = tf.zeros_like(returns)
        if expected_rewards is not None:
            gaps = tf.reduce_max(expected_rewards, axis=1, keepdims=True) - expected_rewards
            regret = tf.gather(gaps, transition.action, batch_dims=1)
            uniform_regret = tf.reduce_mean(gaps, axis=1)
        sums = [tf.where(ended, returns, 0), regret, uniform_regret]
        counts = [
            tf.cast(ended, tf.int64),
            tf.where(ended, lengths, 0),
            tf.cast(regret > 0, tf.int64),
        ]
        self._sums.assign_add(tf.reduce_sum(tf.stack(sums), axis=1))
        self._counts.assign_add(tf.reduce_sum(tf.stack(counts), axis=1))
        self._open_return.assign(tf.where(ended, tf.zeros_like(returns), returns))
        self._open_length.assign(tf.where(ended, tf.zeros_like(lengths), lengths))

        num_envs = ended.shape[0]
        finite = [
            tf.reshape(tf.math.is_finite(before) & tf.math.is_finite(after), [num_envs, -1])
            for before, after in zip(
                tf.nest.flatten(transition.observation),
                tf.nest.flatten(transition.next_observation),
                strict=True,
            )
            if before.dtype.is_floating
        ] + [tf.math.is_finite(transition.reward)[:, None]]
        self._note_faults(tf.concat(finite, axis=1), step, first_quantity=0)

    def record_update(self, statistics: dict[str, tf.Tensor], step: tf.Tensor) -> None:
        """`step` is the number of steps taken when the update was made."""
        values = tf.stack([tf.cast(statistics[name], tf.float64) for name in self._statistic_names])
        self._statistics.assign_add(values)
        first = len(self._quantities) - len(self._statistic_names)
        self._note_faults(tf.math.is_finite(values)[None], step - 1, first)

    def abandon_episodes(self, abandoned: np.ndarray) -> None:
        for variable in (self._open_return, self._open_length):
            variable.assign(np.where(abandoned, 0, variable.numpy()))

    def check(self) -> None:
        """Raises if anything recorded so far was not finite."""
        if (fault := int(self._first_fault.numpy())) != _NEVER:
            step, quantity = divmod(fault, len(self._quantities))
            raise TrainingError(
                f"At step {step + 1:,}, {self._quantities[quantity]} was NaN or infinite."
            )

    def totals(self) -> Totals:
        return dict(
            zip(
                (*_SUMS, *_COUNTS, *(f"statistic/{name}" for name in self._statistic_names)),
                [
                    value
                    for v in (self._sums, self._counts, self._statistics)
                    for value in v.numpy().tolist()
                ],
                strict=True,
            )
        )

    def _note_faults(self, finite: tf.Tensor, first_step: tf.Tensor, first_quantity: int) -> None:
        rows, columns = np.indices(finite.shape, dtype=np.int64)
        width = len(self._quantities)
        codes = first_step * width + (rows * width + columns + first_quantity)
        earliest = tf.reduce_min(tf.where(finite, _NEVER, codes))
        self._first_fault.assign(tf.minimum(self._first_fault, earliest))


def metrics_row(now: Totals, before: Totals, has_regret: bool) -> Row:
    """Means over the window between two readings; None where the window held nothing."""

    def mean(total: str, count: str) -> float | None:
        number = now[count] - before.get(count, 0)
        return (now[total] - before.get(total, 0)) / number if number else None

    row = {
        "step": now["step"],
        "updates": now["updates"],
        "episodes": now["episodes"],
        "return": mean("return", "episodes"),
        "episode_length": mean("episode_steps", "episodes"),
        "steps_per_second": mean("timed_steps", "seconds"),
    }
    for name in now:
        if name.startswith("statistic/"):
            row[name.removeprefix("statistic/")] = mean(name, "updates")
    if has_regret:
        row["cumulative_regret"] = now["regret"]
        row["uniform_regret"] = now["uniform_regret"]
        row["suboptimal_arm_rate"] = now["suboptimal"] / max(now["own_steps"], 1)
    return row
