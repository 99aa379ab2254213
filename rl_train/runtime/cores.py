"""The processor cores that this process may use."""

import math
import os

from rl_train.runtime import cgroups


def allowed() -> list[int]:
    """The numbers of those that it may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable() -> int:
    """How many it can keep busy. A container may see all cores and have the time of two."""
    count = len(allowed())
    return min(count, math.ceil(cgroups.cpu_quota() or count))
