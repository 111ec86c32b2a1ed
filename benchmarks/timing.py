"""Run a command as a whole process, and measure it."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any, NamedTuple


class Run(NamedTuple):
    """A finished process. One that was stopped at its time limit has no result."""

    seconds: float
    peak_mb: float
    result: Any


def run(*arguments: Any, limit: float = 3600, python: str = sys.executable) -> Run:
    """Run Python with these arguments, and parse what it prints as JSON."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([python, *map(str, arguments)], stdout=out, stderr=log)
        timer = threading.Timer(limit, process.kill)
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = status
        timer.cancel()
        out.seek(0)
        log.seek(0)
        if status and seconds < limit:
            raise RuntimeError(f"{arguments} failed:\n{log.read()[-2000:]}")
        text = out.read()
    return Run(seconds, usage.ru_maxrss / 1000, json.loads(text) if text[:1] == "{" else None)


def fastest(*arguments: Any, repeats: int, limit: float = 3600) -> Run:
    """Return the fastest of several runs. One that takes over 45 seconds is not repeated."""
    runs = [run(*arguments, limit=limit)]
    while len(runs) < repeats and runs[0].seconds < 45:
        runs.append(run(*arguments, limit=limit))
    return min(runs, key=lambda one: one.seconds)
