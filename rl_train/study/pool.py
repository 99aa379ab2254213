"""Hands jobs to workers, so that few compile the same experiment and a lost one loses no job."""

import concurrent.futures
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from rl_train.errors import TrainingError, UserError
from rl_train.study.tasks import Outcome

MAX_ATTEMPTS = 3
TICK_SECONDS = 0.5


class Worker(ABC):
    """A process that holds a `Tasks`."""

    memory_needed = 0
    """Bytes, for the largest experiment that it has built."""

    @abstractmethod
    def call(self, method: str, *arguments: Any) -> Future[Outcome]:
        """The future raises only if the worker is lost."""

    @abstractmethod
    def stop(self) -> None:
        """Asks the worker to end, without waiting."""

    def join(self) -> None:  # noqa: B027
        """Waits until it has."""


@dataclass(eq=False)
class Job:
    method: str
    arguments: tuple[Any, ...]
    group: Hashable = None
    """Jobs of a group share a compiled program."""
    attempts: int = 0


class _Slot:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        # It gets no job until it answers: a cluster may have no room for it for a long time.
        self.future: Future[Outcome] | None = worker.call("ready")
        self.job: Job | None = None
        self.group: Hashable = None


class Pool:
    """With a `memory_budget` in bytes, it lets workers go once it knows that not all would fit."""

    def __init__(
        self, start_worker: Callable[[int], Worker], size: int, memory_budget: int | None = None
    ) -> None:
        self._memory_budget = memory_budget
        self._start_worker = start_worker
        self._slots = [_Slot(start_worker(index)) for index in range(size)]
        self._failed_starts = 0

    def running(self) -> list[Job]:
        return [slot.job for slot in self._slots if slot.job]

    def run(
        self, jobs: Iterable[Job], tick: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Job, Outcome]]:
        """Yields each job as it ends. One whose worker is lost is tried again."""
        self._fit_memory()
        waiting: dict[Hashable, deque[Job]] = {}
        for job in jobs:
            waiting.setdefault(job.group, deque()).append(job)
        while waiting or self.running():
            for slot in self._slots:
                if slot.future is None and waiting:
                    self._assign(slot, waiting)
            futures = [slot.future for slot in self._slots if slot.future]
            done, _ = concurrent.futures.wait(futures, TICK_SECONDS, "FIRST_COMPLETED")
            for index, slot in enumerate(self._slots):
                if slot.future in done:
                    yield from self._collect(index, waiting)
            tick()

    def close(self) -> None:
        for slot in self._slots:
            slot.worker.stop()
        for slot in self._slots:
            slot.worker.join()

    def _fit_memory(self) -> None:
        """Each worker checks only that it fits alone, and together they would be killed."""
        needed = max(slot.worker.memory_needed for slot in self._slots)
        if not needed or self._memory_budget is None:
            return
        while len(self._slots) > max(1, self._memory_budget // needed):
            worker = self._slots.pop().worker
            worker.stop()
            worker.join()

    def _assign(self, slot: _Slot, waiting: dict[Hashable, deque[Job]]) -> None:
        if slot.group not in waiting:
            taken = {other.group for other in self._slots if other.job}
            untouched = [group for group in waiting if group not in taken]
            slot.group = untouched[0] if untouched else max(waiting, key=lambda g: len(waiting[g]))
        slot.job = waiting[slot.group].popleft()
        if not waiting[slot.group]:
            del waiting[slot.group]
        slot.job.attempts += 1
        slot.future = slot.worker.call(slot.job.method, *slot.job.arguments)

    def _collect(
        self, index: int, waiting: dict[Hashable, deque[Job]]
    ) -> Iterator[tuple[Job, Outcome]]:
        slot = self._slots[index]
        job, future = slot.job, slot.future
        slot.job = slot.future = None
        assert future is not None
        if (loss := future.exception()) is None:
            self._failed_starts = 0
            if job:
                yield job, future.result()
            elif refusal := future.result().error:
                raise UserError(refusal)
            return
        self._failed_starts += job is None
        if self._failed_starts >= MAX_ATTEMPTS * len(self._slots):
            raise TrainingError(f"The workers do not start: {loss}")
        slot.worker.stop()
        self._slots[index] = _Slot(self._start_worker(index))
        if job and job.attempts < MAX_ATTEMPTS:
            waiting.setdefault(job.group, deque()).appendleft(job)
        elif job:
            error = f"Its worker died {MAX_ATTEMPTS} times: a crash, or no memory."
            yield job, Outcome(error=error)
