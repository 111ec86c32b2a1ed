"""Single spheres, by center and radius, fitted to rows in memory."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.subspace import leading_subspace
from dspherelets.geometry.pieces.spheres import fit_spheres

#: A plane has no center, so a flat piece gets a radius of this many times its own size.
_FLATTEST = 1e6
#: Directions that the search for a basis carries beyond those wanted, to converge sooner.
_SPARE_RANK = 8


class Sphere(NamedTuple):
    """A d-sphere in R^p."""

    center: Floats  # (p,)
    radius: float
    basis: Floats  # (d + 1, p)

    def inside(self, rows: Floats) -> Floats:
        """Return rows (n, p) in the sphere's basis, about its center."""
        return (rows - self.center) @ self.basis.T

    def squared_distances(self, rows: Floats) -> Floats:
        """Return the squared distance of each row from the sphere."""
        y = self.inside(rows)
        rest = rows - self.center - y @ self.basis
        radial = np.sqrt(np.einsum("nj,nj->n", y, y)) - self.radius
        return radial**2 + np.einsum("np,np->n", rest, rest)


def fit_sphere(rows: Floats, manifold_dim: int) -> Sphere:
    """Return Taubin's sphere in the principal subspace of `rows`."""
    mean = rows.mean(axis=0)
    offsets = rows - mean
    basis = principal_axes(offsets, manifold_dim + 1)
    y = offsets @ basis.T
    lifted = np.column_stack([np.ones(len(y)), y, np.einsum("nj,nj->n", y, y)])
    gram = lifted.T @ lifted
    point, normal, curvature = (field[0] for field in fit_spheres(gram[None])[1])
    size = np.sqrt(gram[0, -1] / len(y))
    radius = _FLATTEST * size / max(1.0, _FLATTEST * size * curvature)
    return Sphere(mean + (point + radius * normal) @ basis, float(radius), basis)


def nearest(rows: Floats, spheres: list[Sphere]) -> Ints:
    """Return the index of the nearest sphere to each row."""
    return np.argmin([sphere.squared_distances(rows) for sphere in spheres], axis=0)


def principal_axes(offsets: Floats, count: int) -> Floats:
    """Return about the `count` main directions of centred rows, in shape (count, p)."""
    rank, features = count + _SPARE_RANK, offsets.shape[1]
    span = leading_subspace(offsets, rank, 2) if features > rank else np.eye(features)
    scores = offsets @ span.T
    return np.linalg.eigh(scores.T @ scores)[1].T[::-1][:count] @ span
