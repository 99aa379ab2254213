"""Running totals and faults, kept inside the compiled loop, and the rows logged from them."""

import functools
import math
import operator

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components import masks
from rl_train.errors import TrainingError, UserError, warn
from rl_train.interfaces import Transition
from rl_train.storage.run_folder import Row

Totals = dict[str, float]

_SUMS = ("return", "regret", "uniform_regret")
_COUNTS = ("episodes", "episode_steps", "suboptimal")
_NOT_FINITE = "was NaN or infinite."

_NEVER = np.iinfo(np.int64).max
_KINDS = 2**22  # A fault is kept as step * _KINDS + its place among the kinds.


class Faults:
    """XLA drops assertions, so the compiled loop notes its first fault for Python to raise."""

    def __init__(self) -> None:
        self._first = tf.Variable(_NEVER, trainable=False)
        self._places: dict[tuple[str, type[Exception]], int] = {}

    def initialize(self) -> None:
        self._first.assign(_NEVER)

    def note(
        self,
        faults: list[str],
        is_sound: tf.Tensor,
        first_step: tf.Tensor,
        error: type[Exception] = TrainingError,
    ) -> None:
        """`is_sound` has a row for each step from `first_step` on, and a column for each fault."""
        places = [self._places.setdefault((words, error), len(self._places)) for words in faults]
        rows = np.arange(is_sound.shape[0], dtype=np.int64)[:, None]
        codes = first_step * _KINDS + (rows * _KINDS + np.array(places, np.int64))
        self._first.assign(
            tf.minimum(self._first, tf.reduce_min(tf.where(is_sound, _NEVER, codes)))
        )

    def note_each(
        self, is_sound: dict[str, tf.Tensor], first_step: tf.Tensor, error: type[Exception]
    ) -> None:
        if is_sound:
            self.note(list(is_sound), tf.stack(list(is_sound.values()), axis=1), first_step, error)

    def note_not_finite(self, watched: dict[str, list[tf.Tensor]], first_step: tf.Tensor) -> None:
        """Each name stands for batches of one shape. A fault names its column."""
        faults, columns = [], []
        for name, batches in watched.items():
            finite = functools.reduce(operator.and_, map(tf.math.is_finite, batches))
            columns.append(tf.reshape(finite, [finite.shape[0], -1]))
            if finite.shape.rank == 1:
                faults.append(f"{name} {_NOT_FINITE}")
            else:
                faults += [
                    f"column {i} of {name} {_NOT_FINITE}" for i in range(columns[-1].shape[1])
                ]
        self.note(faults, tf.concat(columns, axis=1), first_step)

    def check(self) -> None:
        """Raises the earliest fault so far."""
        if (first := int(self._first.numpy())) != _NEVER:
            step, place = divmod(first, _KINDS)
            words, error = list(self._places)[place]
            raise error(f"At step {step + 1:,}, {words}")


class Metrics:
    """A window's mean is a difference of two readings of the totals, taken in Python."""

    def __init__(self, num_envs: int, statistic_names: tuple[str, ...]) -> None:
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
        self.faults = Faults()

    def initialize(self) -> None:
        specs.clear(self.variables)
        self.faults.initialize()

    def start_window(self) -> None:
        """Clears the sums that only windows are read from, or one huge value would swallow all
        that is added after it.
        """
        self._sums.assign(np.where(np.array(_SUMS) == "return", 0, self._sums.numpy()))
        specs.clear(self._statistics)

    def with_new_statistics(self, sums: np.ndarray) -> np.ndarray:
        """An agent may have gained statistics at the end of its list since a checkpoint. They have
        no value in the window that was then open.
        """
        return np.append(sums, [np.nan] * (len(self._statistic_names) - len(sums)))

    def record_step(
        self, transition: Transition, expected_rewards: tf.Tensor | None, step: tf.Tensor
    ) -> None:
        ended = is_over = transition.terminated | transition.truncated
        if tf.is_tensor(transition.is_active):  # An idle row looks like an episode of one step.
            ended &= transition.is_active
        returns, lengths = self._open_return + transition.reward, self._open_length + 1
        regret = uniform_regret = tf.zeros_like(returns)
        if expected_rewards is not None:
            mask = masks.mask_of(transition.observation)
            regret, uniform_regret = _regrets(expected_rewards, transition.action, mask)
        sums = [tf.where(ended, returns, 0), regret, uniform_regret]
        counts = [
            tf.cast(ended, tf.int64),
            tf.where(ended, lengths, 0),
            tf.cast(regret > 0, tf.int64),
        ]
        self._sums.assign_add(tf.reduce_sum(tf.stack(sums), axis=1))
        self._counts.assign_add(tf.reduce_sum(tf.stack(counts), axis=1))
        self._open_return.assign(tf.where(is_over, tf.zeros_like(returns), returns))
        self._open_length.assign(tf.where(is_over, tf.zeros_like(lengths), lengths))

        after = specs.named("the observation", transition.next_observation)
        watched = {
            name: [before, after[name]]
            for name, before in specs.named("the observation", transition.observation).items()
            if before.dtype.is_floating
        } | {"the reward": [transition.reward]}
        if expected_rewards is not None:
            watched["an arm's expected reward"] = [uniform_regret]
        self.faults.note_not_finite(watched, step)

    def record_update(self, statistics: dict[str, tf.Tensor], step: tf.Tensor) -> None:
        """`step` is the number of steps taken when the update was made."""
        if missing := [name for name in self._statistic_names if name not in statistics]:
            raise UserError(f"The agent's statistic_names has {missing}, which `update` lacks.")
        if unnamed := [name for name in statistics if name not in self._statistic_names]:
            warn(f"The agent's `update` gives {unnamed}. To log that, add it to statistic_names.")
        values = tf.stack([tf.cast(statistics[name], tf.float64) for name in self._statistic_names])
        self._statistics.assign_add(values)
        faults = [f"the {name} {_NOT_FINITE}" for name in self._statistic_names]
        self.faults.note(faults, tf.math.is_finite(values)[None], step - 1)

    def abandon_episodes(self, abandoned: np.ndarray) -> None:
        for variable in (self._open_return, self._open_length):
            variable.assign(np.where(abandoned, 0, variable.numpy()))

    def longest_open_episode(self) -> int:
        return int(self._open_length.numpy().max())

    def totals(self) -> Totals:
        names = (*_SUMS, *_COUNTS, *(f"statistic/{name}" for name in self._statistic_names))
        variables = self._sums, self._counts, self._statistics
        values = (value for variable in variables for value in variable.numpy().tolist())
        return dict(zip(names, values, strict=True))


def _regrets(
    means: tf.Tensor, action: tf.Tensor, mask: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The action's regret and a uniform choice's, both [B], among the arms that are allowed."""
    allowed = tf.ones_like(means, tf.bool) if mask is None else mask
    best = tf.reduce_max(tf.where(allowed, means, -np.inf), axis=1, keepdims=True)
    gaps = tf.where(allowed, best - means, 0)
    count = tf.maximum(tf.reduce_sum(tf.cast(allowed, tf.float64), axis=1), 1)
    return tf.gather(gaps, action, batch_dims=1), tf.reduce_sum(gaps, axis=1) / count


def metrics_row(now: Totals, before: Totals, has_regret: bool) -> Row:
    """Means over the window between two readings; None where the window held nothing."""

    def mean(total: str, count: str) -> float | None:
        number = now[count] - before.get(count, 0)
        is_known = number and not math.isnan(now[total])
        return (now[total] - before.get(total, 0)) / number if is_known else None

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
        row["suboptimal_arm_rate"] = now["suboptimal"] / max(now["scored_steps"], 1)
    return row
