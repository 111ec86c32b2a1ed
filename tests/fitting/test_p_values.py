"""P-values are uniform for every kind of ordinary row, and low for rows of another kind."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from dspherelets import SettingError, datasets, fit, load, update
from tests import real_data


def sines(n, p, seed=0):
    rng = np.random.default_rng(seed)
    mixing = np.random.default_rng(2).normal(size=(8, p))
    return np.sin(rng.uniform(0, 3, (n, 8)) @ mixing) + rng.normal(0, 0.02, (n, p))


def assert_uniform(p, within=0.04):
    assert np.mean(p < 0.1) == pytest.approx(0.1, abs=within)
    assert np.mean(p < 0.5) == pytest.approx(0.5, abs=2 * within)


@pytest.mark.parametrize(
    ("n", "p", "gaps"),
    [(2000, 64, 0), (6000, 32, 0), (600, 12, 0.2), (6000, 10, 0.2)],
    ids=["folds", "holdout", "folds with gaps", "holdout with gaps"],
)
def test_fitted_and_new_rows_are_calibrated(n, p, gaps, tmp_path):
    X = sines(n + 1000, p)
    X[np.random.default_rng(1).random(X.shape) < gaps] = np.nan
    fresh, X = np.split(X, [1000])
    model = fit(X, tmp_path / "fit.zarr", manifold_dim=8, missing="fill", outputs=["p_value"])
    assert_uniform(model.points.p_value.values)
    np.testing.assert_allclose(model.p_value(X), model.points.p_value)
    assert_uniform(model.p_value(fresh))
    # Few of the rows to rank among are whole, so those with gaps stand in for them.
    assert np.mean(model.p_value(sines(1000, p, seed=1)) < 0.1) < 0.2


def test_a_small_table_is_ranked_in_folds():
    X, fresh = datasets.torus(150, noise=0.05), datasets.torus(2000, noise=0.05, random_state=1)
    X[7] = 0, 0, 2.5
    model = fit(X, manifold_dim=2, holdout=0)
    assert_uniform(model.p_value(fresh), within=0.06)
    assert model.p_value(X).argmin() == 7
    assert model.p_value(X)[7] < 0.01


def test_too_few_rows_are_named(caplog):
    X = datasets.circle(60, noise=0.02)
    fit(X, manifold_dim=1).p_value(X)
    assert "too few for any below 0.016" in caplog.text
    with pytest.raises(SettingError, match="at least 20 rows"):
        fit(X[:19], manifold_dim=1).p_value(X)


@pytest.mark.parametrize("n", [3000, 12_000], ids=["folds", "holdout"])
def test_the_future_of_a_smooth_series_is_ordinary(n):
    steps = np.random.default_rng(0).normal(size=(n + 20_000, 6))
    past, future = np.split(lfilter([1], [1, -1.8, 0.81], steps, axis=0), [n])
    p = fit(past, manifold_dim=2).p_value(future[::10])
    assert np.mean(p < 0.01) < 0.04
    assert np.mean(p < 0.5) == pytest.approx(0.5, abs=0.15)


def test_an_unseen_digit_is_found_as_well_as_by_neighbours():
    X, y = load_digits(return_X_y=True)
    seen, fresh, unseen = X[::2][y[::2] != 8], X[1::2], y[1::2] == 8
    distance = NearestNeighbors().fit(seen).kneighbors(fresh)[0].mean(axis=1)
    p = fit(seen, manifold_dim=8).p_value(fresh)
    assert roc_auc_score(unseen, -p) > roc_auc_score(unseen, distance) - 0.015


@pytest.mark.parametrize("missing", ["fill", "drop"])
def test_profiles_that_end_on_the_shelf_are_ordinary(missing, shared):
    X = np.moveaxis(real_data.ocean_fields(shared)[::3, ::2], 1, -1).reshape(-1, 10)
    fresh, X = np.array_split(np.random.default_rng(0).permutation(X), 2)
    shelf = fresh[np.isnan(fresh[:, -1]) & np.isfinite(fresh[:, 0])]
    p = fit(X, manifold_dim=2, missing=missing, holdout=0.2, max_depth=8).p_value(shelf)
    assert np.mean(p < 0.01) < 0.02
    assert_uniform(p)


def test_rows_that_were_left_out_calibrate_their_like_after_an_update(tmp_path):
    def with_faults(seed):
        """Where the last sensor fails, the others are noisier."""
        X = datasets.flat_torus(2000, noise=0.02, random_state=seed)
        X[:400] += np.random.default_rng(seed).normal(0, 0.1, (400, 4)) * [1, 1, 1, np.nan]
        return np.random.default_rng(seed).permutation(X)

    update(fit(datasets.flat_torus(4000, noise=0.02), manifold_dim=2), with_faults(1), tmp_path)
    model, fresh = load(tmp_path), with_faults(2)
    faulty = fresh[np.isnan(fresh[:, -1])]
    assert np.mean(model.p_value(faulty) < 0.01) < 0.03
    assert_uniform(model.p_value(faulty), within=0.06)
    assert np.mean(model.p_value(faulty + 3) < 0.01) > 0.99
