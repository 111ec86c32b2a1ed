"""The table is true, and falls as the theory says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dspherelets
from dspherelets import datasets
from tests import oracle

KINDS = ["pca", "spca", "best"]


@pytest.mark.parametrize(("p", "d"), [(3, 2), (3, 1), (11, 2), (40, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_table_matches_plain_numpy(p, d, weighted):
    X = oracle.embedded(datasets.torus(3000), p, noise=0.05)
    w = np.random.default_rng(1).uniform(0.1, 3, len(X)) if weighted else np.ones(len(X))
    model = dspherelets.fit(X, manifold_dim=d, max_depth=4, weights=w if weighted else None)
    train = oracle.training_rows(model, len(X))
    assert 0.07 < np.mean(~train) < 0.13
    for level in range(5):
        node, table = model.assign(X, level=level), model.errors.sel(level=level, kind=KINDS)
        errors = oracle.row_errors(X, node, d, train, w)
        test_mse = np.average(errors[~train], axis=0, weights=w[~train])
        assert_allclose(table.train_mse, np.average(errors, 0, w * train), rtol=1e-8)
        assert_allclose(table.test_mse, test_mse, rtol=1e-8)
        deviations = w[~train, None] * (errors[~train] - test_mse) / w[~train].mean()
        standard_error = deviations.std(axis=0, ddof=1) / np.sqrt(np.sum(~train))
        assert_allclose(table.test_mse_se, standard_error, rtol=1e-7)
        largest = np.sqrt(errors.max(axis=0))
        assert_allclose(table.max_error[0], largest[0], rtol=1e-8)
        assert np.all((table.max_error > largest * (1 - 1e-8)) & (table.max_error < largest * 1.1))
        assert table.pieces == len(np.unique(node))


@pytest.mark.parametrize("split", ["two-means", "pca", "cube"])
@pytest.mark.parametrize("p", [3, 200])
def test_projecting_and_measuring_gives_the_table(split, p):
    X = oracle.embedded(datasets.swiss_roll(6000), p, noise=0.05)
    model = dspherelets.fit(X, manifold_dim=2, max_depth=7, holdout=0, split=split)
    for level in (0, 3, 7):
        table, node = model.errors.sel(level=level), model.assign(X, level=level)
        for kind in KINDS:
            squares = np.sum((model.project(X, level=level, kind=kind) - X) ** 2, axis=1)
            assert_allclose(table.train_mse.sel(kind=kind), squares.mean(), rtol=1e-9)
        spread = np.sum((X - model.nodes.origin.values[node]) ** 2, axis=1)
        assert_allclose(table.diameter, 2 * np.sqrt(spread.mean()), rtol=1e-9)
    by_node = model.nodes.train_mse
    assert np.all(by_node.sel(kind="best") <= by_node.min("kind"))


def test_best_beats_planes_where_the_published_sphere_fails():
    model = dspherelets.fit(datasets.swiss_roll(200_000, noise=0.1), manifold_dim=2, max_depth=8)
    plane, published, best = model.errors.test_mse.sel(level=[7, 8], kind=KINDS).values.T
    assert np.all(best < plane)
    assert np.all(published > 3 * plane)


def test_rates_on_a_clean_euler_spiral():
    model = dspherelets.fit(datasets.euler_spiral(300_000), manifold_dim=1, max_depth=8)
    table = model.errors.sel(level=slice(4, 8))
    slopes = np.polyfit(np.log(table.diameter), np.log(table.test_mse), 1)[0]
    assert slopes[0] == pytest.approx(4, abs=0.3)
    assert slopes[2] == pytest.approx(6, abs=0.5)
    assert table.test_mse.sel(level=8, kind="best") < 1e-15


def test_a_sketch_is_within_one_percent_of_the_exact_fit(monkeypatch):
    # The sketch starts from the sample, which must not be all of this small input.
    monkeypatch.setattr("dspherelets.fitting.sizing._USUAL_VALUES", 2**24)
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2, (24_000, 4))
    X = oracle.embedded(np.hstack([np.cos(angles), np.sin(angles)]), 1024, noise=0.01)
    model = dspherelets.fit(X.astype("f4"), manifold_dim=4, max_depth=5, holdout=0)
    assert model.attrs["model"]["sample_rows"] < len(X)
    for level in (0, 5):
        node = model.assign(X.astype("f4"), level=level)
        exact = oracle.row_errors(X, node, 4).mean(axis=0)
        sketched = model.errors.train_mse.sel(level=level)
        assert_allclose(sketched[0], exact[0], rtol=0.001)
        assert_allclose(sketched, exact, rtol=0.01)


def test_four_thousand_features():
    X = datasets.circle(600) @ np.linalg.qr(np.random.default_rng(0).normal(size=(4096, 2)))[0].T
    model = dspherelets.fit(X, manifold_dim=1, max_depth=2)
    assert_allclose(model.nodes.radius.sel(kind="best"), 1, rtol=1e-8)


def test_parameters_count_the_freedom_of_planes_and_spheres():
    model = dspherelets.fit(datasets.sphere(500), manifold_dim=2, max_depth=1)
    # In R^3 a plane has three degrees of freedom, and a sphere four.
    assert model.errors.parameters.values.tolist() == [[3, 4, 4], [6, 8, 8]]
