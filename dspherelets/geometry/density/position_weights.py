"""How much a row's coordinates should count beside its values: as much as fills gaps best."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.density.covariances import Smoothing
from dspherelets.geometry.density.learning import SMALLEST_CELL, one_gaussian, rank_for
from dspherelets.geometry.density.samples import covariances_of
from dspherelets.geometry.density.tuning import rows_to_test, usual_level
from dspherelets.geometry.rows.features import complete_rows

_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 2**15, 2**20, 64
_WIDEST_GAP = 64  # in rows of the sample
_GAUSSIAN_ROWS = 4096
# A group's spread is tried between these powers of two times that of the values.
_LEAST, _MOST = -6, 6

Powers = tuple[int, ...]


def position_scales(X: Array, widths: Sequence[int], seed: int, spread: Spread) -> Floats:
    """Return what to divide each of the first columns of a uniform sample (n, p) by.

    Those are coordinates, in groups of these `widths` that share a scale. NaN marks gaps.
    """
    rng, k = np.random.default_rng(seed), sum(widths)
    placed = np.flatnonzero(complete_rows(X[:, :k]))
    size = max(min(_MOST_ROWS, _MOST_VALUES // X.shape[1]), 8 * _FEWEST_ROWS)
    X = X[rng.permutation(placed)[:size]].astype(float)
    X[~np.isfinite(X)] = np.nan
    seen = np.isfinite(X).any(axis=0)
    if not seen[k:].any():
        return np.ones(k)
    X = X[:, seen]
    deviations = [_deviation(group) for group in np.split(X, np.cumsum(widths), axis=1)]
    even = np.repeat(deviations[:-1], widths) / deviations[-1]
    if np.isfinite(X[:, k:]).any(axis=1).sum() < _FEWEST_ROWS:
        return even
    X[:, :k] /= even
    error = _filling_trial(X, widths, rank_for(X.shape[1], k), rng, spread)
    return even / np.repeat(np.exp2(_least(error, len(widths))), widths)


def _deviation(columns: Floats) -> float:
    return float(np.sqrt(np.nanvar(columns, axis=0).sum())) or 1.0


def _filling_trial(
    X: Floats, widths: Sequence[int], rank: int, rng: np.random.Generator, spread: Spread
) -> Callable[[Powers], float]:
    """Hide some values, and return the error of filling them as a function of the weights."""
    k = sum(widths)
    tested, hidden, covered = _like_real_gaps(X[:, :k], np.isnan(X[:, k:]), rng)
    truth, training = X[tested], _completed(X[~covered], k, rank, spread)
    asked = truth.copy()
    asked[:, k:][hidden] = np.nan
    level = usual_level(len(training), rank or X.shape[1]) + 1
    smoothing = Smoothing(level, parent=0.0 if rank else 4.0, sphere=2.0 if rank else 0.0)

    @cache
    def error(powers: Powers) -> float:
        factors = np.ones(X.shape[1])
        factors[:k] = np.repeat(np.exp2(powers), widths)
        cells = covariances_of(training * factors, level, SMALLEST_CELL, rank, spread=spread)
        mixture = cells.mixture(smoothing)
        [filled] = spread(lambda rows: (mixture.fill(rows),), asked * factors)
        # In a sum of squares, a few wild rows would decide.
        return float(np.sqrt(np.nansum((filled - truth)[:, k:] ** 2, axis=1)).sum())

    return error


def _like_real_gaps(
    places: Floats, gaps: Array, rng: np.random.Generator
) -> tuple[Ints, Array, Array]:
    """Return rows to test on, which of their values to hide, and the rows not to learn from.

    A test takes the features and the width of a real gap. Under a cloud the neighbours are
    missing too, and a test that could see them would think too well of the coordinates.
    """
    from scipy.spatial import KDTree  # Slow to import.

    (n, p), tree = gaps.shape, KDTree(places)
    known, gappy = np.flatnonzero(~gaps.all(axis=1)), np.flatnonzero(gaps.any(axis=1))
    tested, reach = known[: min(rows_to_test(p), len(known) // 4)], min(_WIDEST_GAP, n // 16)
    if len(gappy):
        real = rng.choice(gappy, len(tested))
        hidden = gaps[real]
        feature = np.argmax(hidden * rng.random(hidden.shape), axis=1)
        lacking = gaps[tree.query(places[real], reach)[1], feature[:, None]]
        width = np.maximum(np.cumprod(lacking, axis=1).sum(axis=1), 1)
    else:
        keys = rng.random((len(tested), p))
        hidden, width = keys <= np.median(keys, axis=1)[:, None], np.ones(len(tested), int)
    count = np.searchsorted(np.cumsum(width), len(known) // 4, "right") or 1
    tested, hidden, width = tested[:count], hidden[:count], width[:count]
    covered = np.zeros(n, bool)
    covered[tree.query(places[tested], reach)[1][np.arange(reach) < width[:, None]]] = True
    covered[tested] = True
    return tested, hidden, covered


def _completed(X: Floats, k: int, rank: int, spread: Spread) -> Floats:
    """Return the complete rows if they are most of those with a value, or else all, filled."""
    X = X[np.isfinite(X[:, k:]).any(axis=1)]
    complete = complete_rows(X)
    if complete.mean() >= 0.5:
        return X[complete]
    few = X[:_GAUSSIAN_ROWS]
    return one_gaussian(few, np.ones(len(few)), rank, spread).fill(X)


def _least(error: Callable[[Powers], float], groups: int) -> Powers:
    """Search for all groups together, and then move each on its own while the error falls."""
    best = min(((power,) * groups for power in range(-4, 5, 2)), key=error)
    for step in (2, 1):
        for group in range(groups):
            for move in (step, -step):
                while _LEAST <= (power := best[group] + move) <= _MOST:
                    trial = (*best[:group], power, *best[group + 1 :])
                    if not error(trial) < error(best):
                        break
                    best = trial
    return best
