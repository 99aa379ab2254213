"""Whole episodes on a simulator of many rows, for evaluation."""

import numpy as np

from rl_train.interfaces import Figures, Transition
from rl_train.storage.figure_names import SUCCESS, SUM
from rl_train.vector import host_envs
from rl_train.vector.row_checks import CheckedRows


class Round:
    """From one seeded reset, a game, or one episode on each of a batch's first rows. Whatever a row
    plays after that counts for nothing, so short episodes weigh no more than long ones.
    """

    def __init__(self, rows: CheckedRows, seed: int, numbers: range) -> None:
        """It plays the first of `numbers`, and as many more as there are rows for."""
        self.rows, self.time = rows, 0
        self.numbers = numbers[: 1 if rows.are_agents else rows.size]
        rows.reset(host_envs.evaluation_seed(seed, numbers.start))
        self._is_open = rows.are_agents | (np.arange(rows.size) < len(numbers))
        self._returns, self._lengths = np.zeros(rows.size), np.zeros(rows.size, int)
        self._figures: list[tuple[int, Figures]] = []

    @property
    def counts(self) -> np.ndarray:
        """[size] bool: the rows whose next step counts. With none, it is over."""
        return self._is_open & self.rows.is_active

    def step(self, actions: np.ndarray) -> Transition:
        counts = self.counts
        transition, figures = self.rows.step(actions)
        self._returns += np.where(counts, transition.reward, 0)
        self._lengths += counts
        self._figures += [(row, own) for row, own in figures.items() if counts[row]]
        self._is_open[list(figures)] = self.rows.are_agents  # An agent may come back.
        self.time += 1
        return transition

    def figures(self) -> list[Figures]:
        """Of each episode in `results`."""
        cut = [(row, self.rows.figures(row)) for row in self.counts.nonzero()[0].tolist()]
        found = [own for _, own in sorted(self._figures + cut, key=lambda pair: pair[0])]
        return [_mean_of(found, int((self._lengths > 0).sum()))] if self.rows.are_agents else found

    def results(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each episode's return, its length and whether it is unfinished. A game's return and
        length are means over the agents that took part.
        """
        played = self._lengths > 0
        returns, lengths, is_cut = self._returns[played], self._lengths[played], self.counts[played]
        if self.rows.are_agents:
            return returns.mean()[None], lengths.mean()[None], np.array([is_cut.any()])
        return returns, lengths, is_cut


def _mean_of(found: list[Figures], agents: int) -> Figures:
    """An agent that lacks a sum or a success has 0."""
    means: Figures = {name: value for own in found for name, value in own.items()}
    for name in means:
        if values := [value for own in found if isinstance(value := own.get(name), float)]:
            count = agents if name.endswith(SUM) else len(found if name == SUCCESS else values)
            means[name] = float(sum(values) / count)
    return means
