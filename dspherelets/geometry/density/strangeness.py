"""The ways in which a row can be strange: a low density, and a long way to the fitted rows.

The density notices a small step in a direction that hardly varies. With many features ordinary rows
take such steps too, as in the corners of an image, and those drown a row that is far from all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.density.unseen import by_fold
from dspherelets.geometry.kernels.jit import inlined_summing, summing_kernel
from dspherelets.geometry.kernels.simd import LANES, MOST_LANES, larger, largest, load, splat, store

_NEIGHBORS = 5
_TILE, _AT_ONCE = 4 * MOST_LANES, 32  # kept rows and new ones that stay in the cache together
_FARTHEST = 1e100  # Squares of larger values would overflow.
# The features at which distance counts as much as density, and how much more it may ever count.
_EVEN_FEATURES, _MOST_ODDS = 16, 4.0
_SCAN_FEATURES = 3


def odds_of_distance(n_features: int) -> float:
    """Return how many false alarms go to distance for each that goes to density."""
    return 0.0 if n_features <= _SCAN_FEATURES else min(n_features / _EVEN_FEATURES, _MOST_ODDS)


class Neighbors(NamedTuple):
    """Complete rows to measure distances from."""

    tiles: Floats  # (tiles, p, _TILE)
    size: int

    @classmethod
    def of(cls, rows: Array) -> "Neighbors":
        """Lay out rows (n, p) so that many are measured at once."""
        padded = np.pad(rows.astype(float), ((0, -len(rows) % _TILE), (0, 0)))
        return cls(np.ascontiguousarray(padded.reshape(-1, _TILE, rows.shape[1]).mT), len(rows))

    def distance(self, X: Array) -> Floats:
        """Return each row's mean distance from its nearest others, for each observed feature."""
        seen = np.ascontiguousarray(np.isfinite(X))
        rows = np.where(seen, X, 0.0).astype(float, "C").clip(-_FARTHEST, _FARTHEST)
        squares = _least_squares(rows, seen.astype(float), self.tiles, self.size)
        # A kept row finds itself first.
        squares = np.where(squares[:, :1] > 0, squares[:, :-1], squares[:, 1:])
        found, count = np.isfinite(squares), seen.sum(axis=1).clip(1)
        return np.sqrt(squares).sum(axis=1, where=found) / found.sum(axis=1).clip(1) / count**0.5


@summing_kernel
def _least_squares(X: Floats, seen: Floats, tiles: Floats, size: int) -> Floats:
    """X has zeros in its gaps, where `seen` is 0 and not 1."""
    least, squares = np.full((len(X), _NEIGHBORS + 1), np.inf), np.empty((2, _TILE))
    for start in range(0, len(X), _AT_ONCE):
        stop = min(start + _AT_ONCE, len(X))
        for tile in range(len(tiles)):
            for first in range(start, stop, 2):
                for k in range(0, _TILE, 4 * LANES):
                    _measure(X, seen, first, min(first + 1, stop - 1), tiles, tile, k, squares)
                for i in range(first, min(first + 2, stop)):
                    _keep_least(squares, i - first, min(_TILE, size - tile * _TILE), least, i)
    return least


@inlined_summing
def _measure(
    X: Floats, seen: Floats, a: int, b: int, tiles: Floats, tile: int, k: int, squares: Floats
) -> None:
    """Measure two rows against four vectors of kept ones, with all sums in registers."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
    one, other = np.uint64(a), np.uint64(b)
    for j in range(X.shape[1]):
        at = (tile * X.shape[1] + j) * _TILE + k
        y0, y1 = load(tiles, at), load(tiles, at + LANES)
        y2, y3 = load(tiles, at + 2 * LANES), load(tiles, at + 3 * LANES)
        x, known = X[one, j], seen[one, j]
        t0, t1, t2, t3 = x - known * y0, x - known * y1, x - known * y2, x - known * y3
        a0, a1, a2, a3 = a0 + t0 * t0, a1 + t1 * t1, a2 + t2 * t2, a3 + t3 * t3
        x, known = X[other, j], seen[other, j]
        t0, t1, t2, t3 = x - known * y0, x - known * y1, x - known * y2, x - known * y3
        b0, b1, b2, b3 = b0 + t0 * t0, b1 + t1 * t1, b2 + t2 * t2, b3 + t3 * t3
    for place, sums in enumerate((a0, a1, a2, a3, b0, b1, b2, b3)):
        store(squares, place // 4 * _TILE + k + place % 4 * LANES, sums)


@inlined_summing
def _keep_least(squares: Floats, line: int, count: int, least: Floats, i: int) -> None:
    closer = splat(0.0)
    for k in range(0, _TILE, LANES):
        closer = larger(closer, least[i, _NEIGHBORS] - load(squares, line * _TILE + k))
    for k in range(count if largest(closer) > 0 else 0):
        if squares[line, k] < least[i, _NEIGHBORS]:
            at = _NEIGHBORS
            while at and least[i, at - 1] > squares[line, k]:
                least[i, at] = least[i, at - 1]
                at -= 1
            least[i, at] = squares[line, k]


def blurred(cells: Covariances, level: int) -> Mixture:
    """Return cells so thick in every direction that their density measures the way to them."""
    top = cells.down_to(level)
    leaves = top.tree.leaves()
    # The median, since a region has a few far leaves that are much larger than its own.
    floor = np.median(top.variance[leaves]) / cells.mean.shape[1]
    return top.mixture(Smoothing(level, parent=0.0, floor=floor, rest=0.0))


class Strangeness(NamedTuple):
    """Gives scores (n, ways) that grow with strangeness: the density's, and then the distances."""

    mixtures: Sequence[Mixture | Rescaled]  # one for each fold
    neighbors: Sequence[Neighbors] = ()  # the same, or none
    blurred: Mixture | None = None  # stands for all the rows, where `neighbors` has only some

    def __call__(self, X: Array, fold: Ints) -> Floats:
        scores = [-by_fold([mixture.typicality for mixture in self.mixtures], X, fold)]
        if self.neighbors:
            scores.append(by_fold([kept.distance for kept in self.neighbors], X, fold))
        if self.blurred is not None:
            scores.append(-self.blurred.typicality(X))
        return np.column_stack(scores)
