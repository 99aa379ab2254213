"""Mode check_env: does an environment do what the loop relies on?"""

import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components import masks, wrappers
from rl_train.errors import UserError, message_of
from rl_train.interfaces import Bandit, HostEnv, TensorEnv, Transition
from rl_train.keys import Keys
from rl_train.loop.display import Display
from rl_train.loop.settings import Plan
from rl_train.loop.setup import Setup
from rl_train.loop.time_limits import time_limit
from rl_train.runtime import global_random
from rl_train.runtime.xla import compiled
from rl_train.specs import Nest
from rl_train.vector import tensor_envs
from rl_train.vector.host_envs import HostVectorEnv, joined
from rl_train.vector.probe import random_action
from rl_train.vector.row_checks import CheckedRows, rows_of
from rl_train.vector.row_probe import random_actions

STEPS = 2_000
_FEWEST_FOR_EACH_ROW = 250


@global_random.borrowed()
def check_env(plan: Plan, display: Display) -> dict[str, list[str]]:
    """Plays random actions. Returns the warnings, and raises if there is a fault."""
    with contextlib.closing(Setup(plan, eval_episodes=0)) as setup:
        env, found, steps = setup.env, _Findings(), STEPS
        found.faults += filter(None, [setup.probe.fault])
        if not setup.probe.repeats:
            found.faults.append(
                "The same seed and actions gave another episode, so a restart would not be exact. "
                "Draw every random number from the seed that `reset` is given."
            )
        if setup.probe.shares_simulator:
            found.warnings.append("Its copies disturb each other, so a process can step only one.")
        if env.row_simulator:
            steps = (
                max(STEPS // env.row_simulator.size, _FEWEST_FOR_EACH_ROW) * env.row_simulator.size
            )
            with found.attempt("Playing failed"):
                _inspect(env, _play_rows(env, steps), found)
        elif isinstance(env, HostEnv):
            if not masks.has_mask(env.observation_spec):  # It would play forbidden actions.
                _ask_gymnasium(env.wrapped_gym_env, found)
            with found.attempt("Playing failed"):
                _inspect(env, _play_on_host(env), found)
        else:
            with found.attempt("It does not run in a compiled loop"):
                _inspect(env, _play_compiled(env), found)
    name = env.name or type(env).__name__
    for warning in found.warnings:
        display.say(f"Warning: {warning}")
    if found.faults:
        raise UserError("\n  ".join([f"{name} has faults:", *found.faults]))
    agent = wrappers.name_of(setup.agent)
    display.say(f"{name} fits {agent}, and showed no fault in {steps:,} random steps.")
    return {"warnings": found.warnings}


class _Findings:
    def __init__(self) -> None:
        self.faults: list[str] = []
        self.warnings: list[str] = []

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.faults.append(message_of(error))
        except Exception as error:
            words = message_of(error).strip().partition("\n")[0][:300]
            self.faults.append(f"{what}: {type(error).__name__}: {words}")


def _ask_gymnasium(inner: Any, found: _Findings) -> None:
    if not isinstance(inner, gymnasium.Env):
        return
    from gymnasium.utils.env_checker import check_env as their_check

    with warnings.catch_warnings(record=True) as caught, found.attempt("Gymnasium's checker"):
        warnings.simplefilter("always")
        their_check(inner.unwrapped, skip_render_check=True, skip_close_check=True)
    plain = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(each.message)) for each in caught)
    found.warnings += [f"Gymnasium's checker: {words}" for words in dict.fromkeys(plain)]


def _play_on_host(env: HostEnv) -> Transition:
    batch, actions, rows = HostVectorEnv([env]), Actions.of(env.action_spec), []
    batch.initialize(0)
    draws = np.random.RandomState(0)
    for _ in range(STEPS):
        mask = batch.observation[masks.MASK][0] if masks.has_mask(batch.observation) else None
        rows.append(batch.step(np.array([random_action(actions, mask, draws)])))
    return joined(rows)


def _play_rows(env: HostEnv, steps: int) -> Transition:
    rows, draws, played = CheckedRows(env), np.random.RandomState(0), []
    for time in range(steps // rows.size):
        if not (time and rows.is_active.any()):
            rows.reset(time)
        is_active = rows.is_active
        played.append(rows_of(rows.step(random_actions(rows, draws))[0], is_active))
    return joined(played)


def _play_compiled(env: TensorEnv | Bandit) -> Transition:
    size = 4  # A batch of one would hide a mistake in broadcasting.

    def advance(state: Nest, first: tf.Tensor) -> Nest:
        steps = first + tf.range(size, dtype=tf.int64)
        keys = Keys(0).fold(steps)

        def policy(observation: Nest) -> tf.Tensor:
            mask = masks.mask_of(observation)
            return Actions.of(env.action_spec).uniform(keys.fold("act"), mask)

        following, transition, _ = tensor_envs.advance(env, state, policy, steps, keys)
        tensor_envs.same_state(state, following, type(env).__name__)
        return following, transition

    step, state, rows = compiled(advance), tensor_envs.initial_state(env, Keys(0), size), []
    for first in range(0, STEPS, size):
        state, transition = step(state, np.array(first))
        rows.append(transition)
    return joined(rows)


def _inspect(env: Any, rows: Transition, found: _Findings) -> None:
    seen = joined([rows.observation, rows.next_observation])
    wanted = specs.named("observation", env.observation_spec)
    for name, values in (specs.named("observation", seen) | {"reward": rows.reward}).items():
        spec = wanted.get(name)
        if not np.isfinite(values).all():
            found.faults.append(f"The {name} was NaN or infinite.")
        elif isinstance(spec, specs.BoundedTensorSpec) and (
            (values < spec.minimum).any() or (values > spec.maximum).any()
        ):
            # A category out of range has no input at all.
            kind = found.faults if specs.is_categorical(spec) else found.warnings
            kind.append(f"The {name} left its bounds.")
    if masks.has_mask(seen) and not rows.observation[masks.MASK].any(axis=1).all():
        found.faults.append("An action mask allowed no action.")
    is_stack = env.stacks_frames and not tf.nest.is_nested(seen)
    if is_stack and (rows.observation[..., 1:] != rows.next_observation[..., :-1]).any():
        found.faults.append("It has stacks_frames, but its last axis is no stack of frames.")
    if not (rows.terminated | rows.truncated).any() and not time_limit(env):
        found.warnings.append(
            "No episode ended. Without a time limit no return is logged, and a restart replays "
            "the whole run."
        )
