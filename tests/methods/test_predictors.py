"""The imputer, the classifier and the regressor, against scikit-learn's checks and its peers."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from dspherelets import SphereletClassifier, SphereletImputer, SphereletRegressor

ALL = [SphereletImputer(), SphereletClassifier(), SphereletRegressor()]


@parametrize_with_checks(ALL)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or one of the checks skips itself.
    check(estimator)
