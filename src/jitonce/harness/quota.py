"""Reads a container's limit on CPU time.

A container sees all of its host's cores, but is stalled when it uses more than its quota.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cpu_quota() -> float | None:
    """Returns the lowest limit of this process's control groups, in cores, or None."""
    return min(filter(None, map(_quota_of, _groups())), default=None)


def quota_cores() -> int | None:
    """How many cores can be kept busy, if that is fewer than the machine has."""
    quota = cpu_quota()
    return max(int(quota), 1) if quota and quota < (os.cpu_count() or 1) else None


def _groups() -> Iterator[Path]:
    """Yields this process's control groups and their parents. A container may show only the top."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (_GROUPS / controllers / group for group in (own, *own.parents))


def _quota_of(group: Path) -> float | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # version 2, and 1
        with contextlib.suppress(OSError):
            allowed, period = " ".join((group / name).read_text() for name in names).split()
            return int(allowed) / int(period) if allowed.isdigit() else None
    return None
