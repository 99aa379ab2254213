"""XLA drops assertions, so the compiled loop notes its first fault for Python to raise."""

import functools
import operator

import numpy as np
import tensorflow as tf

from rl_train.errors import TrainingError

NOT_FINITE = "was NaN or infinite."

_NEVER = np.iinfo(np.int64).max
_KINDS = 2**22  # A fault is kept as step * _KINDS + its place among the kinds.


class Faults:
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
                faults.append(f"{name} {NOT_FINITE}")
            else:
                faults += [
                    f"column {i} of {name} {NOT_FINITE}" for i in range(columns[-1].shape[1])
                ]
        self.note(faults, tf.concat(columns, axis=1), first_step)

    def check(self) -> None:
        """Raises the earliest fault so far."""
        if (first := int(self._first.numpy())) != _NEVER:
            step, place = divmod(first, _KINDS)
            words, error = list(self._places)[place]
            raise error(f"At step {step + 1:,}, {words}")
