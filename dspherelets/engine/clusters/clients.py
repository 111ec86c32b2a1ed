"""Dask clients that close on failure, and that end a run which is left without workers."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
import distributed
import psutil
from distributed import Future, KilledWorker, LocalCluster, Security

from dspherelets.engine.clusters.config import read_scheduler_file
from dspherelets.engine.machine import usable_memory
from dspherelets.engine.workers import LOOPBACK
from dspherelets.exceptions import ClusterError
from dspherelets.locations.paths import public_name

CONNECT_TIMEOUT = 10.0
SCHEDULER_WORKER_TIMEOUT = 600.0
LOCAL_WORKER_TIMEOUT = 120.0
CLOSE_TIMEOUT = 15.0

INTERVAL = 0.5
RESUME = "Finished work is kept: run the same command again to resume."

# Is shown the names of the live workers. Returns why no more will come, if it knows.
Keeper = Callable[[set[str]], str | None]


class Client(distributed.Client):
    """A client that is closed if it fails to start. Dask's own would stay the default one."""

    def start(self, **options: Any) -> None:
        try:
            super().start(**options)
        except BaseException:
            self.close()
            raise


def expecting(workers: int, threads: int, memory: int, *, remote: bool) -> dask.config.set:
    """Tell the planner about worker processes that may not have started yet."""
    expected = {"workers": workers, "threads": threads, "memory": memory, "remote": remote}
    return dask.config.set({f"dspherelets.{name}": value for name, value in expected.items()})


def certificates(files: Mapping[str, str]) -> Security:
    """Return TLS settings that use the given files and refuse plain connections."""
    for key, file in files.items():
        if not Path(file).is_file():
            raise ClusterError(f"{key} is {file}, which is not a file.")
    return Security(require_encryption=True, **files)


@contextmanager
def local_processes(
    workers: int, memory: int | None, options: Mapping[str, Any], *, dry_run: bool
) -> Iterator[Client | None]:
    """Start single-threaded workers on this machine, with every port on loopback."""
    memory = memory or usable_memory() // workers
    with expecting(workers, 1, memory, remote=False), ExitStack() as stack:
        if dry_run:
            yield None
            return
        # Dask would close a nanny for good if its worker is down again 15 s after a restart.
        stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "365d"}))
        with _deaf_to_ctrl_c():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory,
                host=LOOPBACK,
                # Without an address, even None, the HTTP server listens on every interface.
                dashboard_address=f"{LOOPBACK}:{options.get('dashboard_port', 0)}",
                scheduler_kwargs={"dashboard": "dashboard_port" in options},
                local_directory=options.get("local_directory"),
                # Errors reach the driver as exceptions, which it words itself.
                silence_logs=logging.CRITICAL,
            )
            stack.callback(_close, cluster)
        with Client(cluster) as client, watched(client, LOCAL_WORKER_TIMEOUT):
            yield client


def _close(cluster: LocalCluster) -> None:
    """Dask can wait for ever to close a worker that is being restarted, so that is then killed."""
    nannies = list(cluster.workers.values())
    try:
        cluster.close(CLOSE_TIMEOUT)
    except TimeoutError:
        for pid in filter(None, (nanny.pid for nanny in nannies)):
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Put off Ctrl-C. Processes that start meanwhile never get it: the driver ends them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Its start would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def existing_scheduler(options: Mapping[str, Any], memory: int | None) -> Iterator[Client]:
    """Connect to a running scheduler, and leave it running."""
    patience = options.get("worker_timeout", SCHEDULER_WORKER_TIMEOUT)
    limit = {"dspherelets.memory": memory} if memory else {}
    with dask.config.set(limit), _connect(options) as client, watched(client, patience):
        yield client


def _connect(options: Mapping[str, Any]) -> Client:
    timeout = options.get("timeout", CONNECT_TIMEOUT)
    address = options.get("address") or read_scheduler_file(options["scheduler_file"], timeout)
    security = certificates(options["security"]) if "security" in options else None
    try:
        return Client(address, security=security, timeout=timeout)
    except (OSError, ValueError, TypeError) as error:
        name = public_name(address if "://" in address else f"tcp://{address}")
        raise ClusterError(
            f"Cannot reach the Dask scheduler at {name} within {timeout:g} s. Check the address, "
            "that the scheduler is running, and that both sides agree on TLS."
        ) from error


@contextmanager
def watched(client: Client, patience: float, keeper: Keeper | None = None) -> Iterator[None]:
    """Cancel work that waits `patience` seconds with no worker, and explain cluster failures."""
    watchdog = _Watchdog(client, patience, keeper)
    watchdog.start()
    try:
        yield
    except CancelledError as error:
        reason = watchdog.reason or f"The Dask scheduler was lost or cancelled the work. {RESUME}"
        raise ClusterError(reason) from error
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running one task, most likely out "
            "of memory or time. Give each more, or lower `memory_limit` for smaller blocks. "
            + RESUME
        ) from error
    finally:
        watchdog.stopped.set()
        watchdog.join(timeout=5)


class _Watchdog(threading.Thread):
    def __init__(self, client: Client, patience: float, keeper: Keeper | None) -> None:
        super().__init__(name="dspherelets-watchdog", daemon=True)
        self.client, self.patience, self.keeper = client, patience, keeper
        self.stopped = threading.Event()
        self.reason: str | None = None
        self.served = time.monotonic()

    def run(self) -> None:
        while not self.stopped.wait(INTERVAL) and self.client.status != "closed":
            # A client that loses its scheduler cancels its own futures.
            with suppress(OSError, RuntimeError, CancelledError):
                self._look()

    def _look(self) -> None:
        workers = self.client.scheduler_info(n_workers=-1).get("workers", {})
        hopeless = self.keeper and self.keeper({str(each["name"]) for each in workers.values()})
        waiting = list(self.client.futures)
        if workers or not waiting:
            self.served = time.monotonic()
        elif hopeless or time.monotonic() - self.served > self.patience:
            self.reason = hopeless or (
                f"No Dask worker was available for {self.patience:g} s. Look at the workers' "
                f"logs, or raise worker_timeout in the cluster file. {RESUME}"
            )
            self.client.cancel([Future(key, self.client) for key in waiting])
