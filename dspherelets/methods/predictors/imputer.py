"""`SphereletImputer`."""

from typing import Any, Self

import numpy as np

from dspherelets.arrays import Floats, Spread
from dspherelets.exceptions import InputError
from dspherelets.geometry.density.learning import Learned, learn
from dspherelets.geometry.density.tuning import filling_error, observed
from dspherelets.methods.arguments import Examples
from dspherelets.methods.predictors.base import ROWS, Predictor, threads
from dspherelets.methods.predictors.preparing import Scaling
from dspherelets.notices import warn

# isort: split
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import validate_data

_HIDDEN = 0.25  # the share of values at which two scalings are compared


class SphereletImputer(OneToOneFeatureMixin, TransformerMixin, Predictor):
    """Fills each NaN with its expected value, given the rest of its row.

    The rows are modelled by a Gaussian in every cell of a tree. No row need be complete. The
    tree's depth and the smoothing are those that best fill values hidden for the purpose.

    Parameters
    ----------
    manifold_dim : int, default 16
        With more than 128 features, a cell keeps `manifold_dim` + 17 directions of its covariance.
        With fewer it keeps them all.
    outliers : {"exclude", "keep", "error"}, default "exclude"
        What to do with a value that is far from the rest of its feature, such as 1e20: fill other
        values as if it were a gap, use it, or raise an `InputError`.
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

        No NaN is left. A row with nothing observed gets the mean, and a feature that `fit` never
        saw gets 0.

        Examples
        --------
        >>> imputer.transform([[np.nan, 1.0]]).round(1)
        array([[1., 1.]])
        """
        parts = (
            np.where(np.isnan(rows), self._filled(self._prepared(rows)), rows)
            for rows in self._given(X)
        )
        return np.concatenate(list(parts))

    def _filled(self, X: Floats) -> Floats:
        """Return prepared rows filled, and in the given units."""
        [filled] = threads()(lambda part: (self._mixture.fill(part),), X)
        mean = self._learned.cells.mean[0]
        return self._scaling.restore(np.where(np.isnan(filled), mean, filled))

    def _losses(self, rows: Examples) -> Floats:
        is_hidden = np.random.default_rng(0).random(rows.X.shape) < _HIDDEN
        filled = self._filled(self._scaling.apply(np.where(is_hidden, np.nan, rows.X)))
        own = Scaling.of(rows.X)
        return np.nansum((own.apply(filled) - own.apply(rows.X)) ** 2, axis=1)

    def _best_scaling(self, rows: Examples) -> Scaling:
        seen = np.isfinite(rows.X).any(axis=0)
        if not seen.any():
            raise InputError("X has no values to learn from: all are NaN.")
        if unseen := int(np.sum(~seen)):
            warn(f"{unseen:,} of {len(seen):,} features are missing in every row, and become 0.")
        return super()._best_scaling(rows)

    def _learn(self, rows: Examples, spread: Spread) -> Learned:
        X, weights = self._usable(rows)
        return learn(X, weights, self._rank(X.shape[1]), filling_error, spread)

    def _added(self, rows: Examples, spread: Spread) -> Learned:
        X, weights = self._usable(rows)
        return self._learned.added(X, weights, spread) if len(X) else self._learned

    def _usable(self, rows: Examples) -> tuple[Floats, Floats]:
        at = observed(rows.X)
        return rows.X[at], rows.weights[at]
