"""`SphereletOutlierDetector`."""

from typing import Any, Self

import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Floats, Ints
from dspherelets.engine.workers import find_workers, serial_blas, spread
from dspherelets.exceptions import SettingError
from dspherelets.extras import require
from dspherelets.fitting.fitting import fit
from dspherelets.geometry.density.unseen import keys_of
from dspherelets.methods.arguments import cut, dense, seed_from
from dspherelets.model.density_outputs import PValues
from dspherelets.model.holdouts import holdout_of
from dspherelets.model.model import trunk_of

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, OutlierMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_ROWS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
_LEVEL = 0.05


class SphereletOutlierDetector(OutlierMixin, BaseEstimator):
    """Finds rows that are unlike the fitted ones, among those or among new ones.

    A row's score is about the logarithm of its p-value, as in
    `Model.p_value`, and goes on falling where p-values reach their least. Features may be NaN.

    Parameters
    ----------
    manifold_dim : int, default 16
        With many features, a cell keeps `manifold_dim` + 17 directions of its covariance.
    contamination : "auto" or float, default "auto"
        The share of the fitted rows, at most 0.5, that `predict` calls outliers. With "auto" those
        are the rows with a p-value below 0.05, so about 5% of ordinary rows.
    random_state : int, RandomState or None, default 0
        Seeds the choice of rows to rank among.

    Attributes
    ----------
    offset_ : float
        The score below which a row is an outlier.

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.circle(1000, noise=0.02)
    >>> detector = dspherelets.SphereletOutlierDetector().fit(X)
    >>> detector.predict([[1.0, 0.0], [0.5, 0.0]])
    array([ 1, -1])
    """

    def __init__(
        self,
        manifold_dim: int = defaults.PREDICTOR_DIM,
        *,
        contamination: float | str = "auto",
        random_state: Any = defaults.RANDOM_STATE,
    ) -> None:
        self.manifold_dim = manifold_dim
        self.contamination = contamination
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of X, of shape (n, p), dense or sparse. `y` is ignored.

        Examples
        --------
        >>> outliers = dspherelets.SphereletOutlierDetector(contamination=0.01).fit_predict(X)
        >>> int((outliers == -1).sum())
        10
        """
        share = self._share()
        X = validate_data(self, X, ensure_min_samples=4, **_ROWS)
        rows = _planar(dense(X))
        most = min(rows.shape[1] - 1, len(rows) // 8) or 1
        model = fit(
            rows,
            manifold_dim=min(checks.whole("manifold_dim", self.manifold_dim, 1), most),
            missing="fill",
            random_state=seed_from(self.random_state),
        )
        region = trunk_of(model)
        self._features = region.fit.features
        with serial_blas():
            self._p_values = PValues.of(region, holdout_of(region.fit.record))
        is_fitted = self._p_values.is_fitted(np.arange(len(rows)), rows)
        self._fitted_keys = np.unique(keys_of(rows[is_fitted]))
        self.offset_ = float(
            np.log(_LEVEL) if share is None else np.quantile(self._ranked(X)[1], share)
        )
        return self

    def p_value(self, X: Any) -> Floats:
        """Return the share of ordinary rows that are at least as strange as each row.

        Examples
        --------
        >>> detector.p_value([[1.0, 0.0], [0.5, 0.0]]) < 0.01
        array([False,  True])
        """
        return self._ranked(self._checked(X))[0]

    def score_samples(self, X: Any) -> Floats:
        """Return each row's score, which is lower for stranger rows and 0 for empty ones.

        Examples
        --------
        >>> near, far = detector.score_samples([[0.5, 0.0], [9.0, 0.0]])
        >>> bool(far < near < detector.offset_)
        True
        """
        return self._ranked(self._checked(X))[1]

    def decision_function(self, X: Any) -> Floats:
        """Return the scores less `offset_`, so that outliers are below 0.

        Examples
        --------
        >>> detector.decision_function([[1.0, 0.0], [0.5, 0.0]]) < 0
        array([False,  True])
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Ints:
        """Return -1 for an outlier, and 1 for any other row.

        Examples
        --------
        >>> detector.predict([[0.0, 0.0]])
        array([-1])
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _share(self) -> float | None:
        if self.contamination == "auto":
            return None
        if not isinstance(self.contamination, float) or not 0 < self.contamination <= 0.5:
            raise SettingError(
                f'contamination is {self.contamination!r} but must be "auto", '
                "or above 0 and at most 0.5."
            )
        return self.contamination

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "offset_")
        return validate_data(self, X, reset=False, **_ROWS)

    def _ranked(self, X: Any) -> tuple[Floats, Floats]:
        def rank(rows: Floats) -> tuple[Floats, ...]:
            is_fitted = np.isin(keys_of(rows), self._fitted_keys)
            return tuple(self._p_values.rank(self._features.prepare(rows), is_fitted))

        threads = find_workers().threads
        parts = [spread(rank, _planar(rows), threads=threads) for _, rows in cut(X)]
        p, surprise = map(np.concatenate, zip(*parts, strict=True))
        return p, -np.nan_to_num(surprise)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _planar(rows: Floats) -> Floats:
    """A fit needs two features, so a single one gets a constant beside it."""
    return rows if rows.shape[1] > 1 else np.column_stack([rows, np.zeros(len(rows))])
