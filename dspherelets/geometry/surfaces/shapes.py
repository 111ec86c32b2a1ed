"""What each family's stored pieces say of tangents and curvature."""

from typing import NamedTuple, Protocol

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.pieces.quadratic import patches_of
from dspherelets.geometry.surfaces.quadrics import Quadrics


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
