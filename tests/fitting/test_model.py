"""The model, and the store as other readers see it."""

import pickle

import dask.array
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from dspherelets.sources import Inventory
from tests import oracle

X = oracle.embedded(datasets.swiss_roll(3000), 5, noise=0.1)
CUTS = [{}, {"level": 0}, {"level": 4}, {"level": 9}, {"tolerance": 0.1}, {"pieces": 11}]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "out.zarr"
    stored = {"levels": [2, 4], "outputs": ["coordinates"]}
    dspherelets.fit(X, path, manifold_dim=2, max_depth=9, checkpoint_rows=700, **stored)
    return path


@pytest.fixture(scope="module")
def model(store):
    return dspherelets.load(store)


def test_a_loaded_model_equals_one_in_memory(model):
    in_memory = dspherelets.fit(X, manifold_dim=2, max_depth=9)
    for table in ("errors", "nodes", "sample"):
        xr.testing.assert_allclose(getattr(model, table), getattr(in_memory, table), rtol=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).project(X), model.project(X))
    with pytest.raises(dspherelets.SettingError, match="no per-row outputs"):
        in_memory.approximation()


@pytest.mark.parametrize("cut", CUTS)
def test_any_cut_is_rebuilt_lazily_from_the_store(model, cut):
    rebuilt = model.approximation(**cut)
    assert isinstance(rebuilt.data, dask.array.Array)
    assert_allclose(rebuilt, model.project(X, **cut), atol=1e-5)
    assert_array_equal(np.unique(model.assign(X, **cut)), model.cut(**cut))


def test_xarray_reads_the_store_without_this_package(store, model):
    tree = xr.open_datatree(store, engine="zarr", consolidated=False)
    assert tree.attrs["format_version"] == 2
    assert tree.attrs["settings"]["max_depth"] == 9
    xr.testing.assert_equal(tree["errors"].to_dataset(), model.errors)
    points, projected = tree["points"], model.project(X)
    assert_allclose(points["approximation"], projected)
    assert_allclose(points["residual"], np.linalg.norm(X - projected, axis=1))
    assert_array_equal(points["leaf"], model.assign(X, level=9))
    assert_array_equal(points["node"], model.assign(X))
    assert_allclose(points["approximations"].sel(tree_level=4), model.project(X, level=4))
    assert points["approximations"].sel(tree_level=3).isnull().all()
    assert points["coordinates"].dtype == np.float32
    assert points["coordinates"].encoding["chunks"][0] == 1


def test_coordinates_are_arc_lengths_from_the_stored_point(model):
    root = model.nodes.sel(node=0, kind="best")
    start = (root.origin + xr.dot(root.point, root.basis, dim="frame_axis") - root.center).values
    cosine = (model.project(X, level=0) - root.center.values) @ start / root.radius.item() ** 2
    lengths = np.linalg.norm(model.points["coordinates"].sel(tree_level=0), axis=1)
    assert_allclose(lengths, root.radius.item() * np.arccos(cosine), atol=1e-4)


def test_a_cut_given_to_fit_is_the_default(tmp_path):
    dspherelets.fit(X, tmp_path, manifold_dim=2, pieces=7)
    model = dspherelets.load(tmp_path)
    assert len(np.unique(model.points.node)) == len(model.cut()) == 7
    assert_allclose(model.points.approximation, model.project(X, pieces=7))


def test_the_curve_holds_the_errors_of_its_cuts(model):
    curve = model.curve.train_mse.sel(kind="pca").dropna("pieces")[::9]
    train = X[oracle.training_rows(model, len(X))]
    for point in curve:
        projected = model.project(train, pieces=int(point.pieces), kind="pca")
        assert_allclose(point, np.sum((projected - train) ** 2, axis=1).mean())


def test_numpy_gives_numpy_and_dask_stays_lazy(model):
    assert type(model.project(X)) is np.ndarray
    lazy = model.project(dask.array.from_array(X, (700, 2)), level=3)
    assert isinstance(lazy, dask.array.Array)
    assert_array_equal(lazy.compute(), model.project(X, level=3))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"level": 10}, "from 0 to 9"), ({"kind": "sphere"}, "pca, spca"), ({"pieces": 0}, "pieces")],
)
def test_a_cut_that_does_not_exist_is_refused(model, options, message):
    with pytest.raises(dspherelets.SettingError, match=message):
        model.project(X, **options)


def test_repr_gives_the_finding(model, store):
    for part in ("3,000 rows of 5 features", f"level {model.recommended_level},", str(store)):
        assert part in repr(model)


@pytest.mark.parametrize(
    ("depth", "free", "reads"), [(2, 10**6, 5), (12, 10**6, 5), (8, 10**10, 1)]
)
def test_reads_counted_at_the_store(depth, free, reads, tmp_path, monkeypatch):
    monkeypatch.setattr("dspherelets.engine.plan._SPARE_BYTES", 300_000)
    monkeypatch.setattr("dspherelets.engine.plan.free_memory", lambda: free)
    fetched = []

    class Counting(dict):
        def __getitem__(self, key):
            fetched.append(key)
            return super().__getitem__(key)

    rows = oracle.embedded(datasets.torus(50_000), 4)
    array = zarr.create_array(Counting(), data=rows, chunks=(7000, 2))
    monkeypatch.setattr("dspherelets.sources.source.inventory_of", lambda _: Inventory({}, []))
    fetched.clear()
    dspherelets.fit(array, tmp_path, manifold_dim=2, max_depth=depth)
    counts = np.unique([key for key in fetched if key.startswith("c/")], return_counts=True)[1]
    assert counts.tolist() == [reads] * 16


def test_changing_a_table_does_not_change_the_model(store):
    model = dspherelets.load(store)
    before = model.cut(tolerance=0.1)
    model.nodes.train_mse.values[:] = 0
    assert_array_equal(model.cut(tolerance=0.1), before)
