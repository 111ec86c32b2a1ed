"""Follow the worker jobs of a queue. dask-jobqueue submits them and then forgets them."""

import logging
import subprocess
import time
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import SchedulerPlugin
from distributed.core import Status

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
