"""What this process may use of its machine: a container or a batch job often gets only a part."""

from __future__ import annotations

import atexit
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Allowing for affinity and for a quota of processor time."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    quotas = [
        *_cgroup_limits("cpu", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min(cores + [math.ceil(quota / period) for quota, period in quotas])


def memory_limit() -> int:
    """In bytes: the least of the machine's, its control groups' and ``ulimit``'s."""
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        limits += [limit for (limit,) in _cgroup_limits("memory", name)]
    if os.name == "posix":
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_RSS, resource.RLIMIT_AS)]
    return min(limit for limit in limits if limit > 0)


def free_memory() -> int:
    return min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss)


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for this process's control group and each above it that sets a limit.

    Dask reads only one level, and SLURM and systemd set their limits on others.
    """
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2, or version 1
            path = Path(group.lstrip("/"))
            for folder in (CGROUPS / controllers / level for level in (path, *path.parents)):
                with suppress(OSError, ValueError):  # no limit is written "max" or -1
                    numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
                    if min(numbers) > 0:
                        yield numbers


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="mlptruth-", ignore_cleanup_errors=True)
    except OSError as error:
        raise OSError(f"cannot make a temporary folder ({error.strerror}): set TMPDIR") from None


def ensure_cache(variable: str, default: str) -> None:
    """Give a library a temporary folder through `variable`, if it cannot write its own."""
    try:
        (folder := Path(os.environ.get(variable) or default).expanduser()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):  # the second if there is no home
        atexit.register((temporary := temporary_folder()).cleanup)
        os.environ[variable] = temporary.name
