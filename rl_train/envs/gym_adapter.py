"""A Gymnasium or gym environment as a HostEnv, however it is made."""

import contextlib
import copy
import inspect
import reprlib
import traceback
import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components.masks import MASK, has_mask
from rl_train.errors import UserError
from rl_train.interfaces import HostEnv
from rl_train.specs import Nest
from rl_train.vector.attributes import is_stock, layers
from rl_train.vector.host_checks import conformer, plain_outcome

RESET = "reset(self, *, seed=None, options=None) must return two values: (observation, info)"
STEP = "step must return five values: (observation, reward, terminated, truncated, info)"
_OLD_STEP = "step must return four values under gym 0.23: (observation, reward, done, info)"
_LARGEST_CHOICE = 100_000
MASK_NAMES = (MASK, "action_masks")
# Simulators and wrappers in which a seeded reset leaves nothing of the episodes before.
_FORGETFUL_SIMULATORS = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.",
    "gymnasium.envs.mujoco.",
    "ale_py.",
)
_FORGETFUL_WRAPPERS = (
    "gymnasium.wrappers.common.",
    "gymnasium.wrappers.atari_preprocessing.",
    "gymnasium.wrappers.stateful_observation.FrameStackObservation",
    "gymnasium.wrappers.transform_observation.",
    "rl_train.envs.",
)


class GymAdapter(HostEnv):
    info_metrics: tuple[str, ...] = ()
    last_info: Any = None
    """From the latest step or reset."""
    _all_allowed: np.ndarray | None = None
    """Set once masks are part of the observation."""
    _expects_no_mask = False

    def _open(self) -> None:
        self.startup_warnings: list[str] = []
        self.logged_info_keys = tuple(self.info_metrics)
        self._tap: RewardTap | None = None
        self._adopt(env := self._make())
        left_out: list[str] = []
        self.observation_spec = _observation_spec(env.observation_space, left_out)
        if not tf.nest.flatten(self.observation_spec):
            raise UserError(
                f"No network can take {left_out[0] if left_out else 'an empty observation'}: use "
                "Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
            )
        self.startup_warnings += [
            f"No network can take {part}, so it is left out." for part in left_out
        ]
        self.action_spec = _action_spec(env.action_space)
        self._is_discrete = _kind(env.action_space) == "Discrete"
        self.first_action_number = int(env.action_space.start) if self._is_discrete else 0
        self._action_dtype = env.action_space.dtype  # None for a Tuple or a Dict.
        self._mask_shape = Actions.of(self.action_spec).mask_shape
        limits = [vars(layer).get("_max_episode_steps") for layer in layers(env)]
        self.known_time_limit = min(map(int, filter(None, limits)), default=None)
        self.forgets_at_reset = is_stock(self) and _forgets(env)
        self.startup_warnings += cautions(env)

    def _adopt(self, env: Any) -> None:
        self.inner = self.wrapped_gym_env = env
        self._is_old_gym = not isinstance(env, gymnasium.Env)
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise UserError(f"{type(env.unwrapped).__name__} has no {name}.")
        copy_remembered_frames(env)
        self._sampled_spaces = _own_spaces(env)
        self._np_random: np.random.Generator | None = None
        self._mask_method = mask_method(env)

    @abstractmethod
    def _make(self, **more: Any) -> Any:
        """The environment with all its wrappers. `more` goes to its constructor."""

    def _use_masks(self, insists: bool = False) -> None:
        """From now on, the observation is a dict that also holds the allowed actions."""
        if (shape := self._mask_shape) is None:
            raise UserError("GymEnv.mask_in_info needs discrete actions.")
        if insists or not has_mask(self.observation_spec):
            flags = specs.BoundedTensorSpec(shape, tf.int8, 0, 1)
            self.observation_spec = {MASK: flags, "observation": self.observation_spec}
            self._all_allowed, self._insists = np.ones(shape, np.int8), insists

    def put_masks_in_observation(self, is_wanted: bool) -> None:
        if is_wanted:
            self._use_masks()
        elif self._mask_shape:  # One that turns up must not be ignored.
            self._expects_no_mask = not has_mask(self.observation_spec)

    def info_to_log(self) -> Any:
        return self.last_info

    def mask_outside_observation(self) -> Any:
        """The allowed actions, if a method or the latest `info` gives them."""
        if not self._mask_shape:
            return None
        mask: Any = self._mask_method() if self._mask_method else None
        return flat_mask(self.action_spec, mask_in(self.last_info, mask))

    def _with_mask(self, observation: Any, is_last: bool = False) -> Nest:
        assert self._all_allowed is not None
        mask: Any = None
        try:
            mask = self.mask_outside_observation()
        except Exception:
            if not is_last:  # Past its end, many a sound environment has nowhere to look one up.
                raise
        shape = self._all_allowed.shape
        if mask is None and self._insists and not is_last:
            raise UserError(
                f"GymEnv.mask_in_info is set, but the environment's info has no {MASK!r}."
            )
        if np.size(mask) == shape[0] and mask is not None:
            return {MASK: np.reshape(mask, shape), "observation": observation}
        if mask is not None and not is_last:
            raise UserError(
                f"The environment's action mask must have {shape[0]} flags, one for each action, "
                f"and was {reprlib.repr(mask)}. train_eval.action_masks = False leaves it unused."
            )
        return {MASK: self._all_allowed, "observation": observation}

    def reset(self, seed: int) -> Nest:
        for offset, space in enumerate(self._sampled_spaces, 1):
            space.seed(seed + offset)
        self.last_info = None
        observation = self._reset_old_gym(seed) if self._is_old_gym else self._reset(seed)
        return observation if self._all_allowed is None else self._with_mask(observation)

    def _reset(self, seed: int) -> Nest:
        simulator = self.inner.unwrapped
        # Many a `reset` forgets to hand its seed on. One that does replaces this generator.
        if vars(simulator).get("_np_random") is self._np_random:
            self._np_random = simulator._np_random = np.random.default_rng(seed)
        try:
            result = self.inner.reset(seed=seed)
        except (TypeError, ValueError) as error:
            self._blame_interface(error, RESET)
            raise
        is_pair = isinstance(result, tuple | list) and len(result) > 0
        if not is_pair or (np.isscalar(result[-1]) and self.inner.observation_space.shape != ()):
            raise UserError(f"{self.name}: {RESET}. It returned {reprlib.repr(result)}.")
        self.last_info = result[-1]
        return result[0]

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool]:
        if self._is_discrete:
            action = int(action) + self.first_action_number
        elif self._action_dtype is not None:
            action = np.asarray(action, self._action_dtype)
        try:
            if self._is_old_gym:
                observation, reward, done, info = self.inner.step(action)
                truncated = done and info.get("TimeLimit.truncated", False)
                terminated = done and not truncated
            else:
                observation, reward, terminated, truncated, info = self.inner.step(action)
        except (TypeError, ValueError) as error:
            self._blame_interface(error, _OLD_STEP if self._is_old_gym else STEP)
            raise
        self.last_info = info
        if self._tap is not None:
            reward = self._tap.take()
        if self._all_allowed is not None:
            reward, terminated, truncated = plain_outcome(reward, terminated, truncated)
            observation = self._with_mask(observation, is_last=terminated or truncated)
        elif self._expects_no_mask and type(info) is dict and info.get(MASK) is not None:
            raise UserError(
                f"The environment's info has an {MASK!r} now, but had none in its first episodes. "
                "Give one from every `reset`, or leave it unused: train_eval.action_masks = False."
            )
        return observation, reward, terminated, truncated

    def start_evaluating(self) -> None:
        """From now on, rewards are the task's own, from below any wrapper that normalises them."""
        if normalizers := [layer for layer in layers(self.inner) if normalizes_rewards(layer)]:
            self._tap = RewardTap(normalizers[-1].env)

    def _reset_old_gym(self, seed: int) -> Nest:
        if "seed" in inspect.signature(self.inner.unwrapped.reset).parameters:
            return self.inner.reset(seed=seed)
        with warnings.catch_warnings(action="ignore"):  # gym deprecates the only way it has here.
            self.inner.seed(seed)
        return self.inner.reset()

    def _blame_interface(self, error: Exception, rule: str) -> None:
        """If a library's wrapper choked on the call. An error in the user's code stays as it is."""
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        in_library = frame.f_globals["__name__"].startswith(("gym.", "gymnasium.", "rl_train."))
        if in_library and any(word in str(error) for word in ("unpack", "() got an", "() missing")):
            raise UserError(f"{self.name}: {rule} ({error}).") from None

    def start_rendering(self) -> None:
        if not self._is_old_gym and "rgb_array" in self.inner.metadata.get("render_modes", ()):
            self.inner.close()
            self._adopt(self._make(render_mode="rgb_array"))
            if self._tap:
                self.start_evaluating()

    def render(self) -> np.ndarray | None:
        if self._is_old_gym:
            modes = self.inner.metadata.get("render_modes") or self.inner.metadata.get(
                "render.modes", ()
            )
            return self.inner.render(mode="rgb_array") if "rgb_array" in modes else None
        return self.inner.render() if self.inner.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.inner.close()


def _forgets(env: Any) -> bool:
    kind = f"{type(env).__module__}.{type(env).__name__}"
    if isinstance(env, gymnasium.Wrapper):
        return kind.startswith(_FORGETFUL_WRAPPERS) and _forgets(env.env)
    return kind.startswith(_FORGETFUL_SIMULATORS)


def _own_spaces(env: Any) -> list[Any]:
    """The spaces that a user's environment may sample from. Each has a generator, which `reset`
    does not seed, and which all copies share if the space belongs to the class.
    """
    # Gymnasium's wrappers that transform call a function of the user's.
    if all(is_stock(layer) and "func" not in vars(layer) for layer in layers(env)):
        return []
    found = {}
    for layer in reversed(list(layers(env))):
        for name in ("observation_space", "action_space"):
            with contextlib.suppress(AttributeError):
                if layer is env.unwrapped and name not in vars(layer):
                    setattr(layer, name, copy.deepcopy(getattr(layer, name)))
                space = getattr(layer, name)
                found[id(space)] = space
    return [space for space in found.values() if hasattr(space, "seed")]


def mask_in(info: Any, otherwise: Any = None) -> Any:
    info = info if isinstance(info, dict) else {}
    return next((info[key] for key in MASK_NAMES if key in info), otherwise)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The outermost that takes no argument."""
    for layer in layers(env):
        for name in MASK_NAMES:
            if inspect.getattr_static(layer, name, None) is not None:
                with contextlib.suppress(TypeError, ValueError, AttributeError):
                    inspect.signature(method := getattr(layer, name)).bind()
                    return method
    return None


def normalizes_rewards(layer: Any) -> bool:
    return "return_rms" in vars(layer) and hasattr(layer, "env")


def cautions(env: Any) -> list[str]:
    return [
        f"The wrapper {type(layer).__name__} keeps statistics that no checkpoint holds, so a "
        "restart is not exact. `return` is logged in its units, and eval_return in the task's own."
        for layer in layers(env)
        if normalizes_rewards(layer)
    ]


def _kind(space: Any) -> str:
    """The name of the space's standard class, which is the same in both libraries."""
    bases = (c for c in type(space).__mro__ if c.__module__.startswith(("gym.", "gymnasium.")))
    return next(bases, type(space)).__name__


def _observation_spec(space: Any, left_out: list[str], name: str = "observation") -> Nest:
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
        case "MultiDiscrete":
            return specs.categories_spec(space.shape, *_ends(space))
        case "Dict":
            parts = {
                key: _observation_spec(part, left_out, f"{name}[{key!r}]")
                for key, part in space.spaces.items()
            }
            return {key: part for key, part in parts.items() if tf.nest.flatten(part)}
        case "Tuple":
            return tuple(
                _observation_spec(part, left_out, f"{name}[{place}]")
                for place, part in enumerate(space.spaces)
            )
    left_out.append(f"{name}, which is a {type(space).__name__}")
    return ()


def _ends(space: Any) -> tuple[np.ndarray, np.ndarray]:
    first = np.asarray(getattr(space, "start", 0), np.int64)
    return first, first + space.nvec - 1


def _action_spec(space: Any, is_part: bool = False) -> Nest:
    """A part of a Tuple or a Dict keeps its own dtype and numbering."""
    whole = getattr(space, "dtype", None) if is_part else tf.int32
    match _kind(space):
        case "Dict":
            return {key: _action_spec(part, is_part=True) for key, part in space.spaces.items()}
        case "Tuple":
            return tuple(_action_spec(part, is_part=True) for part in space.spaces)
        case "Discrete":
            first = int(space.start) if is_part else 0
            return specs.BoundedTensorSpec((), whole, first, first + int(space.n) - 1)
        case "MultiDiscrete":
            return specs.BoundedTensorSpec(space.shape, whole, *_ends(space))
        case "MultiBinary":
            return specs.BoundedTensorSpec(space.shape, whole, 0, 1)
        case "Box" if np.issubdtype(space.dtype, np.floating):
            return specs.BoundedTensorSpec(space.shape, space.dtype, space.low, space.high)
        case "Box" if np.abs([space.low, space.high], dtype=float).max() <= _LARGEST_CHOICE:
            return specs.BoundedTensorSpec(space.shape, whole, space.low, space.high)
    raise UserError(
        f"No agent fits the action space {space}. Use Discrete, MultiDiscrete, MultiBinary, a Box "
        f"of floats, a Box of integers within ±{_LARGEST_CHOICE:,}, or a Tuple or Dict of those."
    )


def flat_mask(spec: Nest, mask: Any) -> Any:
    """Gymnasium writes a mask with an array for each choice, in tuples and dicts like the space's.
    One that does not fit comes back as text, for the error of a run that needs it.
    """
    is_nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    try:
        return np.concatenate(_flags(spec, mask)) if is_nested or isinstance(mask, dict) else mask
    except (TypeError, ValueError):
        return str(mask)


def _flags(spec: Nest, mask: Any) -> list[np.ndarray]:
    """A part whose mask is None, or left out of a dict, allows everything."""
    if isinstance(spec, dict):
        spec, mask = tuple(spec.values()), tuple((dict.fromkeys(spec) | (mask or {})).values())
    if isinstance(spec, tuple):
        pairs = zip(spec, [None] * len(spec) if mask is None else mask, strict=True)
        return [flags for part, own in pairs for flags in _flags(part, own)]
    if spec.dtype.is_floating:
        return []
    if mask is None:
        return [np.ones(sum(specs.counts_of(spec)), np.int8)]
    return [np.ravel(part) for part in tf.nest.flatten(mask)]


def copy_remembered_frames(env: Any) -> None:
    """Gymnasium's wrappers keep past observations as they got them, and many an environment writes
    each observation over the last.
    """
    keepers = (gymnasium.wrappers.FrameStackObservation, gymnasium.wrappers.DelayObservation)
    for layer in list(layers(env)):
        if isinstance(layer, keepers):
            space = layer.env.observation_space
            is_box = isinstance(space, spaces.Box)
            copied = conformer(tf.TensorSpec(space.shape, space.dtype)) if is_box else copy.deepcopy
            layer.env = gymnasium.wrappers.TransformObservation(layer.env, copied, space)


class RewardTap:
    """Sums the rewards that an environment hands to the wrappers around it."""

    def __init__(self, env: Any) -> None:
        self._step = env.step
        self._total: Any = 0.0
        env.step = self._tapped

    def take(self) -> Any:
        total, self._total = self._total, 0.0
        return total

    def _tapped(self, action: Any) -> Any:
        result = self._step(action)
        self._total += np.asarray(result[1], float)  # One for each row, in a batch.
        return result


class StackFrames(gymnasium.wrappers.TransformObservation):
    """Gymnasium's frame stack, with the frames on the last axis, where a CNN has its channels."""

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        if not isinstance(env.observation_space, spaces.Box):
            raise UserError("A frame stack needs Box observations.")
        stacked: Any = gymnasium.wrappers.FrameStackObservation(env, count)
        space = stacked.observation_space
        moved = spaces.Box(_frames_last(space.low), _frames_last(space.high), dtype=space.dtype)
        super().__init__(stacked, _frames_last, moved)


def _frames_last(stack: np.ndarray) -> np.ndarray:
    return np.stack(tuple(stack), axis=-1)
