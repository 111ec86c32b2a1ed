"""Filled values have standard deviations that cover their errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import SphereletRegressor, datasets, fit
from dspherelets.geometry.density.filler import moved_gaps
from tests import real_data
from tests.support import run


def assert_covered(errors, std):
    misses = abs(errors[np.isfinite(errors) & (std > 0)]) / std[np.isfinite(errors) & (std > 0)]
    assert 0.92 < np.mean(misses < 2) < 0.98
    assert np.mean(misses > 4) < 0.015


@pytest.mark.parametrize("n", [1000, 10_000], ids=["folds", "holdout"])
def test_gaussian_rows_get_the_gaussians_deviation_in_their_own_units(n):
    covariance = np.array([[400.0, 18, 0], [18, 1, 1], [0, 1, 9]])
    X = np.random.default_rng(0).multivariate_normal([10, 0, -5], covariance, n)
    table = pd.DataFrame(X[:200] * [np.nan, 1, 1])
    table.iloc[0] = np.nan
    filled, std = fit(X, manifold_dim=1, standardize=True).fill(table, return_std=True)
    assert filled.index.equals(std.index)
    assert std.iloc[0].isna().all()
    assert_array_equal(std.iloc[1:, 1:], 0)
    assert_allclose(std.iloc[1:, 0], np.linalg.inv(covariance)[0, 0] ** -0.5, rtol=0.2)


@pytest.mark.parametrize("case", [real_data.clouded_surface, real_data.shallow_regions])
def test_real_shapes_of_gaps_are_covered_and_their_error_is_told(case, shared):
    X, gappy = case(5, shared)
    model = fit(gappy, manifold_dim=2, missing="fill")
    filled, std = model.fill(gappy, return_std=True)
    assert_covered(filled - X, std)
    assert np.nanmax(std) < np.nanmax(X) - np.nanmin(X)
    error = np.sqrt(np.nanmean((filled - X)[std > 0] ** 2))
    assert 1 / 1.5 < model.attrs["model"]["fill_error"] / error < 1.5


@pytest.mark.parametrize(
    ("case", "targets"),
    [(real_data.clouded_surface, [0]), (real_data.shallow_regions, np.r_[10:19])],
)
def test_the_regressor_covers_whole_regions(case, targets, shared):
    whole, gappy = case(5, shared)
    X, y = np.delete(whole, targets, axis=1), whole[:, targets]
    sea, clear = np.isfinite(whole).all(axis=1), np.isfinite(gappy[:, targets[0]])
    regressor = SphereletRegressor().fit(X[sea & clear], y[sea & clear])
    mean, std = regressor.predict(X[sea & ~clear], return_std=True)
    assert_covered(mean - y[sea & ~clear], std)


def test_moved_gaps_keep_their_shapes_in_any_order_of_rows():
    gaps, position = np.zeros((1200, 2), bool), np.random.default_rng(0).permutation(1200)
    gaps[570:600, 1] = True
    moved = moved_gaps(gaps[position], position)
    assert not moved[:, 0].any()
    assert_array_equal(np.sort(position[moved[:, 1]]), np.arange(570, 600) - 458)


def test_the_command_writes_them_and_prints_the_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = datasets.torus(3000, noise=0.02)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    np.save("gappy.npy", gappy)
    asked = "--missing", "fill", "--outputs", "filled_std"
    done = run("fit", "gappy.npy", "fit.zarr", "-d", 2, *asked)
    model = dspherelets.load("fit.zarr")
    assert f"{model.attrs['model']['fill_error']:.3g}" in done.stdout
    assert_allclose(model.points.filled_std, model.fill(gappy, return_std=True)[1])
