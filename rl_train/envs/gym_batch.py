"""A Gymnasium vector environment as a simulator of rows, in any of its autoreset modes."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper

from rl_train.envs import gym_adapter
from rl_train.envs.gym_adapter import MASK_NAMES, RewardTap, normalizes_rewards
from rl_train.errors import UserError
from rl_train.interfaces import RowSimulator, Sight
from rl_train.specs import Nest
from rl_train.vector import attributes
from rl_train.vector.probe import KEEPS_STATISTICS

_FINAL = ("final_obs", "final_observation")  # Before Gymnasium 1.0 it had the second name.


class GymBatch(RowSimulator):
    """After an episode's last step, `observe` and `info_to_log` are of that step in every mode."""

    def __init__(self, env: VectorEnv) -> None:
        self._env, self.size = env, int(env.num_envs)
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        outer: list[Any] = [env]
        while isinstance(outer[-1], VectorWrapper):
            outer.append(outer[-1].env)
        self._outer, self._core = outer, (core := outer[-1])
        # Gymnasium writes the mode into metadata that all batches of one class of simulator share.
        mode = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = None if mode is None else AutoresetMode(mode)
        self._copies: list[Any] = (
            core.envs if isinstance(core, gymnasium.vector.SyncVectorEnv) else []
        )
        self.layers = [*outer, *(attributes.layers(self._copies[0]) if self._copies else ())]
        spec = env.spec or self.layers[-1].spec
        self.name = spec.id if spec else type(self.layers[-1]).__name__
        limits = [vars(layer).get("_max_episode_steps") for layer in self.layers]
        if env.spec:
            limits.append(env.spec.kwargs.get("max_episode_steps") or env.spec.max_episode_steps)
        self.time_limit = min((int(each) for each in limits if each and each > 0), default=None)
        for place, each in enumerate(self._copies):
            gym_adapter.copy_remembered_frames(each)
            if self._mode == AutoresetMode.SAME_STEP:  # A reset may write over the last one.
                self._copies[place] = gymnasium.wrappers.TransformObservation(
                    each, copy.deepcopy, each.observation_space
                )
        if self._workers_have("obs_rms") and any(core.get_attr("update_running_mean")):
            raise UserError(KEEPS_STATISTICS.format("NormalizeObservation"))
        self._own_generators: dict[int, np.random.Generator] = {}
        self._mask_method = self._find_mask_method()
        self._true_rewards: Callable[[], Any] | None = None
        self._nobody, self._everybody = np.zeros(self.size, bool), np.ones(self.size, bool)

    def reset(self, seed: int) -> None:
        # Many a `reset` forgets to hand its seed on. One that does replaces this generator.
        for place, each in enumerate([each.unwrapped for each in self._copies] or [self._core]):
            if vars(each).get("_np_random") is self._own_generators.get(place):
                self._own_generators[place] = each._np_random = np.random.default_rng(seed + place)
        self._batch, self._info = self._env.reset(seed=seed)
        self._rows: dict[int, Nest] = {}
        self._infos: dict[int, Any] = {}
        self._ended = self._idle = self._nobody

    def step(self, actions: Nest) -> tuple[Any, Any, Any]:
        if isinstance(actions, np.ndarray):
            actions = actions.astype(self.action_space.dtype, copy=False)
            if isinstance(self.action_space, gymnasium.spaces.Discrete):
                actions += self.action_space.start
        result = self._env.step(actions)
        if len(result) != 5:
            raise UserError(f"{self.name}: {gym_adapter.STEP}.")
        self._batch, reward, terminated, truncated, self._info = result
        self._rows, self._infos = {}, {}
        self._ended = np.logical_or(np.ravel(terminated), np.ravel(truncated))
        if self._mode is None:
            self._find_mode(reward)
        if self._mode == AutoresetMode.SAME_STEP:
            for row in self._ended.nonzero()[0].tolist():
                self._show_last_step(row, is_needed=not np.ravel(terminated)[row])
        return self._true_rewards() if self._true_rewards else reward, terminated, truncated

    def observe(self) -> Sight:
        return Sight(self._batch, self._rows)

    def go_on(self) -> np.ndarray:
        """Where all rows end together, the seeded reset that follows lets a restart replay less."""
        ended, self._ended, self._idle = self._ended, self._nobody, self._nobody
        self._rows, self._infos = {}, {}
        if self._mode == AutoresetMode.SAME_STEP:
            return self._everybody
        if self._mode != AutoresetMode.DISABLED or ended.all():
            self._idle = ended
            return ~ended
        if ended.any():
            self._batch = None  # What the reset gives for the other rows may be anything.
            first, info = self._env.reset(options={"reset_mask": ended.copy()})
            for row in ended.nonzero()[0].tolist():
                self._rows[row], self._infos[row] = _row_of(first, row), _info_of(info, row)
        return self._everybody

    def info_to_log(self, row: int) -> Any:
        return self._infos[row] if row in self._infos else _info_of(self._info, row)

    def masks(self) -> Any:
        info = self._info if isinstance(self._info, Mapping) and not self._infos else {}
        for name in MASK_NAMES:
            whole = info.get(name)
            if getattr(whole, "ndim", 0) == 2 and np.all(info.get(f"_{name}", True)):
                return np.asarray(whole)
        by_method = self._mask_method() if self._mask_method else [None] * self.size
        # A method tells of the next episode, where that has begun.
        is_late = self._ended if self._mode == AutoresetMode.SAME_STEP else self._nobody
        return [
            gym_adapter.mask_in(self.info_to_log(row), None if is_late[row] else by_method[row])
            for row in range(self.size)
        ]

    def start_evaluating(self) -> None:
        if self._copies and all(found := [_normalizers(each) for each in self._copies]):
            taps = [RewardTap(layers[-1].env) for layers in found]
            self._true_rewards = lambda: [tap.take() for tap in taps]
        elif layers := [layer for layer in self._outer if normalizes_rewards(layer)]:
            self._true_rewards = RewardTap(layers[-1].env).take
        if self._workers_have("return_rms"):  # Out of a tap's reach. New ones divide by 1.
            self._core.set_attr("update_running_mean", False)
            self._core.set_attr("epsilon", 0.0)

    def render(self) -> Any:
        frames = self._env.render() if self._env.render_mode == "rgb_array" else None
        return None if frames is None else frames if np.ndim(frames[0]) < 3 else frames[0]

    def _workers_have(self, name: str) -> bool:
        is_async = isinstance(self._core, AsyncVectorEnv)
        return is_async and all(self._core.call("has_wrapper_attr", name))

    def _find_mask_method(self) -> Callable[[], Any] | None:
        if method := next(filter(None, map(gym_adapter.mask_method, self._outer)), None):
            return method
        if any(methods := [gym_adapter.mask_method(each) for each in self._copies]):
            return lambda: [self._mask_of(row, method) for row, method in enumerate(methods)]
        name = next(filter(self._workers_have, MASK_NAMES), None)
        return None if name is None else lambda: self._core.call(name)

    def _mask_of(self, row: int, method: Callable[[], Any] | None) -> Any:
        """Past its end, many a sound environment has nowhere to look one up."""
        with contextlib.suppress(*[Exception] * bool(self._ended[row] or self._idle[row])):
            return method() if method else None
        return None

    def _find_mode(self, reward: Any) -> None:
        """One that does not say is taken to reset on the next step, as long as it acts so."""
        if isinstance(self._info, Mapping) and any(key in self._info for key in _FINAL):
            self._mode = AutoresetMode.SAME_STEP
        elif np.ravel(reward)[self._idle].any() or self._ended[self._idle].any():
            raise UserError(
                f"{self.name} does not say when it resets a row, and the step after an episode's "
                "end was no reset. Set its metadata['autoreset_mode'] to a "
                "gymnasium.vector.AutoresetMode."
            )

    def _show_last_step(self, row: int, is_needed: bool) -> None:
        info = _info_of(self._info, row)
        self._infos[row] = info.get("final_info", info)
        if (last := next((info[key] for key in _FINAL if key in info), None)) is not None:
            self._rows[row] = last
        elif is_needed:
            raise UserError(
                f"{self.name} resets a row in the step that truncates it, so its info must hold "
                "the last observation as 'final_obs'."
            )


def _normalizers(env: Any) -> list[Any]:
    return [layer for layer in attributes.layers(env) if normalizes_rewards(layer)]


def _row_of(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row_of(part, row) for key, part in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(_row_of(part, row) for part in batch)
    return batch[row]


def _info_of(info: Any, row: int) -> dict[Any, Any]:
    """Each key has a value for every row, and `_key` may say which rows have set it."""
    if not isinstance(info, Mapping):
        return info[row] if info else {}
    own = {}
    for key, values in info.items():
        is_flags = isinstance(key, str) and key[:1] == "_" and key[1:] in info
        if not is_flags and ((flags := info.get(f"_{key}")) is None or flags[row]):
            try:
                is_info = isinstance(values, Mapping) and key not in _FINAL
                own[key] = _info_of(values, row) if is_info else _row_of(values, row)
            except (LookupError, TypeError):  # It is the whole batch's.
                own[key] = values
    return own
