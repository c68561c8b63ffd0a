"""The cores and memory that this process may use. A container or a batch job has less than its machine."""

import math
import os

import proclimits

from phenosift.core.settings import Settings


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quota allow."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, math.ceil(proclimits.get_cpu_limit() or core_count))


def get_memory_limit(settings: Settings) -> int:
    """Return `memory_mib` in bytes or, if it is 0, the memory of the container or the machine."""
    if settings.memory_mib:
        return settings.memory_mib << 20
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
