"""Choose where Dask runs the work: threads, local processes, a scheduler or a job queue."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dspherelets.engine.clusters.config import ClusterConfig, read_cluster_config
from dspherelets.exceptions import SettingError

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def start_cluster(
    *,
    workers: int | None = None,
    processes: bool = False,
    cluster: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool = False,
) -> Iterator["Client | None"]:
    """Run the Dask work of a ``with`` block on threads, processes or a cluster.

    Whatever is started here is closed when the block ends.

    Parameters
    ----------
    workers : int, optional
        The number of local threads, or of processes. By default, one for each core.
    processes : bool, default False
        Use single-threaded worker processes, which listen on loopback only.
    cluster : path, optional
        A cluster-config.yaml file.
    scheduler : str, optional
        The address of a Dask scheduler that is already running.
    memory_limit : int or str, optional
        Memory for each worker process, such as "4GB". It replaces the limit in a cluster file,
        but cannot exceed what the jobs of a queue ask for.
    dry_run : bool, default False
        Tell the planner what the workers would be, but start and submit nothing.

    Yields
    ------
    distributed.Client or None
        The active client; None for threads, and when a dry run starts nothing.

    Examples
    --------
    >>> import dask
    >>> with start_cluster(workers=2):
    ...     dask.delayed(sum)([1, 2, 3]).compute()
    6
    """
    config = _chosen(workers, processes, cluster, scheduler)
    memory = None if memory_limit is None else parse_bytes(memory_limit)
    with _started(config, memory, dry_run) as client:
        yield client


def _chosen(
    workers: int | None,
    processes: bool,
    cluster: str | os.PathLike[str] | None,
    scheduler: str | None,
) -> ClusterConfig:
    local = {"workers": workers} if workers is not None else {"processes": processes or None}
    places = {**local, "cluster": cluster, "scheduler": scheduler}
    given = [f"`{name}`" for name, value in places.items() if value is not None]
    if len(given) > 1:
        raise SettingError(f"{' and '.join(given)} each say where to run; give only one of them.")
    if cluster is not None:
        return read_cluster_config(cluster)
    if scheduler == "":
        raise SettingError("scheduler is empty but needs an address, such as tcp://HOST:8786.")
    if scheduler is not None:
        return ClusterConfig("scheduler", {"address": scheduler})
    if workers is not None and workers < 1:
        raise SettingError(f"workers is {workers} but must be 1 or more.")
    return ClusterConfig("processes" if processes else "threads", {"workers": workers or CPU_COUNT})


def _started(
    config: ClusterConfig, memory_limit: int | None, dry_run: bool
) -> AbstractContextManager[Any]:
    workers = config.options.get("workers", CPU_COUNT)
    memory = memory_limit or config.options.get("memory_limit")
    if config.type == "threads":
        return _threads(workers, memory)

    # Importing distributed takes longer than a small fit does.
    from dspherelets.engine.clusters import clients, job_queue

    if config.type == "processes":
        return clients.local_processes(workers, memory, config.options, dry_run=dry_run)
    if config.type == "scheduler":
        return clients.existing_scheduler(config.options, memory)
    return job_queue.queued_workers(config, memory, dry_run=dry_run)


@contextmanager
def _threads(count: int, memory: int | None) -> Iterator[None]:
    limit = {"dspherelets.memory": memory} if memory else {}
    with dask.config.set({"scheduler": "threads", "num_workers": count, **limit}):
        yield
