"""The numbers that the spherelets authors' R code gives, and real data."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dspherelets
from tests.support import run, run_process


@pytest.fixture(params=["iris", "eustockmarkets", "seals"])
def case(request, shared):
    expected = json.loads((shared / "data/authors_results.json").read_text())[request.param]
    table = pd.read_csv(shared / f"data/{request.param}.csv")[expected["columns"]]
    return ((table - table.mean()) / table.std()).to_numpy(), expected


def test_one_sphere(case):
    X, expected = case
    model = dspherelets.fit(X, manifold_dim=expected["manifold_dim"], max_depth=0, holdout=0)
    root, whole = model.nodes.sel(node=0), expected["whole"]
    assert_allclose(root.center.sel(kind="spca"), whole["center"], rtol=1e-8)
    assert_allclose(root.radius.sel(kind="spca"), whole["radius"], rtol=1e-8)
    for kind in ("spca", "pca"):
        mse = model.errors.train_mse.sel(level=0, kind=kind)
        assert_allclose(mse, whole[f"{kind}_mse"], rtol=1e-8)


def test_pieces_and_test_error_by_level(case):
    X, expected = case
    levels, test = expected["by_level"], X[1::2]
    model = dspherelets.fit(
        X[::2],
        manifold_dim=expected["manifold_dim"],
        max_depth=len(levels["pieces"]) - 1,
        split="pca",
        min_samples_leaf=6,
        holdout=0,
    )
    assert model.errors.pieces.values.tolist() == levels["pieces"]
    for kind in ("spca", "pca"):
        projected = [model.project(test, level=j, kind=kind) for j in range(model.depth + 1)]
        mse = np.sum((np.array(projected) - test) ** 2, axis=2).mean(axis=1)
        assert_allclose(mse, levels[f"{kind}_test_mse"], rtol=1e-8)


def fit_on_threads_and_processes(source, *options):
    outputs = [source.with_name(f"{name}.zarr") for name in ("threads", "processes")]
    assert run("fit", source, outputs[0], *options).exit_code == 0
    finished = run_process("fit", source, outputs[1], *options, "--workers", 2, "--processes")
    assert finished.returncode == 0, finished.stderr
    threads, processes = map(dspherelets.load, outputs)
    xr.testing.assert_allclose(threads.errors, processes.errors, rtol=1e-9, atol=0)
    xr.testing.assert_equal(threads.points.leaf, processes.points.leaf)
    return threads


@pytest.mark.cluster
def test_spheres_halve_the_error_on_the_dragon(shared, tmp_path):
    scans = np.load(shared / "data/dragon_scans.npy")
    zarr.create_array(tmp_path / "dragon.zarr", data=scans, chunks=(50_000, 3))
    model = fit_on_threads_and_processes(tmp_path / "dragon.zarr", "-d", 2, "--max-depth", 10)
    mse = model.errors.test_mse.sel(level=10)
    assert mse.sel(kind="best") <= 0.55 * mse.sel(kind="pca")


@pytest.mark.cluster
def test_complete_ocean_profiles(shared, tmp_path):
    ocean = xr.open_dataset(shared / "data/ocean_atlas_subset.nc", decode_times=False)
    profiles = np.moveaxis(ocean.TEMP.values, 1, -1).reshape(-1, 19)
    profiles = profiles[np.isfinite(profiles).all(axis=1)]
    zarr.create_array(tmp_path / "ocean.zarr", data=profiles, chunks=(20_000, 19))
    model = fit_on_threads_and_processes(tmp_path / "ocean.zarr", "-d", 2, "--max-depth", 8)
    assert model.nodes.rows[0] == 108_972
    stored = np.sum((model.points.approximation.values - profiles) ** 2, axis=1)
    assert_allclose(model.points.residual.values**2, stored, rtol=1e-3, atol=1e-6)
