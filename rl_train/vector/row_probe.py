"""Probes a simulator of many rows, by showing it to the probe as one environment."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components.masks import MASK, has_mask
from rl_train.interfaces import HostEnv
from rl_train.specs import Nest
from rl_train.vector import probe
from rl_train.vector.row_checks import CheckedRows


def of_rows(make: Callable[[], HostEnv], size: int, steps: int) -> probe.Probe:
    """As `probe.of_host`, in steps of single rows."""
    found = probe.of_host(lambda: _AsOneEnv(make()), steps and max(1, steps // size))
    found.steps, found.step_seconds = found.steps * size, found.step_seconds / size
    found.may_remember = True  # So that evaluation leaves training's open episodes alone.
    return found


class _AsOneEnv(HostEnv):
    """An observation is that of all rows, and an action seeds a random one for each. An episode is
    a game, or in a batch lasts until the first row's ends.
    """

    action_spec = specs.discrete_spec(1_000)

    def __init__(self, env: HostEnv) -> None:
        self._env, self._rows = env, CheckedRows(env)
        self.observation_spec = (specs.batched(env.observation_spec, self._rows.size),)
        self.row_simulator, self.simulator_factory = env.row_simulator, env.simulator_factory
        self.known_time_limit = env.known_time_limit

    def reset(self, seed: int) -> Nest:
        self._rows.reset(seed)
        return (self._rows.observation,)

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool]:
        rows = self._rows
        step, ended = rows.step(random_actions(rows, np.random.RandomState(action)))
        is_over = not rows.is_active.any() if rows.are_agents else bool(ended)
        return (rows.observation,), float(step.reward.sum()), is_over, False

    def mask_outside_observation(self) -> Any:
        return self._env.mask_outside_observation()

    def start_evaluating(self) -> None:
        self._env.start_evaluating()

    def close(self) -> None:
        self._env.close()


def random_actions(rows: CheckedRows, draws: np.random.RandomState) -> np.ndarray:
    """Allowed ones, wherever the masks are given."""
    actions, seen = Actions.of(rows.env.action_spec), rows.observation
    masks = seen[MASK] if has_mask(seen) else rows.env.mask_outside_observation()
    masks = [None] * rows.size if masks is None else masks
    return np.array([probe.random_action(actions, mask, draws) for mask in masks])
