"""Turns Ctrl-C and SIGTERM into a request that the loop answers between chunks, and ends a run
that cannot answer because its environment hangs.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from rl_train.errors import Interrupted
from rl_train.runtime import watchdog

HANG_SECONDS = 25.0
"""After a request to stop, a call that takes this long is interrupted."""
CLOSING_SECONDS = 8.0
"""What is then left for cleaning up, before the process is killed."""

_saves: list[object] = []
_requests: dict[int, threading.Event] = {}
_watch = contextlib.ExitStack()
_is_watched = False


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The event is set by the first signal. A second Ctrl-C acts at once, as it usually does."""
    requested = threading.Event()

    def request(number: int, frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    with contextlib.ExitStack() as stack:
        if _requests.setdefault(thread := threading.get_ident(), requested) is requested:
            stack.callback(_requests.pop, thread)
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(stop_deadline())
            stack.enter_context(_handling(signal.SIGINT, request))
            stack.enter_context(_handling(signal.SIGTERM, request))
        yield requested


def request_stop(thread: int) -> None:
    """As a first signal does, for the run that this thread is training, if there is one."""
    if requested := _requests.get(thread):
        requested.set()


@contextlib.contextmanager
def stop_deadline() -> Iterator[None]:
    """Once asked to stop, the block must keep making progress. Work that is only slow may take as
    long as it needs. Blocks may nest, and the outermost counts.
    """
    global _is_watched
    if _is_watched or threading.current_thread() is not threading.main_thread():
        yield
        return
    with _watch:
        _is_watched = True
        _watch.callback(_forget_watch)
        with contextlib.suppress(OSError):  # At a limit on processes, training can still go on.
            _start_watchdog()
        yield


@contextlib.contextmanager
def ending_at_once() -> Iterator[None]:
    """For a long call in which Python cannot run a handler, and there is nothing to save."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.enter_context(_handling(number, signal.SIG_DFL))
        yield


@contextlib.contextmanager
def saving() -> Iterator[None]:
    """While any thread is in this block, a stop waits for it, however slow the disk is."""
    _saves.append(token := object())
    try:
        yield
    finally:
        _saves.remove(token)


def _start_watchdog() -> None:
    reading, writing = os.pipe()
    _watch.callback(os.close, writing)
    arguments = [watchdog.__file__, str(os.getpid()), str(HANG_SECONDS + CLOSING_SECONDS)]
    with os.fdopen(reading) as its_input:
        subprocess.run(
            [sys.executable, "-I", "-S", *arguments],
            stdin=its_input,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            check=False,
        )
    os.set_blocking(writing, False)
    _watch.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writing, warn_on_full_buffer=False))
    _watch.enter_context(_handling(watchdog.QUESTION, _Progress(writing).answer))


def _forget_watch() -> None:
    global _is_watched
    _is_watched = False


# A signal to a forked worker, or to a simulator's process, is none to this one.
os.register_at_fork(after_in_child=_watch.close)


class _Progress:
    """Tells a hang from slow work: in a hang, this package waits for one and the same call."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._call: object = None
        self._since = 0.0
        self._has_given_up = False

    def answer(self, number: int, frame: FrameType | None) -> None:
        call = _outgoing_call(frame)
        if _saves or (call != self._call and not self._has_given_up):
            self._call, self._since = call, time.monotonic()
            with contextlib.suppress(OSError):
                os.write(self._pipe, watchdog.ALIVE)
        elif frame and not self._has_given_up and time.monotonic() > self._since + HANG_SECONDS:
            self._has_given_up = True
            raise Interrupted(
                f"Stopped without saving: {frame.f_code.co_name} ({frame.f_code.co_filename}, line "
                f"{frame.f_lineno}) did not return in {HANG_SECONDS:g} s. The same command goes on "
                "from the last checkpoint."
            )


def _outgoing_call(frame: FrameType | None) -> object:
    """This package's innermost frame, its place, and the frame that it has called."""
    called = None
    while frame and not frame.f_globals.get("__name__", "").startswith("rl_train."):
        frame, called = frame.f_back, frame
    return frame, frame and frame.f_lasti, called


@contextlib.contextmanager
def _handling(number: int, handler: Callable[[int, FrameType | None], Any] | int) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if previous is None else previous)
