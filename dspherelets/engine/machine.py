"""How much memory this machine allows a process, and how much of that is free."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# A group's hard and soft limits, in versions 2 and 1 of cgroups.
_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes", "memory.soft_limit_in_bytes")
# What a group holds that the system cannot drop, as it can cached files.
_HELD = re.compile(r"^(?:anon|shmem|total_rss|total_shmem) (\d+)", re.M)


def usable_memory() -> int:
    """Return the bytes of the machine, or the least limit of this process, its job or container."""
    return min(limit for limit, _ in _allowances())


def free_memory() -> int:
    """Return how many more bytes this process can take at present."""
    return max(min(limit - held for limit, held in _allowances()), 0)


def _allowances() -> Iterator[tuple[int, int]]:
    """Yield each limit that binds this process, and the bytes that count against it already."""
    machine, process = psutil.virtual_memory(), psutil.Process()
    yield machine.total, machine.total - machine.available
    if hasattr(psutil, "RLIMIT_RSS") and (limit := process.rlimit(psutil.RLIMIT_RSS)[0]) > 0:
        yield limit, process.memory_info().rss
    for group in _cgroups():
        held = sum(map(int, _HELD.findall(_text(group / "memory.stat"))))
        texts = (_text(group / name).strip() for name in _LIMITS)
        yield from ((int(text), held) for text in texts if text.isdecimal() and int(text))


def _cgroups() -> set[Path]:
    """Return the folders of this process's groups and all above them, up to a container's."""
    groups = {CGROUPS, CGROUPS / "memory"}
    for controllers, name in re.findall(r"^\d+:(.*?):/(.*)$", _text(MEMBERSHIP), re.M):
        if not controllers or "memory" in controllers.split(","):
            top, own = CGROUPS / "memory" if controllers else CGROUPS, PurePosixPath(name)
            groups |= {top / group for group in (own, *own.parents)}
    return groups


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text()
    return ""
