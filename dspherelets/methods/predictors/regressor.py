"""`SphereletRegressor`."""

from typing import Any, Self

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.exceptions import InputError
from dspherelets.geometry.density.deviations import Widening
from dspherelets.geometry.density.learning import Learned, learn, relearn
from dspherelets.geometry.density.mixture import Filled, Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.rows.features import complete_rows
from dspherelets.methods.arguments import Examples, dense
from dspherelets.methods.predictors.base import ROWS, Predictor, threads
from dspherelets.methods.predictors.preparing import Limits

# isort: split
from sklearn import config_context
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.utils.validation import validate_data

_FEWEST_TESTED, _MOST_TESTED = 40, 2048
_RUNS, _EVERY = 64, 4
_RIDGES = np.logspace(-8, 2, 21)  # shares of a feature's scatter


class SphereletRegressor(MultiOutputMixin, RegressorMixin, Predictor):
    """Predicts targets as the gaps in rows that hold both the features and the targets.

    Those rows are modelled by a Gaussian in every cell of a tree, so a prediction blends local
    linear regressions. The depth and the smoothing are those of least error on rows that are left
    out. Features may be NaN.

    Parameters
    ----------
    manifold_dim : int, default 16
        With more than 128 features and targets, a cell keeps `manifold_dim` + 17 directions of its
        covariance. With fewer it keeps them all.
    outliers : {"exclude", "keep", "error"}, default "exclude"
        What to do with a value that is far from the rest of its feature, such as 1e20: take it for
        a gap, use it, or raise an `InputError`. A row whose target is such a gap is left out.
    random_state : int, RandomState or None, default 0
        Seeds the choice of rows to test on.

    Examples
    --------
    >>> import numpy as np
    >>> import dspherelets
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 6, (5000, 1))
    >>> y = rng.normal(np.sin(X[:, 0]), 0.1)
    >>> regressor = dspherelets.SphereletRegressor().fit(X, y)
    >>> np.round(regressor.predict([[np.pi / 2]], return_std=True), 1)
    array([[1. ],
           [0.1]])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X, of shape (n, p), dense or sparse, and y, of shape (n,) or (n, targets).

        Examples
        --------
        >>> round(dspherelets.SphereletRegressor().fit(X, y).score(X, y), 2)
        0.98
        """
        self._fit(*self._checked(X, y, reset=True), sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows too. Memory does not grow with the number of calls.

        Raises
        ------
        InputError
            If the number of targets changes.

        Examples
        --------
        >>> dspherelets.SphereletRegressor().partial_fit(X[:100], y[:100])
        SphereletRegressor()
        """
        self._partial_fit(*self._checked(X, y, reset=self._is_new()), sample_weight)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return the expected targets, in the shape that `fit` was given them.

        With `return_std`, also return each one's standard deviation, which includes the noise. It
        is widened until 97% of the rows that `fit` left out lie within two of them, and further for
        features that lie outside the fitted ones. Rows that resemble their neighbours in order, as
        in a map or a series, are left out in runs.

        Examples
        --------
        >>> regressor.predict([[np.pi / 6], [1.5 * np.pi]]).round(1)
        array([ 0.5, -1. ])
        """
        spread = threads()
        parts = [spread(self._predicted, rows) for rows in self._batches(X)]
        mean, std = (np.concatenate(each) for each in zip(*parts, strict=True))
        mean, std = mean * self._unit + self._origin, std * self._unit
        shape = len(mean), *self._target_shape
        return (mean.reshape(shape), std.reshape(shape)) if return_std else mean.reshape(shape)

    def _checked(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, Floats]:
        X, y = validate_data(self, X, y, reset=reset, multi_output=True, y_numeric=True, **ROWS)
        targets = dense(y).reshape(y.shape[0], -1)
        if reset:
            self._target_shape = y.shape[1:]
        elif targets.shape[1] != len(self._unit):
            raise InputError(f"y has {targets.shape[1]} targets, but had {len(self._unit)} before.")
        return X, targets

    def _without_strays(self, rows: Examples, *, anew: bool) -> Examples:
        limits = Limits.none(rows.y.shape[1]) if anew else self._target_limits
        self._target_limits: Limits = limits.added(rows.y)
        is_usual = complete_rows(self._blanked(rows.y, self._target_limits, "y"))
        return super()._without_strays(rows.take(np.flatnonzero(is_usual)), anew=anew)

    def _losses(self, rows: Examples) -> Floats:
        mean = self._predicted(self._scaling.apply(rows.X))[0] * self._unit + self._origin
        variance = rows.y.var(axis=0)
        return np.sum((mean - rows.y) ** 2 / np.where(variance > 0, variance, np.inf), axis=1)

    def _predicted(self, X: Floats) -> tuple[Floats, Floats]:
        gaps, count = np.full((len(X), len(self._unit)), np.nan), len(self._unit)
        filled = self._mixture.fill_deviation(self._joined(X, gaps))
        each = zip(self._widenings, _by_target(filled, count), strict=True)
        return filled.values[:, -count:], np.hstack([widen(target) for widen, target in each])

    def _joined(self, X: Floats, y: Floats) -> Floats:
        """Put features beside targets. A first column of zeros gives every row something seen."""
        targets = (y - self._origin) / self._unit
        linear = X @ self._slopes + self._intercepts
        return np.hstack([np.zeros((len(X), 1)), X, linear, targets])

    def _with_ridge(self, rows: Examples, wide: bool) -> Floats:
        """Join the rows. Wide ones get a ridge's predictions, which few directions could miss."""
        X, whole = rows.X, complete_rows(rows.X)
        self._slopes, self._intercepts = np.empty((X.shape[1], 0)), np.empty(0)
        if not (wide and whole.sum() >= _FEWEST_TESTED):
            return self._joined(rows.X, rows.y)
        X, w, targets = X[whole], rows.weights[whole], (rows.y[whole] - self._origin) / self._unit
        size, count = w.sum() * X.var(axis=0).mean() or 1.0, targets.shape[1]
        ridge = RidgeCV(size * _RIDGES, alpha_per_target=True).fit(X, targets, w)
        self._slopes, self._intercepts = (
            ridge.coef_.reshape(count, -1).T,
            np.ravel(ridge.intercept_),
        )
        # A ridge fits its own rows too well, so the cells see what it makes of rows left out.
        with config_context(enable_metadata_routing=False):
            unseen = cross_val_predict(Ridge(ridge.alpha_), X, targets, params={"sample_weight": w})
        joined = self._joined(rows.X, rows.y)
        joined[whole, -2 * count : -count] = unseen.reshape(-1, count)
        return joined

    def _learn(self, rows: Examples, spread: Spread) -> Learned:
        count = rows.y.shape[1]
        # The targets vary as much as the features do, so the tree does not depend on their units.
        features = np.nanvar(rows.X[:, np.isfinite(rows.X).any(axis=0)], axis=0).sum() or 1.0
        self._origin, deviation = rows.y.mean(axis=0), rows.y.std(axis=0)
        self._unit = np.where(deviation > 0, deviation, 1.0) * np.sqrt(count / features)

        def hidden(joined: Array) -> Floats:
            return np.where(np.arange(joined.shape[1])[::-1] < count, np.nan, joined)

        def error(mixture: Mixture | Rescaled, joined: Array) -> Floats:
            return np.sum((mixture.fill(hidden(joined)) - joined)[:, -count:] ** 2, axis=1)

        rank, n = self._rank(rows.X.shape[1] + count), len(rows.y)
        n = min(max(n // 10, _FEWEST_TESTED), n // 5, _MOST_TESTED)
        joined, w = self._with_ridge(rows, wide=rank > 0), rows.weights
        if n < _FEWEST_TESTED:
            self._widenings = [Widening()] * count
            return learn(joined, w, rank, error, spread)
        # Cells that are small enough to predict well are too sure of themselves.
        learned = blind = learn(joined[n:], w[n:], rank, error, spread)
        at = np.arange(n)
        if (in_runs := _runs_to_test(joined, rows.position)).any():
            blind = relearn(learned.smoothing, joined[~in_runs], w[~in_runs], rank, spread, learned)
            at = np.flatnonzero(in_runs)[:_MOST_TESTED]
        filled = blind.mixture().fill_deviation(hidden(joined[at]))
        each = zip(_by_target(filled, count), np.hsplit(joined[at, -count:], count), strict=True)
        self._widenings = [Widening.of(target, truth, w[at]) for target, truth in each]
        return learned.added(joined[:n], w[:n], spread)

    def _added(self, rows: Examples, spread: Spread) -> Learned:
        return self._learned.added(self._joined(rows.X, rows.y), rows.weights, spread)


def _runs_to_test(rows: Floats, position: Ints) -> Array:
    """Mark runs of shuffled rows, if those that were given one after the other are much alike.

    Such rows are a map or a series, and a new row has no neighbours among them as a random one has.
    """
    order = np.argsort(position)
    steps = (np.nansum(np.diff(each, axis=0) ** 2) for each in (rows[order], rows))
    are_alike = 2 * next(steps) < next(steps)
    return np.asarray(are_alike & (np.argsort(order) * _RUNS // len(rows) % _EVERY == 1))


def _by_target(filled: Filled, count: int) -> list[Filled]:
    """Return each of the last `count` columns by itself."""
    values, deviation, remoteness = filled
    return [Filled(values[:, [j]], deviation[:, [j]], remoteness) for j in range(-count, 0)]
