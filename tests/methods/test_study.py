"""A study against separate fits, and against projections of rows held out by hand."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.methods import study as module
from tests.support import run

X = datasets.torus(3000, noise=0.05)
COMPARED = {"manifold_dim": [1, 2], "split": ["two-means", "pca"]}


def test_one_fold_is_the_fit_of_each_dimension_and_split():
    table = dspherelets.study(X, **COMPARED, folds=1, standardize=True).isel(fold=0)
    for d in COMPARED["manifold_dim"]:
        for split in COMPARED["split"]:
            model = dspherelets.fit(X, manifold_dim=d, split=split, standardize=True)
            own = table.sel(manifold_dim=d, split=split, level=model.errors.level)
            for name in ("pieces", "diameter", "train_mse", "max_error", "parameters"):
                assert_allclose(own[name], model.errors[name], rtol=1e-9)
            assert_allclose(own.cv_mse, model.errors.test_mse, rtol=1e-9)
            assert_allclose(own.cv_mse_se, model.errors.test_mse_se, rtol=1e-9)
            assert_allclose(own.frame_test_mse, model.errors.frame_test_mse, rtol=1e-9)
            assert (own.recommended_level, own.verdict) == (model.recommended_level, model.verdict)


@pytest.mark.parametrize(
    ("value", "keywords"),
    [
        (-9999, {"missing_value": -9999}),
        (np.nan, {"missing": "fill"}),
        (1e6, {}),
        (1e6, {"outliers": "keep"}),
        (0, {"kinds": "all", "feature_weights": [1, 4, 9], "select": {"time": slice(0, 999)}}),
    ],
)
def test_the_keywords_of_fit_mean_the_same(value, keywords):
    data = xr.DataArray(X.copy(), dims=("time", "feature"), coords={"time": np.arange(len(X))})
    data[::1000, 1] = value
    options = {"manifold_dim": 2, "max_depth": 3, **keywords}
    table, model = dspherelets.study(data, folds=1, **options), dspherelets.fit(data, **options)
    assert_array_equal(table.kind, model.errors.kind)
    assert_allclose(table.cv_mse.squeeze(), model.errors.test_mse, rtol=1e-9)
    assert table.attrs["warnings"] == model.attrs["warnings"]


def test_the_command_shows_each_verdict_and_each_warning_once(tmp_path):
    rows = np.vstack([datasets.sphere(2000, noise=0.01), [[1e9, 0, 0]]])
    np.save(tmp_path / "rows.npy", np.vstack([rows, np.tile(rows[:1], (600, 1))]))
    store = tmp_path / "out.zarr"
    printed = run("study", tmp_path / "rows.npy", store, "-d", 2, "--folds", 3, "--max-depth", 5)
    found = json.loads(run("info", store, "--json").stdout)
    assert found["errors"]["verdict"] == [[["noise-reached"] * 3]]
    assert len(found["warnings"]) == 2
    for text in (printed.stdout, run("info", store).stdout):
        assert "noise-reached" in text
        assert (text.count("Warning: "), text.count("exact copies")) == (2, 1)


def test_cross_validation_is_the_error_of_each_row_under_a_model_of_the_others():
    table = dspherelets.study(X, manifold_dim=2, folds=3, max_depth=3).squeeze()
    error = np.full(len(X), np.nan)
    for fold in range(3):
        out = Holdout(0, fold / 3, (fold + 1) / 3).roles(np.arange(len(X))) > 0
        model = dspherelets.fit(X[~out], manifold_dim=2, max_depth=3, holdout=0)
        error[out] = np.sum((model.project(X[out], level=3) - X[out]) ** 2, axis=1)
        assert table.test_weight[fold] == out.sum()
        assert_allclose(table.test_mse.sel(fold=fold, level=3, kind="best"), error[out].mean())
    assert_allclose(table.cv_mse.sel(level=3, kind="best"), error.mean())


def test_folds_of_whole_groups_show_the_error_that_folds_of_rows_hide():
    # Each time is a tight cluster, so a held-out row has near copies among the training rows.
    rng = np.random.default_rng(0)
    values = rng.normal(size=(24, 1, 3)) + rng.normal(0, 1e-3, (24, 30, 3))
    data = xr.DataArray(values, dims=("time", "place", "feature"))
    options = {"manifold_dim": 1, "folds": 4, "max_depth": 5, "sample_dims": ["time", "place"]}
    by_row = dspherelets.study(data, **options, holdout_dim=False).squeeze()
    by_time = dspherelets.study(data, **options).squeeze()
    assert_array_equal(by_time.test_weight, [180] * 4)
    assert by_time.cv_mse[5, 2] > 100 * by_row.cv_mse[5, 2]
    assert_allclose(by_time.cv_mse_se, by_time.test_mse.std("fold", ddof=1) / 2)


def test_folds_without_a_row_are_left_out_of_the_mean():
    table = dspherelets.study(X[:12], manifold_dim=1, folds=15, max_depth=0).squeeze()
    assert (table.test_weight == 0).any()
    assert_allclose(table.cv_mse, table.test_mse.weighted(table.test_weight).mean("fold"))
    assert np.isfinite(table.cv_mse_se).all()


def test_dimensions_and_splits_share_their_reads(monkeypatch):
    reads = []

    class Counting(dict):
        def __getitem__(self, key):
            reads.append(key)
            return super().__getitem__(key)

    array = zarr.create_array(Counting(), data=X, chunks=(1000, 3))
    monkeypatch.setattr("dspherelets.engine.plan._SPARE_BYTES", 0)
    monkeypatch.setattr("dspherelets.engine.plan._KEEPING_SHARE", 0)
    monkeypatch.setattr("dspherelets.fitting.stages._KEPT_GROUPS_BYTES", 0)
    reads.clear()
    table = dspherelets.study(array, **COMPARED, folds=2, max_depth=2, checkpoint_rows=1000)
    assert reads.count("c/1/0") == 2 + 4 * 2  # The first and the last read fingerprint the input.
    monkeypatch.undo()
    xr.testing.assert_allclose(table, dspherelets.study(X, **COMPARED, folds=2, max_depth=2))


def test_frames_that_span_the_space_need_no_pass_for_curvature(caplog):
    with caplog.at_level("INFO", "dspherelets"):
        table = dspherelets.study(X, manifold_dim=2, folds=1, max_depth=2)
    assert "moments" in caplog.text
    assert "curvature" not in caplog.text
    with_pass = dspherelets.study(X, manifold_dim=[1, 2], folds=1, max_depth=2)
    xr.testing.assert_allclose(table, with_pass.sel(manifold_dim=[2]), rtol=1e-9)


def test_a_stopped_study_resumes_inside_its_fold(tmp_path, monkeypatch, caplog):
    options = {**COMPARED, "folds": 2, "max_depth": 2}
    findings, calls = module.fold_result, iter(range(4))  # Enough for the first fold only.

    def stopping(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return findings(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, "fold_result", stopping)
        dspherelets.study(X, tmp_path / "out.zarr", **options)
    with caplog.at_level("INFO", "dspherelets"):
        table = dspherelets.study(X, tmp_path / "out.zarr", **options)
    assert "fold-0: done in an earlier run" in caplog.text
    assert "errors: 3,000 rows done in an earlier run" in caplog.text
    xr.testing.assert_allclose(table, dspherelets.study(X, **options))


def test_the_command_writes_a_table_that_xarray_reads(tmp_path):
    np.save(tmp_path / "torus.npy", X)
    command = ["study", tmp_path / "torus.npy", tmp_path / "out.zarr", "-d", "2,1", "--folds", 2]
    plan = json.loads(run(*command, "--dry-run", "--json").stdout)
    assert (len(plan["passes"]), (tmp_path / "out.zarr").exists()) == (8, False)

    printed = run(*command).stdout
    stored = xr.open_zarr(tmp_path / "out.zarr", group="errors", consolidated=False).load()
    xr.testing.assert_allclose(stored, dspherelets.study(X, manifold_dim=[1, 2], folds=2))
    last = [line for line in printed.splitlines() if line.lstrip()[:1].isdigit()][-1]
    d, split, level, _, *errors = last.split()[:7]
    shown = stored.cv_mse.sel(manifold_dim=int(d), split=split, level=int(level))
    assert_allclose(list(map(float, errors)), shown, rtol=1e-3)

    assert_allclose(json.loads(run(*command, "--json").stdout)["errors"]["cv_mse"], stored.cv_mse)
    assert "folds was 2 and is now 3" in run(*command, "--folds", 3).stderr


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (["-d", "1,3"], "must be below the number of features, 3"),
        (["-d", "0,1"], "--manifold-dim is 0"),
        (["-d", ""], "--manifold-dim is empty"),
        (["-d", "1", "--split", "pca,two-mean"], "Did you mean 'two-means'?"),
        (["-d", "1", "--folds", "101"], "from 1 to 100"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_it_starts(tmp_path, bad, message):
    np.save(tmp_path / "torus.npy", X)
    result = run("study", tmp_path / "torus.npy", tmp_path / "out.zarr", *bad)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out.zarr").exists()
