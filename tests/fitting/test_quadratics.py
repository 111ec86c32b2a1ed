"""Quadratic pieces, against least squares and nearest points that are found independently."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import dspherelets
from dspherelets import datasets
from dspherelets.exceptions import SettingError
from tests import real_data

KIND = {"kind": "quadratic"}


def fit(X, manifold_dim=2, store=None, **keywords):
    return dspherelets.fit(X, store, manifold_dim=manifold_dim, kinds="all", **keywords)


def curved(d, p, n=3000, noise=0.0):
    """Return rows of a graph that bends in up to four directions, turned at random in R^p."""
    rng = np.random.default_rng([d, p])
    t = rng.uniform(-1, 1, (n, d))
    rows = np.hstack([t, 0.3 * np.sin(t @ rng.normal(size=(d, min(p - d, 4))) + 1)])
    turn = np.linalg.qr(rng.normal(size=(p, rows.shape[1])))[0].T
    return rows @ turn + noise * rng.normal(size=(n, p))


@pytest.fixture(scope="module")
def torus():
    X = datasets.torus(20_000, noise=0.01)
    return X, fit(X, holdout=0)


@pytest.mark.parametrize("shape", ["torus", "saddle", "flat_torus"])
def test_the_error_falls_at_the_sixth_order(shape):
    model = fit(getattr(datasets, shape)(100_000), max_depth=10)
    mse = model.errors.test_mse.sel(level=10)
    assert model.errors.kind.values.tolist() == ["pca", "spca", "best", "quadratic"]
    assert mse.sel(kind="best") > 500 * mse.sel(**KIND)
    slope = model.slope(levels=range(6, 11), **KIND)
    # The flat torus has no third-order term, so its error falls faster still.
    assert slope > 7 if shape == "flat_torus" else slope == pytest.approx(6, abs=0.4)


@pytest.mark.parametrize(("d", "p"), [(1, 2), (1, 4), (2, 3), (2, 4), (2, 5), (3, 4), (3, 7)])
def test_a_patch_is_the_least_squares_polynomial(d, p):
    X = curved(d, p)
    model = fit(X, d, max_depth=3, holdout=0)
    rows = X[model.assign(X, level=3) == 9]
    node = model.nodes.sel(node=9)
    y = (rows - node.origin.values) @ np.vstack([node.basis, node.patch_axes]).T
    t, heights = y[:, :d], y[:, d:]
    a, b = np.triu_indices(d)
    terms = np.column_stack([np.ones(len(t)), t, t[:, a] * t[:, b]])
    expected = terms @ np.linalg.lstsq(terms, heights)[0]
    found = node.patch_offset.values + t @ node.patch_slope.values.T
    found += np.einsum("jab,na,nb->nj", node.patch_hessian, t, t) / 2
    # Shrinkage may cost a small share of what is left.
    assert np.sum((found - heights) ** 2) < 1.02 * np.sum((expected - heights) ** 2)


@pytest.mark.parametrize(("d", "p"), [(1, 3), (2, 3), (2, 4), (2, 6), (3, 5), (4, 600)])
def test_tables_projections_and_coordinates_agree(d, p):
    X = curved(d, p, 2000, noise=0.01)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = fit(X, d, max_depth=3, holdout=0, weights=weights)
    cut = {"level": 2, **KIND}
    projected, residual = model.project(X, **cut), model.residual(X, **cut)
    errors = model.errors.sel(**cut)
    assert_allclose(residual, np.linalg.norm(X - projected, axis=1))
    assert_allclose(errors.train_mse, np.average(residual**2, weights=weights))
    assert_allclose(errors.max_error, residual.max())
    assert errors.train_mse < model.errors.train_mse.sel(level=2, kind="pca")

    node, t = model.encode(X, **cut)
    assert_allclose(model.decode(node, t, **KIND), projected, atol=1e-12)
    assert_allclose(model.details(X, **cut).sum(axis=0), projected, atol=1e-12)
    for i in range(3):
        nearest = least_squares(lambda s, i=i: model.decode(node[i], s, **KIND) - X[i], 0 * t[i])
        assert residual[i] == pytest.approx(np.linalg.norm(nearest.fun), rel=1e-5)


def test_a_patch_runs_straight_beyond_its_cell(torus):
    far = torus[1].decode([100] * 3, np.outer([50, 60, 70], [1, 1]), **KIND)
    assert_allclose(far[2] - far[1], far[1] - far[0])


def test_every_cut_keeps_its_promise(torus):
    X, model = torus
    assert model.residual(X, max_error=0.06, **KIND).max() <= 0.06
    assert np.mean(model.residual(X, tolerance=2e-4, **KIND) ** 2) <= 2e-4
    assert 30 < len(model.cut(pieces=40, **KIND)) <= 40
    assert len(model.cut(pieces="auto", **KIND)) < len(model.cut(pieces="auto"))
    assert (model.residual(X, search="nearest", **KIND) <= model.residual(X, **KIND)).all()


def test_quadratics_come_closer_to_the_clean_rows(torus):
    X, model = torus
    normal = (clean := datasets.torus(len(X))) * [1, 1, 0]
    normal = clean - 3 * normal / np.linalg.norm(normal, axis=1, keepdims=True)
    best, quadratic = (
        np.mean(np.sum((model.project(X, kind=kind) - clean) * normal, axis=1) ** 2)
        for kind in ("best", "quadratic")
    )
    assert quadratic < best / 2


def test_noise_on_a_plane_is_not_taken_for_curvature():
    X = np.random.default_rng(0).uniform(size=(4000, 3)) * [1, 1, 1e-3]
    mse = fit(X, holdout=0.5, max_depth=7).errors.test_mse.sel(level=7)
    # Three more coefficients, unshrunk, would add over 30% in cells of 16 rows.
    assert mse.sel(**KIND) < 1.2 * mse.sel(kind="pca")


def test_results_ignore_chunks_origin_and_storage(torus, tmp_path):
    X, model = torus
    far = fit(da.from_array(X + 1e6, (1777, 3)), store=tmp_path / "far", holdout=0)
    assert_allclose(far.errors.train_mse[4:], model.errors.train_mse[4:], rtol=1e-5)
    for copy in dspherelets.load(tmp_path / "far"), pickle.loads(pickle.dumps(far)):
        assert_allclose(copy.project(X + 1e6, **KIND) - 1e6, model.project(X, **KIND), atol=1e-6)


@pytest.mark.parametrize(
    "X",
    [
        np.outer(np.linspace(0, 1, 300), [1, 2, 3]),
        np.tile(np.eye(3), (100, 1)),
        np.random.default_rng(0).normal(size=(5, 3)) * [1, 1, 0],
    ],
    ids=["line", "three points", "five rows"],
)
def test_undetermined_patches_stay_exact(X):
    assert fit(X, holdout=0).residual(X, **KIND).max() < 1e-9


@pytest.mark.parametrize(("p", "rtol"), [(3, 1e-6), (6, 0.1)])
def test_an_update_gives_the_patch_of_all_rows(p, rtol):
    X = curved(2, p, 4000)
    old = fit(X[:2000], max_depth=0, holdout=0)
    new, whole = dspherelets.update(old, X[2000:], None), fit(X, max_depth=0, holdout=0)
    found, expected = (np.mean(model.residual(X, **KIND) ** 2) for model in (new, whole))
    assert found == pytest.approx(expected, rel=rtol)
    assert new.errors.train_mse.sel(**KIND).item() == pytest.approx(found, rel=0.1)


def test_a_study_compares_quadratics():
    result = dspherelets.study(datasets.saddle(3000), manifold_dim=2, kinds="all", max_depth=4)
    mse = result.test_mse.sel(level=4)
    assert (mse.sel(kind="best") > 30 * mse.sel(**KIND)).all()


def test_refusals_name_the_limit_and_the_keyword():
    with pytest.raises(SettingError, match="limited to a `manifold_dim` of 16"):
        fit(np.zeros((100, 30)), 17)
    X = datasets.circle(100)
    with pytest.raises(SettingError, match='`kinds="all"`'):
        dspherelets.fit(X, manifold_dim=1).project(X, **KIND)


def test_quadratics_fit_real_ground_better(shared):
    model = fit(real_data.lidar_ground(shared))
    levels, mse = model.attrs["model"]["recommended_levels"], model.errors.test_mse
    best, quadratic = (mse.sel(kind=kind, level=levels[kind]) for kind in ("best", "quadratic"))
    assert quadratic < best
