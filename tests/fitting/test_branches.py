"""Trees that go on below the trunk are fitted as a whole tree would be."""

import json
import shutil
import weakref
from unittest.mock import patch

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from dspherelets.fitting.branches import growing
from dspherelets.store.spill import Share, Spill
from tests import oracle
from tests.deep import TRUNK_DEPTH, small_branches, terrain
from tests.support import run

X = terrain(12_000)


@pytest.fixture(autouse=True)
def _small():
    with small_branches():
        yield


def fit(rows, store=None, **keywords):
    return dspherelets.fit(rows, store, manifold_dim=2, **keywords)


def ancestors(model, leaf, level):
    parent, levels = model.nodes.parent_node.values, model.nodes.level.values
    while (levels[leaf] > level).any():
        leaf = np.where(levels[leaf] > level, parent[leaf], leaf)
    return leaf


@pytest.mark.parametrize(("p", "weighted"), [(3, False), (6, True)])
def test_every_level_has_the_errors_of_the_oracle(p, weighted, tmp_path):
    rows = oracle.embedded(X[:6000], p, noise=1e-4 * (p > 3)) + 1000
    w = np.random.default_rng(1).uniform(0.5, 2, len(rows)) if weighted else np.ones(len(rows))
    model = fit(rows, tmp_path, weights=w if weighted else None, outputs=["held_out"])
    held, leaf = model.points.held_out.values, model.points.leaf.values
    assert model.depth > TRUNK_DEPTH + 3
    for level in (TRUNK_DEPTH, TRUNK_DEPTH + 2, model.depth):
        node = ancestors(model, leaf, level)
        errors, table = oracle.row_errors(rows, node, 2, ~held, w), model.errors.sel(level=level)
        assert table.pieces == len(np.unique(node))
        assert_allclose(table.train_mse, np.average(errors[~held], 0, w[~held]), rtol=1e-4)
        assert_allclose(table.test_mse, np.average(errors[held], 0, w[held]), rtol=1e-4)
        assert_allclose(model.residual(rows, level=level), errors[:, 2] ** 0.5, atol=1e-6)


def test_the_trunk_is_that_of_a_shallow_fit():
    deep, shallow = fit(X), fit(X, max_depth=TRUNK_DEPTH)
    top = deep.errors.sel(level=slice(TRUNK_DEPTH))
    xr.testing.assert_allclose(top.test_mse, shallow.errors.test_mse)
    assert deep.errors.test_mse[-1, -1] < 0.02 * top.test_mse[-1, -1]
    assert (deep.verdict, shallow.verdict) == ("too-few-rows", "too-shallow")


def test_too_shallow_names_a_depth_that_is_enough():
    asked = int(repr(fit(X, max_depth=6)).split("`max_depth=")[1].split("`")[0])
    assert fit(X, max_depth=asked).verdict == "too-few-rows"


def test_ten_times_the_rows_give_ten_times_the_pieces():
    few, many = (fit(terrain(n)).errors.pieces[-1] for n in (3000, 30_000))
    assert 9 < many / few < 11


def test_a_floor_in_the_trunk_costs_no_further_pass():
    model = fit(datasets.sphere(12_000, noise=0.02))
    assert model.verdict == "noise-reached"
    assert "grouping" not in model.attrs["seconds"]


def test_branches_stop_at_their_floor():
    rows = datasets.euler_spiral(60_000, noise=1e-6)
    with small_branches(30_000):
        model = dspherelets.fit(rows, manifold_dim=1)
    assert model.verdict == "noise-reached"
    assert model.noise == pytest.approx(1e-6, rel=0.15)
    assert TRUNK_DEPTH < model.recommended_level < model.depth
    assert model.errors.pieces[-1] < 0.25 * len(rows) / 16


def test_the_result_does_not_depend_on_chunks_workers_or_memory(tmp_path):
    expected = fit(X, tmp_path / "a")
    stored = zarr.create_array(tmp_path / "in", data=X, chunks=(700, 2))
    with dask.config.set(scheduler="sync"), patch("dspherelets.engine.grouping.RUN_BYTES", 30_000):
        streamed = fit(stored, tmp_path / "b", checkpoint_rows=1400)
    for other in (streamed, fit(dask.array.from_array(X, chunks=(5000, 3)))):
        xr.testing.assert_allclose(other.nodes, expected.nodes, rtol=1e-4, atol=1e-9)
        xr.testing.assert_allclose(other.errors, expected.errors)
    xr.testing.assert_allclose(streamed.points, expected.points, atol=1e-7)
    assert not (tmp_path / "b/.work").exists()


def test_outputs_go_back_to_their_places_on_a_grid(tmp_path):
    grid = xr.DataArray(X.reshape(100, 120, 3).copy(), dims=("a", "b", "f"))
    grid[:30, :50] = np.nan
    chunked = grid.transpose("b", "f", "a").chunk(a=35, b=50)
    model = fit(chunked, tmp_path, sample_dims=["b", "a"], levels=[1, 7], checkpoint_rows=2000)
    points = model.points.transpose(..., "a", "b", "f", missing_dims="ignore")
    assert_allclose(points.approximation, model.project(grid))
    assert_allclose(points.approximations[7], model.project(grid, level=7))
    assert_array_equal(points.node, model.assign(grid).transpose("a", "b"))
    assert_allclose(model.approximation(level=7).transpose(*grid.dims), points.approximations[7])


def test_a_dense_spot_and_identical_rows_leave_the_rest_its_pieces():
    spot = terrain(12_000, 1) * 1e-3 + [0.3, 0.3, 0.5]
    model = fit(np.vstack([X[:6000], spot, np.tile([0.7, 0.2, -0.5], (12_000, 1))]))
    assert np.mean(model.residual(X[6000:]) ** 2) < 3 * fit(X[:6000]).errors.test_mse[-1, -1]
    assert len(np.unique(model.assign(spot, level=model.depth))) > 400


def test_the_model_keeps_to_its_size(tmp_path):
    rows = oracle.embedded(terrain(30_000), 40).astype("f4")
    with patch("dspherelets.fitting.branches.sizes._SMALL_MODEL_BYTES", 0), small_branches(20_000):
        model = fit(rows, tmp_path, points=False)
    assert model.depth > TRUNK_DEPTH + 3
    size = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert size <= 2.5 * rows.nbytes


def test_a_stopped_fit_repeats_no_finished_branch(tmp_path, monkeypatch):
    grow, calls = growing.Grower.__call__, []

    def counted(self, branch, rows):
        calls.append(branch)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return grow(self, branch, rows)

    expected = fit(X, tmp_path / "whole")
    monkeypatch.setattr(growing.Grower, "__call__", counted)
    with dask.config.set(scheduler="sync"):
        with pytest.raises(KeyboardInterrupt):
            fit(X, tmp_path / "out")
        model = fit(X, tmp_path / "out")
    assert len(calls) == len(set(calls)) + 1
    xr.testing.assert_identical(model.points, expected.points)


@pytest.mark.parametrize("stage", ["rows", "outputs"])
def test_lost_scratch_is_noticed_and_made_again(stage, tmp_path):
    read = Spill.read

    def losing(self, name, key):
        if self.prefix.endswith(stage):
            self.claim.folder.remove(f"{self.prefix}/{name}")
        return read(self, name, key)

    with patch.object(Spill, "read", losing), pytest.raises(dspherelets.StoreError, match="again"):
        fit(X, tmp_path)
    model = fit(X, tmp_path)
    assert_allclose(model.points.residual, model.residual(X))


def test_too_little_disk_is_refused_and_loses_nothing(tmp_path):
    old = fit(X, tmp_path, max_depth=1).errors
    full = shutil.disk_usage(tmp_path)._replace(free=10**5)
    with patch("shutil.disk_usage", lambda _: full), pytest.raises(dspherelets.Error, match="disk"):
        fit(X, tmp_path, overwrite=True)
    xr.testing.assert_identical(dspherelets.load(tmp_path).errors, old)
    model = fit(X, tmp_path, overwrite=True)
    assert_allclose(model.points.residual, model.residual(X))


def test_a_dry_run_bounds_the_result_and_the_scratch(tmp_path):
    np.save(tmp_path / "x.npy", X)
    arguments = "fit", tmp_path / "x.npy", tmp_path / "out", "-d", 2
    plan, sizes, put = json.loads(run(*arguments, "--dry-run", "--json").stdout), [], Spill.put

    def measured(self, name, key, records):
        sizes.append(records.nbytes)
        return put(self, name, key, records)

    with patch.object(Spill, "put", measured):
        run(*arguments)
    stored = sum(file.stat().st_size for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert sum(sizes) == plan["scratch_size"]
    assert 0.6 < stored / plan["output_size"] < 1.25


def test_a_study_goes_as_deep_as_a_fit(tmp_path):
    table = dspherelets.study(X, tmp_path, manifold_dim=[1, 2], folds=1)
    errors = fit(X).errors
    own = table.cv_mse.sel(manifold_dim=2, split="two-means", level=errors.level)
    assert_allclose(own, errors.test_mse)


def test_a_split_without_branches_says_so():
    assert "stops at the trunk" in " ".join(fit(X, split="metis").attrs["warnings"])


@pytest.mark.parametrize("split", ["pca", "cube"])
def test_other_hyperplanes_branch_too(split):
    model = fit(X, split=split)
    assert model.errors.pieces[-1] > 300
    assert_allclose(np.mean(model.residual(X) ** 2), model.errors.train_mse[-1, -1], rtol=0.2)


@pytest.mark.parametrize(("p", "kinds"), [(3, "all"), (6, None)])
def test_an_update_refits_the_branches(p, kinds, tmp_path):
    rows = oracle.embedded(X, p, noise=1e-4 * (p > 3))
    first = fit(rows[:8000], tmp_path / "a", kinds=kinds, outputs=["held_out"])
    model = dspherelets.update(first, rows[8000:], tmp_path / "b", outputs=["held_out"])
    held = np.append(first.points.held_out, model.points.held_out)
    leaf = model.assign(rows, level=model.depth)
    assert_array_equal(leaf[:8000], first.points.leaf)
    assert_array_equal(model.nodes.rows.values[leaf], np.bincount(leaf)[leaf])
    errors = oracle.row_errors(rows, leaf, 2, ~held)
    assert_allclose(model.errors.train_mse[-1, :3], errors[~held].mean(axis=0), rtol=0.05)
    # The first input's held-out rows were measured before the pieces moved.
    assert_allclose(model.errors.test_mse[-1, 2], errors[held, 2].mean(), rtol=0.25)
    planes = model.residual(rows, level=model.depth, kind="pca")
    assert_allclose(planes, errors[:, 0] ** 0.5, atol=1e-6)
    assert_allclose(model.points.residual, model.residual(rows[8000:]))
    if kinds:
        mse = np.mean(model.residual(rows[~held], level=model.depth, kind="quadratic") ** 2)
        assert mse == pytest.approx(model.errors.train_mse[-1, -1].item(), rel=0.2)


def test_a_task_lets_go_of_its_rows(tmp_path):
    batches, read, held = Share.batches, [], []

    def watched(share, rows):
        held.append(sum(one() is not None for one in read))
        for records in batches(share, rows):
            read.append(weakref.ref(records))
            yield records

    with patch.object(Share, "batches", watched), dask.config.set(num_workers=2):
        fit(terrain(30_000), tmp_path)
    assert len(held) > 16
    assert max(held) <= 2
