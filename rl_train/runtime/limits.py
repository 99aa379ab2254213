"""The cores and memory that this process may use, under control groups of version 1 or 2.

Containers, systemd and batch schedulers all limit memory and CPU time this way, and `psutil` and
`os.cpu_count` see only the machine behind them. A limit on any enclosing group holds too.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

OWN_PROCESS = Path("/proc/self")

# For versions 2 and 1: the limit, the use, and the prefix of the whole subtree's statistics.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def free_memory() -> int | None:
    """Bytes left under the tightest limit. Cached files count as free: the kernel drops them."""
    found = []
    for group in _groups("memory"):
        for limit, use, prefix in _MEMORY_FILES:
            if numbers := _numbers(group / limit, group / use):
                words = _text(group / "memory.stat").split()
                statistics = dict(zip(words[::2], words[1::2], strict=False))
                cached = sum(
                    int(statistics.get(f"{prefix}{kind}_file", 0))
                    for kind in ("active", "inactive")
                )
                found.append(max(0, numbers[0] - numbers[1] + cached))
    return min(found, default=None)


def allowed_cores() -> list[int]:
    """The numbers of those that it may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """How many it can keep busy. A container may see all cores and have the time of two."""
    count = len(allowed_cores())
    return min(count, math.ceil(_cpu_quota() or count))


def _cpu_quota() -> float | None:
    """How many cores' worth of time the tightest limit allows."""
    found = [
        numbers[0] / numbers[1]
        for group in _groups("cpu")
        for names in _CPU_FILES
        if (numbers := _numbers(*(group / name for name in names)))
    ]
    return min(found, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those around it, as far as they are mounted."""
    own = {}
    for line in _text(OWN_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _text(OWN_PROCESS / "mountinfo").splitlines():
        fields = line.split(" ")
        root, mount, kind = Path(fields[3]), Path(fields[4]), fields[-3]
        if kind in own and (kind == "cgroup2" or controller in fields[-1].split(",")):
            inner = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from (mount / group for group in (inner, *inner.parents))


def _numbers(*paths: Path) -> tuple[int, int] | None:
    """The two numbers in these files. None if one is absent, or says 'max' or -1 for no limit."""
    words = [word for path in paths for word in _text(path).split()]
    if len(words) != 2 or not all(map(str.isdigit, words)):
        return None
    return int(words[0]), int(words[1])


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
