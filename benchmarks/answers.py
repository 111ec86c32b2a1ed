"""Time a model's answers, through the public names alone, so that any release can run this.

Usage: python benchmarks/answers.py WORKLOAD STORE
"""

import json
import sys
import time

import numpy as np
import zarr
from workloads import WORKLOADS

import dspherelets


def answers(name: str, store: str) -> dict:
    """Return the seconds of each method's first call, which tunes it, and its rows a second."""
    X = zarr.open_array(store, mode="r")[: 100_000 if name != "wide" else 20_000]
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
    work = WORKLOADS[name]
    rows = {"project": X, "fill": gappy, "denoise": X, "p_value": X, "geometry": X}
    found = {}
    for method, Y in rows.items():
        for size in (2000, len(X)):  # The small fit loads the kernels.
            model = dspherelets.fit(X[:size], manifold_dim=work.manifold_dim, kinds="all")
            seconds = []
            for part in (Y[:10], Y[:size], Y[:size]):
                start = time.perf_counter()
                getattr(model, method)(part)
                seconds.append(time.perf_counter() - start)
        found[method] = seconds[0], len(X) / min(seconds[1:])
    return found


if __name__ == "__main__":
    print(json.dumps(answers(*sys.argv[1:])))
