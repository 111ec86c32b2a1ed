"""Who does the work: the active Dask client, or this process's threads."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import dask.config
import dask.threaded
import numpy as np
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from dspherelets.arrays import Array

LOOPBACK = "127.0.0.1"


class Workers(NamedTuple):
    """The processes that a job can count on."""

    processes: int
    threads: int  # in each process
    memory: int | None  # bytes for each process, if a limit is set
    separate: bool  # False when the driver's own threads do the work
    remote: bool = False  # whether they may be on other machines

    @property
    def total_threads(self) -> int:
        """How many tasks run at once."""
        return self.processes * self.threads


def active_client() -> Any:
    """Return the active `distributed` client, or None."""
    # Nobody has a client without having imported the package, and importing it is slow.
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def find_workers() -> Workers:
    """Return the workers that `start_cluster` has promised, or else those that are there."""
    promised = dask.config.get("dspherelets", {})
    if promised.get("workers"):
        sizes = promised["workers"], promised["threads"], promised.get("memory")
        return Workers(*sizes, separate=True, remote=promised.get("remote", True))
    if client := active_client():
        present = client.scheduler_info(n_workers=-1)["workers"].values()
        threads = max((worker["nthreads"] for worker in present), default=1)
        memory = min((w["memory_limit"] for w in present if w["memory_limit"]), default=None)
        remote = any(worker["host"] != LOOPBACK for worker in present)
        memory = min(filter(None, (memory, promised.get("memory"))), default=None)
        return Workers(max(len(present), 1), threads, memory, separate=True, remote=remote)
    serial = dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded")
    threads = 1 if serial else dask.config.get("num_workers", None) or CPU_COUNT
    return Workers(1, threads, promised.get("memory"), False)


def spread(
    function: Callable[[Array], tuple[Array, ...]], items: Array, *, threads: int
) -> tuple[Array, ...]:
    """Call `function` on parts of `items` in the driver's threads, and join what it returns."""
    threads = min(threads, CPU_COUNT)
    if threads == 1 or len(items) <= 1:
        return tuple(function(items))
    parts = np.array_split(items, min(len(items), 4 * threads))
    graph = {f"part-{k}": (partial(function, part),) for k, part in enumerate(parts)}
    results = dask.threaded.get(graph, list(graph), num_workers=threads)
    return tuple(np.concatenate(field) for field in zip(*results, strict=True))


_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread while any task is inside: the tasks are parallel already."""
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _controller().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            if first := _blas_limits.pop():
                first.restore_original_limits()


@cache
def _controller() -> ThreadpoolController:
    # Some kernels use SciPy's own BLAS. It is slow to load, but cannot be limited before that.
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")
