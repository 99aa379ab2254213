"""Locks that are safe in a process that forks, as gunicorn and multiprocessing do."""

import contextlib
import os
import threading
import weakref


class Lock:
    """A fork waits for it, so that no child inherits it from a thread that the child lacks.

    A subclass adds what its state needs at a fork. Never take one of these while holding another.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with _registering:
            _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def before_fork(self) -> None:
        """Runs in the parent, with the lock held."""

    def in_child(self) -> None:
        """Runs in the child, before anything else does."""


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_registering = threading.Lock()
_held = contextlib.ExitStack()


def _before_fork() -> None:
    _registering.acquire()
    for lock in list(_locks):
        _held.enter_context(lock)
        lock.before_fork()


def _release() -> None:
    _held.close()
    _registering.release()


def _in_child() -> None:
    _release()
    for lock in list(_locks):
        lock.in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_in_child)
