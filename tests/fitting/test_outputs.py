"""Coordinates, small results, cuts by distance, and saving, against brute force."""

import json
import logging
import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from tests import oracle
from tests.support import run

X = oracle.embedded(datasets.swiss_roll(3000), 5, noise=0.1)
FIT = {"manifold_dim": 2, "max_depth": 6}


@pytest.fixture(scope="module")
def model():
    return dspherelets.fit(X, **FIT, standardize=True)


@pytest.mark.parametrize("kind", ["pca", "spca", "best"])
@pytest.mark.parametrize("cut", [{"level": 0}, {"level": 6}, {"pieces": 11}])
def test_coordinates_and_details_give_the_projection_back(model, kind, cut):
    rows = np.vstack([X[:300], np.full(5, np.nan)])
    projected, (node, t) = (f(rows, kind=kind, **cut) for f in (model.project, model.encode))
    assert t.shape == (301, 2)
    assert_allclose(model.decode(node, t, kind=kind), projected, atol=1e-9)
    details = model.details(rows, kind=kind, **cut)
    assert_allclose(details.sum(axis=0), projected, atol=1e-9)
    assert_allclose(details[0], model.project(rows, kind=kind, level=0))


@pytest.mark.parametrize(("node", "t"), [([999], [[0, 0]]), ([0.5], [[0, 0]]), ([0], [[0]])])
def test_coordinates_that_stand_for_nothing_are_refused(model, node, t):
    with pytest.raises(dspherelets.InputError):
        model.decode(node, t)


def test_the_nearest_piece_is_never_further_than_the_routed_one(model):
    routed, nearest = (model.residual(X, level=6, search=how) for how in ("routed", "nearest"))
    assert (nearest <= routed).all()
    assert (nearest < routed).mean() > 0.05
    gap = (X - model.project(X, level=6, search="nearest")) / X.std(axis=0)
    assert_allclose(np.linalg.norm(gap, axis=1), nearest, rtol=0.02)


def test_compact_points_take_4_d_plus_8_bytes_and_rebuild_the_rows(tmp_path):
    model = dspherelets.fit(X, tmp_path, **FIT, points="compact", pieces=20)
    assert sum(array.nbytes for array in model.points.data_vars.values()) == 16 * len(X)
    assert_allclose(model.approximation(), model.project(X), atol=1e-5)
    with pytest.raises(dspherelets.SettingError, match="compact"):
        model.approximation(level=1)


def test_a_dry_run_gives_the_size_of_the_result(tmp_path):
    np.save(tmp_path / "x.npy", X)
    plan = ["fit", tmp_path / "x.npy", tmp_path / "o.zarr", "-d", 2, "--dry-run", "--json"]
    full, compact, none = (
        json.loads(run(*plan, *flags).stdout)["output_size"]
        for flags in ([], ["--points", "compact"], ["--no-points"])
    )
    assert full > compact == none + 16 * len(X)


def test_only_a_large_result_names_the_way_to_a_small_one(tmp_path, caplog, monkeypatch):
    with caplog.at_level(logging.INFO):
        dspherelets.fit(datasets.torus(3000), tmp_path / "a", manifold_dim=2, levels="all")
        assert "compact" not in caplog.text
        monkeypatch.setattr("dspherelets.engine.job._LARGE_OUTPUT", 1000)
        dspherelets.fit(datasets.torus(3000), tmp_path / "b", manifold_dim=2, levels="all")
    assert "compact" in caplog.text


def test_max_error_keeps_every_row_within_the_distance():
    rows = datasets.spiral(3000)
    model = dspherelets.fit(rows, manifold_dim=1, max_error=0.01)
    assert np.linalg.norm(rows - model.project(rows), axis=1).max() <= 0.01
    assert len(model.cut()) == model.covering_numbers(0.01) < 100
    assert model.attrs["warnings"] == []


def test_max_error_counts_the_rows_that_it_cannot_keep(tmp_path):
    model = dspherelets.fit(X, tmp_path, **FIT, max_error=0.4)
    far = np.sum(np.linalg.norm(X - model.project(X), axis=1) > 0.4)
    assert far > 0
    assert any(f"{far:,} of 3,000 rows" in text for text in model.attrs["warnings"])


def test_a_tolerance_that_was_not_met_is_stored_and_shown(tmp_path):
    dspherelets.fit(X, tmp_path, **FIT, tolerance=1e-6, points=False)
    assert "is not met" in repr(dspherelets.load(tmp_path))
    for flags in ([], ["--json"]):
        assert "is not met" in " ".join(run("info", tmp_path, *flags).output.split())


def test_held_out_marks_the_rows_of_the_test_error(tmp_path):
    model = dspherelets.fit(X, tmp_path, **FIT, outputs=["held_out"])
    held_out = model.points.held_out.values
    assert held_out.sum() == model.attrs["rows"]["held_out"]
    errors = model.errors.test_mse.sel(level=4, kind="pca")
    assert_allclose(np.mean(model.residual(X[held_out], level=4, kind="pca") ** 2), errors)


def test_a_saved_model_opens_whole(model, tmp_path):
    model.save(tmp_path)
    model.save(tmp_path)
    loaded = dspherelets.load(tmp_path)
    xr.testing.assert_identical(loaded.nodes, model.nodes)
    assert_array_equal(loaded.score_samples(X[:50]), model.score_samples(X[:50]))
    other = dspherelets.fit(X[::-1], **FIT, standardize=True)
    with pytest.raises(dspherelets.StoreError, match="overwrite"):
        other.save(tmp_path)
    assert_array_equal(dspherelets.load(tmp_path).project(X), model.project(X))


def test_a_pickled_estimator_gives_the_same():
    thing = dspherelets.Spherelets(2, level=2).fit(X)
    assert_array_equal(pickle.loads(pickle.dumps(thing)).transform(X), thing.transform(X))
