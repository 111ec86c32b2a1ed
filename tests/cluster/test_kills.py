"""SIGKILL and a full disk, in the middle of every pass."""

import errno
import os
import signal
import subprocess

import numpy as np
import pytest

import dspherelets
from dspherelets.exceptions import StoreError
from tests.cluster.jobs import (
    GATE_ROW,
    PASSES,
    RANGE,
    RESUMABLE,
    assert_only_the_interrupted_range_was_repeated,
    assert_same_result,
    read_result,
)
from tests.support import run, unavailable

pytestmark = pytest.mark.cluster


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 16 MB."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if os.geteuid() != 0 or subprocess.run(mount).returncode != 0:
        unavailable("a small disk needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def assert_unfinished(output):
    with pytest.raises(StoreError, match="unfinished"):
        dspherelets.load(output)
    info = run("info", output)
    assert "unfinished" in info.stdout + info.stderr


def fill(ballast):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        ballast.write_bytes(bytes(2**25))


def test_a_driver_killed_in_each_pass_resumes_in_that_pass(jobs, gate, roll, expected, tmp_path):
    output, kills = tmp_path / "result.zarr", 0
    while (job := jobs.start(roll, output, "--workers", 2)).stop():
        job.kill()
        kills += 1
        assert_unfinished(output)
    code, log = job.finish()
    assert (kills, code) == (PASSES, 0), log
    assert f"write: {2 * RANGE:,} rows done in an earlier run" in log
    assert_only_the_interrupted_range_was_repeated(gate)
    assert_same_result(output, expected)

    visits, times = gate.visits(), {file: file.stat().st_mtime_ns for file in output.rglob("*")}
    code, log = jobs.start(roll, output).finish()
    assert code == 0
    assert "already" in log
    assert gate.visits() == visits
    assert {file: file.stat().st_mtime_ns for file in output.rglob("*")} == times


def test_a_worker_killed_in_each_pass_is_survived(jobs, gate, roll, expected, tmp_path):
    output, victims = tmp_path / "result.zarr", set()
    job = jobs.start(roll, output, "--processes", "--workers", 2)
    while visit := job.stop():
        os.kill(visit.pid, signal.SIGKILL)
        victims.add(visit.pid)
    code, log = job.finish()
    assert (len(victims), code) == (PASSES, 0), log
    assert_only_the_interrupted_range_was_repeated(gate)
    assert_same_result(output, expected)


def test_a_disk_that_fills_in_each_pass_loses_no_work(jobs, gate, roll, expected, small_disk):
    output, ballast, failures = small_disk / "result.zarr", small_disk / "ballast", 0
    while visit := (job := jobs.start(roll, output, "--workers", 2)).stop():
        fill(ballast)
        gate.release(visit)
        code, log = job.finish()
        assert code == 1, log
        assert os.strerror(errno.ENOSPC) in log.splitlines()[-1]
        assert "Traceback" not in log
        assert_unfinished(output)
        ballast.unlink()
        failures += 1
    code, log = job.finish()
    assert (failures, code) == (PASSES, 0), log
    assert_only_the_interrupted_range_was_repeated(gate)
    assert_same_result(output, expected)


def test_unwritten_rows_read_as_missing_and_other_workers_resume(
    jobs, gate, roll, expected, tmp_path
):
    output = tmp_path / "result.zarr"
    job = jobs.start(roll, output, "--processes", "--workers", 1)
    for _ in range(PASSES - 1):
        gate.release(job.stop())
    assert job.stop()
    job.kill()

    points, whole = read_result(output)["points"], expected["points"]
    np.testing.assert_array_equal(points["leaf"][: 2 * RANGE], whole["leaf"][: 2 * RANGE])
    assert (points["leaf"][GATE_ROW:] == -1).all()
    assert points["residual"][GATE_ROW:].isnull().all()
    assert points["approximation"][GATE_ROW:].isnull().all()

    changed = run("fit", roll, output, *RESUMABLE, "--random-state", 1)
    assert changed.exit_code == 1
    assert "random_state was 0 and is now 1" in changed.stderr

    assert jobs.start(roll, output, "--workers", 3).finish()[0] == 0
    assert_only_the_interrupted_range_was_repeated(gate)
    assert_same_result(output, expected)
