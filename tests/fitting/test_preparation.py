"""Missing values, standardizing, weights and held-out groups."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from tests import oracle

X = datasets.torus(2000, noise=0.02)


def fit(source, store=None, **options):
    options = {"manifold_dim": 2, "max_depth": 3, "holdout": 0, "checkpoint_rows": 300} | options
    return dspherelets.fit(source, store, **options)


def test_gaps_are_left_out_counted_and_restored(tmp_path, caplog):
    holed = np.insert(X, 1, np.nan, axis=1)
    # The first blocks lack a feature altogether, though it is not missing everywhere.
    holed[:700, 0], holed[1500, 2], holed[1501, 3] = np.nan, np.inf, -np.inf
    gone = np.isin(np.arange(len(X)), [*range(700), 1500, 1501])
    model, expected = fit(holed, tmp_path), fit(X[~gone])
    xr.testing.assert_allclose(model.errors, expected.errors, rtol=1e-9)
    assert "702 of 2,000 rows" in caplog.text
    assert "1 of 4 features" in caplog.text

    projected = np.full(holed.shape, np.nan)
    projected[np.ix_(~gone, [0, 2, 3])] = expected.project(X[~gone])
    for result in (model.project(holed), model.points.approximation, model.approximation()):
        assert_allclose(result, projected, atol=1e-6)
    assert_array_equal(model.points.leaf == -1, gone)
    assert_array_equal(model.assign(holed) == -1, gone)
    assert_array_equal(model.points.residual.isnull(), gone)
    with pytest.raises(dspherelets.InputError, match="702 of 2,000 rows"):
        fit(holed, missing="error")


def test_standardizing_equals_scaling_first_and_returns_original_units(tmp_path):
    raw = np.column_stack([X * [1e6, 1, 1e-6] + [0, 1e3, 0], np.full(len(X), 0.1)])
    mean, deviation = raw.mean(axis=0), np.append(raw.std(axis=0)[:3], 1.0)
    scaled = (raw - mean) / deviation
    model, expected = fit(raw, tmp_path, standardize=True), fit(scaled)
    xr.testing.assert_allclose(model.errors, expected.errors, rtol=1e-7)
    for result in (model.project(raw), model.points.approximation, model.approximation()):
        assert_allclose((result - mean) / deviation, expected.project(scaled), atol=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_an_integer_weight_counts_as_that_many_rows(standardize):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    model = fit(X, weights=weights, standardize=standardize)
    repeated = np.repeat(X, weights, axis=0)
    node = model.assign(repeated, level=3)
    if standardize:
        repeated = repeated / repeated.std(axis=0)
    expected = oracle.row_errors(repeated, node, 2).mean(axis=0)
    assert_allclose(model.errors.train_mse.sel(level=3), expected, rtol=1e-8)


def test_whole_runs_of_times_are_held_out_and_widen_the_standard_error():
    rng = np.random.default_rng(0)
    noise = np.repeat(rng.uniform(0.01, 0.2, 40), 100)[:, None] * rng.normal(size=(4000, 3))
    rows = datasets.sphere(4000) + noise
    data = xr.DataArray(rows.reshape(80, 50, 3), dims=("time", "place", "feature"))
    options = {"holdout": 0.25, "sample_dims": ["time", "place"], "max_depth": 0}
    model = fit(data, holdout_dim="time", holdout_span=2, **options)

    train = oracle.training_rows(model, 4000).reshape(40, 100)
    assert_array_equal(train.all(axis=1), train.any(axis=1))
    assert np.sum(~train[:, 0]) == 10
    tested = fit(rows[train.ravel()], holdout=0, max_depth=0)
    by_group = np.sum((tested.project(rows) - rows) ** 2, axis=1).reshape(40, 100).mean(axis=1)
    held_out, root = by_group[~train[:, 0]], model.errors.sel(level=0, kind="best")
    assert_allclose(root.test_mse, held_out.mean(), rtol=1e-9)
    assert_allclose(root.test_mse_se, held_out.std(ddof=1) / np.sqrt(10), rtol=0.4)
    by_rows = fit(data, holdout_dim=False, **options).errors.sel(level=0, kind="best")
    assert root.test_mse_se > 2 * by_rows.test_mse_se


def test_a_missing_weight_is_a_gap(tmp_path):
    weights = np.where(np.arange(len(X)) < 100, np.nan, 1.0)
    assert_array_equal(fit(X, tmp_path, weights=weights).points.leaf == -1, np.isnan(weights))


def test_pandas_labels_that_disagree_are_refused():
    frame = pd.DataFrame(X)
    with pytest.raises(dspherelets.InputError, match="another index"):
        fit(frame[::-1], weights=pd.Series(np.ones(len(X))))
    with pytest.raises(dspherelets.InputError, match="order"):
        fit(frame).project(frame[[2, 1, 0]])


def test_standardized_ties_do_not_depend_on_the_blocks():
    lattice = np.random.default_rng(0).integers(0, 6, (4000, 4))
    options = {"standardize": True, "split": "cover-tree"}
    first, second = (fit(lattice, checkpoint_rows=rows, **options) for rows in (None, 777))
    assert_array_equal(first.assign(lattice, level=3), second.assign(lattice, level=3))


def test_a_feature_that_drowns_the_rest_gets_a_warning(caplog):
    fit(X * [1e7, 1, 1], standardize=True)
    assert "drowns" not in caplog.text
    fit(X * [1e7, 1, 1])
    assert "Consider `standardize=True`" in caplog.text
