"""Turns Ctrl-C and SIGTERM into a request that the loop answers between chunks, and ends a run
that cannot answer because its environment hangs.
"""

import contextlib
import functools
import mmap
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

Handler = Callable[[int, FrameType | None], Any] | int

_STOPS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 1.0

_saves: list[object] = []
_requests: dict[int, threading.Event] = {}
_watch = contextlib.ExitStack()
_is_watched = False
_replaced: list[tuple[int, Handler, Handler]] = []
"""Each signal that is handled here, with its handler and the one before."""
_forking = threading.local()


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The event is set by the first signal. A second Ctrl-C acts at once, as it usually does."""
    request = _Request()
    requested = request.is_made
    with contextlib.ExitStack() as stack:
        if _requests.setdefault(thread := threading.get_ident(), requested) is requested:
            stack.callback(_requests.pop, thread)
        stack.enter_context(stop_deadline())
        stack.enter_context(handling(request, *_STOPS))
        try:
            yield requested
        except (EOFError, ConnectionError) as error:
            if not requested.is_set():
                raise
            raise Interrupted(
                f"Stopped without saving: the environment lost its simulator ({error!r}). The same "
                "command goes on from the last checkpoint."
            ) from error


class _Request:
    def __init__(self) -> None:
        self.is_made = threading.Event()
        self._has_heard_ctrl_c = mmap.mmap(-1, 1)  # Forked processes share it.

    def __call__(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            self._has_heard_ctrl_c[0] = True
            if self.is_made.is_set():
                raise KeyboardInterrupt
        self.is_made.set()

    def after_fork(self, usual: Handler, number: int, frame: FrameType | None) -> None:
        """A terminal sends Ctrl-C to a forked simulator too, which the run needs until it has
        saved. So the simulator lets one SIGINT pass, if the run has had one as well.
        """
        deadline = time.monotonic() + _ECHO_SECONDS
        while not self._has_heard_ctrl_c[0] and time.monotonic() < deadline:
            time.sleep(0.01)
        signal.signal(number, usual)
        if not self._has_heard_ctrl_c[0]:
            signal.raise_signal(number)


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
        try:
            _start_watchdog()
        except OSError:  # At a limit on processes, training can still go on.
            _watch.close()
        yield


@contextlib.contextmanager
def handling(handler: Handler, *numbers: int) -> Iterator[None]:
    """For this process alone, and not those that it forks. Off the main thread it does nothing."""
    with contextlib.ExitStack() as undo:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            previous = signal.signal(number, handler) or signal.SIG_DFL
            undo.callback(signal.signal, number, previous)
            _replaced.append(entry := (number, handler, previous))
            undo.callback(_replaced.remove, entry)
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
    os.set_blocking(writing, False)
    earlier = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    _watch.callback(signal.set_wakeup_fd, earlier)
    arguments = [watchdog.__file__, str(os.getpid()), str(HANG_SECONDS + CLOSING_SECONDS)]
    with os.fdopen(reading) as its_input:
        subprocess.run(
            [sys.executable, "-I", "-S", *arguments],
            stdin=its_input,
            stdout=subprocess.DEVNULL if earlier < 0 else earlier,
            start_new_session=True,
            check=False,
        )
    _watch.enter_context(handling(_Progress(writing).answer, watchdog.QUESTION))


def _forget_watch() -> None:
    global _is_watched
    _is_watched = False


def _hold_signals() -> None:
    """Python would drop one that reached the child before its handlers were put back."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS if _replaced else ())


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _leave_child_alone() -> None:
    """A forked worker or simulator answers signals as it would with no run around it."""
    _watch.close()
    request = None
    for number, handler, previous in reversed(_replaced):
        if signal.getsignal(number) is handler:  # Or the user's code has set one since.
            signal.signal(number, previous)
            if number == signal.SIGINT and isinstance(handler, _Request):
                request = handler
    if request and (usual := signal.getsignal(signal.SIGINT)) not in (None, signal.SIG_IGN):
        signal.signal(signal.SIGINT, functools.partial(request.after_fork, usual))
    _release_signals()


os.register_at_fork(
    before=_hold_signals, after_in_parent=_release_signals, after_in_child=_leave_child_alone
)


class _Progress:
    """Tells a hang from slow work: in a hang, this package waits for one and the same call, other
    than to its own compiled program.
    """

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._call: object = None
        self._since = 0.0
        self._has_given_up = False

    def answer(self, number: int, frame: FrameType | None) -> None:
        call = _outgoing_call(frame)
        awaits_program = frame and frame.f_globals.get("__name__") == "rl_train.runtime.host_loop"
        if _saves or ((awaits_program or call != self._call) and not self._has_given_up):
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
