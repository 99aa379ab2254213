"""Gymnasium's and the old gym's environments, by id."""

import copy
import importlib
import inspect
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Literal

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.errors import UserError, did_you_mean
from rl_train.interfaces import HostEnv
from rl_train.specs import Nest


@configurable
class GymEnv(HostEnv):
    """`id` is a registered name, after `my_module:` if importing that module registers it.

    It is looked up in Gymnasium and then in gym, unless `library` names one. `kwargs` go to the
    environment's constructor, `max_episode_steps` replaces its registered time limit, and each of
    `wrappers` is called on the result.
    """

    id: str = REQUIRED
    _: KW_ONLY
    kwargs: dict[str, Any] | None = None
    max_episode_steps: Count | None = None
    wrappers: tuple[Callable[[Any], Any], ...] = ()
    library: Literal["gymnasium", "gym"] | None = None

    def __post_init__(self) -> None:
        self._env = env = self._wrapped()
        self.name = self.id
        self._is_old_gym = not isinstance(env, gymnasium.Env)
        self.observation_spec = _observation_spec(env.observation_space)
        self.action_spec = _action_spec(env.action_space)
        self.first_action = int(getattr(env.action_space, "start", 0))

    def reset(self, seed: int) -> Nest:
        if not self._is_old_gym:
            return self._env.reset(seed=seed)[0]
        if _resets_with_seed(self._env.unwrapped):
            return self._env.reset(seed=seed)
        with warnings.catch_warnings(action="ignore"):  # gym deprecates the only way it has here.
            self._env.seed(seed)
        return self._env.reset()

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool]:
        if self.action_spec.dtype.is_integer:
            action = int(action) + self.first_action
        if self._is_old_gym:
            observation, reward, done, info = self._env.step(action)
            truncated = done and info.get("TimeLimit.truncated", False)
            terminated = done and not truncated
        else:
            observation, reward, terminated, truncated, _ = self._env.step(action)
        return observation, np.asarray(reward, float).item(), bool(terminated), bool(truncated)

    def start_rendering(self) -> None:
        if not self._is_old_gym and "rgb_array" in self._env.metadata.get("render_modes", ()):
            self._env.close()
            self._env = self._wrapped(render_mode="rgb_array")

    def render(self) -> np.ndarray | None:
        if self._is_old_gym:
            modes = self._env.metadata.get("render_modes") or self._env.metadata.get(
                "render.modes", ()
            )
            return self._env.render(mode="rgb_array") if "rgb_array" in modes else None
        return self._env.render() if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._env.close()

    def _wrapped(self, **more: Any) -> Any:
        env = self._make((self.kwargs or {}) | more)
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _make(self, kwargs: dict[str, Any]) -> Any:
        module, _, name = self.id.strip().rpartition(":")
        try:
            if module:
                importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"GymEnv.id = {self.id!r}: {error}.") from None
        try:
            if self.library != "gym" and name in gymnasium.registry:
                # Gymnasium's passive checker would warn once for every copy.
                return gymnasium.make(
                    name, self.max_episode_steps, disable_env_checker=True, **kwargs
                )
            if self.library != "gymnasium" and (env := self._make_old_gym(name)) is not None:
                return env
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise UserError(f"GymEnv.id = {self.id!r} could not be made: {error}") from None
        raise UserError(
            f"GymEnv.id = {self.id!r} is not a registered environment."
            + (did_you_mean(name, gymnasium.registry) or " Write 'my_module:Name-v0' for your own.")
        )

    def _make_old_gym(self, name: str) -> Any:
        import gym

        registered = {spec.id: spec for spec in gym.envs.registry.all()}
        if name not in registered:
            return None
        spec = copy.copy(registered[name])
        spec.max_episode_steps = self.max_episode_steps or spec.max_episode_steps
        try:
            return spec.make(**self.kwargs or {})
        except gym.error.Error as error:
            raise UserError(f"GymEnv.id = {self.id!r} could not be made: {error}") from None


def _resets_with_seed(env: Any) -> bool:
    return "seed" in inspect.signature(env.reset).parameters


def _kind(space: Any) -> str:
    """The name of the space's standard class, which is the same in both libraries."""
    return next(
        (
            cls.__name__
            for cls in type(space).__mro__
            if cls.__module__.startswith(("gym.", "gymnasium."))
        ),
        type(space).__name__,
    )


def _observation_spec(space: Any) -> Nest:
    match _kind(space):
        case "Box":
            # A scalar integer with bounds would be read as a category.
            if space.shape == ():
                return tf.TensorSpec((), space.dtype)
            return specs.BoundedTensorSpec(space.shape, space.dtype, space.low, space.high)
        case "Discrete":
            return specs.BoundedTensorSpec((), tf.int64, space.start, space.start + space.n - 1)
        case "MultiBinary":
            return specs.BoundedTensorSpec(space.shape, space.dtype, 0, 1)
        case "Dict":
            return {key: _observation_spec(part) for key, part in space.spaces.items()}
        case "Tuple":
            return tuple(_observation_spec(part) for part in space.spaces)
    raise UserError(
        f"{_kind(space)} observations are not supported: use Box, Discrete, MultiBinary, Dict or "
        "Tuple, or wrap the environment in gymnasium.wrappers.FlattenObservation."
    )


def _action_spec(space: Any) -> tf.TensorSpec:
    if _kind(space) == "Discrete":
        return specs.discrete_spec(int(space.n))
    if _kind(space) == "Box" and np.issubdtype(space.dtype, np.floating):
        return specs.BoundedTensorSpec(space.shape, space.dtype, space.low, space.high)
    raise UserError(
        f"No agent fits the action space {space}: DQN needs Discrete, and SAC a Box of floats."
    )
