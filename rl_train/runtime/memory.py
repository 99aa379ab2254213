"""Refuses work that cannot fit, before any memory is taken."""

import contextlib
import ctypes
import resource

import psutil

from rl_train.errors import UserError
from rl_train.runtime import limits

_M_ARENA_MAX = -8

largest_request = 0
"""The most that has been granted at once. A study sizes its pool of workers by it."""


def available() -> int:
    """The bytes that this process can still take."""
    return min(_free().values())


def available_to_all() -> int:
    """What this process and those that it starts can take together."""
    return min(_shared().values())


def is_limited() -> bool:
    """Whether a limit, and not the machine, decides what is available."""
    free = _free()
    return min(free, key=free.__getitem__) != ""


def require(size: int, what: str, advice: str = "") -> None:
    if size > available():
        raise shortage(size, what, advice)
    note_request(size)


def note_request(size: int) -> None:
    global largest_request
    largest_request = max(largest_request, size)


def shortage(size: int, what: str, advice: str = "", held: int = 0) -> UserError:
    """`held` is the part of `size` that has been taken already."""
    limit, free = min(_free().items(), key=lambda item: item[1])
    shortfall = f"{what} needs {_amount(size)}, and {_amount(free + held)} are free{limit}."
    return UserError(f"{shortfall} {advice}".strip())


def spare_address_space() -> None:
    """Under `ulimit -v`, keeps glibc from reserving 64 MB of the limit for each new thread."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        with contextlib.suppress(AttributeError):  # Another C library.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def _shared() -> dict[str, int]:
    free = {"": psutil.virtual_memory().available}
    if (in_group := limits.free_memory()) is not None:
        free[" under the memory limit of this container or job"] = in_group
    return free


def _free() -> dict[str, int]:
    """Bytes, by the words that name each limit in a message."""
    free = _shared()
    for kind, use, flag in ((resource.RLIMIT_AS, "vms", "v"), (resource.RLIMIT_DATA, "data", "d")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY and psutil.LINUX:
            used = getattr(psutil.Process().memory_info(), use)
            free[f" under this process's memory limit (ulimit -{flag})"] = max(0, limit - used)
    return free


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"
