"""Workers as jobs of a batch queue: starting them, handing them keys, and replacing lost ones."""

import logging
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import SchedulerPlugin, Security
from distributed.core import Status

from dspherelets.engine.clusters.clients import Client, certificates, expecting, watched
from dspherelets.engine.clusters.config import ClusterConfig, job_queue_class
from dspherelets.engine.clusters.job_scripts import WORKER_KEYS, check_directives, quoting
from dspherelets.engine.workers import LOOPBACK
from dspherelets.exceptions import ClusterError, SettingError
from dspherelets.extras import require

WORKER_TIMEOUT = 6 * 3600.0
KEY_FOLDER = "~/.cache/dspherelets"
_OWN_KEYS = ("jobs", "adapt", "worker_timeout")
_CLUSTER_KEYS = ("security", "scheduler_options", "shared_temp_directory")

logger = logging.getLogger(__name__)

SQUEUE = ("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i %T")
ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
LONGEST_PAUSE = 60.0


class JobKeeper(SchedulerPlugin):
    """Replaces jobs whose workers are lost, and notes those that never gave a worker."""

    def __init__(self) -> None:
        self.last_seen: dict[str, float] = {}
        self.failures: dict[str, str] = {}
        self.warned = False
        self.pause = 1.0
        self.asked = time.monotonic()

    def reporting(self, job_class: type) -> type:
        """Return a job class that reports a refused submission here instead of raising."""
        failures, last_seen = self.failures, self.last_seen

        class Job(job_class):
            async def start(self) -> None:
                # A new job may be given the name of one that has gone.
                last_seen.pop(self.name, None)
                try:
                    await super().start()
                except (OSError, RuntimeError, ValueError) as error:
                    answer = str(error).partition("stderr:")[2].split() or str(error).split()
                    failures[self.name] = f"the queue answered: {' '.join(answer)}"
                    self.status = Status.running

            async def close(self) -> None:
                await super().close()
                failures.pop(self.name, None)
                self.status = Status.closed

        return Job

    def attach(self, cluster: Any) -> None:
        self.cluster = cluster
        cluster.scheduler.add_plugin(self, name="dspherelets-job-keeper")

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._saw(scheduler.workers[worker].name)

    def tend(self, workers: set[str]) -> str | None:
        """Look after the jobs, given the live workers. If every job has failed, say why."""
        for worker in workers:
            self._saw(worker)
        self._replace_lost_jobs()
        self._ask_slurm()
        jobs, failures = set(self.cluster.worker_spec), dict(self.failures)
        if not failures:
            return None
        reason = next(iter(failures.values()))
        if workers and not self.warned:
            logger.warning("%d of %d worker jobs failed; %s", len(failures), len(jobs), reason)
            self.warned = True
        return f"No worker job could start; {reason}" if jobs <= set(failures) else None

    def _saw(self, worker: str) -> None:
        # The workers of a job with several processes are named JOB-0, JOB-1 and so on.
        job = worker if worker in self.cluster.worker_spec else worker.rpartition("-")[0]
        self.last_seen[job] = time.monotonic()

    def _replace_lost_jobs(self) -> None:
        # A worker process that crashed is restarted inside its job within this time.
        grace = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        jobs, now = list(self.cluster.worker_spec), time.monotonic()
        silent = [job for job, seen in dict(self.last_seen).items() if now - seen > grace]
        for job in silent:
            self.last_seen.pop(job, None)
        if lost := [job for job in silent if job in jobs]:
            logger.warning("Lost %d of %d worker jobs; submitting others.", len(lost), len(jobs))
            self.cluster.sync(self.cluster.scale_down, lost)
            self.cluster.scale(jobs=len(jobs))

    def _ask_slurm(self) -> None:
        """Note jobs that ended before a worker connected, as after a faulty prologue."""
        awaited = {
            job.job_id: name
            for name, job in dict(self.cluster.workers).items()
            if job.submit_command == "sbatch" and job.job_id and name not in self.last_seen
        }
        if not awaited or time.monotonic() - self.asked < self.pause:
            return
        # A long wait in the queue must not burden the controller.
        self.asked, self.pause = time.monotonic(), min(2 * self.pause, LONGEST_PAUSE)
        listing = subprocess.run(SQUEUE, capture_output=True, text=True).stdout
        for line in listing.splitlines():
            job_id, _, state = line.partition(" ")
            if state in ENDED and job_id in awaited and awaited[job_id] not in self.last_seen:
                self.failures[awaited[job_id]] = (
                    f"job {job_id} ended as {state} before its worker connected. Read its log."
                )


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


@contextmanager
def key_files(parent: str, keys: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield the path of a file for each key. Only this user can read them, until the block ends."""
    shared = Path(parent).expanduser().absolute()
    shared.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="keys-", dir=shared) as folder:
        files = {name: Path(folder, name) for name in keys}
        for name, file in files.items():
            file.touch(mode=0o600)
            file.write_text(keys[name])
        yield {name: str(file) for name, file in files.items()}
