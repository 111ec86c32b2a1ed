"""One small fit, run through the command line in processes that a test can disturb."""

import os
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import xarray

from tests.cluster.processes import PATIENCE, end, family, wait_for

PASSES = 5
BLOCK, RANGE, ROWS = 4096, 8192, 32768
# The gate is in the third of the four ranges between checkpoints.
GATE_ROW = 2 * RANGE + BLOCK
SETTINGS = ("-d", "2", "--max-depth", "4")
RESUMABLE = (*SETTINGS, "--checkpoint-rows", str(RANGE))
DEEP = ("--max-depth", "7")
BRANCH_STAGES = ["_Grouping", "Grower", "_Answering", "_Placing"]


class Job:
    """A running `dspherelets fit`."""

    def __init__(self, gate, arguments):
        self.gate = gate
        self.log = gate.folder / f"{len(list(gate.folder.glob('*.log')))}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.cluster.gate", "fit", *map(str, arguments)],
                env=os.environ | gate.environment,
                stdout=log,
                stderr=log,
            )

    def stop(self):
        """Return the job's next visit to the gate, or None if it ends first."""
        found = wait_for(lambda: self.gate.arrival() or self.process.poll() is not None)
        return None if found is True else found

    def finish(self):
        """Return the exit code and all that the job printed."""
        return self.process.wait(timeout=PATIENCE), self.log.read_text()

    def kill(self):
        """Send SIGKILL to the driver and to its workers, as a queue does at the walltime."""
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                end(family(self.process.pid))
        self.process.wait()


class Jobs(ExitStack):
    def __init__(self, gate):
        super().__init__()
        self.gate = gate

    def start(self, source, output, *options):
        job = Job(self.gate, [source, output, *RESUMABLE, *options])
        self.callback(job.kill)
        return job


def read_result(store):
    """Read a whole result with xarray alone."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .work")  # an unfinished job's checkpoints
        return xarray.open_datatree(store, engine="zarr", consolidated=False).load()


def assert_same_result(store, expected):
    result = read_result(store)
    assert result.attrs["status"] == "complete"
    assert set(result.children) == set(expected.children) >= {"errors", "nodes", "points"}
    for name, group in expected.children.items():
        xarray.testing.assert_allclose(result[name].dataset, group.dataset, rtol=1e-6, atol=1e-7)


def assert_only_the_interrupted_range_was_repeated(gate):
    """Every pass went over every block, and more than once only between two checkpoints."""
    times = Counter((visit.fold, visit.start) for visit in gate.visits())
    assert len(times) == PASSES * ROWS // BLOCK
    repeated = {start // RANGE for (_, start), count in times.items() if count > 1}
    assert repeated <= {GATE_ROW // RANGE}


def assert_no_finished_task_was_repeated(gate):
    """Of the tasks that follow the grouping, only the one that was stopped ran twice."""
    times = Counter(visit[:2] for visit in gate.visits() if visit.fold in BRANCH_STAGES[1:])
    assert {fold for fold, _ in times} == set(BRANCH_STAGES[1:])
    assert {start for (_, start), count in times.items() if count > 1} <= {GATE_ROW}
