"""How a run shares its process with the program that called it.

Gin's configuration, the global random generators and the warning filters are one for the whole
process, so threads take turns at them. A run gives way between chunks, and to its callbacks.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from rl_train.errors import UserError, unfinished

PATIENCE_SECONDS = 60.0
"""For a turn. The thread that has it may be waiting for the one that wants it."""

P = ParamSpec("P")
T = TypeVar("T")


class _Turns:
    def __init__(self) -> None:
        self.running = threading.RLock()
        self._turn = threading.Lock()
        self._next = threading.Lock()  # Or a thread that gives way would take the turn right back.
        self._holder: int | None = None

    def is_mine(self) -> bool:
        return self._holder == threading.get_ident()

    def take(self, patience: float = -1) -> None:
        with self._next:
            if not self._turn.acquire(timeout=patience):
                raise UserError(
                    f"Another thread has kept rl_train busy for {patience:g} s. Make this call in "
                    "that thread, or in another process."
                )
        self._holder = threading.get_ident()

    def give_up(self) -> None:
        if self.is_mine():
            self._holder = None
            self._turn.release()


_turns = _Turns()
_has_lost_threads = False


def _after_fork() -> None:
    """Only the thread that forked lives on. TensorFlow would wait for the others for ever."""
    global _turns, _has_lost_threads
    _turns = _Turns()
    eager = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    _has_lost_threads = eager is not None and eager._initialized


if hasattr(os, "register_at_fork"):  # A bandit is served on Windows too.
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """No other thread is in such a block meanwhile. Blocks may nest."""
    with contextlib.ExitStack() as undo:
        if not _turns.is_mine():
            _turns.take(PATIENCE_SECONDS)
            undo.callback(_turns.give_up)
        yield


def give_way(to: Callable[..., object] = lambda: None, *arguments: Any) -> None:
    """Lets a thread that is waiting have its turn. Meanwhile, this one calls `to`."""
    with contextlib.ExitStack() as undo:
        if _turns.is_mine():
            _turns.give_up()
            undo.callback(_turns.take)
        to(*arguments)


def one_run(function: Callable[P, T]) -> Callable[P, T]:
    """For a public call that trains or evaluates, and takes callbacks as `on_...` keywords."""

    @functools.wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        if _has_lost_threads:
            raise UserError(
                "This process was forked after TensorFlow had started, so a run would hang in it. "
                'Start it with multiprocessing.get_context("spawn").'
            )
        own_exits = []

        def call_back(callback: Callable[..., object], *given: Any) -> None:
            try:
                give_way(callback, *given)
            except SystemExit as error:
                own_exits.append(error)
                raise

        for name, value in keywords.items():
            if name.startswith("on_") and callable(value):
                keywords[name] = functools.partial(call_back, value)
        if not (running := _turns.running).acquire(blocking=False):
            raise UserError(
                "Another thread of this process has a run going, and two runs would mix their "
                "settings and random numbers. Run them one after the other (in Optuna, n_jobs=1), "
                "or each in a process of its own, as a study does."
            )
        try:
            return function(*arguments, **keywords)
        except SystemExit as error:
            if error.code or error in own_exits:
                raise
            raise unfinished(error) from error  # It would pass for success.
        finally:
            running.release()

    return run


@contextlib.contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[T]:
    """The variable has this value inside the block."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)
