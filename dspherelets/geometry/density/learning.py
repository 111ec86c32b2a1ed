"""A mixture from rows that are in memory, of which none need be complete."""

import math
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Spread
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.samples import Completed, covariances_of, em_step
from dspherelets.geometry.density.tuning import Loss, Validation, choose, fold_masks, usual_level

WIDEST_PRECISION = 128
SMALLEST_CELL = 6
_MOST_VALUES = 2**22
_ROOT_STEPS, _ROOT_ROWS = 6, 4096
_ROUNDS, _SOFT_STEPS = 3, 3
_COMPLETE_SHARE = 0.1


class Learned(NamedTuple):
    """Moments, and the smoothing that was chosen for them."""

    cells: Covariances
    smoothing: Smoothing

    def mixture(self) -> Mixture:
        """Return the mixture of the leaves."""
        return self.cells.mixture(self.smoothing)

    def added(self, X: Floats, weights: Floats, spread: Spread) -> "Learned":
        """Share further rows out among the same cells."""
        more = em_step(self.cells, self.mixture(), X, weights, spread)
        return self._replace(cells=self.cells.merge(more))


def rank_for(n_features: int, manifold_dim: int) -> int:
    """Return how many directions a cell keeps, or 0 if it keeps its whole covariance."""
    rank = manifold_dim + 17
    return 0 if n_features <= max(WIDEST_PRECISION, 2 * rank) else rank


def rows_to_learn(n_features: int) -> int:
    """Return the most rows that are worth giving to `learn`."""
    return max(_MOST_VALUES // n_features, 512)


def learn(
    X: Floats, weights: Floats, rank: int, loss: Loss, spread: Spread, start: Learned | None = None
) -> Learned:
    """Return the mixture of least loss for rows (n, p) that each have an observed feature.

    A first mixture fills the gaps. A tree grown on the filled rows fills them better, and so on for
    a few rounds, or for one from a `start`. The last tree's cells are refined by soft EM steps.
    """
    (n, p), gappy = X.shape, np.isnan(X).any()
    depth = int(math.log2(max(n / (2 * SMALLEST_CELL), 1)))
    smoothing = Smoothing(min(usual_level(n, rank or p), depth), parent=0.0 if rank else 4.0)
    mixture = start.mixture() if start else _first_mixture(X, weights, rank, smoothing, spread)
    for _ in range(_ROUNDS if gappy and not start else 1):
        rows = Completed.of(mixture, X, weights, spread)
        reach = min(depth, smoothing.level + (2 if gappy else 4))
        folds = [
            Validation(
                rows.only(~mask).regrown(reach, SMALLEST_CELL, rank, spread), X[mask], weights[mask]
            )
            for mask in fold_masks(n, p)
        ]
        smoothing = choose(folds, loss, smoothing)
        cells = rows.regrown(smoothing.level, SMALLEST_CELL, rank, spread)
        mixture = cells.mixture(smoothing)
        del rows, folds  # They are several times as large as X.
    return _softened(cells, smoothing, X, weights, spread)


def relearn(
    smoothing: Smoothing,
    X: Floats,
    weights: Floats,
    rank: int,
    spread: Spread,
    start: Learned | None = None,
) -> Learned:
    """Return what `learn` does for rows with gaps, if it chooses this smoothing."""
    mixture = start.mixture() if start else _first_mixture(X, weights, rank, smoothing, spread)
    for _ in range(1 if start else _ROUNDS):
        rows = Completed.of(mixture, X, weights, spread)
        cells = rows.regrown(smoothing.level, SMALLEST_CELL, rank, spread)
        mixture = cells.mixture(smoothing)
        del rows
    return _softened(cells, smoothing, X, weights, spread)


def _softened(
    cells: Covariances, smoothing: Smoothing, X: Floats, weights: Floats, spread: Spread
) -> Learned:
    for _ in range(_SOFT_STEPS):
        cells = em_step(cells, cells.mixture(smoothing), X, weights, spread)
    return Learned(cells, smoothing)


def _first_mixture(
    X: Floats, weights: Floats, rank: int, smoothing: Smoothing, spread: Spread
) -> Mixture:
    """Prefer the complete rows' cells. One Gaussian's doubt about the gaps thickens every cell."""
    whole = np.flatnonzero(~np.isnan(X).any(axis=1))
    if not max(_COMPLETE_SHARE * len(X), 2 * SMALLEST_CELL) <= len(whole) < len(X):
        return one_gaussian(X[:_ROOT_ROWS], weights[:_ROOT_ROWS], rank, spread)
    level = usual_level(len(whole), rank or X.shape[1])
    cells = covariances_of(X[whole], level, SMALLEST_CELL, rank, weights[whole], spread)
    return cells.mixture(smoothing._replace(level=level, diagonal=0.25))


def one_gaussian(X: Floats, weights: Floats, rank: int, spread: Spread) -> Mixture:
    """Return the Gaussian that EM finds for rows with gaps."""
    seen = np.isfinite(X)
    mean = np.nansum(X, axis=0) / np.maximum(seen.sum(axis=0), 1)
    cells = covariances_of(np.where(seen, X, mean), 0, 1, rank, weights)
    smoothing = Smoothing(diagonal=1.0)
    for _ in range(0 if seen.all() else _ROOT_STEPS):
        cells = em_step(cells, cells.mixture(smoothing), X, weights, spread)
    return cells.mixture(smoothing)
