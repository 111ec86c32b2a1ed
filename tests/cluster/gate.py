"""Stop a job at the same row of each pass, so that a test can harm it at a known moment.

Run as a module, this is the command line with the gate in place. Dask workers preload it.
The first process to reach the row in a pass waits there, until it is released or killed.
"""

import functools
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from dspherelets.engine import grouping, tasks
from dspherelets.fitting.branches.growing import Grower
from dspherelets.fitting.passes import SumsPass
from tests.deep import small_branches

#: Fits to a depth of more than 4 then have a few branches.
BRANCH_ROWS = 12_000


class Visit(NamedTuple):
    """A block that a process began to work on."""

    fold: str
    start: int
    stop: int
    pid: int


class Gate:
    """The files through which a job and a test see each other."""

    def __init__(self, folder, row):
        self.folder, self.row = Path(folder), row
        self._seen = set()

    @property
    def environment(self):
        return {
            "GATE_FOLDER": str(self.folder),
            "GATE_ROW": str(self.row),
            "DASK_DISTRIBUTED__WORKER__PRELOAD": "['tests.cluster.gate']",
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }

    def visits(self):
        log = self.folder / "visits"
        lines = map(str.split, log.read_text().splitlines() if log.exists() else [])
        return [Visit(fold, *map(int, numbers)) for fold, *numbers in lines]

    def arrival(self):
        """Return the visit that has newly stopped at the gate, if there is one."""
        for link in set(self.folder.glob("*.waiting")) - self._seen:
            self._seen.add(link)
            fold, *numbers = str(link.readlink()).split()
            return Visit(fold, *map(int, numbers))
        return None

    def release(self, visit):
        (self.folder / f"{visit.fold}.released").touch()

    def reset(self):
        """Forget the jobs so far."""
        self._seen.clear()
        for file in self.folder.iterdir():
            file.unlink()

    def lift(self):
        """Stop nobody from now on."""
        (self.folder / "lifted").touch()

    def open_for_the_trunk(self):
        """Let jobs through the passes that come before the branches."""
        for fold in ("_Surveying", "MomentSumming", "FamilySumming", "ErrorSumming"):
            (self.folder / f"{fold}.waiting").symlink_to("passed")
            self._seen.add(self.folder / f"{fold}.waiting")

    def enter(self, visit):
        line = " ".join(map(str, visit))
        with (self.folder / "visits").open("a") as log:
            log.write(f"{line}\n")
        if not visit.start <= self.row < visit.stop:
            return
        try:
            # Making a link both decides who is first and publishes the visit, in one step.
            (self.folder / f"{visit.fold}.waiting").symlink_to(line)
        except FileExistsError:
            return
        while not any(
            (self.folder / name).exists() for name in (f"{visit.fold}.released", "lifted")
        ):
            time.sleep(0.02)


def dask_setup(worker=None):
    gate, original = Gate(os.environ["GATE_FOLDER"], int(os.environ["GATE_ROW"])), tasks.fold_batch

    def watched(fold, batch):
        # Several passes share one class of fold, and differ in the sums that it takes.
        name = type(fold.parts[0][1] if isinstance(fold, SumsPass) else fold).__name__
        for rows in batch:
            gate.enter(Visit(name, rows.box[0].start, rows.box[0].stop, os.getpid()))
            yield rows

    @functools.wraps(original)
    def fold_batch(fold, batch, *others):
        return original(fold, watched(fold, batch), *others)

    tasks.fold_batch = fold_batch

    def watch(cls, method, number_of):
        work = getattr(cls, method)

        def watched(self, first, *others):
            # Such a task has no rows in order. It counts as one row, so that the third is stopped.
            row = gate.row - 2 + number_of(first)
            gate.enter(Visit(cls.__name__, row, row + 1, os.getpid()))
            return work(self, first, *others)

        setattr(cls, method, watched)

    watch(Grower, "__call__", int)
    watch(grouping._Answering, "_answer", int)
    watch(grouping._Placing, "_place", lambda share: share.key)


if __name__ == "__main__":
    from dspherelets.cli.entry import run

    dask_setup()
    # A deep fit names its depth after that of the usual settings.
    with small_branches(BRANCH_ROWS) if sys.argv.count("--max-depth") > 1 else nullcontext():
        run()
