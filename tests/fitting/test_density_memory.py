"""Jobs that need the distribution stay within the memory that their dry runs name."""

import json
import subprocess
import sys

import numpy as np

from dspherelets import datasets, fit
from tests.support import run

# A process inherits its parent's peak, so a small one starts the job and reports.
REPORT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peak_over_estimate(command):
    plan = json.loads(run(*command.split(), "--dry-run", "--json").stdout)
    job = [sys.executable, "-c", REPORT, sys.executable, "-m", "dspherelets", *command.split()]
    peak = int(subprocess.check_output(job).split()[-1]) * (1 if sys.platform == "darwin" else 1024)
    return peak / max(plan["worker_memory"], plan["driver_memory"])


def test_a_projection_with_p_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = np.tanh(rng.uniform(-2, 2, (40_000, 2)) @ rng.normal(size=(2, 96)) / 2)
    X += rng.normal(0, 0.02, X.shape)
    model = fit(X, "model.zarr", manifold_dim=2, max_depth=12, min_samples_leaf=5, points=False)
    model.p_value(X[:5])  # The estimate leaves out the compiler.
    np.save("new.npy", X[:200])
    assert peak_over_estimate("project model.zarr new.npy out.zarr --outputs p_value") <= 1


def test_a_fit_that_fills_gaps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = np.tanh(datasets.torus(60_000) @ rng.normal(size=(3, 32)) / 2)
    X = np.where(rng.random(X.shape) < 0.1, np.nan, X + rng.normal(0, 0.02, X.shape))
    fit(X[:1000], manifold_dim=2, missing="fill")  # The estimate leaves out the compiler.
    np.save("gappy.npy", X)
    command = "fit gappy.npy out.zarr -d 2 --missing fill --max-depth 8 --no-points"
    assert peak_over_estimate(f"{command} --memory-limit 500MB") <= 1
