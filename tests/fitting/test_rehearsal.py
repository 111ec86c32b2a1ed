"""A second process compiles what a first fit needs later, and ends with it."""

import subprocess
import sys

import dask
import psutil
import pytest

import dspherelets
from dspherelets.fitting import rehearsal

COMPARE = """
import gc, sys
import numpy as np
import dspherelets
from dspherelets.fitting import rehearsal
from dspherelets.geometry.kernels.jit import Kernel

def compiled():
    kernels = [one for one in gc.get_objects() if isinstance(one, Kernel)]
    return {(one.function, kinds) for one in kernels for kinds in one.entry.signatures}

store, p, rank = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
X = np.pad(dspherelets.datasets.swiss_roll(2000, noise=0.01), [(0, 0), (0, p - 3)])
dspherelets.fit(X.astype("f4"), store, manifold_dim=2)
before = compiled()
rehearsal.rehearse("float32", p, 2, rank, outputs=p > 3)
print(len(before) > 10, [function.__name__ for function, _ in compiled() - before])
"""


@pytest.mark.parametrize(("p", "rank"), [(3, 0), (32, 0), (600, 19)])
def test_it_compiles_nothing_that_the_fit_does_not_use(tmp_path, p, rank):
    command = [sys.executable, "-c", COMPARE, tmp_path / "result.zarr", str(p), str(rank)]
    assert subprocess.check_output(command, text=True).strip() == "True []"


@pytest.mark.parametrize(
    ("is_first", "keywords", "count"),
    [(True, {}, 1), (False, {}, 0), (True, {"memory_limit": "2GB"}, 0)],
)
def test_it_runs_only_when_needed_and_ends_with_the_fit(monkeypatch, is_first, keywords, count):
    started, popen = [], subprocess.Popen

    def start(command, **options):
        started.append(popen(command, **options))
        return started[-1]

    monkeypatch.setattr(rehearsal, "awaits_compiling", lambda _: is_first)
    monkeypatch.setattr(rehearsal, "free_memory", lambda: 2**40)
    monkeypatch.setattr(subprocess, "Popen", start)
    with dask.config.set(num_workers=2):
        dspherelets.fit(dspherelets.datasets.sphere(500), manifold_dim=2, **keywords)
    monkeypatch.undo()
    helpers = [one for one in started if rehearsal.__name__ in one.args]
    assert len(helpers) == count
    for helper in helpers:
        assert not psutil.pid_exists(helper.pid)
        assert subprocess.call(helper.args) == 0
