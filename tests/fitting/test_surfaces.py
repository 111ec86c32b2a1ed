"""`Model.geometry` and its stored outputs, against the shapes' formulas."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose

import dspherelets
from dspherelets import datasets
from dspherelets.cli.main import main
from dspherelets.exceptions import SettingError
from tests import known_surfaces as known
from tests import real_data

STORED = ["normal", "principal_curvatures", "signed_distance"]


def fit(X, manifold_dim=2, store=None, **keywords):
    return dspherelets.fit(X, store, manifold_dim=manifold_dim, kinds="all", **keywords)


@pytest.fixture(scope="module")
def torus():
    X = datasets.torus(20_000)
    return X, fit(X)


@pytest.mark.parametrize("shape", ["torus", "cylinder", "ellipsoid", "saddle"])
@pytest.mark.parametrize(("noise", "degrees", "gauss"), [(0, 0.2, 0.05), (0.01, 1.8, 0.3)])
def test_normals_and_curvatures_follow_the_formulas(shape, noise, degrees, gauss):
    X, clean = (getattr(datasets, shape)(200_000, noise=s, random_state=3) for s in (noise, 0))
    model, X, clean = fit(X), X[:20_000], clean[:20_000]
    found, (normal, curvatures) = model.geometry(X), getattr(known, shape)(clean)
    assert known.degrees(found.normal.values, normal) < degrees
    assert np.sum(found.normal.values * normal, axis=1).min() > 0.9
    assert known.gauss_error(found.principal_curvatures.values, curvatures) < gauss
    assert np.median(np.abs(found.mean_curvature - curvatures.mean(axis=1))) < gauss / 5
    assert np.std(found.signed_distance - np.sum((X - clean) * normal, axis=1)) < 1e-4 + noise / 4


def test_tangents_are_the_principal_directions(torus):
    X, model = torus
    found = model.geometry(X)
    assert found.tangents.dims == ("sample", "manifold_axis", "feature")
    frames = np.hstack([found.tangents, found.normal.values[:, None]])
    assert_allclose(frames @ frames.swapaxes(1, 2) - np.eye(3), 0, atol=1e-12)
    # The least curvature is along the ring.
    around = np.cross(X, [0, 0, 1]) / np.hypot(X[:, :1], X[:, 1:2])
    assert np.abs(np.sum(frames[:, 1] * around, axis=1)).min() > 0.98


@pytest.mark.parametrize("height", [-0.5, 0.1, 1.0, 1.5])
def test_rows_off_the_surface_get_their_distance(torus, height):
    X, model = torus
    normal = known.torus(X)[0]
    found = model.geometry(X + height * normal)
    assert np.quantile(np.abs(found.signed_distance - height), 0.99) < 0.01
    assert known.degrees(found.normal.values, normal) < 3


def test_separate_bodies_each_face_outward():
    ball = datasets.sphere(10_000, noise=0.005)
    X = np.vstack([ball, ball[::-1] / 2 + [4, 0, 0]])
    assert np.sum(fit(X).geometry(X).normal.values * np.vstack([ball, ball[::-1]]), 1).min() > 0.9


def test_a_rolled_sheet_keeps_one_side():
    X = datasets.swiss_roll(30_000, noise=0.05)
    outward = np.sum(fit(X).geometry(X).normal.values * X * [1, 0, 1], axis=1)
    assert (outward > 0).all()


def test_a_standardized_fit_answers_in_the_inputs_units():
    axes = np.array([4, 1.5, 1])
    X = datasets.sphere(50_000) * axes
    normal, curvatures = known.ellipsoid(X, axes)
    found = fit(X + 100, standardize=True).geometry(X + 100 + 0.05 * normal)
    assert known.degrees(found.normal.values, normal) < 0.5
    assert known.gauss_error(found.principal_curvatures.values, curvatures) < 0.05
    assert_allclose(found.signed_distance, 0.05, atol=1e-3)


def test_spheres_give_what_they_can(caplog):
    X = 2 * datasets.sphere(2000)
    found = dspherelets.fit(X, manifold_dim=2).geometry(1.5 * X)
    assert_allclose(found.normal, X / 2, atol=1e-9)
    assert_allclose(found.mean_curvature, 0.5)
    assert_allclose(found.signed_distance, 1)
    assert "principal_curvatures" not in found
    assert 'kinds="all"' in caplog.text


def test_a_manifold_without_sides_has_tangents_and_a_mean_curvature():
    X = datasets.flat_torus(20_000)
    found = fit(X).geometry(X)
    assert list(found) == ["tangents", "mean_curvature"]
    for normal in X * [1, 1, 0, 0], X * [0, 0, 1, 1]:
        assert np.abs(found.tangents.values @ normal[:, :, None]).max() < 0.02
    assert_allclose(found.mean_curvature, np.sqrt(0.5), rtol=0.1)


@pytest.mark.parametrize("d", [1, 3])
def test_other_dimensions(d):
    X = np.random.default_rng(0).normal(size=(30_000, d + 1))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    found = fit(2 * X, d).geometry(2 * X[:2000])
    assert known.degrees(found.normal.values, X[:2000]) < 1
    assert_allclose(found.principal_curvatures, 0.5, rtol=0.1)


def test_a_cut_and_a_kind_are_obeyed(torus):
    X, model = torus
    found = model.geometry(X, level=0, kind="pca")
    assert_allclose(np.abs(found.normal[:, 2]), 1, atol=1e-3)
    assert_allclose(np.abs(found.signed_distance), model.residual(X, level=0, kind="pca"))
    assert not found.mean_curvature.any()


def test_containers_keep_their_labels_and_laziness(torus):
    X, model = torus[0][:600], torus[1]
    expected = model.geometry(X)
    lazy = model.geometry(da.from_array(X, (250, 3)))
    assert lazy.normal.chunks
    xr.testing.assert_allclose(lazy.compute(), expected)

    frame = pd.DataFrame(torus[0], np.arange(20_000) + 7, ["x", "y", "z"])
    found = fit(frame).geometry(frame[:600][["z", "x", "y"]])
    assert_allclose(found.signed_distance.sel(sample=7), expected.signed_distance[0])
    assert_allclose(found.normal.sel({found.normal.dims[1]: "z"}), expected.normal[:, 2])

    days = xr.date_range("2000-01-01", periods=20, calendar="noleap", use_cftime=True)
    grid = xr.DataArray(torus[0].reshape(20, -1, 3), {"time": days}, ("time", "place", "axis"))
    found = fit(grid, sample_dims=["time", "place"], holdout_dim=False).geometry(grid)
    assert found.tangents.dims == ("time", "place", "manifold_axis", "axis")
    assert found.time.equals(grid.time)
    assert_allclose(found.normal[0, :600], expected.normal, atol=1e-9)


@pytest.mark.parametrize("chunks", [None, {"time": 7}], ids=["held", "lazy"])
@pytest.mark.parametrize("unused", [False, True])
def test_tangents_keep_their_features_wherever_those_stand(chunks, unused):
    X = np.pad(datasets.flat_torus(4000), [(0, 0), (0, 2)])
    X[:, 5] = np.nan if unused else 1.0
    expected = fit(X, holdout=0).geometry(X).tangents.values.reshape(20, 200, 2, 2, 3)
    grid = xr.DataArray(X.reshape(20, 200, 2, 3), dims=("time", "place", "band", "layer"))
    grid = grid.transpose("band", "time", "layer", "place")
    model = fit(grid, sample_dims=["time", "place"], holdout=0)
    found = model.geometry(grid.chunk(chunks) if chunks else grid).tangents
    assert found.dims == ("time", "place", "manifold_axis", "band", "layer")
    assert_allclose(found, expected, atol=1e-9)
    assert np.isnan(expected[..., 1, 2]).all() == unused


def test_stored_outputs_are_those_of_geometry(torus, tmp_path):
    X = torus[0].copy()
    X[5, 1] = np.nan
    model = fit(X, store=tmp_path / "fit", outputs=STORED)
    np.save(tmp_path / "rows.npy", X)
    paths = [str(tmp_path / name) for name in ("fit", "rows.npy", "projected")]
    done = CliRunner().invoke(main, ["project", *paths, "--outputs", ",".join(STORED)])
    assert done.exit_code == 0, done.output
    expected = model.geometry(X)
    assert np.isnan(expected.normal[5]).all()
    for points in model.points, xr.open_zarr(paths[2], group="points", consolidated=False):
        for name in STORED:
            assert_allclose(points[name], expected[name])


def test_outputs_that_cannot_be_given_are_refused_before_the_work(tmp_path):
    store = tmp_path / "fit"
    with pytest.raises(SettingError, match='`kinds="all"`'):
        dspherelets.fit(datasets.torus(100), store, manifold_dim=2, outputs=STORED)
    with pytest.raises(SettingError, match="one feature more than `manifold_dim`"):
        fit(datasets.flat_torus(100), store=store, outputs=["normal"])
    assert not store.exists()


def test_real_ground_faces_up_with_its_slope(shared):
    from scipy.spatial import KDTree

    X = real_data.lidar_ground(shared)
    normal = fit(X).geometry(X).normal.values
    near = X[KDTree(X).query(X, 20)[1]]
    planes = np.linalg.svd(near - near.mean(axis=1, keepdims=True), full_matrices=False)[2][:, -1]
    assert normal[:, 2].min() > 0
    assert np.median(np.degrees(np.arccos(np.abs(np.sum(normal * planes, axis=1))))) < 1.5
