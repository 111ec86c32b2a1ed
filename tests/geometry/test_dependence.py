"""The reach of dependence, on rows whose dependence is known, and the rule that follows."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree

from dspherelets import datasets
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.cells.removing import without_rows
from dspherelets.geometry.rows.dependence import Stretch, reach
from dspherelets.geometry.rows.holdout import Axis, Holdout
from tests.dependent_data import near_copies, series

TORUS = datasets.torus(8000, noise=0.02)


def reach_of(X, in_time=False):
    return reach(Stretch(np.arange(len(X)), X), [], in_time=in_time)


def scan(lines, along):
    y, x = np.meshgrid(np.linspace(0, 1, lines), np.linspace(0, 1, along), indexing="ij")
    return np.stack([x, y, np.sin(3 * x) * y], axis=-1).reshape(-1, 3)


INDEPENDENT = {
    "shuffled": TORUS,
    "few": TORUS[:100],
    "wide": np.random.default_rng(0).normal(size=(500, 200)),
    "sorted": TORUS[np.argsort(TORUS[:, 0])],
    "in the order of a tree": TORUS[cKDTree(TORUS).indices],
    "a curve in order": np.sin(np.linspace(0, 1, 2000)[:, None] * np.arange(1, 6)),
    "a raster": scan(90, 90),
    "a scan in a few lines": scan(16, 500),
    "exact copies": np.repeat(TORUS[:800], 10, axis=0),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_an_order_that_only_says_where_rows_lie_is_no_dependence(name):
    assert reach_of(INDEPENDENT[name]) == 0


def test_near_copies_reach_as_far_as_they_repeat():
    assert 8 <= reach_of(near_copies(800, 10)[0]) <= 16
    by_x = np.repeat(TORUS[np.argsort(TORUS[:800, 0])], 10, axis=0)
    assert 8 <= reach_of(by_x + np.random.default_rng(0).normal(0, 1e-4, by_x.shape)) <= 16


@pytest.mark.parametrize(("memory", "features", "passes"), [(50, 6, 2), (5, 50, 1)])
def test_a_series_reaches_about_as_far_as_it_remembers(memory, features, passes):
    assert memory / 3 <= reach_of(series(8000, memory, features, passes)[0]) <= 3 * memory


@pytest.mark.parametrize(("features", "in_time"), [(8, True), (8, False), (4, False)])
def test_a_drift_reaches_without_end(features, in_time):
    walk = np.random.default_rng(0).normal(size=(4000, features)).cumsum(axis=0)
    assert reach_of(walk, in_time) == np.inf


def test_folds_of_boxes_take_each_box_once_and_whole():
    axes = Axis("lat", 30, 20, 5), Axis("lon", 1, 30, 7)
    rules = [Holdout(3, k / 4, (k + 1) / 4, axes).exactly() for k in range(4)]
    held = np.array([rule.roles(np.arange(1200)) > 0 for rule in rules]).reshape(4, 2, 20, 30)
    assert_array_equal(held.sum(axis=0), 1)
    corners = held[:, :1, ::5, ::7]
    assert_array_equal(corners.sum(axis=(1, 2, 3)), 5)
    assert (held == corners.repeat(5, axis=2).repeat(7, axis=3)[..., :30]).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_few_blocks_each_have_a_batch_of_their_own(seed):
    rule = Holdout(seed, 0, 0.1, (Axis("time", 1, 12),)).exactly(fewest=3)
    assert sorted(rule.roles(np.arange(12)))[-4:] == [0, 1, 2, 3]
    assert Holdout.from_json(json.loads(json.dumps(rule.to_json()))) == rule


@pytest.mark.parametrize("sketched", [False, True])
def test_rows_that_are_taken_out_leave_the_moments_of_the_others(sketched):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(30, 4)) + 1e3, rng.uniform(0.5, 2, 30)

    def moments(X, w):
        mean = w @ X / w.sum()
        scatter = (w * (X - mean).T) @ (X - mean)
        held = [np.empty((0, 0)), np.linalg.cholesky(scatter).T]
        held = held if sketched else [scatter, np.empty((0, 4))]
        fields = [len(X), 0], w.sum(), mean, scatter.trace(), *held
        return LeafMoments._make(np.array([field]) for field in fields)

    found = without_rows(moments(X, weights), np.zeros(5, int), X[:5], weights[:5])
    expected = moments(X[5:], weights[5:])
    for own, other in zip(found[1:5], expected[1:5], strict=True):
        assert_allclose(own, other, atol=1e-9)
    assert_allclose(found.factor.mT @ found.factor, expected.factor.mT @ expected.factor, atol=1e-9)
