import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import dspherelets
from dspherelets import InputError, SettingError, datasets, denoise
from dspherelets.geometry.local.denoising import denoise_rows, plan_steps

CIRCLE = datasets.circle(1000, noise=0.05)
SMALL = CIRCLE[:200]


def off_circle(X):
    return np.mean((np.hypot(*X.T) - 1) ** 2)


def off_spiral(X):
    t = np.linspace(2, 15, 10_000)
    return np.mean(KDTree(np.c_[t * np.cos(t), t * np.sin(t)]).query(X[:, [0, -1]])[0] ** 2)


def least_error(X, error, method, neighbors):
    errors = []
    for k in neighbors:
        Y = X
        for _ in range(3):
            Y = denoise(Y, manifold_dim=X.shape[1] - 1, n_neighbors=k, n_iter=1, method=method)
            errors.append(error(Y))
    return min(errors)


@pytest.mark.parametrize(
    ("X", "error", "neighbors", "ratio"),
    [
        (CIRCLE, off_circle, (20, 40, 80, 160), 0.5),
        (datasets.spiral(500, noise=0.2), off_spiral, (10, 20, 40), 1.1),
        (datasets.swiss_roll(2000, noise=0.3), off_spiral, (10, 20, 40), 1.1),
    ],
    ids=["circle", "spiral", "roll"],
)
def test_spheres_against_planes_at_their_best(X, error, neighbors, ratio):
    spheres, planes = (least_error(X, error, m, neighbors) for m in ("smbms", "mbms"))
    assert spheres < ratio * planes
    assert planes < error(X) / 4


def test_ten_iterations_shrink_a_circle_only_with_planes():
    assert abs(np.hypot(*denoise(CIRCLE, n_iter=10).T).mean() - 1) < 0.005
    assert np.hypot(*denoise(CIRCLE, n_iter=10, method="mbms").T).mean() < 0.99


def test_a_small_input_gets_the_exact_algorithm():
    exact = SMALL
    for _ in range(3):
        exact = denoise_rows(plan_steps(exact, 1, 40, 1, spherical=True), exact)
    assert_allclose(denoise(SMALL, n_neighbors=40), exact, atol=1e-12)


@pytest.mark.parametrize("n_iter", [None, 2])
def test_rows_beyond_the_reference_are_denoised_alike_in_any_chunks(n_iter):
    X = datasets.circle(3000, noise=0.05)
    options = {"reference_size": 400, "n_iter": n_iter}
    whole = denoise(X, **options)
    lazy = denoise(da.from_array(X, chunks=(701, 1)), **options)
    assert off_circle(whole) < off_circle(X) / 10
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), whole, atol=1e-12)
    assert not np.allclose(denoise(X, random_state=1, **options), whole)


def test_neighborhoods_inside_the_noise_bring_advice_that_works(caplog):
    X = datasets.circle(6000, noise=0.05)
    denoise(X, n_iter=1, method="mbms")
    size = int(re.search(r"Lower `reference_size` to about (\d+)", caplog.text)[1])
    caplog.clear()
    assert off_circle(denoise(X, n_iter=1, reference_size=size)) < off_circle(X) / 10
    assert "follow the noise" not in caplog.text


def test_gaps_stay_gaps_and_change_no_other_row():
    X = np.column_stack([SMALL, np.full(200, np.nan)])
    X[5, 0], X[9, 1] = np.nan, np.inf
    Y = denoise(X)
    assert np.isnan(Y[[5, 9]]).all()
    assert np.isnan(Y[:, 2]).all()
    assert_allclose(np.delete(Y, [5, 9], 0)[:, :2], denoise(np.delete(SMALL, [5, 9], 0)))
    with pytest.raises(InputError, match="2 of 200 rows"):
        denoise(X, missing="error")


def test_standardized_results_are_in_the_input_units():
    units = np.array([1.0, 1000.0])
    assert_allclose(
        denoise(SMALL * units + 7, standardize=True), denoise(SMALL, standardize=True) * units + 7
    )


def test_frames_keep_their_labels_and_precision():
    frame = pd.DataFrame(SMALL, columns=["x", "y"], index=np.arange(200) * 2, dtype="f4")
    expected = pd.DataFrame(denoise(SMALL), frame.index, frame.columns, dtype="f4")
    pd.testing.assert_frame_equal(denoise(frame), expected, atol=1e-5)


def test_a_grid_is_stored_in_its_own_shape(tmp_path):
    values = SMALL.reshape(20, 10, 2).transpose(0, 2, 1)
    grid = xr.DataArray(values, dims=("time", "band", "site"), coords={"time": np.arange(20) * 3})
    for _ in ("written", "found finished"):
        stored = denoise(grid, tmp_path / "out.zarr", sample_dims=["time", "site"]).denoised
        assert stored.dims == grid.dims
        assert_array_equal(stored.time, grid.time)
        assert_allclose(
            stored.transpose("time", "site", "band").values.reshape(-1, 2), denoise(SMALL)
        )
    with pytest.raises(dspherelets.StoreError, match="n_iter"):
        denoise(grid, tmp_path / "out.zarr", sample_dims=["time", "site"], n_iter=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"manifold_dim": 2}, "below the number of features, 2"),
        ({"n_neighbors": 3}, "n_neighbors is 3 .* at least 4"),
        ({"n_iter": 0}, "n_iter is 0"),
        ({"method": "smbm"}, "Did you mean 'smbms'"),
        ({"reference_size": 10}, "reference_size is 10 .* at least 40"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(SettingError, match=message):
        denoise(SMALL, **options)
