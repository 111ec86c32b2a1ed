"""What dspherelets is compared with. Each runs as a process, and prints its result as JSON.

Usage: python benchmarks/peers.py PEER STORE MANIFOLD_DIM DEPTH
"""

import json
import sys

import numpy as np
import zarr


def plane_error(X: np.ndarray, label: np.ndarray, d: int) -> float:
    """Fit a PCA in each cell, and return the training MSE of the planes."""
    order = np.argsort(label.astype(np.uint16), kind="stable")
    total = 0.0
    for rows in np.split(order, np.cumsum(np.bincount(label))[:-1]):
        if len(rows):
            cell = X.take(rows, axis=0)
            cell -= cell.mean(axis=0, dtype=np.float64).astype(cell.dtype)
            total += np.linalg.eigh((cell.T @ cell).astype(np.float64))[0][:-d].sum()
    return total / len(X)


def run_faiss(X: np.ndarray, d: int, depth: int) -> float:
    """k-means with 2^depth cells, assignment, and a PCA in each cell."""
    import faiss

    kmeans = faiss.Kmeans(X.shape[1], 2**depth, niter=10)
    kmeans.train(X)
    return plane_error(X, kmeans.assign(X)[1], d)


def run_sklearn(X: np.ndarray, d: int, depth: int) -> float:
    """Bisecting k-means, largest cluster first, and a PCA in each leaf."""
    from sklearn.cluster import BisectingKMeans

    kmeans = BisectingKMeans(2**depth, bisecting_strategy="largest_cluster", random_state=0)
    return plane_error(X, kmeans.fit(X).labels_, d)


def run_vitali(X: np.ndarray, d: int, depth: int) -> None:
    """A GMRA with leaves of the same size. Its error is not computed, which is in its favour."""
    import vitali

    vitali.gmra(X.astype(np.float64), manifold_dimension=d, min_leaf_size=len(X) >> depth)


def run_kdtree(X: np.ndarray, *_: int) -> None:
    """SciPy's k-d tree, with its defaults."""
    from scipy.spatial import cKDTree

    cKDTree(X)


def run_neighbors(X: np.ndarray, *_: int) -> None:
    """That tree, and 30 neighbours of every row on all cores. No normals are made of them."""
    from scipy.spatial import cKDTree

    tree = cKDTree(X)
    for start in range(0, len(X), 2**18):
        tree.query(X[start : start + 2**18], 30, workers=-1)


PEERS = {
    "read": lambda *_: None,
    "faiss": run_faiss,
    "sklearn": run_sklearn,
    "vitali": run_vitali,
    "kdtree": run_kdtree,
    "neighbors": run_neighbors,
}

if __name__ == "__main__":
    peer, store, d, depth = sys.argv[1:]
    mse = PEERS[peer](zarr.open_array(store, mode="r")[...], int(d), int(depth))
    print(json.dumps({"mse": mse}))
