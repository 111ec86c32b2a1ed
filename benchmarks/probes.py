"""Measurements that need to be inside a process. Each prints JSON.

Usage: python benchmarks/probes.py PROBE ARGUMENT...
"""

import json
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import zarr
from threadpoolctl import threadpool_limits

import dspherelets
from dspherelets.engine import tasks
from dspherelets.engine.job import RunOptions
from dspherelets.engine.scan import Scan
from dspherelets.fitting.fitting import plan_fit
from dspherelets.fitting.settings import Settings
from dspherelets.sources import Selection
from dspherelets.store.checkpoints import Checkpoints


def bare_write(result: str) -> dict:
    """Time Zarr alone writing a result's per-row outputs again, with its default codec."""
    seconds = 0.0
    for name, array in zarr.open_group(f"{result}/points", mode="r").arrays():
        for part in range(array.shape[0]) if name == "coordinates" else [...]:
            values = array[part]
            with tempfile.TemporaryDirectory(dir=Path(result).parent) as scratch:
                start = time.perf_counter()
                zarr.create_array(scratch, data=values, chunks=array.chunks[-values.ndim :])
                seconds += time.perf_counter() - start
    return {"seconds": seconds}


def projection(store: str) -> dict:
    """Time `Model.project` on one thread."""
    X = zarr.open_array(store, mode="r")[:5_000_000]
    with dspherelets.start_cluster(workers=1):
        model = dspherelets.fit(X, manifold_dim=2, max_depth=10)
        model.project(X[:1000])
        start = time.perf_counter()
        model.project(X, level=10)
    return {"rows_per_second": len(X) / (time.perf_counter() - start)}


def workers(store: str, count: str, kind: str) -> dict:
    """Time a fit on workers that have started and loaded their kernels."""
    options = {"manifold_dim": 2, "max_depth": 10}
    with dspherelets.start_cluster(workers=int(count), processes=kind == "processes"):
        dspherelets.fit(zarr.open_array(store, mode="r")[:200_000], **options)
        start = time.perf_counter()
        dspherelets.fit(store, **options)
        return {"seconds": time.perf_counter() - start}


def busy(count: str) -> dict:
    """Time the same matrix products, which need no memory traffic, shared by some threads."""
    matrix = np.ones((96, 96))

    def work(_: int) -> None:
        for _ in range(2000):
            np.matmul(np.broadcast_to(matrix, (10, 96, 96)), matrix)

    with threadpool_limits(1), ThreadPoolExecutor(int(count)) as pool:
        start = time.perf_counter()
        list(pool.map(work, range(4)))
    return {"seconds": time.perf_counter() - start}


def sketch(store: str, d: str, depth: str) -> dict:
    """Compare the sketched planes' training MSE with the exact one in the same cells."""
    X = zarr.open_array(store, mode="r")[...]
    model = dspherelets.fit(X, manifold_dim=int(d), max_depth=int(depth), holdout=0)
    node, exact = model.assign(X, level=int(depth)), 0.0
    for cell in np.unique(node):
        rows = X[node == cell].astype(float)
        rows -= rows.mean(axis=0)
        gram = rows.T @ rows if len(rows) > X.shape[1] else rows @ rows.T
        exact += np.linalg.eigvalsh(gram)[: -int(d)].sum() / len(X)
    return {"ratio": model.errors.train_mse[-1].sel(kind="pca").item() / exact}


def larger_than_memory(store: str, output: str, limit: str) -> dict:
    """Fit on two limited worker processes, and watch each process's memory."""
    peaks, done = {}, threading.Event()

    def watch(processes: dict) -> None:
        while not done.wait(0.02):
            for name, process in processes.items():
                peaks[name] = max(peaks.get(name, 0), process.memory_info().rss)

    with dspherelets.start_cluster(workers=2, processes=True, memory_limit=int(limit)) as client:
        pids = client.run(lambda: psutil.Process().pid) | {"driver": None}
        watcher = threading.Thread(target=watch, args=[{n: psutil.Process(pids[n]) for n in pids}])
        watcher.start()
        settings = {"manifold_dim": 2, "max_depth": 10, "points": False}
        plan = plan_fit(
            store, output, Settings(**settings), Selection(), RunOptions()
        ).job.outline()
        try:
            dspherelets.fit(store, output, overwrite=True, **settings)
        finally:
            done.set()
            watcher.join()
    return plan | {"driver_peak": peaks.pop("driver"), "worker_peak": max(peaks.values())}


def planning() -> dict:
    """Plan 10^10 × 32 rows from metadata, and build every graph of every pass."""
    with tempfile.TemporaryDirectory() as scratch:
        zarr.create_array(f"{scratch}/in", shape=(10**10, 32), chunks=(2**18, 32), dtype="f4")
        job = plan_fit(
            f"{scratch}/in", f"{scratch}/out", Settings(2), Selection(), RunOptions()
        ).job
        scan = Scan(job.source, job.plan, Checkpoints())
        graphs = (
            scan.graph(tasks.opaque(None), part) for _ in job.passes for part in scan.ranges(0)
        )
        sizes = [len(graph.total.dask) for graph in graphs]
    return {"blocks": len(job.plan.grid), "graphs": len(sizes), "largest": max(sizes)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
