"""A mixture from rows with gaps, of which none need be complete."""

import math

import numpy as np

from dspherelets.arrays import Array, Floats, Spread
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.samples import Completed, covariances_of, grow
from dspherelets.geometry.density.tuning import (
    Fold,
    choose,
    filling_error,
    fold_masks,
    observed,
    usual_level,
)

_WIDEST_PRECISION = 128
_MOST_VALUES = 2**22
_ROOT_STEPS, _ROOT_ROWS = 6, 4096
_ROUNDS, _SOFT_STEPS = 3, 3
_SMALLEST_CELL = 6


def fit_filler(
    sample: Array, manifold_dim: int, seed: int, spread: Spread, weights: Floats | None = None
) -> Mixture:
    """Return a mixture whose `fill` serves any block of the rows that `sample` was drawn from.

    One Gaussian fills the sample (n, p). A tree grown on the filled rows fills them better, and so
    on for a few rounds. The last tree's cells are then refined by soft EM steps.
    """
    p, rng = sample.shape[1], np.random.default_rng(seed)
    rank = 0 if p <= max(_WIDEST_PRECISION, 2 * (manifold_dim + 17)) else manifold_dim + 17
    chosen = rng.permutation(observed(sample))[: max(_MOST_VALUES // p, 512)]
    X = sample[chosen].astype(float)
    X[~np.isfinite(X)] = np.nan
    w = np.ones(len(X)) if weights is None else weights[chosen]

    mixture = _one_gaussian(X[:_ROOT_ROWS], w[:_ROOT_ROWS], rank, spread)
    masks, smoothing = fold_masks(len(X), p, seed), None
    depth = int(math.log2(max(len(X) / (2 * _SMALLEST_CELL), 1)))
    for _ in range(_ROUNDS):
        rows = Completed.of(mixture, X, w)
        reach = min(
            depth, (usual_depth(len(X), rank or p) if smoothing is None else smoothing.level) + 2
        )
        folds = [Fold(_regrown(rows.only(~mask), reach, rank, spread), X[mask]) for mask in masks]
        start = smoothing or Smoothing(max(reach - 2, 0), parent=0.0 if rank else 4.0)
        smoothing = choose(folds, filling_error, start)
        cells = _regrown(rows, smoothing.level, rank, spread)
        mixture = cells.mixture(smoothing)
    for _ in range(_SOFT_STEPS):
        mixture = _softened(Completed.of(mixture, X, w), cells, rank, spread).mixture(smoothing)
    return mixture


def usual_depth(n: int, directions: int) -> int:
    return int(math.log2(max(n / (4 * min(directions + 2, 64)), 1)))


def _one_gaussian(X: Floats, weights: Floats, rank: int, spread: Spread) -> Mixture:
    seen = np.isfinite(X)
    mean = np.nansum(X, axis=0) / np.maximum(seen.sum(axis=0), 1)
    cells, smoothing = (
        covariances_of(np.where(seen, X, mean), 0, 1, rank, weights),
        Smoothing(diagonal=1.0),
    )
    for _ in range(_ROOT_STEPS):
        cells = _softened(Completed.of(cells.mixture(smoothing), X, weights), cells, rank, spread)
    return cells.mixture(smoothing)


def _regrown(rows: Completed, depth: int, rank: int, spread: Spread) -> Covariances:
    tree, slot = grow(rows.filled(), depth, _SMALLEST_CELL, spread)
    return rows.covariances(tree, slot[rows.row], rank, spread)


def _softened(rows: Completed, cells: Covariances, rank: int, spread: Spread) -> Covariances:
    slot = np.searchsorted(cells.tree.leaves(), rows.node)
    return rows.covariances(cells.tree, slot, rank, spread)
