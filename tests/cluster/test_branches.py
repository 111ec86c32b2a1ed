"""Branches under SIGKILL, on threads and on worker processes."""

import os
import signal

import pytest

from tests.cluster.jobs import (
    BRANCH_STAGES,
    DEEP,
    assert_no_finished_task_was_repeated,
    assert_same_result,
)

pytestmark = pytest.mark.cluster


def test_a_driver_killed_in_each_stage_resumes_there(jobs, gate, roll, expected_deep, tmp_path):
    gate.open_for_the_trunk()
    output, stages = tmp_path / "result.zarr", []
    while visit := (job := jobs.start(roll, output, *DEEP, "--workers", 1)).stop():
        job.kill()
        stages.append(visit.fold)
    code, log = job.finish()
    assert (stages, code) == (BRANCH_STAGES, 0), log
    assert_no_finished_task_was_repeated(gate)
    assert_same_result(output, expected_deep)
    assert not (output / ".work").exists()


def test_a_worker_killed_in_each_stage_is_survived(jobs, gate, roll, expected_deep, tmp_path):
    gate.open_for_the_trunk()
    output, stages = tmp_path / "result.zarr", []
    job = jobs.start(roll, output, *DEEP, "--processes", "--workers", 2)
    while visit := job.stop():
        os.kill(visit.pid, signal.SIGKILL)
        stages.append(visit.fold)
    code, log = job.finish()
    assert (stages, code) == (BRANCH_STAGES, 0), log
    assert_no_finished_task_was_repeated(gate)
    assert_same_result(output, expected_deep)
