"""`update` against a fit of all rows, and against PCA of each cell's rows."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dspherelets
from dspherelets import InputError, SettingError, StoreError, datasets, fit, update
from dspherelets.fitting import stages
from tests import real_data
from tests.support import run

QUICK = {"manifold_dim": 2, "max_depth": 5}


@pytest.fixture(scope="module")
def rows():
    lifted = np.pad(datasets.torus(24_000), ((0, 0), (0, 2)))
    return real_data.with_noise(lifted, 0.02)


@pytest.fixture(scope="module")
def first(rows):
    return fit(rows[:8000], **QUICK)


def error(model, X, **where):
    return np.mean(model.residual(X, **where) ** 2)


def test_planes_and_their_errors_are_those_of_all_rows(rows):
    w = np.random.default_rng(0).uniform(0.5, 2, len(rows))
    shifted = np.vstack([rows[:8000], rows[8000:] + 0.05])
    model = fit(shifted[:8000], weights=w[:8000], holdout=0, **QUICK)
    for part in (slice(8000, 8003), slice(8003, None)):
        model = update(model, shifted[part], weights=w[part])
    for level in (0, 3, 5):
        node = model.assign(shifted, level=level)
        own, weights = shifted[node == node[0]], w[node == node[0]]
        values, axes = np.linalg.eigh(np.cov(own.T, aweights=weights, bias=True))
        found = model.nodes.sel(node=node[0], kind="pca")
        np.testing.assert_allclose(found.origin, np.average(own, 0, weights), atol=1e-12)
        np.testing.assert_allclose(abs(found.basis.values @ axes[:, :-4:-1]), np.eye(3), atol=1e-8)
        np.testing.assert_allclose(found.train_mse, values[:3].sum(), rtol=1e-8)
        assert found.rows == len(own)
        measured = np.average(model.residual(shifted, level=level) ** 2, weights=w)
        stated = model.errors.train_mse.sel(level=level, kind="best")
        np.testing.assert_allclose(stated, measured, rtol=0.03)


@pytest.mark.parametrize("width", [5, 700])
def test_fresh_rows_fit_as_well_as_after_a_refit(rows, width):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(width, 5)))[0].T
    X = real_data.with_noise(rows[:12_000] @ turn, 0.001)
    model = update(fit(X[:3000], **QUICK), X[3000:10_000])
    refit = fit(X[:10_000], **QUICK)
    assert error(model, X[10_000:], level=5) < 1.1 * error(refit, X[10_000:], level=5)
    assert model.attrs["rows"]["total"] == 10_000
    assert not model.attrs["updates"][0]["refit"]


def test_ocean_profiles_added_by_month(shared):
    X = np.random.default_rng(0).permutation(real_data.ocean_profiles(shared))
    options = {"manifold_dim": 3, "max_depth": 7}
    model = fit(X[:20_000], **options)
    for start in (20_000, 40_000):
        model = update(model, X[start : start + 20_000])
    assert error(model, X[60_000:]) < 1.1 * error(fit(X[:60_000], **options), X[60_000:])


def test_rows_from_elsewhere_are_measured_and_call_for_a_refit(first, rows):
    moved = rows[8000:12_000] * 1.2
    [entry] = update(first, moved).attrs["updates"]
    np.testing.assert_allclose(entry["new_mse"], error(first, moved))
    assert entry["ratio"] > 5
    assert entry["refit"]
    assert "fit again" in entry["advice"]


def test_an_input_is_not_added_twice(first, rows):
    second = update(first, rows[8000:12_000])
    for again in (rows[:8000], rows[8000:12_000], rows[8000:]):
        with pytest.raises(InputError, match="already"):
            update(second, again)
    for again in (rows[:8000:2], np.vstack([rows[12_000:14_000], rows[:2000][::-1]])):
        with pytest.raises(InputError, match="some of these rows already"):
            update(second, again)
    assert update(second, rows[12_000:]).attrs["warnings"] == []


def test_gaps_and_strays_are_left_out_and_counted(first, rows):
    spoilt = rows[8000:12_000].copy()
    spoilt[:5, 1], spoilt[5:7, 0] = np.nan, 1e20
    model = update(first, spoilt)
    counts = model.attrs["updates"][0]["rows"]
    assert (counts["complete"], counts["stray"]) == (3995, 2)
    assert counts["training"] + counts["held_out"] == 3993
    assert error(model, rows[12_000:]) < 1.1 * error(first, rows[12_000:])
    with pytest.raises(InputError, match="nothing to add"):
        update(first, spoilt[:7])


def test_a_model_that_fills_gaps_fills_those_of_new_rows(rows):
    gappy = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
    model = update(fit(gappy[:4000], missing="fill", **QUICK), gappy[4000:8000])
    counts = model.attrs["rows"]
    assert counts["training"] + counts["held_out"] == np.isfinite(gappy[:8000]).any(axis=1).sum()
    assert np.isfinite(model.fill(gappy[8000:8100])).all()


def test_features_keep_their_names_order_and_scaling(rows):
    frame = pd.DataFrame(rows * [1, 10, 100, 1, 1], columns=list("abcde"))
    old = fit(frame[:4000], standardize=True, **QUICK)
    straight, turned = (update(old, frame[4000:8000][list(names)]) for names in ("abcde", "edcba"))
    xr.testing.assert_allclose(straight.nodes, turned.nodes)
    np.testing.assert_allclose(straight.project(frame.values[:9]), turned.project(frame.values[:9]))


def test_weights_are_not_forgotten(rows):
    with pytest.raises(SettingError, match="weights"):
        update(fit(rows[:500], weights=np.ones(500), **QUICK), rows[500:900])


def test_a_stopped_update_resumes_and_the_old_store_is_untouched(rows, tmp_path, monkeypatch):
    old, new, source = tmp_path / "old.zarr", tmp_path / "new.zarr", tmp_path / "more.npy"
    expected = update(fit(rows[:8000], old, **QUICK), rows[8000:])
    np.save(source, rows[8000:])
    files = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}

    with monkeypatch.context() as patch:
        patch.setattr(stages, "_settle", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            update(old, source, new)
    with pytest.raises(StoreError, match="unfinished"):
        dspherelets.load(new)
    done = run("update", old, source, new, "--json", "--outputs", "held_out", "--overwrite")
    assert json.loads(done.stdout)["updates"][0]["refit"] is False
    model = dspherelets.load(new)
    xr.testing.assert_allclose(model.errors, expected.errors)
    np.testing.assert_allclose(model.points.residual, model.residual(rows[8000:]))
    np.testing.assert_allclose(model.approximation(), model.project(rows[8000:]), atol=1e-5)
    assert model.points.held_out.sum() == model.attrs["updates"][0]["rows"]["held_out"]
    assert "times the error of the old" in run("info", new).stdout

    assert run("update", old, source, old, "--overwrite").exit_code == 2
    assert files == {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}


def test_a_single_month_joins_a_model_that_holds_out_months(rows):
    grid = xr.DataArray(rows.reshape(12, -1, 5), dims=("month", "place", "feature"))
    old = fit(grid[:11], sample_dims=["month", "place"], holdout_dim="month", **QUICK)
    counts = update(old, grid[11:]).attrs["updates"][0]["rows"]
    assert (counts["training"], counts["held_out"]) == (2000, 0)
