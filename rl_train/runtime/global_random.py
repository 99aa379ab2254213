"""Streams of their own for environments that draw from `np.random` and `random`.

Both libraries keep one generator for the whole process. Each copy of an environment has its own
state for them, which is put in place before the copy runs.
"""

import contextlib
import functools
import gc
import itertools
import random
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_FIRST_STATE = random.Random(0).getstate()
# Not on the class: each write there would undo Python's caches of its attributes.
_in_place: "Streams | None" = None
_FIRST_SEED = 0x5EED << 64
_MOST_OBJECTS = 20_000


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


class Generators:
    """Those that were made in one `fixed_entropy()` block."""

    def __init__(self) -> None:
        self._seeds: list[int] = []
        self._own: list[Any] = []

    def find_in(self, made: Any) -> None:
        """NumPy does not tell which generator a seed went to, but the generator does."""
        waiting, seen = [made] if len(self._seeds) > len(self._own) else [], set()
        for value in itertools.islice(waiting, _MOST_OBJECTS):
            is_shared = isinstance(value, type | types.ModuleType) or (
                type(value) is dict and "__builtins__" in value
            )
            if id(value) in seen or is_shared:
                continue
            seen.add(id(value))
            if not isinstance(value, np.random.BitGenerator):
                waiting += filter(gc.is_tracked, gc.get_referents(value)[:1_000])
            elif getattr(value.seed_seq, "entropy", None) in self._seeds:
                self._own.append(value)

    def seed(self, seed: int) -> None:
        for number, each in enumerate(self._own, 1):
            if isinstance(each, random.Random):
                each.seed(seed + (number << 32))
            else:
                each.state = type(each)(seed + (number << 32)).state


@contextlib.contextmanager
def fixed_entropy() -> Iterator[Generators]:
    """Seeds the generators that this thread makes with no seed, as `default_rng()` does. Left to
    the system's entropy, each copy of an environment would draw a task of its own.
    """
    made, thread, depth = Generators(), threading.get_ident(), len(_callers())

    def next_seed() -> int | None:
        callers = _callers()
        # Only the first copy would see what is done once: an import, or tempfile's own generator.
        is_once = any(name.startswith(("importlib", "tempfile")) for name in callers[:-depth])
        if is_once or threading.get_ident() != thread:
            return None
        made._seeds.append(_FIRST_SEED + len(made._seeds))
        return made._seeds[-1]

    bits: Any = np.random.bit_generator
    usual_bits, usual_seed = bits.randbits, random.Random.seed

    @functools.wraps(usual_seed)
    def seed(own: Any, a: Any = None, version: int = 2) -> None:
        if a is None and (a := next_seed()):
            made._own.append(own)
        usual_seed(own, a, version)

    with (
        mock.patch.object(bits, "randbits", lambda count: next_seed() or usual_bits(count)),
        mock.patch.object(random.Random, "seed", seed),
    ):
        yield made


def _callers() -> list[str]:
    """The module of each, from the innermost."""
    frames = traceback.walk_stack(sys._getframe(1))
    return [frame.f_globals.get("__name__", "") for frame, _ in frames]
