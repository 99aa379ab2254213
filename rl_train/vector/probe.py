"""Asks an environment what it is, by playing a few seeded episodes on copies that are then closed.

One copy plays them alone. A second replays them after another reset, while the first is reset in
their midst. If both agree, copies are equal, independent, and keep nothing between episodes.
"""

import contextlib
import functools
import multiprocessing
import os
import random
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train.actions import Actions, RealActions
from rl_train.components import masks
from rl_train.interfaces import Bandit, HostEnv, TensorEnv
from rl_train.keys import Keys
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.vector import attributes, host_envs, tensor_envs
from rl_train.vector.host_checks import CheckedEnv, for_evaluating

_LONGEST_EPISODE = 500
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
_KEEPS_STATISTICS = (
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
    shares_simulator: bool = False
    fault: str | None = None
    """Why no run can be right."""


def of_host(first: HostEnv, make: Callable[[], HostEnv], steps: int, patience: float = 0) -> Probe:
    """Takes two episodes, or 1% of a run of `steps`; with 0 it only resets. It closes `first`.

    With `patience`, a process of its own plays, and is ended if a step takes more seconds.
    """
    if not patience:
        return _Prober(steps).examine(first, make)
    first.close()
    ours, theirs = multiprocessing.Pipe(duplex=False)

    def serve() -> None:
        os.setpgrp()
        tf.config.run_functions_eagerly(True)
        os.register_at_fork(after_in_child=theirs.close)  # Or its simulator would hide its death.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        prober = _Prober(steps, lambda: signal.setitimer(signal.ITIMER_REAL, patience))
        with contextlib.suppress(BaseException):
            prober.beat()
            theirs.send(prober.examine(make(), make))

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


def of_tensor(env: TensorEnv | Bandit) -> Probe:
    """Pure functions need no comparing. They are played op by op, so only for a few steps."""
    found, rows = Probe(data=attributes.data(env), may_remember=False), tf.range(4, dtype=tf.int64)
    with contextlib.suppress(Exception):  # Training will name the fault.
        state, actions = tensor_envs.initial_state(env, Keys(0), 4), Actions.of(env.action_spec)
        for steps in (rows + 4 * time for time in range(_TENSOR_STEPS)):
            keys = Keys(0).fold(steps)
            policy = functools.partial(_uniform, actions, keys)
            state, played, _ = tensor_envs.advance(env, state, policy, steps, keys)
            found.record += [_checksum(played.next_observation), _checksum(played.reward)]
    return found


def _uniform(actions: Actions, keys: Keys, observation: Nest) -> tf.Tensor:
    return actions.uniform(keys, masks.mask_of(observation))


class _Prober:
    def __init__(self, steps: int, beat: Callable[[], object] = lambda: None) -> None:
        self._allowance = min(_SHARE_OF_STEPS * steps, _MOST_STEPS) / 2
        self._longest = _LONGEST_EPISODE if steps else 0
        self._found = Probe()
        self.beat = beat

    @global_random.borrowed()
    def examine(self, first: HostEnv, make: Callable[[], HostEnv]) -> Probe:
        found = self._found
        with contextlib.ExitStack() as copies:
            copies.callback(first.close)
            found.fault = _stock_statistics(first)
            data, one = attributes.data(first), for_evaluating(first)
            try:
                traces = self._play_first(one)
            except (Exception, SystemExit):  # Training will name it, unless chance caused it.
                return found
            try:
                second = copies.enter_context(contextlib.closing(make()))
            except Exception:  # It may be that one connection is all there is.
                copies.close()
                make().close()
                found.shares_simulator = True
                return found
            same = data.items() & attributes.data(first).items() & attributes.data(second).items()
            found.data = dict(sorted(same))
            other = for_evaluating(second)
            self._replay(other, len(traces), traces[0][:1])
            for episode, trace in reversed(list(enumerate(traces))):
                if not _agree(self._replay(other, episode, trace, meddler=one), trace):
                    self._explain(one, other, episode, trace)
                    break
        return found

    def _play_first(self, env: CheckedEnv) -> list[Trace]:
        found, traces = self._found, [self._play(env, 0, self._longest, notes_start=True)]
        left = self._allowance - (len(traces[0]) - 1)
        # An episode that the allowance cuts short is compared, but is no part of the record.
        whole = 1
        while left >= 1 and len(traces) < _MOST_EPISODES:
            traces.append(trace := self._play(env, len(traces), min(self._longest, int(left))))
            left -= len(trace) - 1
            whole += bool(trace[-1, 2]) or len(trace) > self._longest
        found.record = [traces[0][0, 0].item()]
        for trace in traces[:whole] if self._longest else ():
            found.record += [len(trace), *trace[:, :2].sum(axis=0).tolist()]
        start = self._start
        again = self._play(env, 0, 0, notes_start=True)
        found.repeats = _agree(again, traces[0][:1])
        found.may_remember = not found.repeats or start[0] != self._start[0]
        if not found.repeats:
            changed = {path for path, _ in start[1].items() ^ self._start[1].items()}
            found.fault = found.fault or _own_statistics(env.env, changed)
        return traces

    def _explain(self, one: CheckedEnv, other: CheckedEnv, episode: int, trace: Trace) -> None:
        """A cause must show in every round, since an environment with noise agrees now and then."""
        found, rounds = self._found, min(_MOST_ROUNDS, max(1, _MOST_STEPS // (5 * len(trace))))
        found.may_remember = True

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
            self._start = attributes.counters(env.env), _statistics(env.env)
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
            observation, reward, *endings = env.step(random_action(actions, mask, draws))
            rows.append((_checksum(observation), _checksum(reward), any(endings)))
        return np.array(rows)


def random_action(actions: Actions, mask: Any, draws: np.random.RandomState) -> Any:
    spec = actions.spec
    values: Any = np.zeros(spec.shape)
    if isinstance(actions, RealActions):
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
            return _KEEPS_STATISTICS.format(type(layer).__name__)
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
    return _KEEPS_STATISTICS.format(wrapper) if starts[0] == starts[1] else None
