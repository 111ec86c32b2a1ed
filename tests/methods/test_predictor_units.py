"""No feature's unit, stray value or late start decides what an estimator learns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.pipeline import make_pipeline

import dspherelets
from dspherelets import InputError, SphereletClassifier, SphereletImputer, SphereletRegressor
from dspherelets.methods.predictors.preparing import Scaling

PREDICTORS = pytest.mark.parametrize("make", [SphereletClassifier, SphereletRegressor])


def bent(make, n=900, seed=2):
    """Return three features, and a target that depends on the first two in a curved way."""
    X = np.random.default_rng(seed).uniform(-2, 2, (n, 3))
    y = X[:, 0] + np.cos(2 * X[:, 1])
    return X, y > 0 if make is SphereletClassifier else y


@PREDICTORS
@pytest.mark.parametrize("units", [(1, 1, 1e4), (1e-9, 1, 1)], ids=["unrelated", "needed"])
def test_no_unit_wrecks_a_predictor(make, units):
    X, y = bent(make)
    assert make().fit(X[:600] * units, y[:600]).score(X[600:] * units, y[600:]) > 0.9


def test_no_unit_wrecks_the_imputer():
    X, y = bent(SphereletRegressor)
    gappy = np.column_stack([X * [1, 1, 1e4], np.where(np.arange(900) % 4, y, np.nan)])
    assert np.mean((SphereletImputer().fit_transform(gappy)[::4, 3] - y[::4]) ** 2) < 0.1 * y.var()


def test_narrow_noise_is_not_blown_up():
    X, y = bent(SphereletRegressor)
    X = np.hstack([X[:, :2], np.random.default_rng(0).normal(0, 0.01, (900, 8))])
    assert SphereletRegressor().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.95


def test_a_pixel_that_is_rarely_lit_keeps_the_unit_of_the_others():
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(4000, 2)) * (rng.random((4000, 2)) < [0.9, 0.02])
    assert_allclose(Scaling.of(pixels.astype(float)).unit, 256 / 12**0.5, rtol=0.1)


@PREDICTORS
@pytest.mark.parametrize("mark", [1e20, -9999])
def test_a_stray_value_is_a_gap(make, mark, caplog):
    X, y = bent(make)
    X[[0, 700], 2] = mark
    fitted = make().fit(X[:600], y[:600]).partial_fit(X[700:703], y[700:703])
    assert fitted.score(X[600:], y[600:]) > 0.9
    assert f"such as {mark:g} in column 2" in caplog.text
    with pytest.raises(InputError, match="far from the rest"):
        make(outliers="error").fit(X, y)


def test_a_stray_target_is_left_out():
    X, y = bent(SphereletRegressor)
    y[0] = 1e20
    assert SphereletRegressor().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.9


def test_the_imputer_keeps_a_stray_value_but_does_not_fill_from_it():
    x = np.linspace(0, 1, 300)
    X = np.column_stack([x, x, 2 * x])
    X[150] = 0.5, 1e20, np.nan
    assert_allclose(SphereletImputer().fit_transform(X)[150], [0.5, 1e20, 1], rtol=0.02)


def test_a_class_of_two_far_rows_is_no_stray():
    X, y = np.random.default_rng(0).normal(size=(302, 2)), np.arange(302) >= 300
    X[300:, 0] += 1000
    assert SphereletClassifier().fit(X, y).predict([[1000, 0], [0, 0]]).tolist() == [True, False]


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_feature_that_was_constant_at_first_is_learned(start):
    X, y = np.random.default_rng(0).normal(size=(900, 3)), np.repeat([0, 1], [500, 400])
    X[:, 2] = np.where(y, 1e3 * (X[:, 2] + 5), 7)
    target = X[:, 0] + X[:, 2] / 1e3
    regressor = getattr(SphereletRegressor(), start)(X[:500], target[:500])
    assert regressor.partial_fit(X[500:], target[500:]).score(X, target) > 0.95
    classifier = SphereletClassifier().partial_fit(X[:500], y[:500], classes=[0, 1])
    assert classifier.partial_fit(X[500:], y[500:]).score(X, y) > 0.95


def test_the_imputer_fills_an_empty_column_with_0_until_it_sees_values():
    x = np.random.default_rng(0).uniform(1, 2, 500)
    X = np.column_stack([x, x**2, np.where(np.arange(500) < 300, np.nan, 3 * x)])
    imputer = SphereletImputer().partial_fit(X[:300])
    assert imputer.transform(X[:1])[0, 2] == 0
    assert_allclose(imputer.partial_fit(X[300:]).transform(X)[:, 2], 3 * x, rtol=0.03)


def test_metadata_routing_can_be_enabled():
    X = np.random.default_rng(0).normal(size=(60, 130))
    with config_context(enable_metadata_routing=True):
        assert SphereletRegressor().fit(X, X[:, 0]).predict(X).shape == (60,)
        assert make_pipeline(dspherelets.SphericalPCA(2)).fit(X).score(X) < 0


@pytest.mark.parametrize("name", ["Spherelets", "SphericalPCA"])
def test_a_projection_takes_weights_in_score_and_keeps_outliers_on_request(name):
    X = dspherelets.datasets.swiss_roll(400, noise=0.1)
    X[0, 0] = 1e6
    usual, keeping = (getattr(dspherelets, name)(2, outliers=o).fit(X) for o in ("exclude", "keep"))
    assert [each.model_.attrs["rows"]["stray"] for each in (usual, keeping)] == [1, 0]
    assert usual.score(X, sample_weight=np.arange(400) % 2) == pytest.approx(usual.score(X[1::2]))
