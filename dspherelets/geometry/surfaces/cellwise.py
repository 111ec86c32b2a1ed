"""Measures a manifold with several normal directions, on the piece of each row's cell."""

from collections.abc import Mapping

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.jit import inlined_summing, summing_kernel
from dspherelets.geometry.kernels.products import dot, multiply
from dspherelets.geometry.kernels.simd import borrowed
from dspherelets.geometry.surfaces.quadrics import Shapes


class Cellwise:
    """`direction` and `curvature` give each leaf's node in those cuts."""

    def __init__(self, shapes: Shapes, scale: Floats, direction: Ints, curvature: Ints) -> None:
        self.shapes, self.direction, self.curvature = shapes, direction, curvature
        self.nodes = np.union1d(direction, curvature).clip(0)
        # In an orthonormal basis of its piece's span, a row takes a few numbers and not p.
        basis, triangle = np.linalg.qr((shapes.axes(self.nodes) * scale).mT)
        self.basis, self.stretch = map(np.ascontiguousarray, (basis.mT, triangle.mT))
        #: The size of the largest array that a row needs.
        self.row_values = max(len(scale), self.stretch[0].size)

    def write(self, X: Floats, leaf: Ints, _: object, out: Mapping[str, Floats], at: Ints) -> None:
        """Put the quantities of X in the rows `at` of `out`."""
        node = self.direction[leaf]
        slot, (first, second, axes) = self._slot(node), self.shapes.derivatives(X, node)
        if "tangents" in out:
            _write_tangents(first, self.stretch, self.basis, slot, out["tangents"], at)
        if "mean_curvature" in out:
            if (self.curvature[leaf] != node).any():
                node = self.curvature[leaf]
                slot, (first, second, axes) = self._slot(node), self.shapes.derivatives(X, node)
            out["mean_curvature"][at] = _mean_curvatures(first, second, axes, self.stretch, slot)

    def _slot(self, node: Ints) -> Ints:
        return np.searchsorted(self.nodes, node)


@summing_kernel
def _write_tangents(
    first: Floats, stretch: Floats, basis: Floats, slot: Ints, out: Floats, at: Ints
) -> None:
    _, d, _ = first.shape
    tangents, change = np.empty((d, basis.shape[1])), np.empty((d, d))
    first, stretch, basis, out = borrowed((first, stretch, basis, out))
    for i in range(len(first)):
        _gram_schmidt(multiply(first[i], stretch[slot[i]], tangents), change)
        multiply(tangents, basis[slot[i]], out[at[i]])


@summing_kernel
def _mean_curvatures(
    first: Floats, second: Floats, axes: Floats, stretch: Floats, slot: Ints
) -> Floats:
    (n, d, m), size = first.shape, stretch.shape[2]
    tangents, change, inverse = np.empty((d, size)), np.empty((d, d)), np.empty((d, d))
    trace, along, vector = np.empty((1, second.shape[1])), np.empty((1, m)), np.empty((1, size))
    out, (first, second, axes, stretch) = np.empty(n), borrowed((first, second, axes, stretch))
    for i in range(n):
        _gram_schmidt(multiply(first[i], stretch[slot[i]], tangents), change)
        multiply(change.T, change, inverse)  # of the chart's metric
        for j in range(second.shape[1]):
            summed = 0.0
            for a in range(d):
                summed += dot(second[i, j, a], inverse[a])
            trace[0, j] = summed / d
        multiply(multiply(trace, axes[i], along), stretch[slot[i]], vector)
        for a in range(d):
            _add(vector[0], -dot(vector[0], tangents[a]), tangents[a])
        out[i] = np.sqrt(dot(vector[0], vector[0]))
    return out


@summing_kernel
def _gram_schmidt(vectors: Floats, change: Floats) -> None:
    """Apply Gram-Schmidt to rows in place, and put the matrix that does it in `change`."""
    vectors, change = borrowed((vectors, change))
    for a in range(len(vectors)):
        for b in range(len(vectors)):
            change[a, b] = a == b
        for _ in range(2):  # Features of very unlike scales leave the first round askew.
            for b in range(a):
                share = -dot(vectors[a], vectors[b])
                _add(vectors[a], share, vectors[b])
                _add(change[a], share, change[b])
        factor = 1 / np.sqrt(dot(vectors[a], vectors[a]))
        for line in (vectors[a], change[a]):
            for j in range(len(line)):
                line[j] *= factor


@inlined_summing
def _add(vector: Floats, factor: float, other: Floats) -> None:
    for j in range(len(vector)):
        vector[j] += factor * other[j]
