"""Jobs that meet at one output."""

import signal

import pytest
import xarray

import dspherelets
from dspherelets.store import lease
from tests.cluster.jobs import (
    PASSES,
    RESUMABLE,
    assert_only_the_interrupted_range_was_repeated,
    assert_same_result,
    read_result,
)
from tests.cluster.processes import wait_for
from tests.support import run

pytestmark = pytest.mark.cluster


def test_a_second_job_is_refused_while_the_first_lives(jobs, gate, roll, expected, tmp_path):
    output = tmp_path / "result.zarr"
    first = jobs.start(roll, output)
    assert first.stop()
    for options in ((), ("--overwrite", "--random-state", 1)):
        second = run("fit", roll, output, *RESUMABLE, *options)
        assert second.exit_code == 1
        assert f"Another job (process {first.process.pid} " in second.stderr
    gate.lift()
    assert first.finish()[0] == 0
    assert_same_result(output, expected)


def test_jobs_that_start_together_leave_one_right_result(jobs, gate, roll, expected, tmp_path):
    output = tmp_path / "result.zarr"
    racers = [jobs.start(roll, output, "--workers", 1) for _ in range(3)]
    winner = wait_for(gate.arrival).pid
    for code, log in (job.finish() for job in racers if job.process.pid != winner):
        assert code == 1
        assert "Another job" in log
    gate.lift()
    assert sorted(job.finish()[0] for job in racers) == [0, 1, 1]
    assert {visit.pid for visit in gate.visits()} == {winner}
    assert_same_result(output, expected)


def test_a_suspended_job_that_was_replaced_writes_nothing_more(
    jobs, gate, roll, expected, tmp_path, monkeypatch
):
    output = tmp_path / "result.zarr"
    suspended = jobs.start(roll, output, "--random-state", 1, "--workers", 1)
    for _ in range(PASSES - 1):
        gate.release(suspended.stop())
    assert suspended.stop()
    suspended.process.send_signal(signal.SIGSTOP)

    monkeypatch.setattr(lease, "STALE_SECONDS", 0.5)
    assert run("fit", roll, output, *RESUMABLE, "--overwrite").exit_code == 0
    gate.lift()
    suspended.process.send_signal(signal.SIGCONT)
    code, log = suspended.finish()
    assert code == 1
    assert "Another job has taken over" in log
    assert_same_result(output, expected)


def test_an_old_result_stays_loadable_until_its_replacement_is_complete(
    jobs, gate, roll, expected, tmp_path
):
    output = tmp_path / "result.zarr"
    assert run("fit", roll, output, "-d", 1, "--max-depth", 2).exit_code == 0
    old = read_result(output)
    job = jobs.start(roll, output, "--overwrite")
    for remaining in reversed(range(PASSES)):
        visit = job.stop()
        if remaining:
            gate.release(visit)
        else:
            job.kill()
        assert dspherelets.load(output).errors.sizes["level"] == 3
    xarray.testing.assert_identical(read_result(output), old)

    gate.lift()
    code, log = jobs.start(roll, output, "--overwrite").finish()
    assert code == 0, log
    assert_only_the_interrupted_range_was_repeated(gate)
    assert_same_result(output, expected)
