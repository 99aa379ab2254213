"""The ranking that a policy shows, and the exact chance of each arm at each position.

A share `floor` of the rankings is a uniform shuffle of the allowed arms. In the others the first
arm is chosen as in a single decision, and the rest follow in the order of their lower bounds.
"""

from collections.abc import Callable

import numpy as np


class Ranking:
    def __init__(
        self, first: np.ndarray, bounds: np.ndarray, allowed: np.ndarray, floor: float, length: int
    ) -> None:
        """`first` is each arm's chance of coming first. The arrays are [B, arms]."""
        self._first, self._allowed, self._floor = first, allowed, floor
        self._rows = np.arange(len(first))[:, None]
        left = np.where(allowed, bounds, -np.inf)
        self._order = np.empty((len(first), length), np.intp)
        for position in range(length):  # Far less work than a sort, and the first wins a tie.
            self._order[:, position] = best = left.argmax(axis=1)
            left[self._rows[:, 0], best] = -np.inf

    def chances(self, arms: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Of `arms` at `positions`, which count from 0. Both broadcast to [B, any]."""
        rows, order, before = self._rows, self._order, np.maximum(positions - 1, 0)
        # An arm keeps its place in the order if the first was one of those ahead of it. If the
        # first came from behind it, it moves down by one.
        ahead = self._first[rows, order].cumsum(axis=1).clip(max=1)[rows, before]
        later = ahead * (arms == order[rows, positions])
        later += (1 - ahead) * (arms == order[rows, before])
        own = np.where(positions == 0, self._first[rows, arms], later)
        shuffled = self._allowed[rows, arms] / self._allowed.sum(axis=1, keepdims=True)
        return (1 - self._floor) * own + self._floor * shuffled

    def draw(self, random: Callable[[], float]) -> list[int]:
        """The arms of the first row's ranking. `random` gives uniform numbers in [0, 1)."""
        length = self._order.shape[1]
        if random() < self._floor:
            arms = self._allowed[0].nonzero()[0]
            for position in range(length):
                other = position + int(random() * (len(arms) - position))
                arms[position], arms[other] = arms[other], arms[position]
            return arms[:length].tolist()
        first = pick(self._first[0], random())
        return [first, *(arm for arm in self._order[0].tolist() if arm != first)][:length]


def pick(chances: np.ndarray, uniform: float) -> int:
    """Drawing from the very numbers that are reported makes them true, for LinTS too."""
    edges = chances.cumsum()
    return int(edges.searchsorted(uniform * edges[-1], side="right"))
