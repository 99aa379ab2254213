"""A HostVectorEnv spread over processes. It gives the same results as one in a single process.

Workers are forked, so they have the user's modules and gin's bindings without importing
TensorFlow again. A forked process has lost TensorFlow's threads, so it can run ops only eagerly.
"""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.configuration.checks import CountOrZero, Positive
from rl_train.configuration.registry import configurable
from rl_train.errors import TrainingError, UserError, message_of, unfinished
from rl_train.interfaces import Env, HostEnv, Transition, VectorEnv
from rl_train.runtime import signals
from rl_train.vector.host_envs import HostVectorEnv, joined

_REPLAYED_STEPS_PER_TIMEOUT = 1_000
_SECONDS_TO_CLOSE = 2.0


@configurable
class Workers:
    """`processes` step the host environments, each its share; with 0 the trainer does. One that
    takes over `timeout` seconds for a step counts as hung. They never change a result.
    """

    processes: CountOrZero = 0
    timeout: Positive = 120.0


class WorkerVectorEnv(VectorEnv):
    def __init__(
        self, single_env: Env, make_env: Callable[[], HostEnv], num_envs: int, settings: Workers
    ) -> None:
        if settings.processes > num_envs:
            raise UserError(f"Workers.processes must be at most train_eval.num_envs, {num_envs}.")
        self.single_env, self._timeout = single_env, settings.timeout
        self._shares = np.array_split(np.arange(num_envs), settings.processes)
        self._connections: list[Connection] = []
        self._processes: list[Any] = []
        self.replayed_steps = 0
        context = multiprocessing.get_context("fork")
        for share in self._shares:
            ours, theirs = context.Pipe()
            self._connections.append(ours)
            process = context.Process(
                target=_serve, args=(theirs, self._connections, make_env, share.tolist())
            )
            process.start()
            self._processes.append(process)
            theirs.close()

    def initialize(self, seed: int) -> None:
        self._call("initialize", [(seed,)] * len(self._shares))

    def step(self, actions: np.ndarray) -> Transition:
        return joined(self._call("step", [(actions[share],) for share in self._shares]))

    def expected_rewards(self) -> np.ndarray:
        return joined(self._call("expected_rewards", [()] * len(self._shares)))

    def snapshot(self) -> dict[str, np.ndarray]:
        parts = self._call("snapshot", [()] * len(self._shares))
        return {name: array for part in parts for name, array in part.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        steps = sum(len(array) for name, array in arrays.items() if name.endswith("/actions"))
        patience = 1 + steps / _REPLAYED_STEPS_PER_TIMEOUT
        return joined(self._call("restore", [(arrays,)] * len(self._shares), patience))

    def lost_counters(self, arrays: dict[str, np.ndarray]) -> list[str]:
        parts = self._call("lost_counters", [(arrays,)] * len(self._shares))
        return [name for part in parts for name in part]

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for process in self._processes:
            process.join(max(0.0, deadline - time.monotonic()))
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With whatever its simulators started.
            process.kill()
            process.join()
        self._processes = []

    def _call(self, method: str, arguments: Sequence[Any], patience: float = 1) -> list[Any]:
        timeout = self._timeout * patience
        for connection, own in zip(self._connections, arguments, strict=True):
            with contextlib.suppress(ConnectionError):  # Its answer will be missed.
                connection.send((method, own, timeout))
        results, observations, ended, replayed = zip(
            *(self._answer(number, timeout) for number in range(len(self._shares))), strict=True
        )
        self.observation, self.replayed_steps = joined(observations), sum(replayed)
        self.final_figures = [figures for share in ended for figures in share]
        return list(results)

    def _answer(self, number: int, timeout: float) -> Any:
        share = self._shares[number]
        who = f"Worker {number} (environments {share[0]} to {share[-1]})"
        if not self._connections[number].poll(timeout):
            raise TrainingError(
                f"{who} gave no answer in {timeout:g} s, which is Workers.timeout. If the "
                "environment uses TensorFlow, which can hang in a fork, set Workers.processes = 0."
            )
        try:
            answer = self._connections[number].recv()
        except (EOFError, ConnectionError):
            self._processes[number].join(_SECONDS_TO_CLOSE)
            code = self._processes[number].exitcode or 0
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise TrainingError(f"{who} died ({how}).") from None
        if isinstance(answer, UserError):
            raise answer
        if isinstance(answer, str):
            raise TrainingError(f"{who} failed: {answer}")
        return answer


# A stop is the trainer's to handle: it needs its workers in order to save. With SIG_IGN, every
# program that a simulator starts would ignore the signal too.
@signals.handling(lambda *_: None, signal.SIGTERM)
def _serve(
    connection: Connection,
    trainers_ends: list[Connection],
    make_env: Callable[[], HostEnv],
    share: list[int],
) -> None:
    os.setpgrp()  # Out of Ctrl-C's reach.
    tf.config.run_functions_eagerly(True)  # For an opponent from `load_policy`.
    # A forked simulator would keep it open, and so hide this worker's death.
    os.register_at_fork(after_in_child=connection.close)
    for end in trainers_ends:  # Or the pipes would stay open when the trainer dies.
        end.close()
    envs: list[HostEnv] = []
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments, timeout = connection.recv()
            # Ends a worker that hangs after its trainer has been killed.
            signal.setitimer(signal.ITIMER_REAL, timeout + 2 * _SECONDS_TO_CLOSE)
            try:
                if not envs:
                    envs = [make_env() for _ in share]
                    batch = HostVectorEnv(envs, share[0])
                result = getattr(batch, method)(*arguments)
                answer: Any = result, batch.observation, batch.final_figures, batch.replayed_steps
            except UserError as error:
                answer = UserError(message_of(error))
            except SystemExit as error:
                answer = str(unfinished(error))
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                answer = (
                    f"{type(error).__name__}: {message_of(error)} "
                    f"({place.filename}, line {place.lineno})"
                )
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(answer)
    signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_CLOSE)
    for env in envs:
        env.close()
