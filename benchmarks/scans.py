"""Normals beside nearest-neighbour PCA, and the change between two scans beside M3C2.

Usage: python benchmarks/scans.py [SECTION ...] [--meshes FOLDER] [--rows N]

`edges` needs the folder `data/meshes` of CGAL's examples, which Debian's libcgal-demo has in
usr/share/doc/libcgal-dev/data.tar.gz. `change` needs the real datasets and py4dgeo.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.surfaces import SEED, fit, row, table
from dspherelets.geometry.surfaces.surface import Surface
from tests import meshes, real_data

# The constants were chosen on fandisk, armadillo, anchor_dense, dino, bunny00 and boeing.
MESHES = ("couplingdown", "turbine", "elephant", "camel")
NOISES = (0.0, 0.0015, 0.006)  # in diagonals of the bounding box
QUERIES = 2000


def read_off(path: Path) -> np.ndarray:
    """Return the triangles of a mesh, in a box whose diagonal is 1."""
    lines = [words for line in path.read_text().splitlines() if (words := line.split())]
    vertices, faces = map(int, lines[1][:2])
    points = np.array([words[:3] for words in lines[2 : 2 + vertices]], float)
    corners = np.array([words[1:4] for words in lines[2 + vertices :][:faces]], int)
    return points[corners] / np.linalg.norm(np.ptp(points, axis=0))


def compared(name: str, X: np.ndarray, truth: np.ndarray) -> list[float]:
    """Print our error over that of the best k, from quadratic pieces and from spheres."""
    asked = np.random.default_rng(SEED).permutation(len(X))[:QUERIES]
    queries, truth, model = X[asked], truth[asked], fit(X)
    best = min(meshes.errors_of_neighbors(X, queries, truth))
    found = [model.geometry(queries, kind=kind).normal.values for kind in ("quadratic", "best")]
    ratios = [meshes.unsigned_degrees(normals, truth) / best for normals in found]
    row(name, best, *ratios, np.mean(np.sum(found[0] * truth, axis=1) < 0))
    return ratios


def edges(options: argparse.Namespace) -> None:
    """Meshes with edges and thin parts, and scans in lines."""
    table("scan", "best k, °", "ours ÷ that", "from spheres", "share on the wrong side")
    ratios = [
        compared(f"{name}, noise {noise}", *meshes.sample(triangles, options.rows, noise, SEED))
        for name in MESHES
        for triangles in [read_off(options.meshes / f"{name}.off")]
        for noise in NOISES
    ]
    row("geometric mean", "", *np.exp(np.log(ratios).mean(axis=0)), "")
    for lines in (10, 24):
        compared(f"{lines} lines", *meshes.scan_lines(lines, 0.01))


def cost(options: argparse.Namespace) -> None:
    """Processor time for a row's normal, beside a search for 30 neighbours."""
    X = meshes.sample(meshes.gem(), options.rows, 0.001)[0]
    fitted = fit(X)._fit
    leaf = fitted.trunk.tree.route(X)

    def ours() -> None:
        surface = Surface(fitted.features.scale, fitted.trunk, "quadratic", fitted.sample.observed)
        surface(X, leaf, ["normal"])

    table("work", "µs for a row")
    ours()
    for name, work in ("oriented normals", ours), ("search", lambda: KDTree(X).query(X, 30)):
        start = time.process_time()
        work()
        row(name, (time.process_time() - start) / len(X) * 1e6)


def change(_: argparse.Namespace) -> None:
    """Independent halves of the Autzen scan, with a subsidence of half a foot."""
    import py4dgeo

    def report(name: str, distance: np.ndarray, limit: np.ndarray) -> None:
        size, ratio = np.nan_to_num(np.abs(distance)), np.nan_to_num(np.abs(distance) / limit)
        flagged = np.mean(ratio[~sunk] > 1), np.mean(ratio[sunk] > 1)
        row(name, roc_auc_score(sunk, size), roc_auc_score(sunk, ratio), *flagged)

    table("method", "AUC of the distance", "over its limit", "unchanged flagged", "sunk flagged")
    for name, X in ("ground", real_data.lidar_ground()), ("with trees", real_data.lidar_scan()):
        before, after, sunk = real_data.two_scans(X, seed=SEED)
        found = fit(before).geometry(after)
        distance, std = found.signed_distance.values, found.signed_distance_std.values
        report(f"{name}, each point", distance, 2 * std)
        near = KDTree(after).query(after, 16)[1]
        pooled = np.median((distance / std)[near], axis=1)
        report(f"{name}, median of 16", pooled * std, std)
        epochs = py4dgeo.Epoch(before), py4dgeo.Epoch(after)
        for radius in (5.0, 10.0):
            distance, uncertainty = py4dgeo.M3C2(
                epochs=epochs,
                corepoints=after,
                cyl_radius=radius,
                normal_radii=[2 * radius],
                max_distance=10.0,
            ).run()
            report(f"{name}, M3C2 of radius {radius:g}", distance, uncertainty["lodetection"])


if __name__ == "__main__":
    sections = {each.__name__: each for each in (edges, cost, change)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections), help=", ".join(sections))
    parser.add_argument("--meshes", type=Path, default=Path("data/meshes"))
    parser.add_argument("--rows", type=int, default=30_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    for section in arguments.sections:
        sections[section](arguments)
