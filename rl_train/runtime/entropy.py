"""Seeds the generators that a constructor makes with no seed, as `default_rng()` does.

Left to the system's entropy, each copy of an environment would draw a task of its own.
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

_FIRST_SEED = 0x5EED << 64
_MOST_OBJECTS = 20_000


class Generators:
    """Those that were made in one `fixed()` block."""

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
def fixed() -> Iterator[Generators]:
    """The same seeds every time, in this thread."""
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
