"""Pieces, routing and splits on their own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dspherelets import datasets
from dspherelets.geometry.pieces.spheres import fit_spheres, signed_distance
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.growth import grow_tree
from tests import oracle


def grow(X, split, depth):
    return grow_tree(read_only(X), split, depth, 5, 0, lambda function, items: function(items))


@pytest.mark.parametrize("radius", [1e-3, 1.0, 1e4])
def test_an_arc_gives_back_its_circle(radius):
    angle = np.linspace(-1, 1, 50) * min(1, 1 / radius)
    y = radius * np.column_stack([np.sin(angle), 2 * np.sin(angle / 2) ** 2])
    y -= y.mean(axis=0)
    terms = np.column_stack([np.ones(len(y)), y, np.sum(y**2, axis=1)])
    for sphere in fit_spheres((terms.T @ terms)[None]):
        assert_allclose(sphere.curvature, 1 / radius, rtol=1e-8)
        assert_allclose(signed_distance(sphere, y), 0, atol=1e-13)


@pytest.mark.parametrize("p", [2, 3, 8, 21])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_routing_follows_the_stored_hyperplanes(p, dtype):
    X = np.random.default_rng(p).normal(size=(700, p)).astype(dtype)
    tree = grow(X, "two-means", 9)
    first, count = tree.children()
    node = np.zeros(len(X), int)
    for _ in range(9):
        beyond = np.sum(X * tree.normal[node], axis=1) > tree.threshold[node]
        node = np.where(count[node] > 0, first[node] + beyond, node)
    assert_array_equal(tree.route(read_only(X)), node)
    assert np.bincount(node)[tree.leaves()].min() >= 5


def test_two_means_ends_with_each_row_nearer_its_own_mean():
    X = datasets.swiss_roll(1000)
    side = grow(X, "two-means", 1).route(read_only(X)) - 1
    means = np.array([X[side == k].mean(axis=0) for k in range(2)])
    assert_array_equal(np.linalg.norm(X[:, None] - means, axis=2).argmin(axis=1), side)


def test_an_outlier_does_not_get_a_side_to_itself():
    X = np.vstack([datasets.circle(999), [[1e4, 0]]])
    assert np.bincount(grow(X, "two-means", 1).route(read_only(X))).tolist() == [0, 500, 500]


@pytest.mark.parametrize("p", [5, 300])
def test_pca_cuts_the_first_axis_at_the_mean(p):
    X = oracle.embedded(datasets.ellipsoid(400), p, noise=0.01)
    tree, axis = grow(X, "pca", 1), np.linalg.svd(X - X.mean(axis=0))[2][0]
    assert abs(tree.normal[0] @ axis) == pytest.approx(1, abs=1e-12)
    assert tree.threshold[0] == pytest.approx(tree.normal[0] @ X.mean(axis=0))


def test_two_means_cuts_round_cells_better_than_plain_lloyd_steps():
    def scatter(X, side):
        return sum(X[side == k].var(axis=0).sum() * np.sum(side == k) for k in range(2))

    gains = []
    for X in np.random.default_rng(0).uniform(size=(20, 2000, 8)):
        offsets = X - X.mean(axis=0)
        side = offsets @ np.linalg.eigh(np.cov(X.T))[1][:, -1] > 0
        for _ in range(30):
            means = np.array([X[side == k].mean(axis=0) for k in range(2)])
            side = np.linalg.norm(X[:, None] - means, axis=2).argmin(axis=1)
        own = grow(X, "two-means", 1).route(read_only(X)) - 1
        gains.append(scatter(X, side) - scatter(X, own))
    assert np.sum(np.array(gains) > 0) > 2 * np.sum(np.array(gains) < 0)
    assert np.mean(gains) > 0


def test_a_cell_of_many_rows_is_cut_as_well_as_by_all_of_them():
    X = np.random.default_rng(0).uniform(0, [2, 1], (200_000, 2))
    side = grow(X, "two-means", 1).route(read_only(X)) - 1
    means = np.array([X[side == k].mean(axis=0) for k in range(2)])
    assert np.mean(np.linalg.norm(X[:, None] - means, axis=2).argmin(axis=1) == side) > 0.995
