"""How much memory this machine allows a process, and how much of that is free."""

import os
import runpy
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil


@cache
def usable_memory() -> int:
    """Return the bytes of the machine, or the least limit of this process, job or container."""
    # This is `distributed.system`, without its package, which is slow to import.
    package = find_spec("distributed")
    assert package and package.origin
    limit = runpy.run_path(str(Path(package.origin).with_name("system.py")))["MEMORY_LIMIT"]
    return int(min(limit, _slurm_limit() or limit))


def _slurm_limit() -> int:
    """Return what a SLURM job was granted on this node, or 0. `distributed` cannot see that."""
    node, each, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return 2**20 * (node or each * cpus)


def free_memory() -> int:
    """Return how many more bytes this process and its local workers can take at present."""
    held, driver = 0, psutil.Process()
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.Error):  # It may have ended since it was listed.
            held += process.memory_info().rss
    return max(min(psutil.virtual_memory().available, usable_memory() - held), 0)
