"""Whole episodes of any controller: those that an evaluator would play with the same seed."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components.masks import has_mask
from rl_train.errors import UserError
from rl_train.interfaces import Bandit
from rl_train.loop.allowance import UNLIMITED, Allowance
from rl_train.loop.evaluation import Evaluator, HostEvaluator, episode_keys, start_keys
from rl_train.loop.row_evaluation import RowsEvaluator
from rl_train.loop.signature import Signature
from rl_train.playing.controllers import Controller
from rl_train.runtime import global_random
from rl_train.runtime.host_call import Entry
from rl_train.runtime.xla import compiled
from rl_train.specs import Nest
from rl_train.vector import host_envs, tensor_envs
from rl_train.vector.rounds import Round
from rl_train.vector.row_checks import rows_of
from rl_train.vector.row_probe import random_actions

_MOST_TENSOR_ROWS = 250
_MOST_LOG_ROWS = 1_024

Outcome = tuple[Nest, np.ndarray, np.ndarray, np.ndarray]
"""For each row: what to act on next, the reward, `terminated`, and whether it ended at all."""


class Seeds(NamedTuple):
    """Which episodes are played."""

    run: int
    """It sets a bandit's problem."""
    episodes: int
    step: int = 0
    """The number of a bandit's first decision."""


class Steps(NamedTuple):
    """Those of one episode."""

    observation: Nest
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


@dataclass
class Played:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    cut: int = 0
    """How many were cut off."""
    kept: list[Steps] = field(default_factory=list)


class Arena(ABC):
    def __init__(self, evaluator: Any) -> None:
        self._evaluator, self.env = evaluator, evaluator.env
        self._first_action = Signature.of(self.env).actions.first

    @staticmethod
    def of(evaluator: Evaluator) -> "Arena":
        if isinstance(evaluator, RowsEvaluator):
            return _RowsArena(evaluator)
        return (_HostArena if isinstance(evaluator, HostEvaluator) else _TensorArena)(evaluator)

    @property
    def max_steps(self) -> int:
        return self._evaluator.max_steps

    @global_random.borrowed()
    def play(
        self,
        controller: Controller,
        seeds: Seeds,
        count: int,
        keep: float = 0,
        allowance: Allowance = UNLIMITED,
    ) -> Played:
        """The first episodes are kept whole, until they hold `keep` steps."""
        played, together = Played(), controller.plays_side_by_side and allowance is UNLIMITED
        with contextlib.closing(self._begin(seeds, count, together)) as groups:
            for numbers, first in groups:
                controller.start(host_envs.evaluation_seed(seeds.episodes ^ 1 << 60, numbers.start))
                kept = len(played.kept)
                self._play_group(controller, first, len(numbers), played, keep > 0)
                keep -= sum(len(steps.reward) for steps in played.kept[kept:])
                if not allowance.next_group(played.lengths, count + 1, self._evaluator.longest):
                    break
        if not np.isfinite(played.returns).all():
            raise UserError(f"Under the policy {controller.name!r}, a reward was NaN or infinite.")
        return played

    @abstractmethod
    def _begin(
        self, seeds: Seeds, count: int, together: bool
    ) -> Generator[tuple[range, Nest], None, None]:
        """Each group's episodes and first observations."""

    @abstractmethod
    def _play_group(
        self, controller: Controller, observation: Nest, size: int, played: Played, keeps: bool
    ) -> None:
        """Adds the group that has just begun to `played`."""


class _EpisodeArena(Arena):
    """Each row is an episode."""

    def _play_group(
        self, controller: Controller, observation: Nest, size: int, played: Played, keeps: bool
    ) -> None:
        returns, lengths, is_open = np.zeros(size), np.zeros(size, int), np.ones(size, bool)
        steps = []
        for time in range(self.max_steps):
            action = controller(observation)
            after, reward, terminated, ended = self._step(
                action - self._first_action, time, is_open
            )
            if keeps:
                steps.append((observation, action, reward, terminated))
            returns += np.where(is_open, reward, 0)
            lengths += is_open
            observation, is_open = after, is_open & ~ended
            if not is_open.any():
                break
        played.returns += returns.tolist()
        played.lengths += lengths.tolist()
        self._evaluator.steps += int(lengths.sum())
        played.cut += int(is_open.sum())
        if keeps:
            whole = Steps(*map(host_envs.stack, zip(*steps, strict=True)))
            played.kept += [rows_of(whole, np.s_[:end, row]) for row, end in enumerate(lengths)]

    @abstractmethod
    def _step(self, action: np.ndarray, time: int, is_open: np.ndarray) -> Outcome:
        """A row that has ended goes on showing an observation that can be acted on."""


class _HostArena(_EpisodeArena):
    def _begin(
        self, seeds: Seeds, count: int, together: bool
    ) -> Generator[tuple[range, Nest], None, None]:
        with self._evaluator.copies(*seeds[:2]) as copies:
            self._envs = envs = copies if together else copies[:1]
            for first in range(0, count, len(envs)):
                numbers = range(first, min(first + len(envs), count))
                self._seen = [
                    env.reset(host_envs.evaluation_seed(seeds.episodes, number))
                    for env, number in zip(envs, numbers, strict=False)
                ]
                yield numbers, host_envs.stack(self._seen)

    def _step(self, action: np.ndarray, time: int, is_open: np.ndarray) -> Outcome:
        size = len(action)
        reward, terminated, ended = np.zeros(size), np.zeros(size, bool), np.zeros(size, bool)
        for row in is_open.nonzero()[0]:
            seen, reward[row], terminated[row], truncated = self._envs[row].step(action[row])
            if terminated[row] or truncated:
                ended[row] = True
            else:
                self._seen[row] = seen
        return host_envs.stack(self._seen), reward, terminated, ended


class _RowsArena(Arena):
    """A group is a round. Each agent of a game is kept as an episode of its own."""

    def _begin(
        self, seeds: Seeds, count: int, together: bool
    ) -> Generator[tuple[range, Nest], None, None]:
        with self._evaluator.rows(*seeds[:2]) as rows:
            left = range(count)
            while left:
                self._round = Round(rows, seeds.episodes, left)
                left = left[len(self._round.numbers) :]
                yield self._round.numbers, rows.observation

    def _play_group(
        self, controller: Controller, observation: Nest, size: int, played: Played, keeps: bool
    ) -> None:
        rows, draws, steps = self._round.rows, np.random.RandomState(0), []
        spare = random_actions(rows, draws)  # For the rows that do not count.
        while (counts := self._round.counts).any() and self._round.time < self.max_steps:
            if has_mask(observation := rows.observation) and not counts.all():
                spare = random_actions(rows, draws)
            action = controller.on_rows(observation, counts)
            spare = spare.copy()
            spare[counts] = action - self._first_action
            step = self._round.step(spare)
            if keeps:
                taken = (spare + self._first_action).astype(action.dtype)
                steps.append((counts, observation, taken, step.reward, step.terminated))
        controller.check_rows()
        returns, _, is_cut = self._round.results()
        played.returns += returns.tolist()
        played.lengths.append(self._round.time)
        self._evaluator.steps += self._round.time * rows.size
        played.cut += int(is_cut.sum())
        if keeps:
            counted, *whole = map(host_envs.stack, zip(*steps, strict=True))
            for row in counted.any(axis=0).nonzero()[0]:
                played.kept.append(rows_of(Steps(*whole), np.s_[counted[:, row], row]))


class _TensorArena(_EpisodeArena):
    """Python chooses the actions, so the compiled program takes one step at a time."""

    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(evaluator)
        self._spec = Actions.of(self.env.action_spec).spec
        self._programs: dict[int, tuple[Entry, Nest]] = {}

    def _begin(
        self, seeds: Seeds, count: int, together: bool
    ) -> Generator[tuple[range, Nest], None, None]:
        keys, size = start_keys(self.env, *seeds[:2]), _MOST_TENSOR_ROWS if together else 1
        start = tf.nest.map_structure(np.asarray, tensor_envs.initial_state(self.env, keys, count))
        for first in range(0, count, size):
            numbers = range(first, min(first + size, count))
            is_bandit = isinstance(self.env, Bandit)  # Its state is the whole run's.
            self._state = start if is_bandit else rows_of(start, np.s_[first : numbers.stop])
            self._episodes, self._seeds = np.array(numbers), seeds
            # A bandit shows its context only as it steps. The step is thrown away.
            yield numbers, self._advance(np.zeros([len(numbers), *self._spec.shape]), 0)[1]

    def _step(self, action: np.ndarray, time: int, is_open: np.ndarray) -> Outcome:
        self._state, _, outcome = self._advance(action, time)
        return outcome

    def _advance(self, action: np.ndarray, time: int) -> Any:
        action = action.astype(self._spec.dtype.as_numpy_dtype)
        arguments = [self._state, action, self._episodes, np.array([*self._seeds[1:], time])]
        if len(action) not in self._programs:
            traced = compiled(self._one_step).get_concrete_function(
                *tf.nest.map_structure(
                    lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype), arguments
                )
            )
            self._programs[len(action)] = Entry(traced), traced.structured_outputs
        enter, layout = self._programs[len(action)]
        results = [each.numpy() for each in enter(*tf.nest.flatten(arguments))]
        return tf.nest.pack_sequence_as(layout, results)

    def _one_step(self, state: Nest, action: Any, episodes: Any, counters: Any) -> Any:
        seed, first_step, time = tf.unstack(counters)
        keys, steps = episode_keys(seed, episodes, time).fold("env"), first_step + episodes

        def advance() -> Any:
            return tensor_envs.advance(self.env, state, lambda _: action, steps, keys)[:2]

        # A branch keeps the keys' hashing out of the step, where it can take a minute to compile.
        state, step = tf.cond(time >= 0, advance, advance)
        ended = step.terminated | step.truncated
        seen = specs.select_rows(ended, step.observation, step.next_observation)
        return state, step.observation, (seen, step.reward, step.terminated, ended)


@global_random.borrowed()
def actions_along(controller: Controller, rows: Nest, starts: np.ndarray, seed: int) -> np.ndarray:
    """What it would play at each of `rows`, which are episodes that others have played. `starts`
    has each one's first row, and then the number of rows.
    """
    found: list[tuple[Any, np.ndarray]] = []
    for number, batches in enumerate(_batches(controller, starts)):
        controller.start(host_envs.evaluation_seed(seed, number))
        found += [(places, controller(rows_of(rows, places))) for places in batches]
    places, actions = map(np.concatenate, zip(*found, strict=True))
    # A short episode's last row is repeated while the longer ones go on.
    return actions[np.unique(places, return_index=True)[1]]


def _batches(controller: Controller, starts: np.ndarray) -> Iterator[np.ndarray]:
    """For each group of episodes, [time, episodes]: the rows to act on."""
    if not controller.plays_side_by_side:
        yield from (np.arange(*ends)[:, None] for ends in itertools.pairwise(starts))
    elif not controller.policy.has_memory:
        for first in range(0, starts[-1], _MOST_LOG_ROWS):
            yield np.arange(first, min(first + _MOST_LOG_ROWS, starts[-1]))[None]
    else:
        lengths = np.diff(starts)
        for group in np.array_split(np.argsort(lengths), 1 + len(lengths) // _MOST_TENSOR_ROWS):
            times = np.arange(lengths[group].max())[:, None]
            yield starts[group] + np.minimum(times, lengths[group] - 1)
