"""The estimators against scikit-learn's own checks and against known shapes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dspherelets import SettingError, Spherelets, SphericalPCA, datasets


@parametrize_with_checks([SphericalPCA(), Spherelets()])
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or one of the checks skips itself.
    check(estimator)


def test_spherical_pca_finds_a_sphere_in_a_subspace():
    rng = np.random.default_rng(0)
    frame, center = np.linalg.qr(rng.normal(size=(7, 3))).Q.T, rng.normal(size=7)
    unit = datasets.sphere(300) @ frame
    sphere = SphericalPCA(2).fit(center + 3 * unit)
    assert_allclose(sphere.center_, center)
    assert sphere.radius_ == pytest.approx(3)
    assert_allclose(sphere.components_.T @ sphere.components_, frame.T @ frame, atol=1e-12)
    assert_allclose(sphere.transform(center + 5 * unit), center + 3 * unit)
    assert sphere.score(center + 5 * unit) == pytest.approx(-4)
    assert not sphere.predict(unit).any()


def test_the_plane_is_scikit_learns():
    X = datasets.ellipsoid(300, noise=0.1)
    plane, pca = SphericalPCA(2, kind="pca").fit(X), PCA(2).fit(X)
    assert plane.radius_ == np.inf
    assert_allclose(plane.transform(X), pca.inverse_transform(pca.transform(X)), atol=1e-10)


@pytest.mark.parametrize(
    ("cut", "pieces"),
    [
        ({"level": 0}, 1),
        ({"level": 3}, 8),
        ({"level": 9, "max_depth": 2}, 4),
        ({"pieces": 11, "random_state": None}, 11),
        ({"tolerance": 1e9}, 1),
    ],
)
def test_predict_and_score_use_the_cut(cut, pieces):
    X = datasets.spiral(1000, noise=0.05)
    spherelets = Spherelets(**cut).fit(X)
    assert len(spherelets.cut_) == pieces
    assert_array_equal(np.unique(spherelets.predict(X)), spherelets.cut_)
    nodes = spherelets.model_.nodes.sel(node=spherelets.cut_, kind="best")
    assert spherelets.score(X) == pytest.approx(-np.average(nodes.train_mse, weights=nodes.rows))


def test_a_grid_search_over_a_pipeline_prefers_spheres_and_more_of_them():
    X = pd.DataFrame(datasets.spiral(1500, noise=0.02), columns=["x", "y"])
    pipeline = make_pipeline(StandardScaler(), Spherelets()).set_output(transform="pandas")
    grid = {"spherelets__kind": ["pca", "best"], "spherelets__level": [1, 5]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X)
    assert search.best_params_ == {"spherelets__kind": "best", "spherelets__level": 5}
    assert list(search.transform(X).columns) == ["x", "y"]


@pytest.mark.parametrize("bad", [{"kind": "ball"}, {"level": 1, "pieces": 2}, {"manifold_dim": 2}])
def test_bad_parameters_are_named_by_fit(bad):
    with pytest.raises(SettingError, match=next(iter(bad))):
        Spherelets(**bad).fit(datasets.circle(50))


def test_a_level_past_the_deepest_tree_stands_for_the_leaves():
    X = datasets.spiral(100, noise=0.05)
    assert_array_equal(Spherelets(level=30).fit(X).cut_, Spherelets(level=20).fit(X).cut_)


def test_batches_give_the_plane_of_all_rows():
    X = datasets.ellipsoid(900, noise=0.1)
    plane, pca = SphericalPCA(2, kind="pca"), PCA(2).fit(X)
    for batch in np.split(X, [100, 101, 500]):
        plane.partial_fit(batch)
    assert_allclose(plane.mean_, pca.mean_, atol=1e-12)
    assert_allclose(plane.transform(X), pca.inverse_transform(pca.transform(X)), atol=1e-10)


def test_batches_come_close_to_one_fit():
    X, fresh = datasets.spiral(6000, noise=0.05), datasets.spiral(2000, noise=0.05, random_state=1)
    batches = Spherelets(level=5)
    for batch in np.split(X, 3):
        batches.partial_fit(batch)
    assert batches.model_.attrs["rows"]["total"] == len(X)
    assert batches.score(fresh) > 1.1 * Spherelets(level=5).fit(X).score(fresh)


def test_a_weight_counts_as_repeats_do():
    X = datasets.ellipsoid(200, noise=0.1)
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = SphericalPCA(2).fit(sparse.csr_array(X), sample_weight=repeats)
    assert_allclose(weighted.center_, SphericalPCA(2).fit(X.repeat(repeats, axis=0)).center_)
