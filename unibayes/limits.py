"""Refuse at once what could only end by exhausting the machine. docs/limits.md lists the limits."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from unibayes.errors import ModelError, UnsupportedError

MOST_OPERATIONS = 100_000
MOST_VARIABLES = 5_000
MOST_AXES = 24  # NumPy broadcasts 32, and draws, chains and derivatives each add some.
MOST_NESTED = 8  # Each level can double the size of a density or of its gradient.
_ALWAYS_FITS = 2**26
_CGROUPS, _MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_DEPTH = ContextVar("depth", default=0)


def require_memory(numbers: float, what: str, remedy: str) -> None:
    """Raise if so many float64 numbers are more than this process can hold."""
    if 8 * numbers > _ALWAYS_FITS and 8 * numbers > (room := available_memory()):
        raise UnsupportedError(
            f"It would take {_gigabytes(8 * numbers)} to hold {what}, and this process has room "
            f"for {_gigabytes(room)}. {remedy}"
        )


def available_memory() -> float:
    """In bytes: the machine's, or what is left under a limit on the container or the process."""
    import psutil

    process = psutil.Process()
    used, rooms = process.memory_info(), [psutil.virtual_memory().total]
    for name in ("memory.max", "memory.limit_in_bytes"):
        rooms += [limit - used.rss for (limit,) in _cgroup_settings("memory", name)]
    if hasattr(process, "rlimit"):  # Only where the system enforces them.
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit - taken)
    return max(min(rooms), 0)


def available_cores() -> int:
    """The processors that this process may run on, or fewer if its container has a quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([count or 1, *_quotas_of_cores()])


@functools.cache
def _quotas_of_cores() -> list[int]:
    quotas = [
        *_cgroup_settings("cpu", "cpu.max"),
        *_cgroup_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return [math.ceil(quota / period) for quota, period in quotas if quota > 0]


def _cgroup_settings(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each of Linux's control groups that encloses the process."""
    try:
        memberships = [line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controllers and controller not in controllers.split(","):  # Version 2 names none.
            continue
        group = Path(path.lstrip("/"))
        for folder in (_CGROUPS / controllers / x for x in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No limit is written "max".
                yield [int(x) for name in files for x in (folder / name).read_text().split()]


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e10 else f"{size / 1e9:.2g} GB"


@contextmanager
def inside_a_loop() -> Iterator[None]:
    """While the step of a loop is traced."""
    if _DEPTH.get() == MOST_NESTED:
        raise ModelError(
            f"Loops can be nested at most {MOST_NESTED} deep. Let inner ones be array operations."
        )
    token = _DEPTH.set(_DEPTH.get() + 1)
    try:
        yield
    finally:
        _DEPTH.reset(token)
