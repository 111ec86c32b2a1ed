"""Planes and spheres inside a frame of q = d + 1 dimensions, for many cells at once.

A piece is the zero set of P(y) = A‖y‖² + B·y + C with ‖B‖² − 4AC = 1. It is kept as a point on
it, the unit normal there and a curvature, because a far center and a huge radius would cancel.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.geometry.kernels.eigen import leading_eigenpairs
from dspherelets.geometry.pieces.scores import or_one

# A frame thinner than this share of its variance is flat to rounding, and has no sphere.
_FLAT = 1e-14


class Pieces(NamedTuple):
    """Pieces in frame coordinates. The center of a sphere is point + normal / curvature."""

    point: Floats  # (..., q)
    normal: Floats  # (..., q)
    curvature: Floats  # (...), 0 for a plane


def planes(cells: int, q: int) -> Pieces:
    """Return the planes through each frame's origin, along all but its last axis."""
    normal = np.zeros((cells, q), order="F")
    normal[:, -1] = 1.0
    return Pieces(np.zeros_like(normal), normal, np.zeros(cells))


def fit_spheres(gram: Floats, rounding: Floats | float = 0.0) -> tuple[Pieces, Pieces]:
    """Return the published sphere and Taubin's sphere of each cell, or the plane if it is flat.

    `gram` (cells, q + 2, q + 2) sums w u uᵀ over a cell's rows, with u = (1, y, ‖y‖²) and y about
    the cell's mean. `rounding` is the size of the rounding error in a row. The published radius
    is a mean distance, which moments only approximate: measure the rest and `inflate` by it.
    """
    q = gram.shape[-1] - 2
    means = gram[:, 0, 1:] / or_one(gram[:, :1, 0])
    covariance = gram[:, 1:, 1:] / or_one(gram[:, :1, :1]) - means[:, :, None] * means[:, None, :]

    # In these units the cell has size 1 and Taubin's constraint is that of a unit vector.
    size = np.sqrt(or_one(means[:, q]))
    units = np.array([*[size] * q, 2 * size**2]).T
    means, covariance = means / units, covariance / (units[:, :, None] * units[:, None, :])

    variances, axes = map(np.asfortranarray, leading_eigenpairs(covariance[:, :q, :q], q))
    flat = variances[:, -1] <= _FLAT + (rounding / size) ** 2
    covariance[flat], variances[flat] = np.eye(q + 1), 1.0

    along = np.einsum("njk,nk->nj", axes, covariance[:, :q, q]) / variances
    center = np.einsum("nj,njk->nk", along, axes)
    published = _normalised(_with_last(-center, np.ones(len(gram))), means)
    taubin = _normalised(np.asfortranarray(leading_eigenpairs(covariance, q + 1)[1][:, -1]), means)

    # To second order the mean distance falls short of the root-mean-square one by A var(P).
    spread = _dot(published[:, :-1], _dot(covariance, published[:, None, :-1]))
    shortfall = np.minimum(published[:, q] * spread / 2, 0.5 / published[:, q])
    spheres = inflate(_from_polynomial(published, size), -shortfall * size)
    fallback = planes(len(gram), q)
    return where(flat, fallback, spheres), where(flat, fallback, _from_polynomial(taubin, size))


def _dot(first: Floats, second: Floats) -> Floats:
    """Along a short last axis this is several times quicker than a sum."""
    return np.einsum("...i,...i->...", first, second)


def _with_last(values: Floats, last: Floats) -> Floats:
    """Add a column. The cells stay last in memory, since NumPy is quick only along a long axis."""
    return np.vstack([values.T, last]).T


def _normalised(slopes: Floats, means: Floats) -> Floats:
    """Complete (B, 2A) to the (B, 2A, C) with mean P = 0, A ≥ 0 and ‖B‖² − 4AC = 1."""
    constant = -_dot(slopes, means)
    norm = np.sqrt(or_one(_dot(slopes[:, :-1], slopes[:, :-1]) - 2 * slopes[:, -1] * constant))
    return _with_last(slopes, constant) / np.copysign(norm, slopes[:, -1])[:, None]


def _from_polynomial(coefficients: Floats, size: Floats) -> Pieces:
    """Anchor each piece at its nearest point to the frame's origin."""
    gradient, curvature, constant = coefficients[:, :-2], coefficients[:, -2], coefficients[:, -1]
    length = np.sqrt(_dot(gradient, gradient))
    normal = -gradient / or_one(length)[:, None]
    normal[length == 0, -1] = 1.0
    point = normal * (2 * constant / (1 + length) * size)[:, None]
    return Pieces(point, normal, curvature / size)


def inflate(pieces: Pieces, amount: Floats) -> Pieces:
    """Return the concentric pieces whose radius is larger by `amount`."""
    point = pieces.point - amount[..., None] * pieces.normal
    return Pieces(point, pieces.normal, pieces.curvature / (1 + pieces.curvature * amount))


def where(condition: np.ndarray, chosen: Pieces, otherwise: Pieces) -> Pieces:
    """Choose between two pieces in each cell."""
    return Pieces(
        np.where(condition[..., None], chosen.point, otherwise.point),
        np.where(condition[..., None], chosen.normal, otherwise.normal),
        np.where(condition, chosen.curvature, otherwise.curvature),
    )


def side_by_side(*alternatives: Pieces) -> Pieces:
    """Stack several pieces for each cell along a second axis."""
    fields = zip(*alternatives, strict=True)
    return Pieces(*(np.stack([one.T for one in field], axis=-2).T for field in fields))


def polynomial_of(pieces: Pieces) -> Floats:
    """Return each piece's (B, A, C), along a last axis of q + 2."""
    bend = pieces.curvature[..., None] / 2
    constant = _dot(bend * pieces.point + pieces.normal, pieces.point)[..., None]
    return np.concatenate([-2 * bend * pieces.point - pieces.normal, bend, constant], axis=-1)


def signed_distance(pieces: Pieces, y: Floats) -> Floats:
    """Return how far y (..., q) lies outside its piece."""
    offset = y - pieces.point
    curvature = np.asarray(pieces.curvature)
    value = _dot(offset, curvature[..., None] / 2 * offset - pieces.normal)
    return 2 * value / (1 + np.sqrt(np.maximum(1 + 2 * curvature * value, 0.0)))
