"""A Gymnasium or gym environment as a HostEnv, however it is made."""

import inspect
import warnings
from abc import abstractmethod
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.errors import UserError
from rl_train.interfaces import HostEnv
from rl_train.specs import Nest


class GymAdapter(HostEnv):
    def _open(self) -> None:
        self.inner = env = self._make()
        self._is_old_gym = not isinstance(env, gymnasium.Env)
        self.observation_spec = _observation_spec(env.observation_space)
        self.action_spec = _action_spec(env.action_space)
        self.first_action = int(getattr(env.action_space, "start", 0))
        self._is_discrete = self.action_spec.dtype.is_integer

    @abstractmethod
    def _make(self, **more: Any) -> Any:
        """The environment with all its wrappers. `more` goes to its constructor."""

    def reset(self, seed: int) -> Nest:
        if not self._is_old_gym:
            return self.inner.reset(seed=seed)[0]
        if _resets_with_seed(self.inner.unwrapped):
            return self.inner.reset(seed=seed)
        with warnings.catch_warnings(action="ignore"):  # gym deprecates the only way it has here.
            self.inner.seed(seed)
        return self.inner.reset()

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool]:
        if self._is_discrete:
            action = int(action) + self.first_action
        if self._is_old_gym:
            observation, reward, done, info = self.inner.step(action)
            truncated = done and info.get("TimeLimit.truncated", False)
            terminated = done and not truncated
        else:
            observation, reward, terminated, truncated, _ = self.inner.step(action)
        return observation, np.asarray(reward, float).item(), bool(terminated), bool(truncated)

    def start_rendering(self) -> None:
        if not self._is_old_gym and "rgb_array" in self.inner.metadata.get("render_modes", ()):
            self.inner.close()
            self.inner = self._make(render_mode="rgb_array")

    def render(self) -> np.ndarray | None:
        if self._is_old_gym:
            modes = self.inner.metadata.get("render_modes") or self.inner.metadata.get(
                "render.modes", ()
            )
            return self.inner.render(mode="rgb_array") if "rgb_array" in modes else None
        return self.inner.render() if self.inner.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.inner.close()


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
