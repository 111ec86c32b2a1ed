"""Nearest neighbours, and the frame and sphere that fit them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.eigen import leading_eigenpairs
from dspherelets.geometry.pieces.spheres import Pieces, fit_spheres

if TYPE_CHECKING:  # Every fit imports this module, and few search for neighbours.
    from scipy.spatial import KDTree

#: How many numbers a batch's largest array holds. Small enough to stay in the cache.
BATCH_VALUES = 2**18


class Neighbors(NamedTuple):
    """The k reference rows nearest to each of n rows, nearest first."""

    distances: Floats  # (n, k)
    indices: Ints  # (n, k)

    @classmethod
    def of(cls, X: Array, reference: "KDTree", k: int) -> "Neighbors":
        """Find k neighbours, or all the reference rows if there are fewer."""
        return cls(*reference.query(X, np.arange(1, min(k, reference.n) + 1)))

    def weights(self) -> Floats:
        """Return Gaussian weights that sum to 1. Their bandwidth is the farthest distance."""
        farthest = self.distances[:, -1:]
        weights = np.exp(-0.5 * (self.distances / np.where(farthest > 0, farthest, 1.0)) ** 2)
        return weights / weights.sum(axis=1, keepdims=True)


class Frame(NamedTuple):
    """The weighted mean and leading principal axes of each of n neighbourhoods."""

    mean: Floats  # (n, 1, p)
    basis: Floats  # (n, p, q)

    @classmethod
    def of(cls, rows: Floats, weights: Floats, q: int) -> "Frame":
        """Fit q axes to each neighbourhood in `rows` (n, k, p)."""
        # About one of its rows, a neighbourhood far from the origin loses no digits.
        offsets = rows - rows[:, :1]
        shift = weights[:, None] @ offsets
        offsets -= shift
        offsets *= np.sqrt(weights)[..., None]
        return cls(rows[:, :1] + shift, _principal_axes(offsets, q))

    def coordinates(self, rows: Floats) -> Floats:
        """Return rows (n, k, p) in the frames, as (n, k, q)."""
        return (rows - self.mean) @ self.basis

    def rows(self, coordinates: Floats) -> Floats:
        """Return coordinates (n, k, q) as rows (n, k, p)."""
        return self.mean + coordinates @ self.basis.swapaxes(1, 2)

    def sphere(self, rows: Floats, weights: Floats) -> Pieces:
        """Return Taubin's sphere of each neighbourhood, with shapes that broadcast over k."""
        y = self.coordinates(rows)
        squares = np.einsum("nkq,nkq->nk", y, y)[..., None]
        terms = np.concatenate([np.ones_like(squares), y, squares], axis=2)
        gram = (terms * weights[..., None]).swapaxes(1, 2) @ terms
        rounding = np.finfo(float).eps * np.abs(self.mean).max(axis=(1, 2))
        return Pieces(*(field[:, None] for field in fit_spheres(gram, rounding)[1]))


def _principal_axes(offsets: Floats, q: int) -> Floats:
    """Solve the smaller of the two eigenproblems: by features, or by neighbours."""
    columns = offsets.swapaxes(1, 2)
    if offsets.shape[2] <= offsets.shape[1]:
        return leading_eigenpairs(columns @ offsets, q)[1].mT.copy()
    mixtures = leading_eigenpairs(offsets @ columns, q)[1].mT.copy()
    return np.linalg.qr(columns @ mixtures)[0]


def across(offsets: Floats, tangents: Floats, deviation: Floats) -> Floats:
    """Return offsets (n, k, p) in units of the noise, less their part along tangents (n, p, d)."""
    offsets, tangents = offsets / deviation, np.linalg.qr(tangents / deviation[:, None]).Q
    return offsets - offsets @ tangents @ tangents.swapaxes(1, 2)


def in_batches(function: Callable[[Array], Array], rows: Array, values_per_row: int) -> Array:
    """Apply a function of rows to a few at a time, which bounds its temporary arrays."""
    step = max(1, BATCH_VALUES // values_per_row)
    starts = range(0, max(len(rows), 1), step)
    return np.concatenate([function(rows[start : start + step]) for start in starts])
