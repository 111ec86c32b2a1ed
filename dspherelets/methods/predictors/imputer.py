"""`SphereletImputer`."""

from typing import Any, Self

import numpy as np

from dspherelets.arrays import Floats, Spread
from dspherelets.exceptions import InputError
from dspherelets.geometry.density.learning import Learned, learn
from dspherelets.geometry.density.tuning import filling_error, observed
from dspherelets.methods.arguments import Examples
from dspherelets.methods.predictors.base import ROWS, Predictor, threads
from dspherelets.notices import warn

# isort: split
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import validate_data


class SphereletImputer(OneToOneFeatureMixin, TransformerMixin, Predictor):
    """Fills each NaN with its expected value, given the rest of its row.

    The rows are modelled by a Gaussian in every cell of a tree. No row need be complete. The
    tree's depth and the smoothing are those that best fill values hidden for the purpose.

    Parameters
    ----------
    manifold_dim : int, default 16
        With more than 128 features, a cell keeps `manifold_dim` + 17 directions of its covariance.
        With fewer it keeps them all.
    random_state : int, RandomState or None, default 0
        Seeds the choice of rows to test on.

    Examples
    --------
    >>> import numpy as np
    >>> import dspherelets
    >>> x = np.linspace(0, 2, 500)
    >>> X = np.column_stack([x, x**2])
    >>> imputer = dspherelets.SphereletImputer().fit(X)
    >>> imputer.transform([[1.5, np.nan]]).round(2)
    array([[1.5 , 2.25]])
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the rows of X, of shape (n, p), dense or sparse. `y` is ignored.

        Raises
        ------
        InputError
            If all values are NaN, or a weight is negative.

        Examples
        --------
        >>> dspherelets.SphereletImputer().fit(X).n_features_in_
        2
        """
        X = validate_data(self, X, **ROWS)
        self._fit(X, np.empty((X.shape[0], 0)), sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from these rows too. Memory does not grow with the number of calls.

        Examples
        --------
        >>> dspherelets.SphereletImputer().partial_fit(X[::2]).partial_fit(X[1::2])
        SphereletImputer()
        """
        X = validate_data(self, X, reset=self._is_new(), **ROWS)
        self._partial_fit(X, np.empty((X.shape[0], 0)), sample_weight)
        return self

    def transform(self, X: Any) -> Floats:
        """Return a dense copy of X, of shape (n, p), with its gaps filled.

        A row with nothing observed stays NaN, as do the gaps of a feature that `fit` never saw.

        Examples
        --------
        >>> imputer.transform([[np.nan, 1.0]]).round(1)
        array([[1., 1.]])
        """
        out = np.concatenate([self._filled(rows) for rows in self._batches(X)])
        if empty := int(np.isnan(out[:, self._seen]).all(axis=1).sum()):
            warn(f"{empty:,} of {len(out):,} rows have no values to fill from, and stay NaN.")
        return out

    def _filled(self, X: Floats) -> Floats:
        seen = self._seen
        [filled] = threads()(lambda part: (self._mixture.fill(part),), X.compress(seen, axis=1))
        if seen.all():
            return filled
        out = X.copy()
        out[:, seen] = filled
        return out

    def _learn(self, rows: Examples, spread: Spread) -> Learned:
        seen = np.isfinite(rows.X).any(axis=0)
        if not seen.any():
            raise InputError("X has no values to learn from: all are NaN.")
        if unseen := int(np.sum(~seen)):
            warn(f"{unseen:,} of {len(seen):,} features are missing in every row, and stay so.")
        self._seen = seen
        X, weights = self._usable(rows)
        return learn(X, weights, self._rank(X.shape[1]), filling_error, spread)

    def _added(self, rows: Examples, spread: Spread) -> Learned:
        X, weights = self._usable(rows)
        return self._learned.added(X, weights, spread) if len(X) else self._learned

    def _usable(self, rows: Examples) -> tuple[Floats, Floats]:
        X = rows.X.compress(self._seen, axis=1)
        at = observed(X)
        return X[at], rows.weights[at]
