"""The normals of scans, their sides, and the change between two scans."""

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

import dspherelets
from dspherelets import datasets
from dspherelets.cli.main import main
from dspherelets.exceptions import SettingError
from tests import known_surfaces as known
from tests import meshes, real_data
from tests.deep import TRUNK_DEPTH, small_branches


def fit(X, store=None, **keywords):
    return dspherelets.fit(X, store, **{"manifold_dim": 2, "kinds": "all", **keywords})


def normals_of(X):
    return fit(X).geometry(X).normal.values


def scattered(count, low=0, high=100):
    return np.random.default_rng(0).uniform(low, high, (2, count))


def cosines(normals, truth):
    return np.sum(normals * truth, axis=1) / np.linalg.norm(truth, axis=1)


@pytest.mark.parametrize("mesh", [meshes.gem, meshes.table])
@pytest.mark.parametrize(("noise", "ratio"), [(0, 1.05), (0.0015, 1.15), (0.006, 1.15)])
def test_normals_at_edges_match_neighbors_at_their_best(mesh, noise, ratio):
    X, truth = meshes.sample(mesh(), 20_000, noise)
    queries, truth = X[:1500], truth[:1500]
    error = meshes.unsigned_degrees(fit(X).geometry(queries).normal.values, truth)
    assert error < ratio * min(meshes.errors_of_neighbors(X, queries, truth))


@pytest.mark.parametrize("kinds", ["all", None])
@pytest.mark.parametrize(
    ("lines", "sideways", "along"), [(16, 0.005, 400), (12, 0.02, 400), (12, 0, 4000)]
)
def test_a_scan_in_lines_is_one_surface(lines, sideways, along, kinds):
    X, truth = meshes.scan_lines(lines, sideways, along)
    model = fit(X, kinds=kinds)
    found = model.geometry(X).normal.values
    assert np.percentile(np.degrees(np.arccos(cosines(found, truth))), 90) < 5
    # Without any noise sideways, a few stretches of a dense line pass for a strip of wall.
    assert known.degrees(found, truth) < (3 if sideways else 8)
    raised = model.geometry(X + 0.5 * truth)
    assert np.median(np.abs(raised.signed_distance - 0.5)) < 0.1


@pytest.mark.parametrize(("count", "copies"), [(1500, 2), (4000, 6), (2000, 20)])
def test_repeated_points_change_nothing(count, copies):
    X, truth = meshes.hills(*scattered(count, 0, 30))
    once, repeated = (fit(np.tile(X, (times, 1))).geometry(X) for times in (1, copies))
    error = known.degrees(once.normal.values, truth)
    assert known.degrees(repeated.normal.values, truth) < 1.3 * error
    assert_allclose(repeated.signed_distance_std.median(), once.signed_distance_std.median(), 0.25)


def test_a_rows_normal_does_not_depend_on_the_others():
    X = meshes.sample(meshes.gem(), 5000, 0.001)[0]
    model = fit(X)
    assert_allclose(model.geometry(X[::-7]).normal, model.geometry(X).normal[::-7], atol=1e-12)


@pytest.mark.parametrize("shape", ["pit", "gorge", "two walls"])
def test_steep_terrain_points_up(shape):
    x, y = scattered(4000, -50, 50)
    X = np.column_stack([x, y, (x**2 + (shape == "pit") * y**2) / 15])
    X = X[np.abs(x) > 15 * (shape == "two walls")]
    assert normals_of(X + np.random.default_rng(1).normal(0, 0.03, X.shape))[:, 2].min() > 0


@pytest.mark.parametrize(
    "body", [meshes.gem(), meshes.box((0.75, 0.5, 0.04))], ids=["gem", "plate"]
)
def test_bodies_with_edges_face_outward(body):
    X, truth = meshes.sample(body, 40_000, 0.0003)
    assert np.mean(cosines(normals_of(X), truth) > 0) > 0.97


def test_the_halves_of_a_ball_agree_across_a_gap():
    X = datasets.sphere(20_000, noise=0.003) * [1, 1.2, 0.9]
    X = X[np.abs(X[:, 2]) > 0.2]
    assert cosines(normals_of(X), X).min() > 0.8


def test_the_pieces_of_a_facade_agree():
    along, height = scattered(12_000, 0, 60)
    X = np.column_stack([np.sin(along / 2) / 2, along, height / 4])[along % 10 < 6]
    across = normals_of(X + np.random.default_rng(1).normal(0, 0.01, X.shape))[:, 0]
    assert np.abs(across.mean()) > 0.95


def test_floors_above_each_other_point_up():
    ground = meshes.hills(*scattered(4000))[0]
    assert normals_of(np.vstack([ground, ground[::-1] + np.array([0, 0, 60])]))[:, 2].min() > 0.9


def test_the_deviation_of_a_signed_distance_follows_the_noise():
    """The pieces' disagreement adds to it, which shows where the noise is light."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 100, (2, 40_000))
    X, noise = meshes.hills(x, y, 0)[0], np.where(x < 50, 0.02, 0.2)
    X[:, 2] += rng.normal(0, np.sqrt(noise**2 - 0.02**2))
    found = fit(X[:20_000]).geometry(X[20_000:])
    for side in x[20_000:] < 45, x[20_000:] > 55:
        distance, std = found.signed_distance[side], found.signed_distance_std[side]
        assert 0.95 < np.median(std) / noise[20_000:][side][0] < 1.5
        assert np.mean(np.abs(distance) > 2 * std) < 0.08


def test_a_subsidence_of_real_ground_stands_out(shared):
    before, after, sunk = real_data.two_scans(real_data.lidar_ground(shared))
    found = fit(before).geometry(after)
    deviations = np.abs(found.signed_distance / found.signed_distance_std).values
    assert np.mean(deviations[~sunk] > 2) < 0.08
    assert roc_auc_score(sunk, deviations) > 0.9


def test_branches_agree_in_side_and_leave_no_seams():
    X, clean = (datasets.torus(24_000, noise=noise, random_state=2) for noise in (0.001, 0))
    with small_branches():
        model = fit(X)
    assert model._fit.branches
    found, truth = model.geometry(X).normal.values, known.torus(clean)[0]
    assert cosines(found, truth).min() > 0.99
    leaf = model.assign(X, level=TRUNK_DEPTH)
    border = (leaf[KDTree(X).query(X, 8)[1]] != leaf[:, None]).any(axis=1)
    inside = known.degrees(found[~border], truth[~border])
    assert known.degrees(found[border], truth[border]) < 1.5 * inside


@pytest.mark.parametrize("standardize", [False, True])
def test_normals_face_a_viewpoint_or_the_sky(standardize):
    centre = np.array([10.0, 20.0, 30.0])
    X = datasets.sphere(3000, noise=0.003) * [2, 1, 1] + centre
    model = fit(X, standardize=standardize)
    outward, inward = model.geometry(X), model.geometry(X, toward=centre)
    for name in "normal", "signed_distance", "mean_curvature":
        assert_allclose(inward[name], -outward[name], atol=1e-9)
    assert_allclose(model.geometry(X, toward="up").normal[:, 2], np.abs(outward.normal[:, 2]))


def test_stored_normals_face_the_viewpoint(tmp_path):
    X = datasets.sphere(2000, noise=0.003)
    asked = {"outputs": ["normal", "signed_distance_std"], "toward": (0, 0, 0)}
    model = fit(X[:1500], tmp_path / "fit", **asked)
    assert cosines(model.points.normal.values, -X[:1500]).min() > 0.9
    updated = dspherelets.update(model, X[1500:], tmp_path / "update", **asked)
    assert cosines(updated.points.normal.values, -X[1500:]).min() > 0.9
    np.save(tmp_path / "rows.npy", X)
    paths = [str(tmp_path / name) for name in ("fit", "rows.npy", "out")]
    done = CliRunner().invoke(main, ["project", *paths, "--outputs=normal", "--toward=0,0,0"])
    assert done.exit_code == 0, done.output
    points = xr.open_zarr(paths[2], group="points", consolidated=False)
    assert cosines(points.normal.values, -X).min() > 0.9


@pytest.mark.parametrize(
    ("toward", "outputs", "message"),
    [
        ("down", ["normal"], 'must be "up"'),
        ([0, 0, np.nan], ["normal"], 'must be "up"'),
        ([0, 0], ["normal"], "has 2 numbers"),
        ("up", None, "Add normal"),
    ],
)
def test_a_wrong_viewpoint_is_refused_before_the_work(toward, outputs, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        fit(datasets.sphere(100), tmp_path / "fit", outputs=outputs, toward=toward)
    assert not (tmp_path / "fit").exists()
