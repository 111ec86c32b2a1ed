"""What stored pieces say of tangents and curvature.

In a hypersurface (p = d + 1), planes, spheres and patches are all zero sets of
P(x) = normal · δ + ½ δᵀ bend δ, where δ is x less a point on the piece.
"""

from typing import NamedTuple, Protocol

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import summing_kernel, unless_three
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.pieces.quadratic import patches_of

_STEPS = 6


class Quadrics(NamedTuple):
    """One zero set for each cell, in fitted coordinates."""

    point: Floats  # (cells, p)
    normal: Floats  # (cells, p), of length 1
    bend: Floats  # (cells, p, p)

    def take(self, cells: Ints) -> "Quadrics":
        """Return those of some cells."""
        return Quadrics(*(field[cells] for field in self))


def find_feet(X: Array, cell: Ints, quadrics: Quadrics, metric: Floats) -> tuple[Floats, Floats]:
    """Return each row's nearest point on its cell's quadric, and the unit normal there.

    `metric` (p,) is the inverse of each feature's squared unit of length.
    """
    feet, normals = np.empty(X.shape), np.empty(X.shape)
    _find_feet(X, unless_three(X.shape[1]), cell, quadrics, metric, feet, normals)
    return feet, normals


@summing_kernel
def _find_feet(
    X: Array,
    width: int | None,
    cell: Ints,
    quadrics: Quadrics,
    metric: Floats,
    feet: Floats,
    normals: Floats,
) -> None:
    p = 3 if width is None else width
    point, normal, bend = quadrics
    start, aim, turn, change = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    for i in range(len(X)):
        at, value = np.uint64(cell[i]), 0.0
        for j in range(p):
            start[j] = normal[at, j]
            for k in range(p):
                start[j] += bend[at, j, k] * (X[i, k] - point[at, k])
            value += (normal[at, j] + start[j]) / 2 * (X[i, j] - point[at, j])
            aim[j], feet[i, j], normals[i, j] = start[j], point[at, j], normal[at, j]

        # Go from the row along the gradient at the last foot; turn less if that led away.
        least = np.inf
        for _ in range(_STEPS):
            slope = curve = length = 0.0
            for j in range(p):
                turn[j] = 0.0
                for k in range(p):
                    turn[j] += bend[at, j, k] * metric[k] * aim[k]
                slope += start[j] * metric[j] * aim[j]
                curve += turn[j] * metric[j] * aim[j]
                length += metric[j] * aim[j] ** 2
            reach = slope**2 - 2 * curve * value
            step = 2 * value / (slope + np.sqrt(reach)) if reach >= 0 else slope / curve
            square = step**2 * length
            if square < least and (reach >= 0 or least == np.inf):
                for j in range(p):
                    feet[i, j] = X[i, j] - step * metric[j] * aim[j]
                    normals[i, j] = start[j] - step * turn[j]
                if square >= least * (1 - 1e-6):
                    break
                least, size, stiffness = square, 0.0, 0.0
                for j in range(p):
                    change[j] = normals[i, j] - aim[j]
                for j in range(p):
                    size += metric[j] * change[j] ** 2
                    for k in range(p):
                        stiffness += metric[j] * change[j] * bend[at, j, k] * metric[k] * change[k]
                # Far outside a bend, a whole turn would overshoot.
                share = size / (size + step * stiffness) if step * stiffness > 0 else 1.0
                for j in range(p):
                    change[j] *= share
                    aim[j] += change[j]
            elif square <= least * (1 + 1e-6) or least == np.inf:
                break
            else:
                for j in range(p):
                    change[j] /= 2
                    aim[j] -= change[j]
        length = 0.0
        for j in range(p):
            length += normals[i, j] ** 2
        for j in range(p):
            normals[i, j] = normals[i, j] / np.sqrt(length) if length > 0 else normal[at, j]


class Shapes(Protocol):
    """The pieces of one kind, in fitted coordinates."""

    def quadrics(self) -> Quadrics:
        """Return each node's piece as a zero set. This needs p = d + 1."""

    def axes(self, nodes: Ints) -> Floats:
        """Return the m directions (nodes, m, p) that each piece lies within."""

    def derivatives(self, X: Array, node: Ints) -> tuple[Floats, Floats, Floats]:
        """Return a chart's derivatives at each row's nearest point, along the node's `axes`.

        The first are (n, d, m). The second are a product: (n, r, d, d) along r vectors (n, r, m).
        """


def across(normal: Floats) -> Floats:
    """Return orthonormal vectors (n, q − 1, q) at right angles to unit vectors (n, q)."""
    q, last = normal.shape[1], normal[:, -1:]
    mirror = normal + np.where(last >= 0, 1.0, -1.0) * np.eye(q)[-1]
    return np.eye(q)[:-1] - (normal[:, :-1] / (1 + np.abs(last)))[:, :, None] * mirror[:, None]


class SphereShapes(NamedTuple):
    """Planes and spheres."""

    pieces: NodePieces

    def quadrics(self) -> Quadrics:
        (_, mean, basis), arrays = self.pieces.frames, self.pieces.arrays
        point, inward = (np.einsum("nj,njk->nk", arrays[k], basis) for k in ("point", "normal"))
        bend = arrays["curvature"][:, None, None] * np.eye(mean.shape[1])
        return Quadrics(mean + point, -inward, bend)

    def axes(self, nodes: Ints) -> Floats:
        return self.pieces.frames.basis[nodes]

    def derivatives(self, X: Array, node: Ints) -> tuple[Floats, Floats, Floats]:
        (_, mean, basis), arrays = self.pieces.frames, self.pieces.arrays
        basis, curvature = basis[node], arrays["curvature"][node, None]
        y = np.einsum("njk,nk->nj", basis, X - mean[node])
        inward = arrays["normal"][node] - curvature * (y - arrays["point"][node])
        length = np.linalg.norm(inward, axis=1, keepdims=True)
        inward = np.divide(inward, length, out=arrays["normal"][node], where=length > 0)
        second = curvature[..., None, None] * np.eye(y.shape[1] - 1)
        return across(inward), second, inward[:, None].copy()


class PatchShapes(NamedTuple):
    """Quadratic patches."""

    pieces: NodePieces

    def quadrics(self) -> Quadrics:
        _, mean, basis = self.pieces.frames
        offset, slope, hessian, _ = patches_of(self.pieces.arrays)
        along, up = basis[:, :-1], basis[:, -1]
        gradient = up - (slope @ along)[:, 0]
        length = np.linalg.norm(gradient, axis=1, keepdims=True)
        bend = -along.swapaxes(1, 2) @ hessian[:, 0] @ along
        return Quadrics(mean + offset * up, gradient / length, bend / length[:, None])

    def axes(self, nodes: Ints) -> Floats:
        return np.hstack([self.pieces.frames.basis[nodes], self.pieces.arrays["patch_axes"][nodes]])

    def derivatives(self, X: Array, node: Ints) -> tuple[Floats, Floats, Floats]:
        _, slope, hessian, extent = (field[node] for field in patches_of(self.pieces.arrays))
        t = np.clip(self.pieces.encode(X, node), -extent, extent)
        n, r, d = slope.shape
        gradient = slope + (hessian.reshape(n, r * d, d) @ t[:, :, None]).reshape(n, r, d)
        first = np.concatenate([np.broadcast_to(np.eye(d), (n, d, d)), gradient.mT], axis=2)
        return first, hessian, np.tile(np.eye(d + r)[d:], (n, 1, 1))
