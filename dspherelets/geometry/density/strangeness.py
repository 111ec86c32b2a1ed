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
from dspherelets.geometry.kernels.jit import kernel

_NEIGHBORS = 5
_TILE = 64  # kept rows that stay in the cache together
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
        rows = np.where(np.isfinite(X), X, np.nan).astype(float, "C").clip(-_FARTHEST, _FARTHEST)
        squares = _least_squares(rows, self.tiles, self.size)
        # A kept row finds itself first.
        squares = np.where(squares[:, :1] > 0, squares[:, :-1], squares[:, 1:])
        found, seen = np.isfinite(squares), np.isfinite(X).sum(axis=1).clip(1)
        return np.sqrt(squares).sum(axis=1, where=found) / found.sum(axis=1).clip(1) / seen**0.5


@kernel
def _least_squares(X: Floats, tiles: Floats, size: int) -> Floats:
    least, squares = np.full((len(X), _NEIGHBORS + 1), np.inf), np.empty(_TILE)
    for tile in range(len(tiles)):
        for i in range(len(X)):
            squares[:] = 0.0
            for j in range(X.shape[1]):
                value = X[i, j]
                if not np.isnan(value):
                    for k in range(_TILE):
                        squares[k] += (value - tiles[tile, j, k]) ** 2
            for k in range(min(_TILE, size - tile * _TILE)):
                if squares[k] < least[i, _NEIGHBORS]:
                    at = _NEIGHBORS
                    while at and least[i, at - 1] > squares[k]:
                        least[i, at] = least[i, at - 1]
                        at -= 1
                    least[i, at] = squares[k]
    return least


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
