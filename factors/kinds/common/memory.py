"""How much memory this process can still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_memory() -> int:
    import psutil

    held = psutil.Process().memory_info()
    private = held.rss - getattr(held, "shared", 0)
    return int(min([psutil.virtual_memory().available, *(max(limit - private, 0) for limit in _limits())]))


def _limits() -> Iterator[int]:
    """A container's or a batch job's, which psutil doesn't see. Any control group above ours may set one."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controller, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                yield int((CGROUPS / controller / folder / name).read_text())
