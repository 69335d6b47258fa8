"""The cores and memory that this process may use, including the limits of its container."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

# For each cgroup version: its controller's name, the limit, the usage, and the reclaimable entry of memory.stat.
_MEMORY_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
# Likewise, the files that hold a quota of CPU time and then its period.
_CPU_FILES = (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]))


def get_core_count() -> int:
    """Return the number of cores that this process may use, under its affinity and its CPU quota."""
    return min([os.process_cpu_count() or 1, *iter_cgroup_core_counts(Path("/"))])


def get_free_memory() -> int:
    """Return the bytes that this process can still allocate, under the tightest limit that applies to it."""
    available_bytes = [psutil.virtual_memory().available, *iter_cgroup_free_bytes(Path("/"))]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        memory_info = process.memory_info()
        for resource, usage in ((psutil.RLIMIT_AS, memory_info.vms), (psutil.RLIMIT_DATA, memory_info.data)):
            limit = process.rlimit(resource)[0]
            if limit != psutil.RLIM_INFINITY:
                available_bytes.append(limit - usage)
    return max(0, min(available_bytes))


def iter_cgroup_free_bytes(root: Path) -> Iterator[int]:
    """Yield the free bytes of each memory-limited control group of this process, on the file system at `root`."""
    for controller, limit_file, usage_file, reclaimable in _MEMORY_FILES:
        for directory in _iter_cgroup_directories(root, controller):
            with suppress(OSError, ValueError):  # not mounted here, or the limit is "max"
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
                yield limit - usage + int(statistics.get(reclaimable, 0))


def iter_cgroup_core_counts(root: Path) -> Iterator[int]:
    """Yield the CPU quota, rounded up to cores, of each control group of this process that has one."""
    for controller, names in _CPU_FILES:
        for directory in _iter_cgroup_directories(root, controller):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _iter_cgroup_directories(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's group and its ancestors. Version 2 has one hierarchy, whose `controller` is empty."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controller / level for level in (group, *group.parents))


def format_bytes(count: float) -> str:
    """Return `count` bytes in the form "9.3 GB"."""
    if count >= 10**15:
        return "over 1,000,000 GB"
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
