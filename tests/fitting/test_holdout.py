"""The holdout follows the data: its errors hold for new rows, and it costs the model nothing."""

from contextlib import nullcontext

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.model.model import trunk_of
from dspherelets.report.maps import legible_cells
from tests import real_data
from tests.deep import small_branches
from tests.dependent_data import near_copies, series
from tests.support import run


def fit(X, store=None, **options):
    return dspherelets.fit(X, store, **{"manifold_dim": 2} | options)


def errors_on(model, rows, **cut):
    return np.sum((model.project(rows, **cut) - rows) ** 2, axis=1)


def units_of(model):
    return model.attrs["holdouts"][-1]["units"]


def months(count=12, seed=0):
    """A sphere on a grid, whose noise differs from month to month."""
    rng = np.random.default_rng(seed)
    values = datasets.sphere(count * 240, random_state=seed).reshape(count, 12, 20, 3)
    values += rng.normal(size=values.shape) * rng.uniform(0.01, 0.05, (count, 1, 1, 1))
    when = pd.date_range(str(2000 + 10 * seed), periods=count, freq="MS")
    return xr.DataArray(values, {"when": when}, ("when", "lat", "lon", "axis"), name="v")


GRID = {"sample_dims": ["when", "lat", "lon"], "max_depth": 2}
DEPENDENT = {
    "exact copies": lambda: near_copies(1000, 8, jitter=0),
    "near copies": lambda: near_copies(1000, 8),
    "series": lambda: series(12_000, 20),
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_the_error_and_the_p_values_hold_for_new_rows(name):
    X, new = DEPENDENT[name]()
    model = fit(X)
    reported = model.errors.test_mse.sel(kind="best", level=model.recommended_level)
    assert 1 / 1.5 < errors_on(model, new).mean() / reported < 1.5
    assert np.mean(model.p_value(new[::4]) < 0.01) <= 0.04


@pytest.mark.parametrize("branches", [nullcontext, small_branches])
def test_blocks_cost_the_fitted_rows_nothing_even_inside_them(branches):
    X = series(12_000, 20)[0]
    with branches():
        blocks, single = fit(X), fit(X, holdout_dim=False)
    held = Holdout.from_json(blocks.attrs["holdouts"][0]).roles(np.arange(len(X))) > 0
    for rows in (X, X[held]):
        assert errors_on(blocks, rows).mean() < 1.1 * errors_on(single, rows).mean()


def test_independent_rows_are_held_out_one_by_one():
    X = datasets.torus(3000, noise=0.02)
    chosen, single = fit(X), fit(X, holdout_dim=False)
    assert units_of(chosen) == "single rows"
    xr.testing.assert_identical(chosen.errors, single.errors)


@pytest.mark.parametrize("rows", [real_data.dragon, real_data.lidar_scan, real_data.lidar_ground])
def test_real_scans_count_as_independent(shared, rows):
    assert units_of(fit(rows(shared), max_depth=0)) == "single rows"


def test_a_reach_that_a_sample_would_miss_is_found_whatever_the_chunks():
    X = near_copies(100_000, 3)[0]
    whole, chunked = (fit(rows, max_depth=1) for rows in (X, da.from_array(X, (17_000, 3))))
    assert units_of(whole).startswith("runs of")
    assert whole.attrs["holdouts"] == chunked.attrs["holdouts"]
    assert whole.attrs["rows"] == chunked.attrs["rows"]
    assert_allclose(whole.errors.test_mse, chunked.errors.test_mse)


def test_copies_stay_together_wherever_they_stand_but_a_common_value_does_not(tmp_path):
    rows = np.vstack([np.tile(datasets.torus(500, noise=0.02), (4, 1)), np.zeros((500, 3))])
    order = np.random.default_rng(0).permutation(len(rows))
    model = fit(rows[order], tmp_path, outputs=["held_out"], max_depth=2)
    held = model.points.held_out.values[np.argsort(order)]
    assert held.sum() == model.attrs["rows"]["held_out"]
    assert (held[:2000].reshape(4, 500) == held[:500]).all()
    assert 0.05 < held[:500].mean() < 0.15
    assert 0.05 < held[2000:].mean() < 0.15


def test_steps_of_a_time_are_measured_apart_and_then_fitted_too(tmp_path):
    data = months()
    model = fit(data, tmp_path, outputs=["held_out"], **GRID)
    held = model.points.held_out.values.reshape(12, -1)
    assert units_of(model) == "whole steps of when"
    assert (held.all(axis=1).sum(), held.any(axis=1).sum()) == (3, 3)

    rows, held = data.values.reshape(-1, 3), held.ravel()
    tested = fit(rows[~held], holdout=0, max_depth=0)
    root, whole = model.errors.sel(level=0), fit(rows, holdout=0, max_depth=0)
    for kind in ("pca", "spca", "best"):
        expected = errors_on(tested, rows[held], kind=kind).mean()
        assert_allclose(root.test_mse.sel(kind=kind), expected, rtol=1e-8)
        own = model.project(rows, level=0, kind=kind)
        assert_allclose(own, whole.project(rows, kind=kind), atol=1e-7)
    deepest = errors_on(model, rows, level=2)
    assert_allclose(model.errors.train_mse.sel(level=2, kind="best"), deepest.mean())
    assert_allclose(model.errors.max_error.sel(level=2, kind="best"), deepest.max() ** 0.5)
    assert "whole steps of when" in run("info", tmp_path).stdout


def test_the_standard_error_covers_the_spread_between_seeds():
    options = GRID | {"max_depth": 0, "holdout_dim": "when"}
    fits = (fit(months(), random_state=seed, **options) for seed in range(12))
    found = xr.concat([one.errors.sel(level=0, kind="best") for one in fits], "seed")
    assert np.mean(abs(found.test_mse - found.test_mse.mean()) < 2 * found.test_mse_se) > 0.8
    assert found.test_mse_se.median() < 3 * found.test_mse.std()


def test_boxes_are_chosen_among_those_that_have_rows(tmp_path):
    data = months(2).copy()
    data[:, :, 10:] = np.nan
    data.to_netcdf(tmp_path / "in.nc")
    flags = "-d 2 --sample-dims when,lat,lon --holdout-dim lat,lon --holdout-span 3,5 --max-depth 1"
    store = tmp_path / "fit.zarr"
    assert (
        run("fit", tmp_path / "in.nc", store, *flags.split(), "--outputs", "held_out").exit_code
        == 0
    )
    model = dspherelets.load(store)
    boxes = model.points.held_out.values.reshape(2, 4, 3, 4, 5).mean(axis=(0, 2, 4))
    assert sorted(boxes.ravel())[-3:] == [0, 1, 1]
    assert np.isfinite(model.errors.test_mse_se).all()


def test_an_update_and_a_projection_follow_the_recorded_rule(tmp_path):
    months().to_netcdf(tmp_path / "old.nc")
    old = fit(tmp_path / "old.nc", tmp_path / "old.zarr", outputs=["held_out"], **GRID)
    new = dspherelets.update(old, months(10, 1), tmp_path / "new.zarr", outputs=["held_out"])
    assert sorted(new.points.held_out.mean(["lat", "lon"]).values)[-2:] == [0, 1]
    rows = np.vstack([data.values.reshape(-1, 3) for data in (months(), months(10, 1))])
    whole = fit(rows, holdout=0, max_depth=0)
    assert_allclose(new.project(rows, level=0), whole.project(rows), atol=1e-3)
    assert_allclose(new.nodes.origin[0], rows.mean(axis=0), atol=1e-12)

    paths = (tmp_path / name for name in ("new.zarr", "old.nc", "again.zarr"))
    assert run("project", *paths, "--outputs", "held_out").exit_code == 0
    again = xr.open_zarr(tmp_path / "again.zarr", group="points", consolidated=False)
    assert_array_equal(again.held_out, old.points.held_out)


def test_branches_merge_their_blocks_too_and_rank_rows_without_them(tmp_path):
    X, new = series(12_000, 20)
    with small_branches():
        model = fit(X, tmp_path, outputs=["held_out"], max_depth=7)
    assert_allclose(model.errors.train_mse[7, -1], errors_on(model, X, level=7).mean(), rtol=1e-3)
    assert 1 / 1.5 < errors_on(model, new, level=7).mean() / model.errors.test_mse[7, -1] < 1.5
    assert np.mean(model.p_value(new[::8]) < 0.01) <= 0.04
    assert model.points.held_out.sum() == model.attrs["rows"]["held_out"]
    assert np.isfinite(model.fill(np.where(np.arange(6) < 5, X[:50], np.nan))).all()

    cells, level = legible_cells(model.points.node.values.astype(float), trunk_of(model))
    assert model.nodes.level[cells.astype(int)].max() == level < model.recommended_level
    assert len(np.unique(cells)) == model.errors.pieces[level]


@pytest.mark.parametrize("kind", ["best", "quadratic"])
@pytest.mark.parametrize("shape", [datasets.torus, datasets.flat_torus])
def test_the_gain_is_paired_on_the_held_out_rows(shape, kind):
    X = shape(4000, noise=0.05)
    model, held = fit(X, max_depth=5, kinds="all"), Holdout(0, 0, 0.1).roles(np.arange(4000)) > 0
    plane, best = (errors_on(model, X[held], level=5, kind=each) for each in ("pca", kind))
    found, share = model.errors.sel(level=5, kind=kind), best.sum() / plane.sum()
    assert_allclose(found.gain, 1 - share)
    paired = np.std(best - share * plane, ddof=1) / np.sqrt(held.sum()) / plane.mean()
    assert_allclose(found.gain_se, paired, rtol=1e-6)


def test_a_study_folds_as_a_fit_holds_out():
    X, new = near_copies(600, 8)
    table = dspherelets.study(X, manifold_dim=2, folds=3, max_depth=8).squeeze()
    assert table.held_out.startswith("runs of")
    assert table.test_weight.sum() == len(X)
    true = errors_on(fit(X, max_depth=8), new, level=8).mean()
    assert 1 / 1.5 < table.cv_mse.sel(level=8, kind="best") / true < 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout_dim": True}, "must name"),
        ({"holdout_dim": ["lat", "lat"]}, "each once"),
        ({"holdout_dim": ["lat", "lon"], "holdout_span": [1, 2, 3]}, "one for each"),
        ({"holdout_dim": ["lat", "lon"], "holdout_span": 20}, "at least 2"),
        ({"holdout_dim": False, "holdout_span": 2}, "not given"),
    ],
)
def test_impossible_blocks_are_refused(options, message):
    with pytest.raises(dspherelets.SettingError, match=message):
        fit(months(), **GRID, **options)
