"""The imputer, the classifier and the regressor, against scikit-learn's checks and its peers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits, make_regression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from dspherelets import InputError, SphereletClassifier, SphereletImputer, SphereletRegressor
from dspherelets.methods.predictors import base
from tests import real_data

ALL = [SphereletImputer(), SphereletClassifier(), SphereletRegressor()]
EACH = pytest.mark.parametrize("estimator", ALL, ids=lambda each: type(each).__name__)


def wave(n, seed=0):
    """Return rows on a noisy sine curve, and whether each lies above it."""
    rng = np.random.default_rng(seed)
    x, offset = rng.uniform(0, 6, n), rng.normal(0, 0.1, n)
    return np.column_stack([x, np.sin(x) + offset]), (offset > 0).astype(int)


def answer(estimator, X):
    if isinstance(estimator, SphereletImputer):
        return estimator.transform(X * [1, np.nan])[:, 1]
    return estimator.predict(X)


@parametrize_with_checks(ALL)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or one of the checks skips itself.
    check(estimator)


@EACH
def test_sparse_reordered_and_pickled_give_the_same(estimator):
    X, y = wave(400)
    fitted = clone(estimator).fit(X, y)
    others = clone(estimator).fit(sparse.csc_array(X), y), clone(estimator).fit(X[::-1], y[::-1])
    for other in (*others, pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(answer(other, X), answer(fitted, X))


@EACH
@pytest.mark.parametrize("room", [2**23, 4000])
def test_batches_do_about_as_well_as_one_fit_and_are_not_all_kept(estimator, room, monkeypatch):
    monkeypatch.setattr(base, "_KEPT_VALUES", room)
    (X, y), (fresh, truth) = wave(6000), wave(2000, 1)
    truth = fresh[:, 1] if isinstance(estimator, SphereletImputer) else truth
    keywords = {"classes": [0, 1]} if isinstance(estimator, SphereletClassifier) else {}
    batched, whole = clone(estimator), clone(estimator).fit(X, y)
    for at in np.split(np.arange(6000), 6):
        batched.partial_fit(X[at], y[at], **keywords)
    ours, best = (np.mean((answer(each, fresh) - truth) ** 2) for each in (batched, whole))
    assert ours < 1.3 * best + 0.01 * truth.var()
    assert room > X.size or len(pickle.dumps(batched)) < X.nbytes


def test_the_imputer_keeps_names_and_observed_values_and_leaves_no_gap():
    table = pd.DataFrame(wave(1000)[0], columns=["x", "height"])
    gappy = table.copy()
    gappy.loc[::3, "height"] = gappy.loc[0, "x"] = np.nan
    filled = SphereletImputer().set_output(transform="pandas").fit_transform(gappy)
    pd.testing.assert_frame_equal(filled.where(gappy.notna()), gappy, check_exact=True)
    assert_allclose(filled.loc[0], table.mean(), atol=0.05)
    assert_allclose(filled.height[3::3], np.sin(table.x[3::3]), atol=0.12)


def test_probabilities_are_those_of_bayes_rule():
    rng = np.random.default_rng(0)
    y = rng.random(8000) < 0.25
    X = rng.normal(size=(8000, 2)) + y[:, None] * [2, 0]
    classifier = SphereletClassifier().fit(X, y)
    expected = expit(2 * X[:, 0] - 2 + np.log(1 / 3))
    for rows in (X, X * [1, np.nan]):
        assert np.abs(classifier.predict_proba(rows)[:, 1] - expected).mean() < 0.03
    assert_allclose(classifier.predict_proba([[np.nan, np.nan]])[0, 1], y.mean())


def test_classes_of_three_rows_and_of_one_are_recognised():
    X = np.random.default_rng(0).normal(size=(204, 6))
    y = np.repeat(["many", "three", "one"], [200, 3, 1])
    X[200:203, 0], X[203, 1], X[:, 5] = 12, -12, 1
    fresh = X + np.random.default_rng(1).normal(0, 0.1, X.shape)
    assert_array_equal(SphereletClassifier().fit(X, y).predict(fresh), y)


def test_digits_are_told_apart():
    X, y = load_digits(return_X_y=True)
    assert SphereletClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.97


def test_wide_images_are_told_apart_better_than_by_neighbours():
    X, y = real_data.fashion_mnist("t10k")
    ours, peer = (
        each.fit(X[:1500], y[:1500]).score(X[-1000:], y[-1000:])
        for each in (SphereletClassifier(), KNeighborsClassifier(5))
    )
    assert ours > peer


def test_partial_fit_names_what_is_wrong_with_the_classes():
    X, y = wave(50)
    with pytest.raises(InputError, match="needs `classes`"):
        SphereletClassifier().partial_fit(X, y)
    with pytest.raises(InputError, match="The label 1 is not among"):
        SphereletClassifier().partial_fit(X, y, classes=[0, 2])


def test_the_regressor_gives_each_target_its_own_deviation():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (8000, 1))
    mean, std = np.hstack([np.sin(x), 1e4 * x]), np.hstack([0.1 + x / 20, np.full_like(x, 3e3)])
    found = SphereletRegressor().fit(x, rng.normal(mean, std)).predict(x, return_std=True)
    assert np.abs((found[0] - mean) / std).mean(axis=0).max() < 0.15
    assert np.abs(found[1] / std - 1).mean(axis=0).max() < 0.15


def test_the_deep_ocean_is_predicted_as_well_as_by_neighbours(shared):
    X = real_data.some_rows(real_data.ocean_profiles(shared), 12_000, seed=5)
    training, fresh = X[::2], X[1::2]
    ours, peer = (
        np.mean(
            (each.fit(training[:, :10], training[:, 10:]).predict(fresh[:, :10]) - fresh[:, 10:])
            ** 2
        )
        for each in (SphereletRegressor(), KNeighborsRegressor(5))
    )
    assert ours < 1.05 * peer


def test_wide_rows_keep_a_linear_target():
    X, y = make_regression(900, 140, n_informative=60, noise=1, random_state=0)
    assert SphereletRegressor().fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.99


def test_more_features_than_rows_do_not_make_it_sure():
    X, y = make_regression(400, 500, n_informative=20, noise=1, random_state=0)
    mean, std = SphereletRegressor().fit(X[:300], y[:300]).predict(X[300:], return_std=True)
    assert np.mean(np.abs(mean - y[300:]) < 2 * std) > 0.8
