"""Workers that run as jobs of SLURM, PBS, SGE or LSF, through dask-jobqueue."""

import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dask
from distributed import Security

from dspherelets.engine.clusters.clients import Client, certificates, expecting
from dspherelets.engine.clusters.config import ClusterConfig, job_queue_class
from dspherelets.engine.clusters.job_keeper import JobKeeper
from dspherelets.engine.clusters.job_scripts import WORKER_KEYS, check_directives, quoting
from dspherelets.engine.clusters.key_files import key_files
from dspherelets.engine.watchdog import watched
from dspherelets.engine.workers import LOOPBACK
from dspherelets.exceptions import ClusterError, SettingError
from dspherelets.extras import require

WORKER_TIMEOUT = 6 * 3600.0
KEY_FOLDER = "~/.cache/dspherelets"
_OWN_KEYS = ("jobs", "adapt", "worker_timeout")
_CLUSTER_KEYS = ("security", "scheduler_options", "shared_temp_directory")


@contextmanager
def queued_workers(
    config: ClusterConfig, memory: int | None, *, dry_run: bool
) -> Iterator[Client | None]:
    """Start a scheduler here and submit worker jobs, without waiting for them to start."""
    options = config.options
    job = _example_job(config)
    jobs = options["adapt"]["maximum_jobs"] if "adapt" in options else options.get("jobs", 1)
    share = job.worker_memory // job.worker_processes
    threads = job.worker_process_threads
    with expecting(jobs * job.worker_processes, threads, min(share, memory or share), remote=True):
        if dry_run:
            yield None
            return
        keeper = JobKeeper()
        with (
            _unwinding_on_sigterm(),
            _cluster(config, job, keeper) as cluster,
            Client(cluster) as client,
        ):
            if "adapt" in options:
                cluster.adapt(**options["adapt"])
            else:
                cluster.scale(jobs=jobs)
            with watched(client, options.get("worker_timeout", WORKER_TIMEOUT), keeper.tend):
                yield client


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Use the queue's notice before it kills the driver to cancel the worker jobs."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _cluster(config: ClusterConfig, job: Any, keeper: JobKeeper) -> Iterator[Any]:
    if not shutil.which(job.submit_command.split()[0]):
        raise ClusterError(
            f"The cluster file asks for {config.type}, but this machine has no "
            f"{job.submit_command} command. Run this where jobs can be submitted."
        )
    cluster_class = partial(job_queue_class(config.type), job_cls=keeper.reporting(type(job)))
    with ExitStack() as stack:
        try:
            security = stack.enter_context(_security(config))
            cluster = cluster_class(security=security, **_cluster_options(config, job))
        except (OSError, RuntimeError, ValueError) as error:
            raise ClusterError(f"Cannot start the {config.type} cluster: {error}") from error
        keeper.attach(stack.enter_context(cluster))
        yield cluster


def _job_options(config: ClusterConfig) -> dict[str, Any]:
    return {k: v for k, v in config.options.items() if k not in _OWN_KEYS + _CLUSTER_KEYS}


def _example_job(config: ClusterConfig) -> Any:
    """Return a job that is never submitted, with dask-jobqueue's defaults filled in."""
    job_class = quoting(job_queue_class(config.type).job_cls)
    check_directives(_job_options(config))
    for key in ("cores", "memory"):
        if not _setting(config, key):
            raise SettingError(f"The cluster file must give the {key} of one {config.type} job.")
    cores, processes = _setting(config, "cores"), _setting(config, "processes")
    if processes and processes > cores:
        raise SettingError(f"A job has only {cores} cores, but processes is {processes}.")
    # A job creates its log directory, which a dry run must not do.
    return job_class(**{**_job_options(config), "log_directory": "."})


def _setting(config: ClusterConfig, key: str) -> Any:
    """Return an option from the cluster file, or else from Dask's own configuration."""
    return config.options.get(key, dask.config.get(f"jobqueue.{config.type}.{key}", None))


def _cluster_options(config: ClusterConfig, job: Any) -> dict[str, Any]:
    # The HTTP servers have no login, with or without TLS, so they stay on loopback.
    http = f"{LOOPBACK}:0"
    scheduler = _setting(config, "scheduler_options") or {}
    quiet = {"dashboard": "dashboard_address" in scheduler, "dashboard_address": http}
    arguments = ["--no-dashboard", "--dashboard-address", http]
    return {
        **_job_options(config),
        # Only when it is told the number does dask-jobqueue know which workers share a job.
        "processes": job.worker_processes,
        "scheduler_options": quiet | scheduler,
        "worker_extra_args": arguments + (_setting(config, "worker_extra_args") or []),
    }


@contextmanager
def _security(config: ClusterConfig) -> Iterator[Security | None]:
    choice = config.options.get("security", True)
    if choice is not True:
        yield None if choice is False else certificates(choice)
        return
    require("cryptography", "jobqueue")
    security = Security.temporary()
    # dask-jobqueue would write these files itself, but can leave them behind.
    keys = {name: getattr(security, name) for name in WORKER_KEYS}
    with key_files(_setting(config, "shared_temp_directory") or KEY_FOLDER, keys) as files:
        for name, file in files.items():
            setattr(security, name, file)
        yield security
