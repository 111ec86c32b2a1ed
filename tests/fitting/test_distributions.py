"""What a fitted model says of rows through its cells' distributions, and the outputs of that."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.impute import KNNImputer

import dspherelets
from dspherelets import SettingError, datasets, fit
from tests import real_data
from tests.support import run

COVARIANCE = np.array([[4.0, 1.8, 0.0], [1.8, 1.0, 1.0], [0.0, 1.0, 9.0]])
GAUSSIAN = multivariate_normal([10.0, 0.0, -5.0], COVARIANCE)
METHODS = {"filled": "fill", "denoised": "denoise", "log_density": "score_samples"}
METHODS["p_value"] = "p_value"


def hide(X, share=0.3):
    return np.where(np.random.default_rng(7).random(X.shape) < share, np.nan, X)


def mse(a, b):
    return np.nanmean((a - b) ** 2)


def wide(n, seed):
    """Return clean and noisy rows of a ring in 600 dimensions, whose cells are sketched."""
    frame = np.linalg.qr(np.random.default_rng(0).normal(size=(600, 2))).Q
    clean = datasets.circle(n, random_state=seed) @ frame.T
    return clean, real_data.with_noise(clean, 0.01, seed)


@pytest.mark.parametrize("standardize", [False, True])
def test_gaussian_rows_get_the_gaussians_answers_in_their_own_units(standardize):
    model = fit(GAUSSIAN.rvs(10_000, 0), manifold_dim=1, standardize=standardize)
    X = GAUSSIAN.rvs(500, 1)
    assert np.abs(model.score_samples(X) - GAUSSIAN.logpdf(X)).mean() < 0.06

    gappy, seen = X * [np.nan, 1, 1], multivariate_normal(GAUSSIAN.mean[1:], COVARIANCE[1:, 1:])
    assert np.abs(model.score_samples(gappy) - seen.logpdf(X[:, 1:])).mean() < 0.06
    filled = model.fill(gappy)
    expected = 10 + (X[:, 1:] - seen.mean) @ np.linalg.solve(seen.cov, COVARIANCE[1:, 0])
    assert np.abs(filled[:, 0] - expected).mean() < 0.05
    assert_array_equal(filled[:, 1:], X[:, 1:])

    drawn = model.draw(50_000)
    assert_allclose(drawn.mean(axis=0), GAUSSIAN.mean, atol=0.1)
    assert_allclose(np.cov(drawn.T), COVARIANCE, rtol=0.05, atol=0.15)
    assert_array_equal(model.draw(5, random_state=3), model.draw(5, random_state=3))


def test_p_values_are_uniform_and_find_rows_on_a_pieces_extension():
    X = datasets.circle(40_000, noise=0.02)
    fresh, arc = np.split(X[X[:, 0] > 0], [5000])
    model = fit(arc, manifold_dim=1, holdout=0.3)
    for rows in (fresh, fresh * [1, np.nan]):
        p = model.p_value(rows)
        assert 0.005 < np.mean(p < 0.01) < 0.02
        assert np.mean(p < 0.5) == pytest.approx(0.5, abs=0.03)
    beyond = X[X[:, 0] < -0.3][:200]
    assert np.median(model.residual(beyond)) < 0.05
    assert model.p_value(beyond).max() < 0.01


def test_wide_rows_are_filled_denoised_and_ranked():
    model = fit(wide(1500, 0)[1], manifold_dim=1, max_depth=3)
    clean, X = wide(100, 1)
    gaps = np.isnan(gappy := hide(X))
    assert mse(model.fill(gappy)[gaps], clean[gaps]) < 0.2 * 0.01**2
    assert mse(model.denoise(X), clean) < 0.1 * 0.01**2
    assert np.mean(model.p_value(X) < 0.05) < 0.15
    assert model.p_value(real_data.with_noise(X, 0.01, 2)).max() < 0.01


@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize("case", ["constant", "collinear", "repeated", "few"])
def test_singular_cells_give_sensible_answers(case, missing):
    t = np.random.default_rng(0).uniform(-1, 1, 12 if case == "few" else 600)
    t = t.round(1) if case == "repeated" else t
    X = np.column_stack([t, 2 * t + 1, np.full_like(t, 7.0) if case == "constant" else -t])
    gappy = X.copy()
    gappy[::4, 1] = gappy[1::8, 2] = np.nan
    model = fit(gappy, manifold_dim=1, missing=missing)
    assert_allclose(model.fill(gappy), X, atol=0.1 if case == "few" else 0.01)
    assert_allclose(model.denoise(X), X, atol=0.1 if case == "few" else 0.01)
    assert model.score_samples(X).min() > model.score_samples(X + np.array([0, 1, 1])).max()
    assert np.isfinite(model.draw(10)).all()


def test_answers_keep_the_container_and_survive_a_store_and_a_pickle(tmp_path):
    X = hide(datasets.torus(2000, noise=0.02), 0.2)
    model = fit(X, tmp_path / "fit.zarr", manifold_dim=2, missing="fill", points=False)
    copies = dspherelets.load(tmp_path / "fit.zarr"), pickle.loads(pickle.dumps(model))
    for name in METHODS.values():
        expected, lazy = getattr(model, name)(X), getattr(model, name)(da.from_array(X, (170, 3)))
        assert_array_equal(lazy.compute(), expected)
        assert_array_equal(np.isnan(expected).reshape(2000, -1).any(1), np.isnan(X).all(1))
        for copy in copies:
            assert_array_equal(getattr(copy, name)(X), expected)
    table = pd.DataFrame(X, 2 * np.arange(2000))
    pd.testing.assert_frame_equal(model.fill(table), pd.DataFrame(model.fill(X), table.index))


def test_fit_and_project_write_the_outputs_on_the_inputs_grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = hide(datasets.torus(2000, noise=0.02), 0.2).astype("f4")
    blank = np.isnan(X).all(axis=1)
    grid = xr.DataArray(X.T.reshape(3, 40, 50), {"y": np.arange(40.0)}, ("depth", "y", "x"), "t")
    grid.to_zarr("in.zarr", zarr_format=2)
    asked = "--outputs", ",".join([*METHODS, "held_out"]), "--sample-dims", "y,x"
    done = run("fit", "in.zarr", "fit.zarr", "-d", 2, "--missing", "fill", *asked)
    assert f"{blank.sum()} of 2,000 rows have no values" in done.stderr
    done = run("project", "fit.zarr", "in.zarr", "again.zarr", *asked)
    assert f"{blank.sum()} of 2,000 rows" in done.stderr

    model = dspherelets.load("fit.zarr")
    for points in (model.points, xr.open_zarr("again.zarr", group="points", consolidated=False)):
        assert points.filled.dims == points.denoised.dims == grid.dims
        assert_array_equal(points.filled.where(grid.notnull()), grid)
        for name, method in METHODS.items():
            expected = getattr(model, method)(grid).transpose(*points[name].dims)
            assert_allclose(points[name], expected, rtol=1e-6)
        assert points.held_out.values.sum() == model.attrs["rows"]["held_out"]
        assert_array_equal(points.residual.isnull().values.ravel(), blank)


def test_the_ocean_is_filled_far_better_than_by_neighbours(shared):
    X = real_data.some_rows(real_data.ocean_profiles(shared), 8000, seed=5)
    gappy = hide(X)
    model = fit(gappy, manifold_dim=2, missing="fill")
    peer = KNNImputer().fit(gappy).transform(gappy[::20])
    assert mse(model.fill(gappy[::20]), X[::20]) < 0.3 * mse(peer, X[::20])


@pytest.mark.parametrize("noise", [0.1, 1.0])
@pytest.mark.parametrize("read", [real_data.ocean_profiles, real_data.lidar_ground])
def test_denoising_real_rows_beats_the_input_and_every_projection(read, noise, shared):
    clean = real_data.some_rows(read(shared), 15_000, seed=5)
    X = real_data.with_noise(clean, noise, seed=5)
    model = fit(X, manifold_dim=2)
    X, clean = X[::5], clean[::5]
    assert mse(model.denoise(X), clean) < mse(X, clean)
    others = [X, *(model.project(X, level=level) for level in range(model.depth + 1))]
    assert mse(model.denoise(X, noise), clean) < min(mse(other, clean) for other in others)


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_filled_rows_stay_out_of_the_middle_of_a_closed_shape(share):
    X, clean = datasets.torus(20_000, noise=0.05), datasets.torus(2000, random_state=3)
    model, noisy = (
        fit(hide(X, share), manifold_dim=2, missing="fill"),
        real_data.with_noise(clean, 0.05),
    )
    assert model.verdict == "noise-reached"
    assert model.p_value([[0.0, 0.0, 0.0]]) < 0.01
    assert mse(model.project(noisy), clean) < 0.85 * mse(noisy, clean)
    assert_allclose(model.draw(20_000).var(axis=0), X.var(axis=0), rtol=0.07)


def test_gaps_in_ordered_terrain_cost_nothing(shared):
    X = real_data.lidar_ground()
    models = (fit(hide(X, 0.2), manifold_dim=2, missing=rule) for rule in ("fill", "drop"))
    filled, dropped = (np.median(model.residual(X)) for model in models)
    assert filled < dropped


@pytest.mark.parametrize(("rows", "noise"), [(700, 0.01), (5000, 0.003)])
def test_curvature_is_not_smoothed_away_as_noise(rows, noise):
    clean = datasets.torus(rows)
    X = real_data.with_noise(clean, noise)
    assert mse(fit(X, manifold_dim=2).denoise(X), clean) < 1.03 * mse(X, clean)


@pytest.mark.parametrize("rows", [3000, 20_000])
def test_constant_features_do_not_hide_the_noise(rows):
    clean = datasets.torus(rows)
    X = real_data.with_noise(clean, 0.05)
    plain, padded = (
        fit(Y, manifold_dim=2).denoise(Y)[:, :3] for Y in (X, np.pad(X, ((0, 0), (0, 2))))
    )
    assert mse(padded, clean) < min(1.05 * mse(plain, clean), 0.98 * mse(X, clean))


def test_outputs_need_a_store():
    with pytest.raises(SettingError, match="`store`"):
        fit(datasets.circle(500), manifold_dim=1, outputs=["p_value"])
