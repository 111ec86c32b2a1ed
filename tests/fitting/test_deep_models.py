"""Every answer of a model with branches uses its whole tree, and reads only what it needs."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import NearestNDInterpolator

import dspherelets
from dspherelets.store.fits.pages import StoredPages
from tests.deep import TRUNK_DEPTH, small_branches, terrain
from tests.support import run

X, NEW = terrain(24_000), terrain(3000, seed=1)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("deep") / "fit.zarr"
    with small_branches(5000):
        dspherelets.fit(X, path, manifold_dim=2, kinds="all")
    return path


@pytest.fixture(scope="module")
def model(store):
    return dspherelets.load(store)


@pytest.fixture(scope="module")
def nodes(model):
    return model.nodes.compute()


@pytest.fixture(scope="module")
def one_tree():
    """The same rows in a tree that is all in memory."""
    return dspherelets.fit(X, manifold_dim=2, kinds="all")


def test_the_nodes_alone_route_and_project_a_row(model, nodes):
    parent, at = nodes.parent_node.values, np.zeros(len(NEW), int)
    first = np.zeros(len(parent), int)
    first[parent[:0:-1]] = np.arange(len(parent))[:0:-1]
    normal, threshold = nodes.split_normal.values, nodes.split_threshold.values
    for _ in range(model.depth):
        second = np.sum(NEW * normal[at], axis=1) > threshold[at]
        at = np.where(np.isfinite(threshold[at]), first[at] + second, at)
    assert_array_equal(model.assign(NEW, level=model.depth), at)
    spheres = nodes.sel(kind="spca").isel(node=at)
    distance = abs(np.linalg.norm(NEW - spheres.center, axis=1) - spheres.radius)
    assert_allclose(model.residual(NEW, level=model.depth, kind="spca"), distance, atol=1e-6)


def test_the_nodes_are_lazy_and_have_every_variable(model, one_tree):
    assert set(model.nodes) >= set(one_tree.nodes)
    assert model.nodes.origin.chunks
    assert model.nodes.rows.sel(node=model.cut(level=model.depth)).sum() == len(X)


@pytest.mark.parametrize(
    "cut",
    [{"level": 8}, {"tolerance": 1e-7}, {"max_error": 2e-3}, {"pieces": "auto"}, {"pieces": 9}],
)
@pytest.mark.parametrize("kind", ["best", "quadratic"])
def test_a_cut_covers_every_row_once(model, nodes, cut, kind):
    chosen, assigned = model.cut(**cut, kind=kind), model.assign(X, **cut, kind=kind)
    found, counts = np.unique(assigned, return_counts=True)
    assert_array_equal(found, chosen)
    assert_array_equal(counts, nodes.rows[chosen])


def test_bounds_are_kept_or_said_to_be_missed(model, caplog):
    least = model.errors.max_error.sel(kind="best").min().item()
    assert model.residual(X, max_error=1.5 * least).max() <= 1.5 * least
    assert "not met" not in caplog.text
    assert model.covering_numbers([1.5 * least, 1e-9]).tolist() == [
        len(model.cut(max_error=1.5 * least)),
        np.inf,
    ]
    model.cut(max_error=1e-9)
    assert "not met" in caplog.text


@pytest.mark.parametrize("pieces", [40, 300, 700])
def test_so_many_pieces_are_nearly_the_best_of_all_cuts(model, nodes, pieces):
    loss = (nodes.train_mse.sel(kind="best") * nodes.weight).values
    children = [[] for _ in loss]
    for node, parent in enumerate(nodes.parent_node.values[1:], 1):
        children[parent].append(node)

    def least(node):
        """Return the least loss with at most 1, 2, 3 and so on pieces."""
        if not children[node]:
            return np.array([loss[node]])
        a, b = map(least, children[node])
        both = np.full(len(a) + len(b), loss[node])
        for k, own in enumerate(a):
            both[k + 1 : k + 1 + len(b)] = np.minimum(both[k + 1 : k + 1 + len(b)], own + b)
        return both

    chosen, best = model.cut(pieces=pieces), least(0)
    assert 0.9 * pieces <= len(chosen) <= pieces
    assert loss[chosen].sum() == pytest.approx(best[len(chosen) - 1], rel=1e-4)
    on_curve = model.curve.train_mse.sel(pieces=len(chosen), kind="best")
    assert on_curve * nodes.weight[0] == pytest.approx(loss[chosen].sum())


def test_stored_points_give_every_level(model):
    assert "coordinates" not in model.points
    for cut in ({"level": 2}, {"level": 9}, {"pieces": 200}):
        assert_allclose(model.approximation(**cut), model.project(X, **cut), atol=1e-7)


def test_coordinates_are_stored_on_request(tmp_path):
    with small_branches():
        model = dspherelets.fit(X[:6000], tmp_path, manifold_dim=2, outputs=["coordinates"])
    assert model.points.coordinates.shape == (model.depth + 1, 6000, 2)
    assert_allclose(model.approximation(level=7), model.project(X[:6000], level=7), atol=1e-5)


def test_codes_and_details_lead_to_the_projection(model):
    assert_allclose(model.decode(*model.encode(NEW)), model.project(NEW), atol=1e-6)
    assert_allclose(model.details(NEW[:50]).sum(axis=0), model.project(NEW[:50]))
    assert np.all(model.residual(NEW, search="nearest") <= model.residual(NEW))


def test_gaps_are_filled_as_well_as_by_one_tree(model, one_tree):
    gappy = NEW * [1, 1, np.nan]
    deep, whole = (np.mean((one.fill(gappy) - NEW) ** 2) for one in (model, one_tree))
    assert deep < 1.3 * whole
    nearest = NearestNDInterpolator(X[:, :2], X[:, 2])(NEW[:, :2])
    assert whole < np.mean((nearest - NEW[:, 2]) ** 2) / 8


def near_a_border(model, store):
    """Mark the new rows that lie within a leaf's width of another branch."""
    roots = xr.open_zarr(store, group="forks", consolidated=False).root.values
    parent = model.nodes.parent_node.values

    def root_of(rows):
        node = model.assign(rows, level=TRUNK_DEPTH)
        for _ in range(TRUNK_DEPTH):
            node = np.where(np.isin(node, roots), node, parent[node])
        return node

    steps = 0.012 * np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
    return np.any([root_of(NEW + step) != root_of(NEW) for step in steps], axis=0)


def test_densities_and_normals_have_no_seams(model, one_tree, store):
    border = near_a_border(model, store)
    change = model.score_samples(NEW) - one_tree.score_samples(NEW)
    assert abs(np.median(change)) < 0.2
    assert abs(np.median(change[border]) - np.median(change[~border])) < 0.15
    deep, whole = (one.geometry(NEW).normal.values for one in (model, one_tree))
    angle = np.arccos(np.sum(deep * whole, axis=1).clip(-1, 1))
    assert np.median(angle[border]) < 1.5 * np.median(angle[~border]) + 1e-3


def test_p_values_are_calibrated_and_see_small_steps(model):
    assert 0.03 < np.mean(model.p_value(NEW) < 0.05) < 0.07
    step = 6 * model.errors.test_mse.sel(kind="best").min().item() ** 0.5
    assert np.median(model.p_value(NEW + np.array([0, 0, step]))) < 0.02


def test_nearby_rows_read_one_branch(store):
    read, seen = StoredPages.read, set()

    def watched(self, name, number):
        seen.add(number)
        return read(self, name, number)

    with patch.object(StoredPages, "read", watched):
        model = dspherelets.load(store)
        assert run("info", store).exit_code == 0
        model.project(NEW, level=2)
        assert not seen
        model.project(NEW[NEW[:, :2].max(axis=1) < 0.1])
    assert len(seen) == 1


def test_a_copy_gives_the_same(model, tmp_path):
    model.save(tmp_path)
    for copy in (dspherelets.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.project(NEW), model.project(NEW))


@pytest.mark.parametrize("harm", ["lose", "garble", "replace"])
def test_a_harmed_branch_is_never_read_as_good(model, harm, tmp_path):
    model.save(tmp_path)
    opened, chunk = dspherelets.load(tmp_path), tmp_path / "branches/origin/c/1/0/0"
    if harm == "lose":
        chunk.unlink()
    elif harm == "garble":
        chunk.write_bytes(chunk.read_bytes()[:-20])
    else:
        dspherelets.fit(NEW, tmp_path, manifold_dim=2, max_depth=1, overwrite=True)
    with pytest.raises(dspherelets.StoreError, match="replaced" if harm == "replace" else "damag"):
        opened.project(NEW)


def test_the_commands_take_it(model, store, tmp_path):
    np.save(tmp_path / "new.npy", NEW)
    arguments = store, tmp_path / "new.npy", tmp_path / "out", "--outputs", "signed_distance"
    assert run("project", *arguments).exit_code == 0
    points = xr.open_datatree(tmp_path / "out", engine="zarr", consolidated=False)["points"]
    assert_array_equal(points["node"], model.assign(NEW))
    assert_allclose(points["signed_distance"], model.geometry(NEW).signed_distance)
    assert run("export", store, tmp_path / "rows.parquet").exit_code == 0
    assert run("report", store, tmp_path / "page.html").exit_code == 0
    assert "branches" in xr.open_datatree(store, engine="zarr", consolidated=False)
