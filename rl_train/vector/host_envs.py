"""Parallel copies of a host environment, with auto-reset, that can be saved and restored."""

import json
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.interfaces import HostEnv, Transition, VectorEnv
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.vector import attributes
from rl_train.vector.host_checks import CheckedEnv

_TRAINING, _EVALUATION, _PROBE = 0, 1, 2
_COUNTERS = "counters"


def training_seed(seed: int, env_index: int, episode: int) -> int:
    return _episode_seed(seed, _TRAINING, env_index, episode)


def evaluation_seed(seed: int, episode: int) -> int:
    return _episode_seed(seed, _EVALUATION, 0, episode)


def probe_seed(episode: int) -> int:
    return _episode_seed(0, _PROBE, 0, episode)


def _episode_seed(seed: int, *stream: int) -> int:
    # 31 bits, because some simulators keep their seed in a C int.
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1)[0] >> 1)


def stack(observations: Sequence[Nest]) -> Nest:
    if isinstance(observations[0], np.ndarray):
        return np.array(observations)
    return tf.nest.map_structure(lambda *rows: np.array(rows), *observations)


def joined(batches: Sequence[Nest]) -> Nest:
    return tf.nest.map_structure(lambda *rows: np.concatenate(rows), *batches)


class _Episode:
    """An open episode, as the seed and actions that lead to it."""

    def __init__(self, env: CheckedEnv, number: int, seed: int) -> None:
        self.env = env
        self.number = number
        self.actions: list[np.ndarray] = []
        self.total_reward = 0.0
        self.observation = env.reset(seed)

    def replay(self, actions: np.ndarray) -> bool:
        """Whether the episode is still open after these actions."""
        for action in actions:
            self.observation, reward, *endings = self.env.step(action)
            self.actions.append(action)
            self.total_reward += reward
            if any(endings):
                return False
        return True

    def outcome(self) -> dict[str, np.ndarray]:
        return {
            "total_reward": np.array(self.total_reward, np.float64),
            **specs.named("observation", self.observation),
        }


class HostVectorEnv(VectorEnv):
    """`first` is the number of the first of these environments among all of the run's.

    Call `step` inside `global_random.borrowed()`, which is too slow to enter at every step.
    """

    def __init__(self, envs: Sequence[HostEnv], first: int = 0) -> None:
        self._envs = {
            index: CheckedEnv(env, warns=index == 0) for index, env in enumerate(envs, first)
        }
        self.single_env, self._first = envs[0], first
        self._no_endings = (np.zeros(len(envs), bool),) * 2
        self._seed = 0
        self._episodes: dict[int, _Episode] = {}
        self.replayed_steps = 0

    def replace(self, index: int, env: HostEnv) -> None:
        """`restore` must follow."""
        if env is not self._envs[index].env:
            self._envs[index] = CheckedEnv(env)

    @global_random.borrowed()
    def initialize(self, seed: int) -> None:
        self._seed = seed
        self._episodes = {index: self._begin(index, 0) for index in self._envs}
        self._observe()

    def step(self, actions: np.ndarray) -> Transition:
        observation, endings = self.observation, self._no_endings
        seen, rewards, self.final_figures = [], [], []
        # By index: an array ends its iteration with an IndexError, whose message is slow to make.
        for place, episode in enumerate(self._episodes.values()):
            episode.observation, paid, terminated, truncated = episode.env.step(
                action := actions[place]
            )
            episode.actions.append(action)
            episode.total_reward += paid
            seen.append(episode.observation)
            rewards.append(paid)
            if terminated or truncated:
                if not self.final_figures:
                    endings = endings[0].copy(), endings[1].copy()
                endings[0][place], endings[1][place] = terminated, truncated
                self.final_figures.append(episode.env.figures())
                index = self._first + place
                self._episodes[index] = self._begin(index, episode.number + 1)
        self.observation = next_observation = stack(seen)
        if self.final_figures:
            self._observe()
        reward = np.array(rewards)
        costs: Nest = ()
        if self.single_env.limited_info_keys:
            costs = np.array([env.tally.costs for env in self._envs.values()])
        return Transition(observation, actions, reward, next_observation, *endings, costs)

    def expected_rewards(self) -> np.ndarray:
        return np.array([env.expected_rewards() for env in self._envs.values()])

    def snapshot(self) -> dict[str, np.ndarray]:
        episodes = {
            index: {"number": np.array(episode.number), "actions": np.array(episode.actions)}
            | episode.outcome()
            | {_COUNTERS: np.array(json.dumps(attributes.counters(self._envs[index].env)))}
            for index, episode in self._episodes.items()
        }
        return specs.named("episode", episodes)

    @global_random.borrowed()
    def restore(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        """Replays each open episode that `arrays` have. One that turns out otherwise is dropped."""
        abandoned = []
        for index in self._envs:
            prefix = f"episode/{index}/"
            if prefix + "number" not in arrays:
                abandoned.append(False)
                continue
            episode = self._begin(index, int(arrays[prefix + "number"]))
            reproduced = episode.replay(arrays[prefix + "actions"]) and all(
                np.array_equal(value, arrays[prefix + name])
                for name, value in episode.outcome().items()
            )
            self.replayed_steps += len(episode.actions)
            abandoned.append(not reproduced)
            self._episodes[index] = (
                episode if reproduced else self._begin(index, episode.number + 1)
            )
        self._observe()
        return np.array(abandoned)

    def lost_counters(self, arrays: dict[str, np.ndarray]) -> list[str]:
        lost = set()
        for index, env in self._envs.items():
            now = attributes.counters(env.env)
            stored = json.loads(str(arrays.get(f"episode/{index}/{_COUNTERS}", "{}")))
            lost |= {name for name, value in stored.items() if now.get(name, value) != value}
        return list(lost)

    def _observe(self) -> None:
        self.observation = stack([episode.observation for episode in self._episodes.values()])

    def _begin(self, index: int, number: int) -> _Episode:
        return _Episode(self._envs[index], number, training_seed(self._seed, index, number))
