"""What the predictors share: checking input, and learning in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Array, Floats, Spread
from dspherelets.engine.workers import find_workers, serial_blas, spread
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.geometry.density.learning import rank_for, rows_to_learn
from dspherelets.methods.arguments import Examples, cut, seed_from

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


class Predictor(BaseEstimator, ABC):
    """An estimator whose state is moments, which further rows can be added to."""

    _learned: Any
    _mixture: Any

    def __init__(
        self,
        manifold_dim: int = defaults.PREDICTOR_DIM,
        *,
        random_state: Any = defaults.RANDOM_STATE,
    ) -> None:
        self.manifold_dim = manifold_dim
        self.random_state = random_state

    @abstractmethod
    def _learn(self, rows: Examples, spread: Spread) -> Any:
        """Return the state that these rows give."""

    @abstractmethod
    def _added(self, rows: Examples, spread: Spread) -> Any:
        """Return the state with these rows added."""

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
        if full or n >= 2 * self._grown_on:
            self._absorb(kept, anew=True)
            self._grown_on = n
        else:
            self._absorb(rows, anew=False)
        self._kept = None if full else kept

    def _absorb(self, rows: Examples, *, anew: bool) -> None:
        first = self._first_rows(rows.X.shape[1])
        with serial_blas():
            for k, batch in enumerate(rows.shuffled(seed_from(self.random_state), first)):
                if np.any(np.abs(batch.X) > _LARGEST):
                    raise InputError(f"X has values above {_LARGEST:g}. Rescale it.")
                self._learned = (self._learn if anew and not k else self._added)(batch, threads())
            self._mixture = self._mixture_of(self._learned)

    def _batches(self, X: Any) -> Iterator[Floats]:
        check_is_fitted(self, "_learned")
        return (rows for _, rows in cut(validate_data(self, X, reset=False, **ROWS)))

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


def varying(X: Floats) -> Array:
    """Return which features take more than one value."""
    return np.fmin.reduce(X) < np.fmax.reduce(X)
