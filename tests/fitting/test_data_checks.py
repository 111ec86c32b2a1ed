"""Stray values, gaps, weights, repeated rows and the dimension, as a whole fit treats them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import dspherelets
from dspherelets import InputError, datasets
from dspherelets.fitting import partition
from dspherelets.geometry.density.mixture import Mixture

CLEAN = datasets.torus(6000, noise=0.01)


def fit(X, store=None, **options):
    return dspherelets.fit(X, store, **{"manifold_dim": 2, "max_depth": 6} | options)


def warnings_of(model):
    return " ".join(model.attrs.get("warnings", []))


def error(model, X):
    return np.mean(np.sum((model.project(X, level=6) - X) ** 2, axis=1))


def spoilt(where, value):
    X = CLEAN.copy()
    X[where] = value
    return X


STRAY = {
    "one huge value": spoilt((17, 1), 1e20),
    "NetCDF's fill value": spoilt((17, 1), 9.96921e36),
    "the largest float": spoilt((17, 1), -np.finfo(float).max),
    "a marker in a third of the rows": spoilt(np.s_[::3, 1], -9999),
    "far rows": spoilt(np.s_[::1000], np.random.default_rng(0).normal(0, 1000, (6, 3))),
}


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", STRAY)
def test_stray_rows_are_left_out_as_if_they_were_missing(name, standardize):
    X = STRAY[name]
    stray = (X != CLEAN).any(axis=1)
    model = fit(X, standardize=standardize)
    expected = fit(np.where(stray[:, None], np.nan, X), standardize=standardize)
    assert_allclose(model.errors.test_mse, expected.errors.test_mse, rtol=1e-6)
    rows = model.attrs["rows"]
    assert rows["stray"] == stray.sum()
    assert rows["training"] == expected.attrs["rows"]["training"]
    assert f"{stray.sum():,} of 6,000 rows" in warnings_of(model)


def test_a_stray_row_is_named_and_still_gets_outputs(tmp_path):
    table = pd.DataFrame(STRAY["one huge value"], columns=["x", "salt", "z"])
    model = fit(table, tmp_path / "out.zarr")
    assert "'salt' has the value 1e+20" in warnings_of(model)
    assert np.isfinite(np.asarray(model.approximation())).all()
    with pytest.raises(InputError, match=r"'salt' has the value 1e\+20"):
        fit(table, outliers="error")
    kept = fit(table, outliers="keep")
    assert kept.attrs["rows"]["stray"] == 0
    assert kept.nodes.rows[0] == len(table)


@pytest.mark.parametrize("standardize", [False, True])
def test_strays_outside_the_sample_are_found_in_any_chunks(standardize):
    clean = datasets.torus(200_000, noise=0.01)
    X = clean.copy()
    X[[5, 70_001, 199_999], [0, 1, 1]] = 1e20, -5000, 1e4
    whole, chunked = (
        fit(rows, standardize=standardize) for rows in (X, da.from_array(X, (7001, 3)))
    )
    assert whole.attrs["rows"] == chunked.attrs["rows"]
    assert whole.attrs["rows"]["stray"] == 3
    assert_allclose(whole.errors.test_mse, chunked.errors.test_mse, rtol=1e-8)
    assert error(whole, clean) < 1.1 * error(fit(clean, standardize=standardize), clean)


def test_clean_data_gets_no_warning_and_the_same_fit():
    model = fit(CLEAN, outliers="error")
    assert "rows" not in warnings_of(model)
    assert_allclose(model.errors.test_mse, fit(CLEAN, outliers="keep").errors.test_mse)


def with_gaps():
    rng = np.random.default_rng(1)
    clean = datasets.spiral(1500) @ rng.normal(size=(2, 8)) + rng.normal(0, 0.01, (1500, 8))
    X = np.where(rng.uniform(size=clean.shape) < 0.2, np.nan, clean)
    X[np.arange(1500), rng.integers(8, size=1500)] = np.nan
    X[:10] = np.nan
    return clean, X


def test_rows_with_gaps_are_fitted_when_none_is_complete():
    clean, X = with_gaps()
    with pytest.raises(InputError, match='missing="fill"'):
        fit(X, manifold_dim=1)
    X[20, 3] = 1e20
    model = fit(X, manifold_dim=1, missing="fill", standardize=True)
    rows = model.attrs["rows"]
    assert (rows["complete"], rows["blank"], rows["stray"]) == (0, 10, 1)
    assert model.nodes.rows[0] == rows["training"] + rows["held_out"] == 1489
    assert error(model, clean) < 2 * error(fit(clean, manifold_dim=1, standardize=True), clean)


@pytest.mark.parametrize(("room", "fills"), [(2**25, 1), (0, 3)])
def test_a_block_is_filled_once_if_there_is_room_and_else_once_a_pass(room, fills, monkeypatch):
    X, filled, fill = with_gaps()[1], [], Mixture.fill
    expected = fit(X, manifold_dim=1, missing="fill", holdout=0.5)
    monkeypatch.setattr(partition, "_KEPT_FILLS_BYTES", room)
    monkeypatch.setattr(
        Mixture, "fill", lambda self, X, **how: filled.append(X) or fill(self, X, **how)
    )
    model = fit(da.from_array(X, (170, 8)), manifold_dim=1, missing="fill", holdout=0.5)
    # Empty rows are in no sample, so only the passes see them.
    assert sum(np.isnan(rows).all(axis=1).sum() for rows in filled) == 10 * fills
    assert_allclose(model.errors.test_mse, expected.errors.test_mse, rtol=1e-6)


def test_dropping_rows_names_the_alternative_only_where_it_helps():
    assert 'missing="fill"' in warnings_of(fit(spoilt((3, 1), np.nan)))
    assert 'missing="fill"' not in warnings_of(fit(spoilt(3, np.nan)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_is_no_variation_but_tiny_units_are(dtype):
    X = np.column_stack([CLEAN, np.full(len(CLEAN), 0.3)]).astype(dtype)
    expected = fit(X, standardize=True).errors.train_mse
    X[::2, 3] = np.nextafter(X[0, 3], 1, dtype=dtype)
    X[:, 0] *= 2.0**-70
    assert_allclose(fit(X, standardize=True).errors.train_mse, expected, rtol=1e-5)


def test_a_weight_that_is_negative_by_rounding_is_zero():
    weights = np.ones(len(CLEAN))
    weights[::7] = np.cos(np.radians(np.float32(90)))
    assert weights.min() < 0
    actual, expected = (fit(CLEAN, weights=w).errors.test_mse for w in (weights, weights.clip(0)))
    assert_allclose(actual, expected)


def test_a_few_heavy_rows_get_a_warning():
    weights = np.random.default_rng(0).lognormal(size=len(CLEAN))
    assert "weight" not in warnings_of(fit(CLEAN, weights=weights))
    weights[:5] = 1e7
    assert "as much as 5 of equal weight" in warnings_of(fit(CLEAN, weights=weights))


def test_copies_get_a_warning_only_if_they_are_parted():
    repeated = np.repeat(CLEAN[:300], 20, axis=0)
    assert "100% of the held-out rows" in warnings_of(fit(repeated, holdout_dim=False))
    assert "copies" not in warnings_of(fit(repeated))


def test_counts_as_weights_make_the_test_error_honest():
    seen, new = np.split(CLEAN, 2)
    rows, counts = np.unique(np.tile(seen, (10, 1)), axis=0, return_counts=True)
    model = fit(rows, weights=counts)
    assert "copies" not in warnings_of(model)
    claimed = model.errors.test_mse.sel(level=6, kind="best").item()
    assert claimed == pytest.approx(error(model, new), rel=0.3)


def test_declared_markers_are_gaps_even_among_the_usual_values():
    X = spoilt(np.s_[::7, 1], 0.0)
    X[3, 2] = -9999
    model = fit(X, missing_value=[0, -9999], outliers="error")
    expected = fit(np.where(X == CLEAN, X, np.nan))
    assert model.attrs["rows"] == expected.attrs["rows"]
    assert_allclose(model.errors.test_mse, expected.errors.test_mse)


def test_a_stray_row_does_not_change_the_dimension():
    assert fit(STRAY["one huge value"], manifold_dim="auto").manifold_dim == 2


def test_a_range_of_dimensions_is_stored(tmp_path):
    fit(load_digits().data, tmp_path, manifold_dim="auto", max_depth=2)
    model = dspherelets.load(tmp_path)
    low, high = model.attrs["model"]["dimension_range"]
    assert 5 <= low <= model.manifold_dim <= high <= 15
    assert f"{model.manifold_dim} of {low} to {high}" in warnings_of(model)


@pytest.mark.parametrize("manifold_dim", [1, 2])
def test_each_cell_has_the_dimension_of_its_part(manifold_dim):
    curve = np.pad(datasets.circle(4000), [(0, 0), (0, 6)]) + 4
    surface = np.pad(datasets.sphere(4000), [(0, 0), (0, 5)])
    noise = np.random.default_rng(0).normal(0, 0.002, (8000, 8))
    X = np.vstack([curve, surface]) + noise
    model = fit(X, manifold_dim=manifold_dim, max_depth=7)
    found = model.nodes.local_dim.values[model.assign(X, level=7)]
    assert np.mean(found == np.repeat([1, 2], 4000)) > 0.95
