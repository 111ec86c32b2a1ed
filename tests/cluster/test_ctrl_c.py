"""Ctrl-C at any moment ends a command with one line, and leaves no process behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import psutil
import pytest

from tests.cluster.jobs import RESUMABLE
from tests.cluster.processes import PATIENCE, family, is_alive, wait_for

pytestmark = pytest.mark.cluster

# Each of these meets Ctrl-C in a place that makes something else of it.
TRAPS = {
    "import": "press()",
    "wrapped": "try: press()\n        except BaseException as error: raise ImportError from error",
    "finalizer": "type('Doomed', (), {'__del__': press})(); time.sleep(10); print('went on')",
    "callback": "ctypes.CFUNCTYPE(None)(press)(); time.sleep(10); print('went on')",
}
TRAPPED = """
import ctypes, runpy, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
press = lambda *_: signal.raise_signal(signal.SIGINT)
def trap(event, arguments):
    if event == "import" and arguments[0] == "click":
        {}
sys.addaudithook(trap)
runpy.run_module("dspherelets", run_name="__main__")
"""


@pytest.mark.parametrize("trap", TRAPS)
def test_during_the_first_import(trap):
    code = TRAPPED.format(TRAPS[trap])
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "Interrupted.\n")


@pytest.mark.parametrize("moment", ["pass on threads", "pass on processes", "workers' start"])
def test_during_a_job(moment, gate, roll, tmp_path):
    options = ["--workers", "2", *(() if "threads" in moment else ["--processes"])]
    output = tmp_path / "result.zarr"
    with subprocess.Popen(
        [sys.executable, "-m", "tests.cluster.gate", "fit", roll, output, *RESUMABLE, *options],
        env=os.environ | gate.environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            children = psutil.Process(process.pid).children
            wait_for(gate.arrival if "pass" in moment else lambda: len(children()) > 1)
            started = family(process.pid)
            os.killpg(process.pid, signal.SIGINT)  # A terminal signals the whole group.
            lines = process.communicate(timeout=PATIENCE)[1].splitlines()
            wait_for(lambda: not any(is_alive(each.pid) for each in started))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (process.returncode, lines[-1]) == (1, "Interrupted."), lines
    assert all(line[:4].isdecimal() for line in lines[:-1]), lines  # The log's lines are dated.
    assert not (output / ".work/lease").exists()
