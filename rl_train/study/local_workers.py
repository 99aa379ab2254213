"""Workers as processes on this machine, each pinned to its own cores."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from rl_train.runtime import limits, memory, signals
from rl_train.study.gpu_shares import LocalShare
from rl_train.study.pool import Pool, Worker
from rl_train.study.tasks import Outcome, Tasks

WORKER_BYTES = 700 * 10**6
"""A worker without its replay. A DQN run peaks at 900 MB, part of it code that workers share."""
_CONTEXT = multiprocessing.get_context("spawn")


def default_workers(threads: int) -> int:
    """As many as this process's cores and memory allow."""
    return max(1, min(limits.usable_cores() // threads, memory.available_to_all() // WORKER_BYTES))


@contextlib.contextmanager
def local_pool(
    workers: int | None, threads: int, most: int, gpus: float | None = None
) -> Iterator[Pool]:
    available = limits.allowed_cores()
    size = min(workers or default_workers(threads), most)
    budget = None if workers else memory.available_to_all()

    def start(index: int) -> Worker:
        return LocalWorker(available[index % len(available) :: size], LocalShare(index, size, gpus))

    with contextlib.closing(Pool(start, size, budget)) as pool:
        yield pool


class LocalWorker(Worker):
    def __init__(self, own_cores: list[int], gpus: LocalShare) -> None:
        self._connection, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, own_cores, gpus))
        self._process.start()
        theirs.close()
        self._caller = ThreadPoolExecutor(1)

    def call(self, method: str, *arguments: Any) -> Future[Outcome]:
        def exchange() -> Outcome:
            try:
                self._connection.send((method, arguments))
                outcome, largest_request = self._connection.recv()
            except (EOFError, ConnectionError):
                self._end_simulators()
                raise
            self.memory_needed = WORKER_BYTES + largest_request
            return outcome

        return self._caller.submit(exchange)

    def stop(self) -> None:
        self._process.terminate()  # A run answers SIGTERM by saving, or is ended if it hangs.

    def join(self) -> None:
        self._process.join()
        self._caller.shutdown()
        self._connection.close()

    def _end_simulators(self) -> None:
        """Those that a dead worker has left. A forked one would keep its run locked."""
        assert self._process.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _serve(connection: Connection, own_cores: list[int], gpus: LocalShare) -> None:
    # Ctrl-C then reaches only the study, which stops its workers in order.
    os.setpgrp()
    # A simulator's process would keep it open, and so hide this worker's death.
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, own_cores)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    tasks = Tasks(gpus)
    with signals.stop_deadline(), contextlib.ExitStack() as stack:
        with contextlib.suppress(KeyboardInterrupt, EOFError, ConnectionError):
            stack.enter_context(signals.handling(signal.default_int_handler, signal.SIGTERM))
            while True:
                method, arguments = connection.recv()
                connection.send((getattr(tasks, method)(*arguments), memory.largest_request))
        with contextlib.suppress(KeyboardInterrupt):
            tasks.close()
        os._exit(0)  # TensorFlow takes a second to unload, and has nothing to save.


def _end_with_parent() -> None:
    """An orphan would keep its run locked against the study that resumes it."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)  # With whatever its simulators started.
