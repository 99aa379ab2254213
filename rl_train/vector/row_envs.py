"""Simulators of many rows as one VectorEnv, which can be saved and restored."""

import json
import time
from collections.abc import Sequence

import numpy as np

from rl_train import specs
from rl_train.interfaces import Figures, HostEnv, Transition, VectorEnv
from rl_train.runtime import global_random
from rl_train.vector import attributes
from rl_train.vector.host_envs import joined, training_seed
from rl_train.vector.row_checks import CheckedRows

# What a restart may spend on replaying one simulator's actions, and a checkpoint on holding them.
MOST_SECONDS, MOST_BYTES = 60.0, 2**24


class _Stretch:
    """A simulator's steps from one seeded reset until all of its rows are idle. That is one game,
    but in a batch whose episodes end at different times it is the whole run.
    """

    def __init__(self, rows: CheckedRows, number: int, seed: int) -> None:
        self.rows, self.number, self.replayed = rows, number, 0
        self.actions: list[np.ndarray] | None = []
        """None once replaying them would take too long."""
        self._returns, self._seconds = np.zeros(rows.size), 0.0
        rows.reset(seed)

    def step(self, actions: np.ndarray) -> tuple[Transition, dict[int, Figures]]:
        if self.actions is None:
            return self.rows.step(actions)
        started = time.perf_counter()
        transition, figures = self.rows.step(actions)
        self._seconds += time.perf_counter() - started
        self._returns += transition.reward
        self.actions.append(actions)
        if self._seconds > MOST_SECONDS or len(self.actions) * actions.nbytes > MOST_BYTES:
            self.actions = None
        return transition, figures

    def replay(self, actions: np.ndarray) -> bool:
        """Whether it is still open after these."""
        for each in actions:
            self._seconds = min(self._seconds, MOST_SECONDS / 2)  # It was in time once.
            self.step(each)
            self.replayed += 1
            if not self.rows.is_active.any():
                return False
        return True

    def outcome(self) -> dict[str, np.ndarray]:
        return {
            "returns": self._returns.copy(),
            "stand_ins": self.rows.stand_ins,
            **specs.named("observation", self.rows.observation),
        }


class RowsVectorEnv(VectorEnv):
    """Call `step` inside `global_random.borrowed()`."""

    has_idle_rows = True

    def __init__(self, envs: Sequence[HostEnv], keeps_actions: bool = True) -> None:
        self.single_env, self._keeps_actions, self.replayed_steps = envs[0], keeps_actions, 0
        self._copies = [CheckedRows(env, warns=env is envs[0]) for env in envs]
        self._size = self._copies[0].size
        self._firsts = np.repeat(np.arange(len(envs), dtype=np.int32) * self._size, self._size)

    def replace(self, index: int, env: HostEnv) -> None:
        """Evaluation borrows only the one copy that there can be, and never replaces it."""
        assert env is self._copies[index].env

    @global_random.borrowed()
    def initialize(self, seed: int) -> None:
        self._seed = seed
        self._stretches = [self._begin(index, 0) for index in range(len(self._copies))]
        self._observe()

    def step(self, actions: np.ndarray) -> Transition:
        transitions, ended = [], list[Figures]()
        for index, stretch in enumerate(self._stretches):
            transition, figures = stretch.step(actions[index * self._size :][: self._size])
            transitions.append(transition)
            ended += figures.values()
            if figures and not stretch.rows.is_active.any():
                self._stretches[index] = self._begin(index, stretch.number + 1)
        self.final_figures = ended
        self._observe()
        return transitions[0] if len(transitions) == 1 else joined(transitions)

    def snapshot(self) -> dict[str, np.ndarray]:
        stretches = {}
        for index, stretch in enumerate(self._stretches):
            counters = json.dumps(attributes.counters(stretch.rows.env))
            stretches[index] = {"number": np.array(stretch.number), "counters": np.array(counters)}
            if stretch.actions is not None:
                stretches[index] |= {"actions": np.array(stretch.actions)} | stretch.outcome()
        return specs.named("episode", stretches)

    @global_random.borrowed()
    def restore(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        abandoned = []
        for index in range(len(self._copies)):
            prefix = f"episode/{index}/"
            stretch = self._begin(index, int(arrays[prefix + "number"]))
            is_restored = (
                prefix + "actions" in arrays
                and stretch.replay(arrays[prefix + "actions"])
                and all(np.array_equal(v, arrays[prefix + k]) for k, v in stretch.outcome().items())
            )
            self.replayed_steps += stretch.replayed * self._size
            abandoned.append(not is_restored)
            self._stretches[index] = (
                stretch if is_restored else self._begin(index, stretch.number + 1)
            )
        self._observe()
        return np.repeat(abandoned, self._size)

    def lost_counters(self, arrays: dict[str, np.ndarray]) -> list[str]:
        lost = set()
        for index, stretch in enumerate(self._stretches):
            if stretch.number == arrays[f"episode/{index}/number"]:
                now = attributes.counters(stretch.rows.env)
                stored = json.loads(str(arrays[f"episode/{index}/counters"]))
                lost |= {name for name, value in stored.items() if now.get(name, value) != value}
        return list(lost)

    def _observe(self) -> None:
        if len(copies := self._copies) == 1:
            self.observation, self.stand_ins = copies[0].observation, copies[0].stand_ins
        else:
            self.observation = joined([each.observation for each in copies])
            self.stand_ins = np.concatenate([each.stand_ins for each in copies]) + self._firsts

    def _begin(self, index: int, number: int) -> _Stretch:
        stretch = _Stretch(self._copies[index], number, training_seed(self._seed, index, number))
        stretch.actions = [] if self._keeps_actions else None
        return stretch
