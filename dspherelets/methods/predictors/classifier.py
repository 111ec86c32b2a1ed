"""`SphereletClassifier`."""

from typing import Any, Self

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.exceptions import InputError
from dspherelets.geometry.density.classes import Classes, learn_classes, log_chances, log_densities
from dspherelets.geometry.density.tuning import observed
from dspherelets.methods.arguments import Examples
from dspherelets.methods.predictors.base import ROWS, Predictor, threads

# isort: split
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

_FIRST_VALUES = 2**26  # that the trees are grown on


class SphereletClassifier(ClassifierMixin, Predictor):
    """Gives a row the class in which it is likeliest.

    Each class has its own tree, with a Gaussian in every cell. The depth, the smoothing and the
    sharpness of the probabilities are chosen on rows that are left out. Features may be NaN.

    Parameters
    ----------
    manifold_dim : int, default 16
        With more than 128 features, a cell keeps `manifold_dim` + 17 directions of its covariance.
        With fewer it keeps them all.
    outliers : {"exclude", "keep", "error"}, default "exclude"
        What to do with a value that is far from the rest of its feature, such as 1e20: take it for
        a gap, use it, or raise an `InputError`.
    random_state : int, RandomState or None, default 0
        Seeds the choice of rows to test on.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, in the order of the probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> import dspherelets
    >>> ring = dspherelets.datasets.circle(500, noise=0.05)
    >>> X, y = np.vstack([ring, 2 * ring]), np.repeat(["inner", "outer"], 500)
    >>> classifier = dspherelets.SphereletClassifier().fit(X, y)
    >>> classifier.predict([[0, 1], [2, 0]]).tolist()
    ['inner', 'outer']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X, of shape (n, p), dense or sparse, and its labels y, of shape (n,).

        Examples
        --------
        >>> dspherelets.SphereletClassifier().fit(X, y).classes_.tolist()
        ['inner', 'outer']
        """
        X, y = validate_data(self, X, y, **ROWS)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        self._fit(X, self._numbers(y), sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from these rows too. Memory does not grow with the number of calls.

        The first call needs `classes`, all the labels that will come.

        Raises
        ------
        InputError
            If `classes` is absent at first, changes later, or lacks a label of y.

        Examples
        --------
        >>> dspherelets.SphereletClassifier().partial_fit(X, y, classes=["inner", "outer"])
        SphereletClassifier()
        """
        X, y = validate_data(self, X, y, reset=self._is_new(), **ROWS)
        check_classification_targets(y)
        if self._is_new():
            if classes is None:
                raise InputError("The first call to partial_fit needs `classes`: all the labels.")
            self.classes_ = np.unique(classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise InputError(f"`classes` must stay {self.classes_.tolist()}, as they were before.")
        self._partial_fit(X, self._numbers(y), sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest label, in shape (n,).

        Examples
        --------
        >>> classifier.predict([[0, -2]]).tolist()
        ['outer']
        """
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, in shape (n, classes).

        A row with nothing observed gets the classes' shares of the training rows.

        Examples
        --------
        >>> classifier.predict_proba([[0, 1], [np.nan, np.nan]]).round(1)
        array([[1. , 0. ],
               [0.5, 0.5]])
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`.

        Examples
        --------
        >>> classifier.predict_log_proba([[np.nan, np.nan]]).round(2)
        array([[-0.69, -0.69]])
        """
        return np.vstack([self._log_chances(rows) for rows in self._batches(X)])

    def _log_chances(self, X: Floats) -> Floats:
        learned, count = self._learned, len(self.classes_)
        densities = log_densities(self._mixture, self._informative(X), count, threads())
        return log_chances(densities, learned.log_priors(count), learned.temperature)

    def _losses(self, rows: Examples) -> Floats:
        chances = np.exp(self._log_chances(self._scaling.apply(rows.X)))
        return np.sum((chances - (rows.y == np.arange(len(self.classes_)))) ** 2, axis=1)

    def _labels(self, rows: Examples) -> Ints:
        return rows.y[:, 0].astype(np.int64)

    def _numbers(self, y: Array) -> Floats:
        if (unknown := ~np.isin(y, self.classes_)).any():
            raise InputError(f"The label {y[unknown].tolist()[0]!r} is not among `classes`.")
        return np.searchsorted(self.classes_, y)[:, None].astype(float)

    def _informative(self, X: Floats) -> Floats:
        """Blank the rows in which only constant features are observed."""
        is_blank = np.isnan(X[:, self._scaling.unit > 0]).all(axis=1, keepdims=True)
        return np.where(is_blank, np.nan, X) if is_blank.any() else X

    def _usable(self, rows: Examples) -> tuple[Floats, Ints, Floats]:
        X, labels = rows.X, self._labels(rows)
        at = observed(X)
        return X if len(at) == len(X) else X[at], labels[at], rows.weights[at]

    def _learn(self, rows: Examples, spread: Spread) -> Classes:
        return learn_classes(*self._usable(rows), self._rank(rows.X.shape[1]), spread)

    def _added(self, rows: Examples, spread: Spread) -> Classes:
        return self._learned.added(*self._usable(rows), spread)

    def _mixture_of(self, learned: Classes) -> Any:
        return learned.mixtures()

    def _first_rows(self, n_features: int) -> int:
        return min(_FIRST_VALUES // n_features, 2**20)
