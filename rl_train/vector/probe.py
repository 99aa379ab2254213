"""Asks an environment what it is, by playing a few seeded episodes on copies that are then closed.

One copy plays them alone. A second replays them after another reset, while the first is reset in
their midst. If both agree, copies are equal, independent, and keep nothing between episodes.
A run that has only one copy has no use for their independence, so there the first is closed first.
"""

import collections
import contextlib
import functools
import multiprocessing
import os
import random
import re
import signal
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train.actions import Actions, MixedActions, RealActions
from rl_train.components import masks
from rl_train.interfaces import Bandit, HostEnv, TensorEnv
from rl_train.keys import Keys
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.vector import attributes, host_envs, tensor_envs
from rl_train.vector.host_checks import CheckedEnv, for_evaluating

_LONGEST_EPISODE, _EPISODE_SHARE, _FEWEST_STEPS = 500, 0.05, 8
_MARKS = (4, 16, 64, 256)  # The steps at which the record has the first episode so far.
_SHARE_TO_EXPLAIN, _FEWEST_TO_EXPLAIN = 0.2, 320
_SHARE_OF_STEPS, _MOST_STEPS, _MOST_EPISODES = 0.01, 2_000, 32
_MOST_ROUNDS = 8
_TENSOR_STEPS = 6

Trace = np.ndarray
"""A row for the reset and for each step: a checksum of the observation, one of the reward, and
whether the episode ended."""

_COPIES_DIFFER = (
    "Two copies of the environment played the same seed and actions differently, so a run would "
    "mix several tasks. Make its constructor build the same task every time, and draw what is to "
    "vary in `reset`, from its seed."
)
KEEPS_STATISTICS = (
    "The wrapper {} changes observations by statistics that no checkpoint holds, so the policy "
    "that is evaluated and saved would not be the one that was trained. Remove it, and set "
    "train_eval.normalize_observations = True, whose statistics stay with the policy."
)


@dataclass
class Probe:
    record: list[float] = field(default_factory=list)
    """Checksums of what was played. A longer probe begins as a shorter one does."""
    data: dict[str, str] = field(default_factory=dict)
    """Digests of the data that both copies held, and that playing left alone."""
    offers_masks: bool = False
    repeats: bool = True
    """Whether a seed and actions give the same episode again."""
    may_remember: bool = True
    """Whether only a new copy is sure to start as a new one does."""
    shares_simulator: bool | None = False
    """None until two copies have been open at once."""
    fault: str | None = None
    """Why no run can be right."""
    steps: int = 0
    """Those that it took."""
    step_seconds: float = 0.0
    """Their median. Nothing that a run learns or logs may depend on it."""


def of_host(
    make: Callable[[], HostEnv], steps: int, patience: float = 0, is_alone: bool = False
) -> Probe:
    """Takes two episodes, or 1% of a run of `steps`, and at most a tenth; with 0 it only resets.

    With `patience`, a process of its own plays, and is ended if a step takes more seconds.
    """
    if not patience:
        return _Prober(Probe(), steps).examine(make, is_alone)
    ours, theirs = multiprocessing.Pipe(duplex=False)

    def serve() -> None:
        os.setpgrp()
        tf.config.run_functions_eagerly(True)
        os.register_at_fork(after_in_child=theirs.close)  # Or its simulator would hide its death.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        prober = _Prober(Probe(), steps, lambda: signal.setitimer(signal.ITIMER_REAL, patience))
        with contextlib.suppress(BaseException):
            prober.beat()
            theirs.send(prober.examine(make, is_alone))

    process: Any = multiprocessing.get_context("fork").Process(target=serve)
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:  # A worker will meet the same fault, and name it.
        return Probe()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With whatever its simulators started.
        process.kill()
        process.join()


def add_second_copy(found: Probe, first: HostEnv, make: Callable[[], HostEnv]) -> None:
    """Settles `shares_simulator`, for a run that needs two copies after all."""
    _Prober(found, 0).meddle_with(CheckedEnv(first), make)


def start_of(env: HostEnv) -> str:
    """How it begins an episode. It differs from a new copy's if the copy has kept something."""
    observation = CheckedEnv(env).reset(host_envs.probe_seed(0))
    return repr([_checksum(observation), _counts(env)])


def of_tensor(env: TensorEnv | Bandit) -> Probe:
    """Pure functions need no comparing. They are played op by op, so only for a few steps."""
    found, rows = Probe(data=attributes.data(env), may_remember=False), tf.range(4, dtype=tf.int64)
    with contextlib.suppress(Exception):  # Training will name the fault.
        state, actions = tensor_envs.initial_state(env, Keys(0), 4), Actions.of(env.action_spec)
        for steps in (rows + 4 * each for each in range(_TENSOR_STEPS)):
            keys = Keys(0).fold(steps)
            policy = functools.partial(_uniform, actions, keys)
            state, played, _ = tensor_envs.advance(env, state, policy, steps, keys)
            found.record += [_checksum(played.next_observation), _checksum(played.reward)]
    return found


def _uniform(actions: Actions, keys: Keys, observation: Nest) -> tf.Tensor:
    return actions.uniform(keys, masks.mask_of(observation))


class _Prober:
    def __init__(self, found: Probe, steps: int, beat: Callable[[], object] = lambda: None) -> None:
        self._allowance = min(_SHARE_OF_STEPS * steps, _MOST_STEPS) / 2
        longest = min(max(int(_EPISODE_SHARE * steps), _FEWEST_STEPS), _LONGEST_EPISODE)
        self._longest = longest if steps else 0
        self._to_explain = min(max(_SHARE_TO_EXPLAIN * steps, _FEWEST_TO_EXPLAIN), _MOST_STEPS)
        self._found, self.beat = found, beat
        self._seconds: list[float] = []

    @global_random.borrowed()
    def examine(self, make: Callable[[], HostEnv], is_alone: bool) -> Probe:
        found, copies = self._found, [for_evaluating(make())]
        try:
            self._compare(copies, lambda: for_evaluating(make()), is_alone)
        finally:
            while copies:
                copies.pop().env.close()
        found.step_seconds = statistics.median(self._seconds or [0.0])
        return found

    def meddle_with(self, one: CheckedEnv, make: Callable[[], HostEnv]) -> None:
        trace = self._play(one, 0, _FEWEST_STEPS)
        try:
            other = CheckedEnv(make())
        except Exception:
            self._found.shares_simulator = True
            return
        with contextlib.closing(other.env):
            again = self._replay(one, 0, trace, meddler=other)
        self._found.shares_simulator = not _agree(again, trace)

    def _compare(
        self, copies: list[CheckedEnv], make: Callable[[], CheckedEnv], is_alone: bool
    ) -> None:
        """`copies` are the open ones. Nothing else holds one, so closing it frees its memory."""
        found = self._found
        found.fault, data = _stock_statistics(copies[0].env), attributes.data(copies[0].env)
        try:
            traces = self._play_first(copies[0])
        except (Exception, SystemExit):  # Training will name it, unless chance caused it.
            return
        same = data.items() & attributes.data(copies[0].env).items()
        if is_alone and not found.may_remember:
            copies.pop().env.close()
            found.shares_simulator = None
        if not self._add_copy(copies, make):
            return
        found.data = dict(sorted(same & attributes.data(copies[-1].env).items()))
        meddler = copies[0] if len(copies) > 1 else None
        self._replay(copies[-1], len(traces), traces[0][:1])
        for episode, trace in reversed(list(enumerate(traces))):
            if not _agree(self._replay(copies[-1], episode, trace, meddler=meddler), trace):
                found.may_remember, found.shares_simulator = True, False
                # The first is gone, so the second is set beside a third.
                trace = trace if meddler else self._replay(copies[0], episode, trace)
                if meddler or (len(trace) and self._add_copy(copies, make)):
                    self._explain(copies[0], copies[1], episode, trace)
                else:
                    found.repeats = False
                return

    def _add_copy(self, copies: list[CheckedEnv], make: Callable[[], CheckedEnv]) -> bool:
        try:
            copies.append(make())
        except Exception:  # It may be that one connection is all there is.
            while copies:
                copies.pop().env.close()
            make().env.close()
            self._found.shares_simulator = True
        return bool(copies)

    def _play_first(self, env: CheckedEnv) -> list[Trace]:
        found, traces = self._found, [self._play(env, 0, self._longest, notes_start=True)]
        left = self._allowance - (len(traces[0]) - 1)
        # An episode that the allowance cuts short is compared, but is no part of the record.
        while left >= 1 and len(traces) < _MOST_EPISODES:
            traces.append(trace := self._play(env, len(traces), min(self._longest, int(left))))
            left -= len(trace) - 1
        found.record = [traces[0][0, 0].item()]
        for mark in (each for each in _MARKS if each < len(traces[0])):
            found.record += traces[0][: mark + 1, :2].sum(axis=0).tolist()
        for trace in traces:
            if not (trace[-1, 2] or len(trace) > _LONGEST_EPISODE):
                break
            found.record += [len(trace), *trace[:, :2].sum(axis=0).tolist()]
        start = self._start
        again = self._play(env, 0, 0, notes_start=True)
        found.repeats = _agree(again, traces[0][:1])
        found.may_remember = not found.repeats or start[0] != self._start[0]
        # Evaluation takes its rewards from below such a wrapper, and training must not.
        found.may_remember |= any("return_rms" in vars(each) for each in attributes.layers(env.env))
        if not found.repeats:
            changed = {path for path, _ in start[1].items() ^ self._start[1].items()}
            found.fault = found.fault or _own_statistics(env.env, changed)
        return traces

    def _explain(self, one: CheckedEnv, other: CheckedEnv, episode: int, trace: Trace) -> None:
        """A cause must show in every round, since an environment with noise agrees now and then."""
        found = self._found
        rounds = min(_MOST_ROUNDS, max(1, int(self._to_explain / (5 * len(trace)))))

        def always(agree: Callable[[Trace, Trace], bool], copies_differ: bool) -> bool:
            own = self._replay(other, episode, trace) if copies_differ else trace
            return all(
                agree(own, trace) != copies_differ
                and all(agree(self._replay(other, episode, trace), own) for _ in range(2))
                and all(agree(self._replay(one, episode, trace), trace) for _ in range(2))
                and not agree(self._replay(other, episode, trace, meddler=one), trace)
                for _ in range(rounds)
            )

        if found.repeats and always(_agree, copies_differ=False):
            found.shares_simulator = True
        elif found.repeats and always(_agree, copies_differ=True):
            found.fault = found.fault or _COPIES_DIFFER
        else:  # What is left to compare is when an episode ends.
            found.repeats = False
            found.shares_simulator = len(trace) > 4 and always(_end_alike, copies_differ=False)

    def _replay(self, env: CheckedEnv, episode: int, like: Trace, **options: Any) -> Trace:
        try:
            return self._play(env, episode, len(like) - 1, **options)
        except (Exception, SystemExit):
            return like[:0]

    def _play(
        self,
        env: CheckedEnv,
        episode: int,
        steps: int,
        meddler: CheckedEnv | None = None,
        notes_start: bool = False,
    ) -> Trace:
        draws, actions = np.random.RandomState(episode), Actions.of(env.env.action_spec)
        observation = env.reset(host_envs.probe_seed(episode))
        if notes_start:
            self._start = _counts(env.env), _statistics(env.env)
        rows = [(_checksum(observation), 0.0, False)]
        while not rows[-1][2]:
            self.beat()
            mask = env.env.mask_outside_observation()
            self._found.offers_masks |= mask is not None
            if len(rows) > steps:
                break
            if meddler and len(rows) == 1 + steps // 2:
                meddler.reset(host_envs.probe_seed(_MOST_EPISODES + episode))
            mask = observation[masks.MASK] if masks.has_mask(observation) else mask
            action, began = random_action(actions, mask, draws), time.perf_counter()
            self._found.steps += 1
            observation, reward, *endings = env.step(action)
            self._seconds.append(time.perf_counter() - began)
            rows.append((_checksum(observation), _checksum(reward), any(endings)))
        return np.array(rows)


def random_action(actions: Actions, mask: Any, draws: np.random.RandomState) -> Any:
    spec = actions.spec
    values: Any = np.zeros(spec.shape)
    if isinstance(actions, MixedActions):
        parts = [random_action(each, mask, draws) for each in (actions.choices, actions.amounts)]
        values = np.concatenate(parts)[actions.order]
    elif isinstance(actions, RealActions):
        idle = np.clip(0.0, actions.low, actions.high)
        low, high = (
            np.where(np.abs(end.astype(float) - idle) < 1e6, end, idle + side)
            for end, side in ((actions.low, -1), (actions.high, 1))
        )
        values = draws.uniform(low, high)
    elif actions.mask_shape:
        allowed = np.shape(mask) != actions.mask_shape or np.asarray(mask) != 0
        scores = draws.uniform(1, 2, actions.mask_shape) * allowed
        values = [part.argmax() for part in actions.mask_parts(scores)]
    return np.reshape(values, spec.shape).astype(spec.dtype.as_numpy_dtype)[()]


def _counts(env: HostEnv) -> dict[str, float]:
    """Its numbers, and the lengths of its lists, where a curriculum may keep its results."""
    own = (layer for layer in attributes.layers(env) if not attributes.is_stock(layer))
    held = (pair for layer in own for pair in attributes.of(layer))
    lengths = {path: len(each) for path, each in held if type(each) in (list, collections.deque)}
    return attributes.counters(env) | lengths


def _checksum(value: Nest) -> float:
    """A sum of positive terms, so that rounding moves it little, and any other change more."""
    flat = np.concatenate([np.ravel(leaf) for leaf in tf.nest.flatten(value)], dtype=float)
    squeezed = np.arcsinh(np.nan_to_num(flat))
    return float((np.abs(squeezed) + squeezed / 2) @ np.linspace(1, 2, len(flat)))


def _agree(first: Trace, second: Trace) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-9, atol=0)


def _end_alike(first: Trace, second: Trace) -> bool:
    return np.array_equal(first[:, 2], second[:, 2])


def _stock_statistics(env: HostEnv) -> str | None:
    for layer in attributes.layers(env):
        if "obs_rms" in vars(layer) and vars(layer).get("_update_running_mean", True):
            return KEEPS_STATISTICS.format(type(layer).__name__)
    return None


def _statistics(env: HostEnv) -> dict[str, Any]:
    """The real numbers in wrappers that might rescale observations, and that draw no noise."""
    found: dict[str, Any] = {}
    for layer in list(attributes.layers(env))[1:-1]:
        held = {} if attributes.is_stock(layer) else dict(attributes.of(layer))
        held = {
            k: v
            for k, v in held.items()
            if not re.search("reward|return|score", k.partition(".")[2])
        }
        generators = (np.random.Generator, np.random.RandomState, random.Random)
        rescales = isinstance(layer, gymnasium.ObservationWrapper) or "mean" in "".join(held)
        if rescales and not any(isinstance(value, generators) for value in held.values()):
            found |= {
                path: value if isinstance(value, float | np.floating) else attributes.digest(value)
                for path, value in held.items()
            }
    return found


def _own_statistics(env: HostEnv, changed: set[str]) -> str | None:
    """A wrapper is to blame if its numbers have moved, and the simulator inside it repeats."""
    *_, simulator = attributes.layers(env)
    if not (changed and isinstance(simulator, gymnasium.Env)):
        return None
    starts = []
    for _ in range(2):
        with global_random.fixed():
            starts.append(repr(simulator.reset(seed=0)[0]))
    wrapper = min(changed).partition(".")[0]
    return KEEPS_STATISTICS.format(wrapper) if starts[0] == starts[1] else None
