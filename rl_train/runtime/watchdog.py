"""A small process that watches another one stop. `signals` starts it, as a script.

It is a process because an environment that hangs in C code can keep every thread of its own
interpreter from running. Its input has a byte for each signal that the watched process gets,
written by Python's C handler, and `ALIVE` whenever that process finds itself making progress.
Its output is where those bytes went before, which is how asyncio hears of a signal.
"""

import contextlib
import os
import select
import signal
import sys
import time

ALIVE = b"\0"
QUESTION = signal.SIGURG
"""Asks the watched process whether it is making progress. Without a handler it is ignored."""
QUESTION_SECONDS = 0.5
_OWN = ALIVE + bytes([QUESTION, signal.SIGINT, signal.SIGTERM])


def watch(process: int, patience: float) -> None:
    """Ends with its input. Only SIGTERM leads to a kill: Ctrl-C must not end a notebook."""
    is_stopping = must_end = False
    alive_at = asked_at = time.monotonic()
    while True:
        if select.select([0], [], [], QUESTION_SECONDS if is_stopping else None)[0]:
            if not (heard := os.read(0, 1024)):
                return
            with contextlib.suppress(OSError):
                os.write(1, heard.translate(None, _OWN))
            if ALIVE in heard or not must_end:
                alive_at = time.monotonic()
            must_end |= signal.SIGTERM in heard
            is_stopping |= must_end or signal.SIGINT in heard
        if must_end and time.monotonic() > alive_at + patience:
            try:
                print(
                    f"Stopped by force: the run made no progress for {patience:g} s after SIGTERM. "
                    "The same command goes on from the last checkpoint.",
                    file=sys.stderr,
                )
            finally:
                os.kill(process, signal.SIGKILL)
            return
        if is_stopping and time.monotonic() >= asked_at + QUESTION_SECONDS:
            asked_at = time.monotonic()
            os.kill(process, QUESTION)


if __name__ == "__main__":
    # A scheduler sends SIGTERM to every process of a job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The fork leaves the watched program no child that it did not start and might wait for.
    if not os.fork():
        try:
            watch(int(sys.argv[1]), float(sys.argv[2]))
        except ProcessLookupError:
            sys.exit()
