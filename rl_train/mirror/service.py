"""The process that talks to the store. It reads requests and writes events, as lines of JSON.

It is a process because the stores' libraries draw from Python's global random generator, which an
environment may rely on, and would hold the interpreter's lock while training needs it. And a
request that hangs ends with it.
"""

import contextlib
import json
import math
import os
import queue
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TextIO

from rl_train.errors import UserError
from rl_train.mirror import operations
from rl_train.mirror.operations import Keep, Operation, Shared
from rl_train.mirror.store import Store, cause_of, note_progress
from rl_train.mirror.upload import Superseded

THREADS = 8
SILENT_SECONDS = 60.0
"""A store that has not answered for this long counts as down."""
LONGEST_PAUSE = 5.0


@dataclass
class _State:
    due: float = 0.0
    step: Future[float | None] | None = None
    failures: int = 0
    failing_since: float = math.inf


class Service:
    def __init__(self, events: TextIO) -> None:
        self._events, self._writing = events, threading.Lock()
        self.inbox: queue.SimpleQueue[dict[str, Any] | Operation | None] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(THREADS)
        self._shared = Shared(self.inbox.put, lambda text: self._tell(warning=text))
        self._operations: dict[Operation, _State] = {}
        self._keeps = weakref.WeakValueDictionary[str, Keep]()
        self._patience: float | None = None
        self._waiting_since = self._busy_since = 0.0
        self._is_troubled = False

    def serve(self, parent: int) -> None:
        """An orphan must not write on: the command that replaces its parent may be fetching."""
        while os.getppid() == parent:
            idle = [state.due for state in self._operations.values() if state.step is None]
            pause = min([0.5, *(due - time.monotonic() for due in idle)])
            with contextlib.suppress(queue.Empty):
                self._take(self.inbox.get(timeout=max(0, pause)))
                while True:
                    self._take(self.inbox.get_nowait())
            self._advance()

    def _take(self, request: dict[str, Any] | Operation | None) -> None:
        if isinstance(request, Operation):
            self._operations[request] = _State()
        elif request is None:  # A step has ended.
            return
        elif "wait" in request:
            self._patience, self._waiting_since = request["wait"], time.monotonic()
        elif (kind := request.pop("operation")) != "Keep":
            self._operations[getattr(operations, kind)(self._shared, **request)] = _State()
        else:
            # A folder has one writer, or the second would supersede the first.
            keep = self._keeps.get(request["folder"])
            if keep is None or keep not in self._operations:
                keep = self._keeps[request["folder"]] = Keep(self._shared, **request)
            keep.is_released, keep.is_flushing = request["is_released"], request["is_flushing"]
            self._operations.setdefault(keep, _State()).due = 0.0

    def _advance(self) -> None:
        now = time.monotonic()
        if not any(state.step for state in self._operations.values()):
            self._busy_since = now
        for operation, state in list(self._operations.items()):
            if state.step and state.step.done():
                self._conclude(operation, state, now)
            elif state.step is None and state.due <= now:
                state.step = self._threads.submit(operation.step)
                state.step.add_done_callback(lambda _: self.inbox.put(None))
        is_busy = any(state.step for state in self._operations.values())
        if is_busy and now > max(self._busy_since, Store.last_progress) + SILENT_SECONDS:
            note_progress()
            state = next(state for state in self._operations.values() if state.step)
            self._note_failure(state, "it does not answer", now - SILENT_SECONDS)
        is_settled = (
            not any(operation.is_awaited() for operation in self._operations) and self.inbox.empty()
        )
        if self._patience is not None and is_settled:
            self._answer(**self._shared.results)

    def _conclude(self, operation: Operation, state: _State, now: float) -> None:
        assert state.step is not None
        step, state.step = state.step, None
        try:
            pause = step.result()
        except Superseded:
            self._end(is_superseded=True)
        except UserError as error:
            self._end(refusal=str(error))
        except Exception as error:
            self._note_failure(state, cause_of(error), now)
            state.due = now + min(LONGEST_PAUSE, 0.25 * 2 ** min(state.failures, 10))
        else:
            had_failed, state.failures, state.due = state.failures, 0, now + (pause or 0)
            state.failing_since = math.inf
            if pause is None and operation.is_awaited():
                del self._operations[operation]
            is_back = had_failed and not any(each.failures for each in self._operations.values())
            if is_back and self._is_troubled:
                self._is_troubled = False
                self._tell(is_back=True)

    def _note_failure(self, state: _State, cause: str, since: float) -> None:
        state.failures, state.failing_since = state.failures + 1, min(state.failing_since, since)
        waited = time.monotonic() - max(self._waiting_since, state.failing_since)
        if self._patience is not None and waited >= self._patience:
            self._answer(failure=cause)
        elif not self._is_troubled:
            self._is_troubled = True
            self._tell(trouble=cause)

    def _answer(self, **answer: Any) -> None:
        self._patience = None
        self._shared.results.clear()
        self._tell(answer=answer)

    def _end(self, **reason: Any) -> None:
        self._tell(end=reason)
        os._exit(0)

    def _tell(self, **event: Any) -> None:
        with self._writing:
            print(json.dumps(event), file=self._events, flush=True)


def _listen(service: Service) -> None:
    for line in sys.stdin:
        service.inbox.put(json.loads(line))
    os._exit(0)


if __name__ == "__main__":
    # A scheduler sends SIGTERM to every process of a job, and the last copy is still to be made.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    own, sys.stdout = Service(sys.stdout), sys.stderr
    threading.Thread(target=_listen, args=(own,), daemon=True).start()
    try:
        own.serve(int(sys.argv[1]))
    finally:
        os._exit(0)  # A thread may be waiting for a store that never answers.
