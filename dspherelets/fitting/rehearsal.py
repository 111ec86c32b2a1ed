"""The first fit after an installation waits for the compiler, which uses one processor.

So a second process tries the fit's last steps on a few made-up rows, while the fit compiles
its first, and leaves their compiled code in the cache. The fit does not depend on it.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from dspherelets import defaults
from dspherelets.engine.job import Job
from dspherelets.engine.machine import free_memory
from dspherelets.fitting.in_memory import fit_blocks
from dspherelets.fitting.node_values import nodes_of
from dspherelets.fitting.sizing import Trial, most_leaves
from dspherelets.fitting.stages import Start, sums_passes
from dspherelets.geometry.cells.frames import Cells, Frames
from dspherelets.geometry.cells.moments import Anchors, sketch_rank
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.density.samples import serial
from dspherelets.geometry.kernels.groups import group_rows
from dspherelets.geometry.kernels.jit import awaits_compiling
from dspherelets.geometry.pieces.family import GroupedRows
from dspherelets.geometry.pieces.sphere_family import Spheres
from dspherelets.geometry.pieces.sphere_rows import add_errors
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.routing import Tree

_SPARE_BYTES = 2**30
_ROWS = 16


@contextmanager
def rehearsing(job: Job, trial: Trial) -> Iterator[None]:
    """Run the second process meanwhile, if it is needed and the machine has room for it."""
    plan, p, d = job.plan, trial.n_features, trial.manifold_dim
    is_local = plan.workers.threads > 1 and not plan.workers.separate
    with ExitStack() as stack:
        if (
            awaits_compiling(add_errors.__module__)
            and is_local
            and job.options.memory_limit is None
            and free_memory() > plan.worker_bytes + _SPARE_BYTES
        ):
            dtype = "float64" if trial.scaled else job.source.dtype.name
            shape = p, d, sketch_rank(p, d, most_leaves(trial)), len(job.columns)
            command = [sys.executable, "-Pm", __name__, dtype, *map(str, shape)]
            with suppress(OSError):
                nowhere = subprocess.DEVNULL
                helper = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield


def rehearse(dtype: str, p: int, d: int, rank: int, outputs: int) -> None:
    """Fit spheres to a tree of one cell, and make their outputs if there are any."""
    X = read_only(np.random.default_rng(0).normal(size=(_ROWS, p)).astype(dtype))
    family, leaf, tree = Spheres(), np.zeros(_ROWS, np.int64), Tree.of_one_cell(p)
    rows = GroupedRows(X, read_only(np.empty(0)), group_rows(leaf, leaf.astype(np.int8)))
    frames, ones = Frames(tree.parent, np.zeros((1, p)), np.eye(d + 1, p)[None]), np.ones(1)
    cells = Cells(frames, np.array([[_ROWS, 0]]), ones, ones, np.ones((1, p)), np.empty((1, 0, p)))
    sums = np.eye(family.sums_shape(d, p)[0])[None]
    if "curvature" in sums_passes([family], p, d):
        family.add(sums, rows, cells)
    candidates = family.solve(sums, cells, serial)
    family.measure(errors := family.no_errors(1, 1), rows, cells, candidates)
    family.settle(candidates, errors, cells)
    if outputs:
        pieces = family.of_kind(frames, candidates, 0)
        family.encode_levels(frames, pieces.arrays, X, leaf, np.empty((1, _ROWS, d), np.float32))
        pieces.project(X, leaf, dtype)

    start = Start(tree, Anchors(leaf[:1], frames.mean, np.eye(rank, p)[None]), d)
    judge(nodes_of(fit_blocks(start, lambda: [rows], [family], 1, serial)), defaults.KIND, 0, 1)


if __name__ == "__main__":
    rehearse(sys.argv[1], *map(int, sys.argv[2:]))
