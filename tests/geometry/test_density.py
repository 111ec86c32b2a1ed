"""The cells' mixture against SciPy's Gaussians and the textbook formulas."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, multivariate_t

from dspherelets.engine.workers import spread
from dspherelets.geometry.density.conformal import Ranker
from dspherelets.geometry.density.covariances import Smoothing
from dspherelets.geometry.density.nearest import Neighbors
from dspherelets.geometry.density.samples import Completed, covariances_of, serial
from dspherelets.geometry.density.strangeness import Strangeness
from dspherelets.geometry.density.units import Rescaled, units_of
from dspherelets.geometry.density.unseen import Unseen

FORMS = pytest.mark.parametrize(("p", "rank"), [(7, 0), (23, 5)], ids=["narrow", "wide"])


def curved(n, p, seed=0, noise=0.3):
    """Return rows near a curved surface in p dimensions."""
    mixing = np.random.default_rng(0).normal(size=(2, p))
    rng = np.random.default_rng(seed + 1)
    return 2 * np.sin(rng.normal(size=(n, 2)) @ mixing / 2) + rng.normal(0, noise, (n, p))


def hide(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def components(mixture):
    """Return each leaf's share, mean and whole covariance."""
    model, p = mixture.gaussians, mixture.n_features
    for k in np.setdiff1d(np.arange(len(mixture.parent)), mixture.parent):
        W = model.matrix[k, :, :p]
        covariance = W.T @ W + model.rest[k] * np.eye(p) if len(W) < p else np.linalg.inv(W)
        yield np.exp(model.log_share[k]), model.mean[k, :p], covariance


def textbook(mixture, row, noise=0.0):
    """Return a row's log density, its expected clean value and the variances in its gaps."""
    seen, logs, means, variances = np.isfinite(row), [], [], []
    for share, mean, covariance in components(mixture):
        own = covariance[np.ix_(seen, seen)]
        logs.append(np.log(share) + multivariate_normal(mean[seen], own).logpdf(row[seen]))
        gain = np.linalg.solve(own, covariance[seen]).T
        clean = (covariance - noise**2 * np.eye(len(row)))[:, seen]
        means.append(mean + clean @ np.linalg.solve(own, row[seen] - mean[seen]))
        variances.append(np.diag(covariance - gain @ covariance[seen]))
    share = softmax(logs)
    expected = share @ np.array(means)
    return logsumexp(logs), expected, share @ (variances + (means - expected) ** 2)


@FORMS
def test_answers_are_those_of_the_whole_mixture(p, rank):
    mixture = covariances_of(curved(600, p), 3, 10, rank).mixture(Smoothing(3), 0.2**2)
    X = np.vstack([hide(curved(9, p, 1), share) for share in (0, 0.2, 0.6)])
    X[-5:, 2:], X[:, 0] = np.nan, 0.5
    density, expected, variance = zip(*(textbook(mixture, row) for row in X), strict=True)
    assert_allclose(mixture.log_density(X), density, atol=1e-4)
    assert_allclose(mixture.fill(X), expected, atol=1e-4)
    assert_allclose(mixture.fill_deviation(X).deviation ** 2, variance, atol=1e-3)
    assert_allclose(mixture.denoise(X, 0.2), [textbook(mixture, x, 0.2)[1] for x in X], atol=1e-4)


@FORMS
def test_heavy_tails_are_students(p, rank):
    mixture = covariances_of(curved(600, p), 2, 10, rank).mixture(Smoothing(2, tails=1 / 8))
    for row in hide(3 * curved(6, p, 1), 0.3):
        seen = np.isfinite(row)
        logs = [
            np.log(w) + multivariate_t(m[seen], c[np.ix_(seen, seen)] * 6 / 8, 8).logpdf(row[seen])
            for w, m, c in components(mixture)
        ]
        assert_allclose(mixture.log_density(row[None]), logsumexp(logs), atol=1e-4)


def test_wide_features_get_the_unit_of_their_own_noise():
    rng, noise = np.random.default_rng(0), np.geomspace(0.1, 0.3, 200)
    loadings = rng.normal(size=(2, 200))
    truth = multivariate_normal(np.ones(200), loadings.T @ loadings + np.diag(noise**2))
    X, fresh = truth.rvs(4000, 1), truth.rvs(200, 2)
    cells = covariances_of(X, 1, 10, 2)
    unit = units_of(cells, 0, X)
    assert_allclose(unit, noise / np.sqrt(np.mean(noise**2)), rtol=0.1)
    mixture = Rescaled.of(cells, Smoothing(0), unit)
    assert abs(np.mean(mixture.log_density(fresh) - truth.logpdf(fresh))) < 0.5
    assert_allclose(mixture.draw(4000, 0).std(axis=0), X.std(axis=0), rtol=0.1)
    gappy = hide(fresh, 0.1)
    assert np.std(((mixture.fill(gappy) - fresh) / noise)[np.isnan(gappy)]) < 1.05


def test_the_root_is_the_weighted_gaussian_of_the_rows():
    X, w = curved(300, 5) + 1e6, np.random.default_rng(0).uniform(0.1, 3, 300)
    [(_, mean, covariance)] = components(covariances_of(X, 4, 5, 0, w).mixture(Smoothing(0)))
    assert_allclose(mean, np.average(X, axis=0, weights=w), rtol=1e-14)
    assert_allclose(covariance, np.cov(X.T, aweights=w, bias=True), atol=1e-7)


@FORMS
def test_no_answer_depends_on_the_other_rows_of_a_block(p, rank):
    mixture = covariances_of(curved(2000, p), 6, 10, rank).mixture(Smoothing(6), 0.2**2)
    X = hide(curved(300, p, 1), 0.2)
    X[5], X[100:140, 3:] = np.nan, np.nan
    strangeness = Strangeness([mixture], [Neighbors.of(curved(90, p))])
    ranker = Ranker(strangeness, Unseen(curved(200, p, 2)))
    for answer in (mixture.log_density, mixture.fill, lambda X: mixture.denoise(X, 0.2), ranker):
        parts = [answer(X[a:b]) for a, b in pairwise([0, 0, 1, 5, 6, 13, 120, 300])]
        assert_array_equal(np.concatenate(parts), answer(X))
        unanswered = np.isnan(answer(X)).reshape(300, -1).any(axis=1)
        assert_array_equal(unanswered, np.isnan(X).all(axis=1))


def test_the_beam_finds_what_the_whole_mixture_does():
    mixture = covariances_of(curved(4000, 7), 6, 10, 0).mixture(Smoothing(6))
    X = curved(300, 7, 1)
    logs = [np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in components(mixture)]
    assert np.mean(logsumexp(logs, axis=0) - mixture.log_density(X)) < 0.03


def test_a_row_that_lies_in_more_cells_than_the_beam_holds_is_filled_from_them_all():
    X = np.random.default_rng(0).uniform(size=(60_000, 3))
    mixture = covariances_of(X, 9, 10, 0).mixture(Smoothing(9))
    X = np.where([True, False, False], X[:200], np.nan)
    [found] = mixture.posteriors(X)
    by_beam = found.average(mixture.expect(found).expected)
    # The cube is filled evenly, whatever the first feature.
    ours, beams = (np.mean((one[:, 1:3] - 0.5) ** 2) for one in (mixture.fill(X), by_beam))
    assert ours < beams / 2


@FORMS
@pytest.mark.parametrize("tails", [0, 1 / 8])
def test_draws_have_the_mixtures_moments(p, rank, tails):
    mixture = covariances_of(curved(600, p), 2, 10, rank).mixture(Smoothing(2, tails=tails))
    mean = sum(w * m for w, m, _ in components(mixture))
    second = sum(w * (c + np.outer(m, m)) for w, m, c in components(mixture))
    drawn = mixture.draw(40_000, 0)
    assert_allclose(drawn.mean(axis=0), mean, atol=0.03)
    assert_allclose(np.cov(drawn.T), second - np.outer(mean, mean), atol=0.06)


def test_an_em_step_counts_what_is_unsure_about_the_gaps():
    cells = covariances_of(curved(200, 4), 0, 1, 0)
    mixture, X = cells.mixture(Smoothing(0)), hide(curved(50, 4, 1), 0.3)
    X[:, 0] = curved(50, 4, 1)[:, 0]
    [(_, _, covariance)] = components(mixture)
    expected = np.cov(mixture.fill(X).T, bias=True)
    for gaps in np.isnan(X):
        block = np.ix_(gaps, gaps)
        expected[block] += np.linalg.inv(np.linalg.inv(covariance)[block]) / len(X)
    rows = Completed.of(mixture, X, np.ones(50), serial)
    assert_allclose(rows.covariances(cells.tree, rows.node, 0, serial).matrix[0], expected)


def test_rows_are_completed_alike_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 3))
    mixture = covariances_of(X, 3, 6, 0).mixture(Smoothing(3))
    X[:, 1:][rng.random((len(X), 2)) < 0.3] = np.nan
    assert len(X) > 2 * mixture.batch
    one, two = (
        Completed.of(mixture, X, np.ones(len(X)), partial(spread, threads=n)) for n in (1, 2)
    )
    for ours, theirs in zip(one[3:], two[3:], strict=True):
        assert_array_equal(ours, theirs)
    assert_allclose(np.bincount(two.row, two.share), np.ones(len(X)))
    assert_allclose(two.values[:, 0], X[two.row, 0])


def test_neighbours_are_found_over_the_observed_features_and_are_other_rows():
    kept, X = curved(150, 5), np.vstack([curved(20, 5, 1), curved(150, 5)[:3]])
    X[:, 1] = np.nan
    distances = np.sort(cdist(np.delete(X, 1, 1), np.delete(kept, 1, 1))) / 2
    others = np.r_[distances[:20, :5], distances[20:, 1:6]].mean(axis=1)
    assert_allclose(Neighbors.of(kept).distance(X), others)


@pytest.mark.parametrize("share", [0, 0.3])
def test_neighbours_are_exact_where_single_precision_cannot_tell_them_apart(share):
    rng = np.random.default_rng(0)
    kept, X = (curved(n, 9, n) * 1e-3 + rng.choice([-1e3, 1e3], (n, 1)) for n in (3000, 100))
    X = hide(X, share)
    X[0], X[:, 0] = 1e40, kept[:100, 0]
    squares = np.sort(np.nansum((X[:, None] - kept) ** 2, axis=2))[:, :5]
    expected = np.sqrt(squares / np.isfinite(X).sum(axis=1, keepdims=True)).mean(axis=1)
    assert_allclose(Neighbors.of(kept).distance(X), expected, rtol=1e-9)
