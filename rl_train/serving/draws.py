"""The uniform numbers from which a server picks its arms. No two workers get the same ones."""

import os

import numpy as np

from rl_train.serving import forks


def system_random() -> float:
    """Has no state for a fork to copy."""
    return (int.from_bytes(os.urandom(7)) >> 3) / 2**53


class SeededRandom(forks.Lock):
    """A forked child's numbers follow from the seed and from which of the forks made it."""

    def __init__(self, seed: int) -> None:
        self._start(np.random.SeedSequence(seed))
        super().__init__()

    def __call__(self) -> float:
        with self:
            return self._generator.random()

    def before_fork(self) -> None:
        (self._child_seeds,) = self._seeds.spawn(1)

    def in_child(self) -> None:
        self._start(self._child_seeds)

    def _start(self, seeds: np.random.SeedSequence) -> None:
        self._seeds, self._generator = seeds, np.random.default_rng(seeds)
