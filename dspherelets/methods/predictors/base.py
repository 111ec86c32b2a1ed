"""What the predictors share: checking input, and learning in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Array, Floats, Spread
from dspherelets.engine.workers import find_workers, serial_blas, spread
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.geometry.density.learning import rank_for, rows_to_learn
from dspherelets.methods.arguments import Examples, cut, dense, seed_from
from dspherelets.methods.predictors.preparing import Limits, Scaling
from dspherelets.notices import warn

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

ROWS: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": (np.float64, np.float32),
    "ensure_all_finite": "allow-nan",
}
_LARGEST = 1e75  # Variances of larger values could not be multiplied.
_KEPT_VALUES = 2**23
# Units are tried on this many rows, and a third of those are left out to judge them.
_FEWEST_TRIED, _MOST_TRIED = 60, 1500


class Predictor(BaseEstimator, ABC):
    """An estimator whose state is moments, which further rows can be added to.

    Its subclasses see features without units and without stray values.
    """

    _scaling: Scaling
    _learned: Any
    _mixture: Any

    def __init__(
        self,
        manifold_dim: int = defaults.PREDICTOR_DIM,
        *,
        outliers: str = defaults.OUTLIERS,
        random_state: Any = defaults.RANDOM_STATE,
    ) -> None:
        self.manifold_dim = manifold_dim
        self.outliers = outliers
        self.random_state = random_state

    @abstractmethod
    def _learn(self, rows: Examples, spread: Spread) -> Any:
        """Return the state that these rows give."""

    @abstractmethod
    def _added(self, rows: Examples, spread: Spread) -> Any:
        """Return the state with these rows added."""

    @abstractmethod
    def _losses(self, rows: Examples) -> Floats:
        """Return the error at each of some new rows, which are in the units that were given."""

    def _labels(self, rows: Examples) -> Array | None:
        return None

    def _mixture_of(self, learned: Any) -> Any:
        return learned.mixture()

    def _first_rows(self, n_features: int) -> int:
        return rows_to_learn(n_features)

    def _rank(self, n_features: int) -> int:
        return rank_for(n_features, checks.whole("manifold_dim", self.manifold_dim, 1))

    def _is_new(self) -> bool:
        return not hasattr(self, "_learned")

    def _fit(self, X: Any, y: Floats, sample_weight: Any) -> None:
        self._absorb(Examples.of(X, y, sample_weight), anew=True)
        self._kept: Examples | None = None

    def _partial_fit(self, X: Any, y: Floats, sample_weight: Any) -> None:
        """Keep the first rows, and grow the trees again each time that their number has doubled."""
        rows = Examples.of(X, y, sample_weight)
        if self._is_new():
            self._kept, self._grown_on = rows.take(np.arange(0)), 0
        if self._kept is None:
            self._absorb(rows, anew=False)
            return
        n = len(self._kept.y) + len(y)
        full = n * X.shape[1] > _KEPT_VALUES
        kept = self._kept.joined(rows) if self._grown_on or not full else rows
        has_new_feature = self._grown_on and np.isfinite(dense(X[:, self._unseen()])).any()
        if full or has_new_feature or n >= 2 * self._grown_on:
            self._absorb(kept, anew=True)
            self._grown_on = n
        else:
            self._absorb(rows, anew=False)
        self._kept = None if full else kept

    def _unseen(self) -> Array:
        return np.isnan(self._scaling.origin)

    def _absorb(self, rows: Examples, *, anew: bool) -> None:
        checks.choice("outliers", self.outliers, ("exclude", "keep", "error"))
        first = self._first_rows(rows.X.shape[1])
        with serial_blas():
            for k, batch in enumerate(rows.shuffled(seed_from(self.random_state), first)):
                is_first = anew and not k
                usual = self._without_strays(batch, anew=is_first)
                if np.any(np.abs(usual.X) > _LARGEST):
                    raise InputError(f"X has values above {_LARGEST:g}. Rescale it.")
                if is_first:
                    self._start(usual, self._best_scaling(usual))
                elif len(usual.y):
                    self._scaling = self._scaling.added(usual.X)
                    self._learned = self._added(self._scaled(usual), threads())
            self._mixture = self._mixture_of(self._learned)

    def _start(self, rows: Examples, scaling: Scaling) -> None:
        self._scaling = scaling
        self._learned = self._learn(self._scaled(rows), threads())

    def _scaled(self, rows: Examples) -> Examples:
        return rows._replace(X=self._scaling.apply(rows.X))

    def _best_scaling(self, rows: Examples) -> Scaling:
        """Give each feature its own unit, unless their proportions are seen to help.

        They do where the narrow features are mostly noise, as a last principal component is.
        """
        own, n = Scaling.of(rows.X), min(len(rows.y), _MOST_TRIED)
        if n < _FEWEST_TRIED or not own.is_uneven():
            return own
        tested, tried = (rows.take(at) for at in np.split(np.arange(n), [n // 3]))

        def losses(scaling: Scaling) -> Floats:
            trial = copy(self)
            trial._start(tried, scaling)
            trial._mixture = trial._mixture_of(trial._learned)
            return tested.weights * trial._losses(tested)

        gains = losses(own) - losses(own.in_common())
        return own.in_common() if gains.mean() > gains.std() / len(gains) ** 0.5 else own

    def _without_strays(self, rows: Examples, *, anew: bool) -> Examples:
        limits = Limits.none(rows.X.shape[1]) if anew else self._limits
        self._limits: Limits = limits.added(rows.X, self._labels(rows))
        return rows._replace(X=self._blanked(rows.X, self._limits, "X"))

    def _blanked(self, values: Floats, limits: Limits, name: str) -> Floats:
        """Return values with NaN for the stray ones, as `outliers` says."""
        if self.outliers == "keep" or not (stray := limits.outside(values)).any():
            return values
        row, column = np.argwhere(stray)[0]
        found = (
            f"{stray.sum():,} of {stray.size:,} values of {name} are far from the rest, "
            f"such as {values[row, column]:g} in column {column}"
        )
        advice = 'If such values are real, pass `outliers="keep"`.'
        if self.outliers == "error":
            raise InputError(f"{found}. {advice}")
        warn(f"{found}, and are taken for gaps. {advice}")
        return np.where(stray, np.nan, values)

    def _given(self, X: Any) -> Iterator[Floats]:
        check_is_fitted(self, "_learned")
        return (rows for _, rows in cut(validate_data(self, X, reset=False, **ROWS)))

    def _prepared(self, X: Floats) -> Floats:
        return self._scaling.apply(self._blanked(X, self._limits, "X"))

    def _batches(self, X: Any) -> Iterator[Floats]:
        return map(self._prepared, self._given(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # The mixture follows from what was learned, and would make a pickle much larger.
        return {name: value for name, value in super().__getstate__().items() if name != "_mixture"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not self._is_new():
            with serial_blas():
                self._mixture = self._mixture_of(self._learned)


def threads() -> Callable[..., tuple[Array, ...]]:
    """Return what spreads work over this process's threads."""
    return partial(spread, threads=find_workers().threads)
