"""An update gives rows in a new region pieces of their own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from tests import oracle
from tests.deep import height, small_branches, terrain

FIT = {"manifold_dim": 2}


def tile(n, shift, seed):
    xy = np.random.default_rng(seed).random((n, 2)) + shift
    return np.column_stack([xy, height(xy)])


def error(model, X, **query):
    return np.mean(np.sum((X - model.project(X, **query)) ** 2, axis=1))


@pytest.fixture(params=["trunk", "branches"])
def depth(request):
    if request.param == "trunk":
        yield
    else:
        with small_branches(rows=10_000):
            yield


@pytest.mark.parametrize("shift", [(1, 0), (30, -20)], ids=["adjacent", "distant"])
def test_a_new_tile_is_fitted_about_as_well_as_alone(depth, shift, tmp_path):
    old, new = terrain(20_000), tile(10_000, shift, 1)
    first = dspherelets.fit(old, **FIT)
    dspherelets.update(first, new, tmp_path)
    both, alone = dspherelets.load(tmp_path), dspherelets.fit(new, **FIT)
    fresh_old, fresh_new = terrain(5000, 2), tile(5000, shift, 3)
    assert error(both, fresh_new) < 2 * error(alone, fresh_new)
    assert error(both, fresh_old) < 1.1 * error(first, fresh_old)
    assert_allclose(both.points.approximation, both.project(new), atol=1e-5)
    assert both.attrs["updates"][-1]["rows"]["stray"] == 0


def test_every_leaf_has_the_mean_of_its_old_and_new_rows(depth):
    tiles = [terrain(6000), tile(6000, (5, 0), 1), tile(6000, (0, 7), 2), tile(3000, (5, 0), 3)]
    model = dspherelets.fit(tiles[0], **FIT, holdout=0)
    for rows in tiles[1:]:
        model = dspherelets.update(model, rows)
    X = np.vstack(tiles)
    leaves, home = np.unique(
        model.assign(X, level=int(model.nodes.level.max())), return_inverse=True
    )
    means = np.column_stack([np.bincount(home, x) for x in X.T]) / np.bincount(home)[:, None]
    assert_array_equal(model.nodes.rows.values[leaves], np.bincount(home))
    assert_allclose(model.nodes.origin.values[leaves], means, atol=1e-9)


@pytest.mark.parametrize("p", [5, 600])
def test_wide_rows_and_quadrics_grow_too(p):
    X = oracle.embedded(np.vstack([terrain(3000), tile(6000, (4, 0), 1)]), p, noise=0)
    settings = {**FIT, "kinds": ["quadratic"]}
    both = dspherelets.update(dspherelets.fit(X[:3000], **settings), X[3000:6000])
    alone = dspherelets.fit(X[3000:6000], **settings)
    for kind in ("best", "quadratic"):
        assert error(both, X[6000:], kind=kind) < 2 * error(alone, X[6000:], kind=kind)


def test_rows_of_the_old_region_leave_the_cells_alone(depth):
    first = dspherelets.fit(terrain(10_000), **FIT)
    both = dspherelets.update(first, terrain(30_000, 1))
    assert_array_equal(both.nodes.parent_node, first.nodes.parent_node)


def test_a_depth_that_was_asked_for_holds():
    first = dspherelets.fit(terrain(3000), **FIT, max_depth=3)
    assert dspherelets.update(first, tile(3000, (5, 0), 1)).nodes.level.max() == 3
