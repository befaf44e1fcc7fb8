"""How much memory is free, within the limits of a container or a batch job."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_memory() -> int:
    """How many more bytes this process can take."""
    import psutil

    held = psutil.Process().memory_info()
    private = held.rss - getattr(held, "shared", 0)
    within_limits = [max(limit - private, 0) for limit in _memory_limits()]
    return int(min([psutil.virtual_memory().available, *within_limits]))


def _memory_limits() -> Iterator[int]:
    """The limits of a container or a batch job, which psutil doesn't see. Any parent cgroup may set one."""
    if not MEMBERSHIPS.exists():
        return
    for line in MEMBERSHIPS.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                yield int((CGROUPS / controller / folder / name).read_text())
