"""Holds a host environment to its own specs at every step, and names the part at fault."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions, DiscreteActions
from rl_train.components import masks
from rl_train.errors import UserError, warn
from rl_train.interfaces import Figures, HostEnv
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.vector import attributes, info_metrics

# Bounds only earn a warning, so after the first steps they are looked at now and then.
_FIRST_STEPS, _BOUNDS_EVERY = 256, 31
_BOUNDS_SLACK = 0.01
_SEQUENCES = (tuple, list)


class CheckedEnv:
    """One copy of an environment, as training, evaluation and video step it. It takes the agent's
    actions and gives conforming copies of the observations. Step it in `global_random.borrowed()`.

    Of the copies in a run, only one `warns`.
    """

    def __init__(self, env: HostEnv, warns: bool = False) -> None:
        self.env = env
        self._streams = global_random.Streams(has_users_code := attributes.has_users_code(env))
        self._may_draw = has_users_code or not env.forgets_at_reset
        self._generators = env.unseeded_generators
        self._observation = conformer(env.observation_spec)
        self._plain_layout = self._observation.plain_layout
        self._has_mask = masks.has_mask(env.observation_spec)
        self._actions = Actions.of(env.action_spec)
        self._takes_as_given = self._actions.are_as_env_takes
        self._steps, self._next_look = 0, 0 if warns else math.inf
        self.tally = info_metrics.InfoTally(env.logged_info_keys, env.limited_info_keys)

    def reset(self, seed: int) -> Nest:
        self._streams.seed(seed)
        self.tally.start_episode()
        if self._generators:
            self._generators.seed(seed)
        return self._to_act_on(self.env.reset(seed))

    def step(self, action: np.ndarray) -> tuple[Nest, float, bool, bool]:
        """It runs at every step of every copy, so the usual case makes few calls."""
        if self._may_draw:
            self._streams.put_in_place()
        if type(action) is np.ndarray:  # The environment may write to it, as it cannot to a scalar.
            action = action.copy()
        result = self.env.step(action if self._takes_as_given else self._actions.for_env(action))
        if not isinstance(result, _SEQUENCES) or len(result) != 4:
            raise UserError(
                f"{type(self.env).__name__}.step must return (observation, reward, terminated, "
                f"truncated), and returned {reprlib.repr(result)}."
            )
        raw, reward, terminated, truncated = result
        if type(reward) is not float or terminated is not False or truncated is not False:
            reward, terminated, truncated = plain_outcome(reward, terminated, truncated)
        if self.tally.keys:
            self.tally.add(self.env.info_to_log())
        if terminated or truncated:
            # Nothing acts on it, and many a sound environment steps just past its last state.
            last = self._observation(raw, is_last=True)
            if truncated and self._has_mask and not self._actions.allows_any(last[masks.MASK]):
                last[masks.MASK][...] = 1  # Its value is that of an episode that could go on.
            return last, reward, terminated, truncated
        self._steps += 1
        is_plain = type(raw) is np.ndarray and (raw.shape, raw.dtype) == self._plain_layout
        if is_plain and self._steps < self._next_look:
            return raw.copy(), reward, False, False
        return self._to_act_on(raw), reward, False, False

    def figures(self) -> Figures:
        """Those of the episode so far."""
        return self.tally.figures(self.env.info_to_log())

    def expected_rewards(self) -> np.ndarray:
        self._streams.put_in_place()
        means = np.asarray(self.env.expected_rewards(), np.float64)
        if means.shape != (arms := DiscreteActions.of(self.env.action_spec, "Regret").count,):
            raise UserError(
                f"{type(self.env).__name__}.expected_rewards must give a number for each of the "
                f"{arms} actions, and gave shape {means.shape}."
            )
        return means

    def _to_act_on(self, raw: Any) -> Nest:
        observation = self._observation(raw)
        if self._has_mask and not self._actions.allows_any(observation[masks.MASK]):
            raise UserError(f"The environment's {masks.MASK} {EMPTY_MASK}")
        if self._steps >= self._next_look:
            self._next_look = self._steps + (_BOUNDS_EVERY if self._steps >= _FIRST_STEPS else 0)
            self._warn_of_bounds(observation)
        return observation

    def _warn_of_bounds(self, observation: Nest) -> None:
        if words := self._observation.out_of_bounds(observation):
            self._next_look = math.inf
            warn(f"The environment's {words} Correct the space: inputs may be scaled by it.")


def for_evaluating(env: HostEnv) -> CheckedEnv:
    """With rewards in the task's own units."""
    env.start_evaluating()
    return CheckedEnv(env)


EMPTY_MASK = (
    "allowed no action, in an episode that goes on. End the episode there, or allow an action."
)


def plain_outcome(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    if isinstance(reward, float):
        reward = float(reward)
    else:
        try:
            reward = np.asarray(reward, float).item()
        except (TypeError, ValueError):
            raise UserError(
                f"The environment's reward must be one number, and was {reprlib.repr(reward)}."
            ) from None
    if type(terminated) is bool and type(truncated) is bool:
        return reward, terminated, truncated
    return reward, _flag("terminated", terminated), _flag("truncated", truncated)


def _flag(name: str, value: Any) -> bool:
    if isinstance(value, np.bool_):
        return bool(value)
    is_fraction = isinstance(value, float | np.floating) and value not in (0, 1)
    if is_fraction or (isinstance(value, Mapping | str) and value) or np.size(value) > 1:
        raise UserError(
            f"The environment's `{name}` must be True or False, and was {reprlib.repr(value)}. "
            "A step returns the observation, the reward, terminated and truncated, in that order."
        )
    return bool(value)


class _Array:
    def __init__(self, name: str, spec: tf.TensorSpec) -> None:
        self._name, self._shape = name, tuple(spec.shape)
        self._dtype = np.dtype(spec.dtype.as_numpy_dtype)
        self._is_real = self._dtype.kind == "f"
        self._choices = None
        self._categories = None
        self._bounds = None
        if specs.is_discrete(spec):
            self._choices = range(int(spec.minimum), int(spec.maximum) + 1)
        elif specs.is_categorical(spec):
            self._categories = spec.minimum, spec.maximum
        elif isinstance(spec, specs.BoundedTensorSpec):
            low, high = (
                np.broadcast_to(end, self._shape).astype(float)
                for end in (spec.minimum, spec.maximum)
            )
            with np.errstate(all="ignore"):
                slack = _BOUNDS_SLACK * np.where(np.isfinite(high - low), high - low, 1)
            self._bounds = low, high, low - slack, high + slack
        needs_more = self._choices is not None or self._categories is not None
        self.plain_layout = None if needs_more else (self._shape, self._dtype)
        """An array that has it needs only to be copied."""

    def __call__(self, value: Any, is_last: bool = False) -> np.ndarray:
        """A copy: an environment may write its next observation over this one."""
        try:
            if self._is_real:
                given = array = np.array(value, self._dtype)
            else:
                given = np.asarray(value)
                array = given.copy() if given.dtype == self._dtype else self._cast(given, is_last)
        except UserError:
            raise
        except (TypeError, ValueError, OverflowError):
            raise self._fault(
                f"was {reprlib.repr(value)}, and its space says numbers of shape {self._shape}."
            ) from None
        if array.shape != self._shape:
            found = "was None" if value is None else f"had shape {array.shape}"
            raise self._fault(f"{found}, and its observation space says {self._shape}.")
        if self._choices is not None and not is_last and int(given) not in self._choices:
            first, last = self._choices[0], self._choices[-1]
            raise self._fault(f"was {given}, and its space has only {first} to {last}.")
        if self._categories is not None and not is_last:
            low, high = self._categories
            if ((array < low) | (array > high)).any():
                raise self._fault(f"was {array}, and its space has only {low} to {high}.")
        return array

    def out_of_bounds(self, array: np.ndarray) -> str | None:
        if self._bounds is None:
            return None
        low, high, lowest, highest = self._bounds
        if not (outside := (array < lowest) | (array > highest)).any():
            return None
        place = tuple(np.argwhere(outside)[0].tolist())
        return (
            f"{self._name} was {array[place]:g}{f' at {list(place)}' if place else ''}, outside "
            f"its space's bounds of {low[place]:g} to {high[place]:g}."
        )

    def _cast(self, given: np.ndarray, is_last: bool) -> np.ndarray:
        if given.dtype.kind in "OSU":
            given = given.astype(float)
        with np.errstate(invalid="ignore"):
            array = given.astype(self._dtype)
        if not is_last and (changed := array != given).any():
            raise self._fault(
                f"held {given[changed].flat[0]:g}, which its space's dtype {self._dtype} cannot "
                "hold. Give the space the dtype of the values, such as float32."
            )
        return array

    def _fault(self, words: str) -> UserError:
        return UserError(f"The environment's {self._name} {words}")


class _Parts:
    plain_layout = None

    def __init__(self, name: str, spec: dict[str, Nest] | tuple[Nest, ...]) -> None:
        self._name, self._is_dict = name, isinstance(spec, dict)
        items = spec.items() if isinstance(spec, dict) else enumerate(spec)
        self._parts = {key: conformer(part, f"{name}[{key!r}]") for key, part in items}

    def __call__(self, value: Any, is_last: bool = False) -> Nest:
        if not self._parts:  # A part that is left out.
            return {} if self._is_dict else ()
        try:
            if self._is_dict:
                given = [value[key] for key in self._parts]
            else:
                given = [part for part, _ in zip(value, self._parts, strict=True)]
        except (LookupError, TypeError, ValueError):
            wanted = (
                f"the keys {list(self._parts)}" if self._is_dict else f"{len(self._parts)} parts"
            )
            found = f"the keys {list(value)}" if isinstance(value, Mapping) else reprlib.repr(value)
            raise UserError(
                f"The environment's {self._name} must have {wanted}, as its space says, and had "
                f"{found}."
            ) from None
        parts = [
            part(each, is_last) for part, each in zip(self._parts.values(), given, strict=True)
        ]
        return dict(zip(self._parts, parts, strict=True)) if self._is_dict else tuple(parts)

    def out_of_bounds(self, value: Nest) -> str | None:
        found = (part.out_of_bounds(value[key]) for key, part in self._parts.items())
        return next(filter(None, found), None)


def conformer(spec: Nest, name: str = "observation") -> _Array | _Parts:
    """Copies an observation into the spec's dtypes, and refuses one that would lose its meaning."""
    return _Parts(name, spec) if isinstance(spec, dict | tuple) else _Array(name, spec)
