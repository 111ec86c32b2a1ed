"""Choose a level and a smoothing on rows that the moments have not seen."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled

#: With fewer rows than these to test on, several folds are pooled.
ENOUGH_ROWS = 500
_FOLDS = 5
_TEST_ROWS, _TEST_VALUES = 2048, 2**18
_HIDDEN = 0.25  # the share of observed values that a test of filling hides
_LUCKY = 0.1  # the share of fills whose errors all count alike
_EXACT = 1e-8  # the share of the mean squared error below which a fill counts as exact

PULLS: Mapping[str, Sequence[float]] = {
    "parent": (0.0, 0.25, 1.0, 4.0, 16.0, 64.0, 256.0),
    "sphere": (0.0, 1 / 64, 1 / 4, 2.0, 8.0, 32.0, 128.0, 512.0),
    "diagonal": (0.0, 1 / 4, 2.0, 8.0, 32.0, 128.0, 512.0),
}
#: Fewer than five degrees of freedom would leave draws without a steady covariance.
_TAILS = (0.0, 1 / 64, 1 / 16, 1 / 8, 1 / 5)


class Validation(NamedTuple):
    """Moments, and rows that are no part of them."""

    cells: Covariances
    rows: Array
    weights: Floats


#: Gives each row's loss under a mixture.
Loss = Callable[[Mixture | Rescaled, Array], Floats]


def rows_to_test(n_features: int) -> int:
    """Return how many rows are worth testing each setting on."""
    return max(min(_TEST_ROWS, _TEST_VALUES // n_features), 64)


def fold_masks(n: int, n_features: int) -> list[Array]:
    """Return disjoint masks of rows to test on: as few as hold enough rows, and none if n < 3."""
    order, most = np.random.default_rng(0).permutation(n), rows_to_test(n_features)
    size = min(-(-n // _FOLDS), most)
    stop = min(n, max(size, min(2 * ENOUGH_ROWS, most))) if n >= 3 else 0
    return [(order >= start) & (order < start + size) for start in range(0, stop, max(size, 1))]


def usual_rows(directions: int) -> int:
    """Return the size of cell to start from: a few rows for each direction."""
    return 4 * min(directions + 2, 64)


def usual_level(rows: float, directions: int) -> int:
    """Return the last level of an even tree whose cells have the usual rows."""
    return int(math.log2(max(rows / usual_rows(directions), 1)))


def descend(
    loss: Callable[[Smoothing], float], start: Smoothing, ladders: Mapping[str, Sequence[float]]
) -> Smoothing:
    """Return the settings of least loss that a few steps from `start` find."""
    loss = cache(loss)
    best = _descend(loss, start, ladders)
    # Strong pulls make small cells nearly as good as one large one, which hides that it is better.
    coarse = min((start._replace(level=level) for level in (0, best.level // 2)), key=loss)
    return _descend(loss, coarse, ladders) if loss(coarse) < loss(best) else best


def _descend(
    loss: Callable[[Smoothing], float], best: Smoothing, ladders: Mapping[str, Sequence[float]]
) -> Smoothing:
    """Move each setting along its ladder while the loss falls, and then two of them once more.

    Those two had to make up for the later pulls, which were still missing.
    """
    for name in [*ladders, *(name for name in ("level", "parent") if name in ladders)]:
        ladder: Sequence[Any] = ladders[name]
        at = int(np.argmin(np.abs(np.subtract(ladder, getattr(best, name)))))
        for rungs in (ladder[at + 1 :], ladder[:at][::-1]):
            before = best
            for value in rungs:
                trial = best._replace(**{name: value})
                if not loss(trial) < loss(best):
                    break
                best = trial
            if best != before:
                break
    return best


def ladders_for(cells: Sequence[Covariances]) -> dict[str, Sequence[float]]:
    """Return the settings that matter to these moments."""
    ladders = {"level": range(max(each.tree.depth for each in cells) + 1), **PULLS}
    if cells[0].wide:
        # Mixing in the parent's directions is slow, and the pull to the sphere does its work.
        del ladders["diagonal"], ladders["parent"]
    return ladders


def choose(
    folds: Sequence[Validation],
    loss: Loss,
    start: Smoothing,
    *,
    tails: bool = False,
    levels: Sequence[int] = (),
) -> Smoothing:
    """Return the smoothing with the least loss over the folds, with heavy `tails` if allowed.

    Only these `levels` are tried, if any are given.
    """
    if not folds:
        return start

    def summed(smoothing: Smoothing) -> float:
        return math.fsum(w @ loss(cells.mixture(smoothing), rows) for cells, rows, w in folds)

    ladders = ladders_for([fold.cells for fold in folds]) | ({"level": levels} if levels else {})
    return descend(summed, start, {"tails": _TAILS, **ladders} if tails else ladders)


def surprise(mixture: Mixture | Rescaled, rows: Array) -> Floats:
    """Return minus the log likelihood, in which a few far rows count only by their logarithm."""
    values = -mixture.log_density(rows)
    bound = np.median(values) + 10 * (rows.shape[1] + 10)
    return np.minimum(values, bound) + np.log1p(np.maximum(values - bound, 0))


def filling_error(mixture: Mixture | Rescaled, rows: Array, known: int = 0) -> Floats:
    """Hide some of the observed values, and return the loss of filling them.

    It sums to the logarithms of the mean squared error and of the typical error. The mean alone is
    ruled by values that nothing foretells, such as the longitude at a given latitude and height.
    The first `known` features are coordinates, which never need filling.
    """
    keys = np.where(np.isfinite(rows), np.random.default_rng(0).random(rows.shape), np.nan)
    keys[:, :known] = 2  # The greatest key is never hidden.
    hidden = (keys <= np.maximum(np.nanmin(keys, axis=1), _HIDDEN)[:, None]) & (
        keys < np.nanmax(keys, axis=1)[:, None]
    )
    errors = np.nansum((mixture.fill(np.where(hidden, np.nan, rows)) - rows) ** 2, axis=1)
    mean = errors.mean() + np.finfo(float).tiny
    # Errors near zero are luck, and their logarithms would be noise.
    return np.log(mean) + np.log(errors + np.quantile(errors, _LUCKY) + _EXACT * mean) / 2


def observed(X: Array) -> Ints:
    """Return the rows that have an observed feature."""
    return np.flatnonzero(np.isfinite(X).any(axis=1))
