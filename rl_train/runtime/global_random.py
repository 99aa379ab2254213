"""Streams of their own for environments that draw from `np.random` and `random`.

Both libraries keep one generator for the whole process. Each copy of an environment has its own
state for them, which is put in place before the copy runs.
"""

import _random
import contextlib
import ctypes
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

# `random.getstate` and `setstate` convert 625 integers, which takes longer than a step of CartPole.
# So the generator's own bytes, which hold no pointer, are copied. `gauss` keeps a spare draw apart.
_GENERATOR: Any = vars(random)["_inst"]
_BYTES = (ctypes.c_char * (_random.Random.__basicsize__ - object.__basicsize__)).from_address(
    id(_GENERATOR) + object.__basicsize__
)
# Not on the class: each write there would undo Python's caches of its attributes.
_in_place: "Streams | None" = None


class Streams:
    """Use it inside `borrowed()`."""

    def __init__(self) -> None:
        # The kind that `np.random.seed` expects, for an environment that seeds itself.
        self._bits = np.random.MT19937(0)
        self._state: tuple[bytes, float | None] | None = None

    def seed(self, seed: int) -> None:
        self.put_in_place()
        np.random.seed(seed)
        random.seed(seed)

    def put_in_place(self) -> None:
        global _in_place
        # Every time: this also drops a spare normal draw, which must not depend on who ran last.
        set_bit_generator(self._bits)
        if _in_place is not self:
            _put_away()
            if self._state is None:
                random.seed(0)
            else:
                _BYTES.raw, _GENERATOR.gauss_next = self._state
            _in_place = self


def _put_away() -> None:
    global _in_place
    if _in_place is not None:
        _in_place._state = _BYTES.raw, _GENERATOR.gauss_next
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
