import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist, pdist

from dspherelets.geometry.tree.landmarks import grow_cover_tree, grow_metis

both = pytest.mark.parametrize("grow", [grow_metis, grow_cover_tree])
rng = np.random.default_rng(0)
SAMPLES = {
    "cloud": rng.normal(size=(600, 3)).astype(np.float32),
    "wide": rng.normal(size=(300, 40)),
    "duplicates": rng.integers(0, 4, size=(600, 2)).astype(float),
    "one heavy row": np.vstack([np.zeros((500, 2)), rng.normal(size=(40, 2))]),
    "islands": rng.normal(size=(600, 2)) + 100 * rng.integers(0, 4, size=(600, 2)),
    "outlier": np.vstack([rng.normal(size=(300, 2)), [[1e9, 0]]]),
    "identical": np.ones((50, 3)),
    "single": np.ones((1, 3)),
}


def leaves_of(tree, X):
    _, landmarks, landmark_node = tree
    return landmark_node[cdist(X, landmarks).argmin(axis=1)]


def levels_of(parent):
    level = np.zeros(len(parent), int)
    for node in range(1, len(parent)):
        level[node] = level[parent[node]] + 1
    return level


@both
@pytest.mark.parametrize("name", SAMPLES)
def test_tree_is_well_formed_and_repeatable(grow, name):
    X = SAMPLES[name]
    tree = parent, landmarks, _ = grow(X, 4, 7, 0)
    assert parent[0] == -1
    assert (np.diff(parent) >= 0).all()
    assert (parent < np.arange(len(parent))).all()
    assert levels_of(parent).max() <= 4
    assert (pdist(landmarks) > 0).all()
    leaves, rows = np.unique(leaves_of(tree, X), return_counts=True)
    assert_array_equal(leaves, np.setdiff1d(np.arange(len(parent)), parent))
    assert rows.min() >= min(7, len(X))
    assert (len(parent) == 1) == (name in ("identical", "single"))
    for mine, again in zip(tree, grow(X, 4, 7, 0), strict=True):
        assert_array_equal(mine, again)


def test_metis_cells_are_stretches_of_a_wound_curve():
    t = np.sqrt(np.linspace(4, 1600, 3000))
    X = np.column_stack([t * np.cos(t), t * np.sin(t)])
    leaf = leaves_of(grow_metis(X, 3, 5, 0), X)
    assert len(np.unique(leaf)) == 8
    assert np.count_nonzero(np.diff(leaf)) == 7


def test_metis_separates_unequal_islands_before_it_cuts_one():
    X = np.random.default_rng(1).normal(size=(500, 2))
    X[:180] += 50
    leaf = leaves_of(grow_metis(X, 1, 5, 0), X)
    assert_array_equal(leaf == leaf[0], np.arange(500) < 180)


def test_metis_puts_a_small_island_with_the_rows_beside_it():
    x = np.concatenate([np.linspace(0, 1, 400), np.linspace(2, 2.01, 30)])[:, None]
    leaf = leaves_of(grow_metis(x, 1, 5, 0), x)
    assert np.count_nonzero(np.diff(leaf)) == 1
    assert 150 < np.count_nonzero(leaf == leaf[0]) < 250


@pytest.mark.parametrize("level", [1, 2, 3, 4])
def test_cover_tree_cells_halve_at_each_level(level):
    X = np.random.default_rng(2).uniform(-1, 1, size=(1500, 2))
    extent = cdist(X[[cdist([X.mean(axis=0)], X).argmin()]], X).max()
    leaf = leaves_of(grow_cover_tree(X, level, 1, 0), X)
    radii = [cdist(X[leaf == n], X[leaf == n]).max(axis=1).min() for n in np.unique(leaf)]
    assert extent / 2 ** (level + 1) < max(radii) <= extent / 2**level
