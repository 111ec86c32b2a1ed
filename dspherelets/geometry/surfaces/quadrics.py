"""What stored pieces say of tangents and curvature, and their blend across neighbouring cells.

In a hypersurface (p = d + 1), planes, spheres and patches are all zero sets of
P(x) = normal · δ + ½ δᵀ bend δ, where δ is x less a point on the piece.
"""

from typing import NamedTuple, Protocol

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import inlined_summing, summing_kernel
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.pieces.quadratic import patches_of

_STEPS = 6
# A neighbour with e^-7 of the greatest weight changes nothing that the noise does not hide.
_NEGLIGIBLE = 7.0


class Quadrics(NamedTuple):
    """One zero set for each cell, in fitted coordinates."""

    point: Floats  # (cells, p)
    normal: Floats  # (cells, p), of length 1
    bend: Floats  # (cells, p, p)

    def take(self, cells: Ints) -> "Quadrics":
        """Return those of some cells."""
        return Quadrics(*(field[cells] for field in self))


class Windows(NamedTuple):
    """Each cell's say at a point: a Gaussian along its piece, and another across it."""

    neighbors: Ints  # (cells, count), each cell first among its own
    mean: Floats  # (cells, p)
    whiten: Floats  # (cells, d, p)
    across: Floats  # (cells,) the inverse variance of the height
    log_weight: Floats  # (cells,)
    scatter: Floats  # (cells,) the variance of its rows' heights over the piece


@summing_kernel
def find_feet(X: Array, cell: Ints, quadrics: Quadrics, metric: Floats) -> tuple[Floats, Floats]:
    """Return each row's nearest point on its cell's quadric, and the unit normal there.

    `metric` (p,) is the inverse of each feature's squared unit of length.
    """
    feet, normals = np.empty(X.shape), np.empty(X.shape)
    if X.shape[1] == 3:  # Point clouds get an unrolled copy of the loop.
        _find_feet(X, 3, cell, quadrics, metric, feet, normals)
    else:
        _find_feet(X, X.shape[1], cell, quadrics, metric, feet, normals)
    return feet, normals


@inlined_summing
def _find_feet(
    X: Array, p: int, cell: Ints, quadrics: Quadrics, metric: Floats, feet: Floats, normals: Floats
) -> None:
    point, normal, bend = quadrics
    start, aim, turn, change = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    for i in range(len(X)):
        at, value = cell[i], 0.0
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


@summing_kernel
def blend(
    feet: Floats, facing: Floats, cell: Ints, quadrics: Quadrics, windows: Windows, bends: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the mean unit normal of the quadrics near each foot, and its mean height over them.

    The third result is the standard deviation of rows about that mean, to which disagreement adds.
    Each quadric is turned to agree with `facing` (n, p). Unless `bends` is empty, their mean bend
    is added to it (n, p, p).
    """
    normals, heights = np.zeros(feet.shape), np.zeros((2, len(feet)))
    if feet.shape[1] == 3:
        _blend(feet, 3, facing, cell, quadrics, windows, normals, heights, bends)
    else:
        _blend(feet, feet.shape[1], facing, cell, quadrics, windows, normals, heights, bends)
    return normals, heights[0], heights[1]


@inlined_summing
def _blend(
    feet: Floats,
    p: int,
    facing: Floats,
    cell: Ints,
    quadrics: Quadrics,
    windows: Windows,
    normals: Floats,
    heights: Floats,
    bends: Floats,
) -> None:
    point, normal, bend = quadrics
    neighbors, mean, whiten, across, log_weight, scatter = windows
    count = neighbors.shape[1]
    say, height, sign = np.empty(count), np.empty(count), np.empty(count)
    gradient, mirror, turned = np.empty((count, p)), np.empty(p), np.empty(p)
    for i in range(len(feet)):
        most = -np.inf
        for k in range(count):
            at = neighbors[cell[i], k]
            along = 0.0
            for a in range(p - 1):
                t = 0.0
                for j in range(p):
                    t += whiten[at, a, j] * (feet[i, j] - mean[at, j])
                along += t * t
            say[k] = log_weight[at] - along / 2
            if say[k] < most - _NEGLIGIBLE:
                continue
            value = square = agreement = 0.0
            for j in range(p):
                slope = normal[at, j]
                for b in range(p):
                    slope += bend[at, j, b] * (feet[i, b] - point[at, b])
                value += (normal[at, j] + slope) / 2 * (feet[i, j] - point[at, j])
                square, agreement = square + slope * slope, agreement + slope * facing[i, j]
                gradient[k, j] = slope
            sign[k] = 1.0 if agreement >= 0 else -1.0
            scale = sign[k] / np.sqrt(square + 1e-30)
            for j in range(p):
                gradient[k, j] *= scale
            height[k] = value * scale
            say[k] -= across[at] * height[k] ** 2 / 2
            most = max(most, say[k])

        whole = middle = 0.0
        for k in range(count):
            above = say[k] - most + _NEGLIGIBLE
            say[k] = np.exp(above) - 1 if above > 0 else 0.0
            if say[k] > 0:
                whole, middle = whole + say[k], middle + say[k] * height[k]
        heights[0, i] = middle / whole
        for k in range(count):
            if say[k] == 0:
                continue
            at, share = neighbors[cell[i], k], say[k] / whole
            heights[1, i] += share * np.sqrt(scatter[at] + (height[k] - heights[0, i]) ** 2)
            for j in range(p):
                normals[i, j] += share * gradient[k, j]
            if not len(bends):
                continue
            # A patch knows its curvature best in its middle. Carry it from there to the foot's
            # tangent plane, by the reflection that exchanges the two normals.
            square = middle = 0.0
            for j in range(p):
                mirror[j] = facing[i, j] + sign[k] * normal[at, j]
                square += mirror[j] ** 2
            twice = 2 / (square + 1e-30)
            for j in range(p):
                turned[j] = 0.0
                for b in range(p):
                    turned[j] += twice * bend[at, j, b] * mirror[b]
                middle += twice * turned[j] * mirror[j]
            for j in range(p):
                for b in range(p):
                    change = (middle * mirror[j] - turned[j]) * mirror[b] - mirror[j] * turned[b]
                    bends[i, j, b] += share * sign[k] * (bend[at, j, b] + change)
        square = 0.0
        for j in range(p):
            square += normals[i, j] ** 2
        for j in range(p):
            normals[i, j] = normals[i, j] / np.sqrt(square) if square > 0 else facing[i, j]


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
        return across(inward), second, inward[:, None]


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
        gradient = slope + np.einsum("njab,nb->nja", hessian, t)
        n, r, d = gradient.shape
        along, normal = np.split(np.eye(d + r), [d])
        return (
            along + gradient.swapaxes(1, 2) @ normal,
            hessian,
            np.broadcast_to(normal, (n, r, d + r)),
        )
