"""Batch jobs on a real SLURM."""

import os
import sys
from pathlib import Path

import dask
import psutil
import pytest

from dspherelets.engine.clusters.starting import start_cluster
from dspherelets.exceptions import ClusterError
from tests.cluster.jobs import (
    DEEP,
    RESUMABLE,
    assert_no_finished_task_was_repeated,
    assert_only_the_interrupted_range_was_repeated,
    assert_same_result,
)
from tests.cluster.processes import wait_for
from tests.cluster.slurm import running_slurm
from tests.support import run

pytestmark = pytest.mark.cluster

SCRIPT = Path(__file__).parents[2] / "workflows" / "fit.sbatch"


@pytest.fixture(scope="module")
def daemons():
    with running_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(daemons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SLURM_CONF", daemons.config)
    yield daemons
    daemons.cancel_all()
    daemons.run("scontrol", "update", "PartitionName=main", "State=UP")


def submit(slurm, gate, *arguments):
    """Submit the shipped script, unchanged, and return the id of its job."""
    env = gate.environment | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CORES": "1",
        "MEMORY": "2GB",
        "DASK_JOBQUEUE__SLURM__INTERFACE": "lo",
        "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s",
    }
    return slurm.run("sbatch", "--parsable", SCRIPT, *arguments, *RESUMABLE, env=env).strip()


def job_of(visit):
    return psutil.Process(visit.pid).environ()["SLURM_JOB_ID"]


def test_a_batch_job_outlives_a_cancelled_worker_and_resumes_after_its_own_end(
    slurm, gate, roll, expected, tmp_path
):
    output = tmp_path / "result.zarr"
    driver = submit(slurm, gate, roll, output)
    gate.release(wait_for(gate.arrival))
    visit = wait_for(gate.arrival)
    wait_for(lambda: list(slurm.jobs().values()) == ["RUNNING"] * 3)
    assert "tls://127.0.0.1" in " ".join(psutil.Process(visit.pid).parent().cmdline())

    # A stopped partition keeps new jobs waiting, as a busy cluster does.
    slurm.run("scontrol", "update", "PartitionName=main", "State=DOWN")
    before, victim = set(slurm.jobs()), job_of(visit)
    slurm.run("scancel", victim)
    assert job_of(wait_for(gate.arrival)) != victim
    (replacement,) = wait_for(lambda: set(slurm.jobs()) - before)

    # The walltime sends the same signal. No job may be left, not even the waiting one.
    assert slurm.jobs()[replacement] == "PENDING"
    slurm.run("scancel", driver)
    wait_for(lambda: not slurm.jobs())
    wait_for(lambda: not list((tmp_path / ".cache" / "dspherelets").iterdir()))
    assert "unfinished" in run("info", output).output

    gate.lift()
    slurm.run("scontrol", "update", "PartitionName=main", "State=UP")
    driver = submit(slurm, gate, roll, output)
    wait_for(lambda: not slurm.jobs())
    log = (tmp_path / f"dspherelets-{driver}.log").read_text()
    assert "JobState=COMPLETED" in slurm.run("scontrol", "show", "job", driver), log
    assert_only_the_interrupted_range_was_repeated(gate)
    assert_same_result(output, expected)


def test_branches_outlast_a_cancelled_worker_job(
    slurm, jobs, gate, cluster_file, roll, expected_deep, tmp_path, monkeypatch
):
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "1s")
    file = cluster_file("type: slurm\njobs: 2\ncores: 1\nmemory: 2GB\ninterface: lo")
    gate.open_for_the_trunk()
    job = jobs.start(roll, tmp_path / "result.zarr", *DEEP, "--cluster", file)
    gate.release(job.stop())
    slurm.run("scancel", job_of(job.stop()))
    while visit := job.stop():
        gate.release(visit)
    code, log = job.finish()
    assert code == 0, log
    assert_no_finished_task_was_repeated(gate)
    assert_same_result(tmp_path / "result.zarr", expected_deep)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("queue: absent", "the queue answered: sbatch: error: invalid partition"),
        ("job_script_prologue: exit 3", r"job \d+ ended as FAILED before its worker connected"),
    ],
)
def test_worker_jobs_that_cannot_start_end_the_run(slurm, cluster_file, line, message):
    file = cluster_file(f"type: slurm\ncores: 1\nmemory: 1GB\ninterface: lo\n{line}")
    with pytest.raises(ClusterError, match=message), start_cluster(cluster=file):
        dask.delayed(os.getpid)().compute()
