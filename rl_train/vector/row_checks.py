"""Holds a simulator of many rows to its specs, as `host_checks` does a single one."""

import reprlib
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components.masks import MASK, has_mask
from rl_train.errors import UserError, warn
from rl_train.interfaces import Figures, HostEnv, RowSimulator, Sight, Transition
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.vector import attributes
from rl_train.vector.host_checks import EMPTY_MASK, conformer
from rl_train.vector.info_metrics import InfoTally

_BOUNDS_EVERY = 31


class CheckedRows:
    """One copy of an environment with a `row_simulator`, as training, evaluation and video step it.
    Step it in `global_random.borrowed()`, and reset it once no row `is_active`.
    """

    observation: Nest
    """What to act on next. An idle row shows its stand-in's, so that any policy can act on it."""
    is_active: np.ndarray
    stand_ins: np.ndarray
    """As `VectorEnv.stand_ins`."""

    def __init__(self, env: HostEnv, warns: bool = False) -> None:
        assert env.row_simulator is not None
        self.env, self.size = env, env.row_simulator.size
        self._simulator: RowSimulator = env.row_simulator
        self.are_agents = env.row_simulator.are_agents
        self._streams = global_random.Streams(attributes.has_users_code(env))
        self._actions = Actions.of(env.action_spec)
        self._has_mask = has_mask(spec := env.observation_spec)
        own_keys = getattr(env.row_simulator.observation_space, "spaces", ())
        self._adds_masks = self._has_mask and MASK not in own_keys
        own = spec["observation"] if self._adds_masks else spec
        self._one, self._own = conformer(own), conformer(_batched(own, self.size))
        self._whole = conformer(_batched(spec, self.size))
        self._rows = np.arange(self.size, dtype=np.int32)
        self._tallies = [InfoTally(env.logged_info_keys, env.limited_info_keys) for _ in self._rows]
        self._watches_bounds, self._steps = warns, 0

    def reset(self, seed: int) -> None:
        self._streams.seed(seed)
        if self.env.unseeded_generators:
            self.env.unseeded_generators.seed(seed)
        self._simulator.reset(seed)
        self._has_ended = np.ones(self.size, bool)
        self.observation = tf.nest.map_structure(
            lambda leaf: np.zeros([self.size, *leaf.shape], leaf.dtype.as_numpy_dtype),
            self.env.observation_spec,
        )
        self._go_on(self.observation)
        if not self.is_active.any():
            raise UserError("The environment had no agents after `reset`.")

    def step(self, actions: np.ndarray) -> tuple[Transition, dict[int, Figures]]:
        """And by row, the figures of the episodes that it ended. An idle row earns 0."""
        self._streams.put_in_place()
        before, was_active = self.observation, self.is_active
        outcome = self._simulator.step(self._actions.for_env(actions.copy()))
        reward = self._column("reward", outcome[0], np.float64)
        terminated = self._column("terminated", outcome[1], np.bool_)
        truncated = self._column("truncated", outcome[2], np.bool_)
        self._has_ended = terminated | truncated
        if not self._are_all_active:
            self._has_ended &= was_active
            reward = np.where(was_active, reward, 0.0)
        costs = self._tally(was_active)
        ended = self._has_ended.nonzero()[0].tolist()
        figures = {row: self.figures(row) for row in ended}
        if self._are_all_active and not ended:
            self._show(last := self._seen(before))
        else:
            last = self._seen(before, is_last=True)
            for row in truncated.nonzero()[0] if self._has_mask else ():
                if not self._actions.allows_any(last[MASK][row]):
                    last[MASK][row] = 1  # Its value is that of an episode that could go on.
            self._go_on(last)
        return Transition(before, actions, reward, last, terminated, truncated, costs), figures

    def figures(self, row: int) -> Figures:
        return self._tallies[row].figures(self._simulator.info_to_log(row))

    def _tally(self, was_active: np.ndarray) -> Nest:
        """Gives the step's costs."""
        for row in was_active.nonzero()[0].tolist() if self._tallies[0].keys else ():
            self._tallies[row].add(self._simulator.info_to_log(row))
        if not self.env.limited_info_keys:
            return ()
        return np.array([tally.costs for tally in self._tallies]) * was_active[:, None]

    def _go_on(self, last: Nest) -> None:
        for row in self._has_ended.nonzero()[0] if self._tallies[0].keys else ():
            self._tallies[row].start_episode()
        self.is_active = self._simulator.go_on()
        active, self.stand_ins = self.is_active.nonzero()[0], self._rows
        self._are_all_active = len(active) == self.size
        if len(active):
            seen = self._seen(last, is_last=True)
            if not self._are_all_active:
                others = active.astype(np.int32)[self._rows % len(active)]
                self.stand_ins = np.where(self.is_active, self._rows, others)
            self._show(self._whole(rows_of(seen, self.stand_ins)))

    def _show(self, observation: Nest) -> None:
        if self._has_mask and not self._actions.allows_any(observation[MASK]):
            raise UserError(f"The environment's {MASK} {EMPTY_MASK}")
        self.observation, self._steps = observation, self._steps + 1
        is_due = self._watches_bounds and self._steps % _BOUNDS_EVERY == 1
        if is_due and (words := self._whole.out_of_bounds(observation)):
            self._watches_bounds = False
            warn(f"The environment's {words} Correct the space: inputs may be scaled by it.")

    def _seen(self, before: Nest, is_last: bool = False) -> Nest:
        """A copy of what the simulator shows now. A row that it does not show is as `before`."""
        sight: Sight = self._simulator.observe()
        before = before["observation"] if self._adds_masks else before
        seen = self._own(before, True) if sight.batch is None else self._own(sight.batch, is_last)
        for row, own in sight.rows.items():
            _put(seen, row, self._one(own, is_last))
        return {MASK: self._masks(), "observation": seen} if self._adds_masks else seen

    def _masks(self) -> np.ndarray:
        """A row that gives none may play any action."""
        assert self._actions.mask_shape is not None
        flags = np.ones([self.size, *self._actions.mask_shape], np.int8)
        given = self.env.mask_outside_observation()
        if isinstance(given, np.ndarray) and given.shape == flags.shape:
            return given.astype(np.int8)
        for row, mask in enumerate(() if given is None else given):
            if mask is not None and np.size(mask) == flags.shape[1]:
                flags[row] = np.ravel(mask)
            elif mask is not None and not self._has_ended[row]:
                raise UserError(
                    f"The environment's action mask must have {flags.shape[1]} flags, one for each "
                    f"action, and was {reprlib.repr(mask)}. train_eval.action_masks = False leaves "
                    "it unused."
                )
        return flags

    def _column(self, name: str, values: Any, dtype: type) -> np.ndarray:
        try:
            return np.array(values, dtype).reshape(self.size)
        except (TypeError, ValueError):
            raise UserError(
                f"The environment's `{name}` must have one value for each of its {self.size} "
                f"rows, and was {reprlib.repr(values)}."
            ) from None


def rows_of(nest: Nest, rows: Any) -> Nest:
    if type(nest) is np.ndarray:  # `tf.nest` would take longer than the indexing.
        return nest[rows]
    return tf.nest.map_structure(lambda leaf: leaf[rows], nest)


def _put(nest: Nest, row: int, value: Nest) -> None:
    if type(nest) is np.ndarray:
        nest[row] = value
    else:
        for key in nest if isinstance(nest, dict) else range(len(nest)):
            _put(nest[key], row, value[key])


def _batched(spec: Nest, size: int) -> Nest:
    """With its bounds and categories."""

    def batched(leaf: Any) -> tf.TensorSpec:
        shape = [size, *leaf.shape]
        if specs.is_categorical(leaf):
            return specs.categories_spec(shape, leaf.minimum, leaf.maximum)
        if isinstance(leaf, specs.BoundedTensorSpec):
            return specs.BoundedTensorSpec(shape, leaf.dtype, leaf.minimum, leaf.maximum)
        return tf.TensorSpec(shape, leaf.dtype)

    return tf.nest.map_structure(batched, spec)
