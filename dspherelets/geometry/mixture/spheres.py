"""Fit single spheres to rows in memory, and cover a sample with few of them.

A tree cuts one sphere into several cells, and some cells hold parts of crossing spheres. So each
piece grows outwards from its cell, taking in the rows that lie on it, and the grown pieces that
explain the most rows are kept.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.subspace import leading_subspace
from dspherelets.geometry.pieces.spheres import fit_spheres
from dspherelets.geometry.tree.routing import Tree

#: A plane has no center, so a flat piece gets a radius of this many times its own size.
_FLATTEST = 1e6
#: Directions that the search for a basis carries beyond those wanted, to converge sooner.
_SPARE_RANK = 8

#: The share of a sphere's own rows that its tube leaves out.
_TUBE_MISSES = 0.005
#: A piece's squared reach, and a cover's squared tube, widen by these factors.
_REACH_GROWTH, _TUBE_GROWTH = 2.5, 6.0
#: Wider tubes are tried until a cover holds this share of the rows.
_COVERED = 0.97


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
    centred = offsets, np.arange(len(offsets)), np.zeros(features)
    span = leading_subspace(*centred, rank, 2) if features > rank else np.eye(features)
    scores = offsets @ span.T
    return np.linalg.eigh(scores.T @ scores)[1].T[::-1][:count] @ span


class _Piece(NamedTuple):
    rows: Ints
    sphere: Sphere
    is_leaf: bool


def partitions(
    sample: Floats, tree: Tree, manifold_dim: int, most: int, floor: float
) -> Iterator[Ints]:
    """Yield ways to share the rows of `sample` among at most `most` spheres.

    The first is the deepest level of the tree that has few enough cells. The others are covers,
    by ever wider tubes. `floor` is the least noise variance that counts.
    """
    cells = _cells_by_level(tree, tree.route(sample))
    yield next(level for level in cells if len(np.unique(level)) <= most)

    pieces = []
    for node in np.unique(cells):
        rows = np.flatnonzero(cells[tree.depth - tree.level[node]] == node)
        is_leaf = cells[0, rows[0]] == node
        pieces.append(_Piece(rows, fit_sphere(sample[rows], manifold_dim), is_leaf))
    errors = [
        _error(sample[rows], sphere, manifold_dim) for rows, sphere, is_leaf in pieces if is_leaf
    ]
    normals = sample.shape[1] - manifold_dim
    tube = max(float(np.median(errors)) / normals, floor) * chdtri(normals, _TUBE_MISSES)
    while True:
        spheres, covered = _cover(sample, pieces, manifold_dim, most, tube)
        if spheres:
            yield nearest(sample, spheres)
        if covered >= _COVERED:
            return
        tube *= _TUBE_GROWTH


def _cells_by_level(tree: Tree, leaf: Ints) -> Ints:
    """Return each row's node at every level, from the deepest up to the root."""
    cells = [leaf]
    for level in range(tree.depth, 0, -1):
        cells.append(np.where(tree.level[cells[-1]] == level, tree.parent[cells[-1]], cells[-1]))
    return np.stack(cells)


def _error(rows: Floats, sphere: Sphere, manifold_dim: int) -> float:
    """Return the mean squared distance, allowing for the d + 2 rows that any sphere can meet."""
    return float(sphere.squared_distances(rows).sum() / max(len(rows) - manifold_dim - 2, 1))


def _cover(
    sample: Floats, pieces: list[_Piece], manifold_dim: int, most: int, tube: float
) -> tuple[list[Sphere], float]:
    """Pick grown pieces greedily, and return them with the share of rows in their tubes."""
    grown = [
        _grow(sample, piece, manifold_dim, tube)
        for piece in pieces
        if np.mean(piece.sphere.squared_distances(sample[piece.rows]) < tube) > 0.8
    ]
    if not grown:
        return [], 0.0
    distances = np.stack([sphere.squared_distances(sample) for sphere in grown])
    merit = np.maximum(1 - distances / tube, 0, dtype=np.float32)
    left = np.ones(len(sample), bool)
    chosen: list[Sphere] = []
    while len(chosen) < most:
        gains = merit @ left
        best = int(gains.argmax())
        if gains[best] < min(2 * (manifold_dim + 2), len(sample) / 4):
            break
        chosen.append(grown[best])
        left &= distances[best] >= tube
    return chosen, 1 - float(left.mean())


def _grow(sample: Floats, piece: _Piece, manifold_dim: int, tube: float) -> Sphere:
    """Refit a piece to the rows in its tube, further and further out, while that adds rows."""
    sphere, size = piece.sphere, 0
    remoteness = np.square(sample - sample[piece.rows].mean(axis=0)).sum(axis=1)
    reach = remoteness[piece.rows].max()
    while True:
        reach *= _REACH_GROWTH
        near = sample[remoteness <= reach]
        members = near[sphere.squared_distances(near) < tube]
        if len(members) <= max(1.05 * size, manifold_dim + 2):
            return sphere
        sphere, size = fit_sphere(members, manifold_dim), len(members)
