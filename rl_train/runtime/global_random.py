"""Streams of their own for environments that draw from `np.random` and `random`.

Both libraries keep one generator for the whole process. Each copy of an environment has its own
state for them, which is put in place before the copy runs.
"""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_FIRST_STATE = random.Random(0).getstate()
# Not on the class: each write there would undo Python's caches of its attributes.
_in_place: "Streams | None" = None


class Streams:
    """Use it inside `borrowed()`. Without `may_use_random`, it has a stream for NumPy alone."""

    def __init__(self, may_use_random: bool = True) -> None:
        # The kind that `np.random.seed` expects, for an environment that seeds itself.
        self._bits = np.random.MT19937(0)
        self._may_use_random, self._state = may_use_random, _FIRST_STATE
        self._first_draw: int | None = None
        """What `_state` gives next, for as long as nothing has drawn since the seed."""

    def seed(self, seed: int) -> None:
        self.put_in_place()
        np.random.seed(seed)
        if self._may_use_random:
            random.seed(seed)
            self._state, self._first_draw = random.getstate(), random.getrandbits(32)
            random.setstate(self._state)

    def put_in_place(self) -> None:
        global _in_place
        # Every time: this also drops a spare normal draw, which must not depend on who ran last.
        set_bit_generator(self._bits)
        if self._may_use_random and _in_place is not self:
            _put_away()
            random.setstate(self._state)
            _in_place = self

    def _save(self) -> None:
        """`getstate` takes longer than a step of CartPole, so one draw tells if it is needed."""
        if self._first_draw is None:
            self._state = random.getstate()
        elif random.getrandbits(32) != self._first_draw:
            version, (*words, place), spare = random.getstate()
            # Without that draw.
            self._state, self._first_draw = (version, (*words, place - 1), spare), None


def _put_away() -> None:
    global _in_place
    if _in_place is not None:
        _in_place._save()
    _in_place = None


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """After the block, the global generators are as they were before it."""
    global _in_place
    holder, state = _in_place, random.getstate()
    bits, numpy_state = get_bit_generator(), np.random.get_state(legacy=False)
    _put_away()
    try:
        yield
    finally:
        _put_away()
        random.setstate(state)
        set_bit_generator(bits)
        np.random.set_state(numpy_state)
        _in_place = holder


@contextlib.contextmanager
def fixed() -> Iterator[None]:
    """The same numbers every time, so that all copies of an environment are built as one task."""
    with borrowed():
        Streams().seed(0)
        yield


@contextlib.contextmanager
def tensorflow_seeded(seed: int) -> Iterator[None]:
    """As `tf.random.set_seed`, for the block alone."""
    from tensorflow.python.eager import context

    eager = context.context()
    earlier, generator = eager._seed, getattr(eager, "_rng", None)
    context.set_global_seed(seed)
    try:
        yield
    finally:
        context.set_global_seed(earlier)
        eager._rng = generator
