"""Refuses work that cannot fit in memory, before the system would end the process for it."""

import os
from functools import cache
from pathlib import Path

_UNKNOWN = 2**40


@cache
def memory_limit() -> int:
    """Return the bytes of this machine's memory, or of this container's or job's if fewer."""
    limit = _UNKNOWN
    if hasattr(os, "sysconf"):
        limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files = [Path("/sys/fs/cgroup", path, "memory.max") for path in (group, *group.parents)]
        caps = [file.read_text().strip() for file in files if file.exists()]
    except OSError:
        return limit
    return min([limit, *(int(cap) for cap in caps if cap.isdigit())])


def budget() -> int:
    """Return the bytes that one call may allocate."""
    return int(0.8 * memory_limit())


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.3g} GB" if size < 1e300 else "more than 1e291 GB"


def check_fits(size: float, what: str, remedy: str) -> None:
    """Raise if `size` bytes are more than one call may allocate."""
    if size > budget():
        raise ValueError(
            f"{what} would need {gigabytes(size)} of memory, and {gigabytes(budget())} would fit: "
            f"use {remedy}"
        )
