"""Quadratic pieces beside spheres, and `Model.geometry` beside Open3D's normals.

Usage: python benchmarks/surfaces.py [SECTION ...] [--open3d PYTHON] [--scale SHARE]

The sections `normals` and `cost` are timed, so run them on an idle machine. They are the default.
`rates`, `curvatures` and `real` measure only accuracy, and `real` needs the real datasets.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import dspherelets
from benchmarks import timing, workloads
from dspherelets import datasets
from tests import known_surfaces, real_data

SEED = 9000  # The rules' constants were chosen on other seeds.
SHAPES = ("torus", "cylinder", "ellipsoid", "saddle")
ROWS, NOISE = 200_000, 0.01
KINDS = ["best", "quadratic"]
# Open3D may live in an environment of its own.
OPEN3D = """
import json, sys, time, numpy as np, open3d
path, k, oriented = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.load(path)))
start = time.perf_counter()
cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(k))
if oriented:
    cloud.orient_normals_consistent_tangent_plane(15)
print(json.dumps(time.perf_counter() - start))
np.save(path, np.asarray(cloud.normals))
"""


def row(*cells: Any) -> None:
    """Print one line of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def table(*headings: str) -> None:
    """Start a Markdown table."""
    print()
    row(*headings)
    row(*["---"] * len(headings))


def fit(X: Any, manifold_dim: int = 2) -> dspherelets.Model:
    return dspherelets.fit(X, manifold_dim=manifold_dim, kinds="all", random_state=SEED)


def sample(name: str, noise: float, options: argparse.Namespace) -> np.ndarray:
    return getattr(datasets, name)(round(ROWS * options.scale), noise=noise, random_state=SEED)


def at_equal_parameters(model: dspherelets.Model, level: int) -> float:
    """Return best ÷ quadratic test MSE at the parameters of a level's spheres, by interpolation."""
    errors = np.log(model.errors[["parameters", "test_mse"]])
    spheres, patches = errors.sel(kind="best", level=level), errors.sel(kind="quadratic")
    theirs = np.interp(spheres.parameters, patches.parameters, patches.test_mse)
    return float(np.exp(spheres.test_mse - theirs))


def rates(options: argparse.Namespace) -> None:
    """Clean shapes, at 1,024 pieces."""
    table("shape", "best ÷ quadratic", "at equal parameters", "slope of best", "of quadratic")
    for name in ("torus", "saddle", "flat_torus"):
        model = fit(sample(name, 0, options))
        level = min(10, model.depth)
        best, quadratic = model.errors.test_mse.sel(level=level, kind=KINDS).values
        slopes = (model.slope(levels=range(level - 4, level + 1), kind=kind) for kind in KINDS)
        row(name, round(best / quadratic), round(at_equal_parameters(model, level)), *slopes)


def real(_: argparse.Namespace) -> None:
    """Best ÷ quadratic, each at its own recommended level. Above 1 the quadratics win."""
    inputs = {
        "LiDAR ground": (real_data.lidar_ground(), 2, 0.3),
        "LiDAR with trees": (real_data.lidar_scan(), 2, 0.3),
        "dragon": (real_data.dragon(), 2, 0.0005),
        "ocean profiles": (real_data.ocean_profiles(), 3, 0.3),
        "Fashion-MNIST": (real_data.fashion_mnist("t10k")[0], 8, 0.1),
    }
    table("data", "d", "test MSE", "at equal parameters", "added noise", "MSE from clean rows")
    for name, (X, d, noise) in inputs.items():
        model, noisy = fit(X, d), real_data.with_noise(X, noise)
        levels, blurred = model.attrs["model"]["recommended_levels"], fit(noisy, d)
        best, quadratic = (model.errors.test_mse.sel(kind=k, level=levels[k]).item() for k in KINDS)
        far, near = (np.sum((blurred.project(noisy, kind=k) - X) ** 2) for k in KINDS)
        row(
            name, d, best / quadratic, at_equal_parameters(model, levels["best"]), noise, far / near
        )


def curvatures(options: argparse.Namespace) -> None:
    """`Model.geometry` against the formulas."""
    table("shape", "noise", "normals' error, °", "flipped", "median error of K", "spheres, °")
    for name in SHAPES:
        normal, principal = getattr(known_surfaces, name)(sample(name, 0, options))
        for noise in (0.0, NOISE):
            model = fit(X := sample(name, noise, options))
            found, rough = model.geometry(X), model.geometry(X, kind="best")
            row(
                name,
                noise,
                known_surfaces.degrees(found.normal.values, normal),
                np.sum(np.sum(found.normal.values * normal, axis=1) < 0),
                known_surfaces.gauss_error(found.principal_curvatures.values, principal),
                known_surfaces.degrees(rough.normal.values, normal),
            )


def open3d_normals(python: str, X: np.ndarray, k: int, oriented: bool) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "rows.npy"), X)
        command = [python, "-c", OPEN3D, path, str(k), str(oriented)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return json.loads(printed.splitlines()[-1]), np.load(path)


def normals(options: argparse.Namespace) -> None:
    """Noisy shapes, start-up aside. Open3D's normals are each given the true side for free."""
    table("shape", "program", "seconds", "÷ ours", "error, °")
    warm = sample("torus", NOISE, options)[:5000]
    fit(warm).geometry(warm)
    for name in SHAPES[:3]:
        truth = getattr(known_surfaces, name)(sample(name, 0, options))[0]
        X, start = sample(name, NOISE, options), time.perf_counter()
        found = fit(X).geometry(X).normal.values
        ours = time.perf_counter() - start
        row(name, "fit and geometry", ours, 1, known_surfaces.degrees(found, truth))
        settings = [(30, False), (100, False), (300, False), (1000, False)]
        for k, oriented in [*settings, (100, True)] if name == "torus" else settings[:3]:
            seconds, found = open3d_normals(options.open3d, X, k, oriented)
            found *= np.where(np.sum(found * truth, axis=1, keepdims=True) < 0, -1, 1)
            program = f"Open3D, {k} neighbours" + ", oriented" * oriented
            row(name, program, seconds, seconds / ours, known_surfaces.degrees(found, truth))


def cost(options: argparse.Namespace) -> None:
    """What `--kinds all` adds to a whole process."""
    table("workload", "rows", "seconds", "with quadratics", "ratio")
    for name in ("narrow", "medium"):
        work = workloads.WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            source, rows = Path(folder, "rows.zarr"), round(work.rows * options.scale)
            workloads.write(work, rows, source)
            command = ["-m", "dspherelets", "fit", source, Path(folder, "result.zarr"), "-d", 2]
            command += ["--max-depth", work.depth, "--no-points", "--overwrite", "--json"]
            plain, both = (
                timing.fastest(*command, *flags, repeats=2).seconds
                for flags in ([], ["--kinds", "all"])
            )
        row(name, f"{rows:,}", plain, both, both / plain)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (normals, cost, rates, curvatures, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", default=["normals", "cost"], help=", ".join(sections)
    )
    parser.add_argument("--open3d", default=sys.executable, help="a Python that has Open3D")
    parser.add_argument("--scale", type=float, default=1, help="the share of the usual rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    for section in arguments.sections:
        sections[section](arguments)
