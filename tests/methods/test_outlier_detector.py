"""`SphereletOutlierDetector`."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dspherelets import SettingError, SphereletOutlierDetector, datasets


@parametrize_with_checks([SphereletOutlierDetector()])
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or one of the checks skips itself.
    check(estimator)


@pytest.mark.parametrize("n", [1000, 6000], ids=["folds", "holdout"])
def test_outliers_are_found_among_fitted_and_new_rows_at_the_stated_rate(n):
    X, fresh = (datasets.flat_torus(n, noise=0.02, random_state=seed) for seed in (0, 1))
    X[:3] *= 0.6
    detector = SphereletOutlierDetector().fit(X)
    assert set(np.argsort(detector.score_samples(X))[:3]) == {0, 1, 2}
    for rows in (X[::-2], fresh, fresh * [1, 1, np.nan, 1]):
        assert np.mean(detector.predict(rows) < 0) == pytest.approx(0.05, abs=0.025)
    assert detector.p_value(1.4 * fresh[:50]).max() < 0.01


@pytest.mark.parametrize("contamination", [0, 0.6, "half"])
def test_an_impossible_contamination_is_refused(contamination):
    with pytest.raises(SettingError, match="contamination"):
        SphereletOutlierDetector(contamination=contamination).fit(datasets.circle(50))
