"""scikit-learn estimators over `fit`, for data that is in memory."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dspherelets import checks, defaults
from dspherelets.arrays import Array, Floats, Ints
from dspherelets.extras import require
from dspherelets.fitting.fitting import fit
from dspherelets.fitting.update.updating import added
from dspherelets.geometry.pieces.levels import MAX_DEPTH
from dspherelets.geometry.pieces.registry import FAMILIES, kinds_of
from dspherelets.methods.arguments import Examples, seed_from
from dspherelets.model.cuts import Cut
from dspherelets.model.model import Model

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_ROWS: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


class _Projection(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """A model and one of its cuts, behind scikit-learn's methods."""

    kind: str
    outliers: str
    model_: Model

    @abstractmethod
    def _model(self, X: Array, weights: Floats | None) -> Model:
        """Return the model of these rows."""

    @abstractmethod
    def _describe(self) -> None:
        """Set the fitted attributes that follow from `model_`."""

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows, and return this estimator.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, p)
        y : ignored
        sample_weight : array of shape (n,), optional

        Raises
        ------
        ValueError
            If a parameter cannot work, or `X` has gaps, under 3 rows or under 2 features.

        Examples
        --------
        >>> dspherelets.Spherelets(level=2).fit(dspherelets.datasets.spiral(500)).cut_
        array([3, 4, 5, 6])
        """
        checks.choice("kind", self.kind, kinds_of(FAMILIES))
        rows = validate_data(self, X, ensure_min_samples=3, ensure_min_features=2, **_ROWS)
        self.model_ = self._model(rows, _weights(rows, sample_weight))
        self._describe()
        return self

    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows, as `update` does. The first call is `fit`, and its rows decide the tree.

        Examples
        --------
        >>> X = dspherelets.datasets.circle(200)
        >>> sphere = dspherelets.SphericalPCA().partial_fit(X[:100]).partial_fit(X[100:])
        >>> sphere.model_.attrs["rows"]["total"]
        200
        """
        if not hasattr(self, "model_"):
            return self.fit(X, y, sample_weight)
        rows = self._checked(X)
        self.model_ = added(self.model_, rows, _examples(rows, sample_weight).weights)
        self._describe()
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return each row's nearest point on its piece, in shape (n, p).

        Examples
        --------
        >>> sphere = dspherelets.SphericalPCA().fit(dspherelets.datasets.circle(100))
        >>> sphere.transform([[3.0, 4.0]]).round(2)
        array([[0.6, 0.8]])
        """
        rows = self._checked(X)
        return self.model_.project(rows, **self._where())

    def predict(self, X: ArrayLike) -> Ints:
        """Return the node whose piece each row is projected onto, in shape (n,).

        Examples
        --------
        >>> X = dspherelets.datasets.spiral(500)
        >>> np.unique(dspherelets.Spherelets(level=1).fit(X).predict(X))
        array([1, 2])
        """
        rows = self._checked(X)
        return self.model_.assign(rows, **self._where())

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the weighted mean squared distance of the rows from their pieces.

        Examples
        --------
        >>> sphere = dspherelets.SphericalPCA().fit(dspherelets.datasets.circle(100))
        >>> round(sphere.score([[3.0, 4.0]]), 2)
        -16.0
        """
        rows = self._checked(X)
        squares = self.model_.residual(rows, **self._where()) ** 2
        return -float(np.average(squares, weights=_weights(rows, sample_weight)))

    def _checked(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "model_")
        return validate_data(self, X, reset=False, **_ROWS)

    def _where(self) -> dict[str, Any]:
        return {"kind": self.kind}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _examples(X: Array, sample_weight: ArrayLike | None) -> Examples:
    return Examples.of(X, np.empty((X.shape[0], 0)), sample_weight)


def _weights(X: Array, sample_weight: ArrayLike | None) -> Floats | None:
    weights = _examples(X, sample_weight).weights
    return None if np.all(weights == 1) else weights


class SphericalPCA(_Projection):
    """One sphere of dimension d through the data, as PCA fits one plane.

    Parameters
    ----------
    manifold_dim : int, default 1
        The dimension d of the sphere, below the number of features p. 1 is a circle.
    kind : {"spca", "best", "pca"}, default "spca"
        The published fit; the closest of that, Taubin's sphere and the plane; or the plane.
    outliers : {"exclude", "keep", "error"}, default "exclude"
        As in `dspherelets.fit`.

    Attributes
    ----------
    center_ : ndarray of shape (p,)
        NaN if the piece is a plane, as it is for flat data.
    radius_ : float
        Infinite if the piece is a plane.
    components_ : ndarray of shape (d + 1, p)
        The principal axes, which span the subspace that the sphere lies in.
    mean_ : ndarray of shape (p,)
    model_ : Model

    Examples
    --------
    >>> import dspherelets
    >>> sphere = dspherelets.SphericalPCA().fit(2 * dspherelets.datasets.circle(100) + [3, 4])
    >>> sphere.center_.round(6), round(sphere.radius_, 6)
    (array([3., 4.]), 2.0)
    """

    def __init__(
        self, manifold_dim: int = 1, *, kind: str = "spca", outliers: str = defaults.OUTLIERS
    ) -> None:
        self.manifold_dim = manifold_dim
        self.kind = kind
        self.outliers = outliers

    def _model(self, X: Array, weights: Floats | None) -> Model:
        return fit(
            X,
            weights=weights,
            manifold_dim=self.manifold_dim,
            max_depth=0,
            holdout=0,
            kinds=self.kind,
            outliers=self.outliers,
        )

    def _describe(self) -> None:
        root = self.model_.nodes.sel(node=0, kind=self.kind)
        self.center_, self.radius_ = root["center"].to_numpy(), float(root["radius"])
        self.components_, self.mean_ = root["basis"].to_numpy(), root["origin"].to_numpy()


class Spherelets(_Projection):
    """Pieces of spheres in the cells of a tree.

    Parameters
    ----------
    manifold_dim : int or "auto", default 1
        The dimension d of the pieces, below the number of features.
    kind : {"best", "spca", "pca", "quadratic"}, default "best"
        The kind of piece.
    level, tolerance, pieces : int, float, int or "auto", optional
        At most one of these chooses the cut, as in `Model`. By default it is the recommended
        level. A level deeper than `max_depth` stands for the last one.
    max_depth, min_samples_leaf, split, outliers
        As in `dspherelets.fit`.
    holdout : float, default 0
        As in `dspherelets.fit`, but by default every row is used: scikit-learn does the testing.
    random_state : int, RandomState or None, default 0
        Seeds the holdout and the sample that the tree is grown on.

    Attributes
    ----------
    cut_ : ndarray of shape (pieces,)
        The nodes that `predict` can return.
    model_ : Model
        The whole tree, with its errors at every level.

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.spiral(2000, noise=0.1)
    >>> spherelets = dspherelets.Spherelets(pieces=20).fit(X)
    >>> len(spherelets.cut_), round(spherelets.score(X), 2)
    (20, -0.01)
    """

    def __init__(
        self,
        manifold_dim: int | str = 1,
        *,
        kind: str = defaults.KIND,
        level: int | None = None,
        tolerance: float | None = None,
        pieces: int | str | None = None,
        max_depth: int | None = None,
        min_samples_leaf: int | None = None,
        split: str = defaults.SPLIT,
        holdout: float = 0.0,
        outliers: str = defaults.OUTLIERS,
        random_state: Any = defaults.RANDOM_STATE,
    ) -> None:
        self.manifold_dim = manifold_dim
        self.kind = kind
        self.level = level
        self.tolerance = tolerance
        self.pieces = pieces
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.split = split
        self.holdout = holdout
        self.outliers = outliers
        self.random_state = random_state

    def _model(self, X: Array, weights: Floats | None) -> Model:
        cut = Cut(self.level, self.tolerance, self.pieces)
        depth = cut.level and min(cut.level, MAX_DEPTH)
        # The tree counts rows and not weights, so copies become one row of their summed weight.
        rows, summed = _examples(X, weights).distinct(defaults.RANDOM_STATE)
        if np.any(summed != 1) or len(rows) < X.shape[0]:
            least = self.manifold_dim if isinstance(self.manifold_dim, int) else 1
            if len(rows) >= max(2 * (least + 2), self.min_samples_leaf or 0):
                X, weights = X[rows], summed
        return fit(
            X,
            weights=weights,
            manifold_dim=self.manifold_dim,
            max_depth=depth if self.max_depth is None else self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            split=self.split,
            kinds=self.kind,
            holdout=self.holdout,
            outliers=self.outliers,
            random_state=seed_from(self.random_state),
            tolerance=cut.tolerance,
            pieces=cut.pieces,
        )

    def _describe(self) -> None:
        self.cut_ = self.model_.cut(**self._where())

    def _where(self) -> dict[str, Any]:
        level = self.level and min(self.level, self.model_.depth)
        return {"kind": self.kind, "level": level}
