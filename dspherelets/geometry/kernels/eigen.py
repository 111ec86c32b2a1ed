"""Eigenpairs of many symmetric matrices.

For a small matrix LAPACK spends most of its time getting ready. Jacobi's rotations need no
preparation, and turn a whole block of matrices with each vector instruction.
"""

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.geometry.kernels.jit import inlined, kernel
from dspherelets.geometry.kernels.simd import LANES, load, store

_LARGEST_ROTATED = 12
_BLOCK, _MOST_SWEEPS = 32, 40
# An entry counts as zero below the rounding of its two diagonal entries, or of the whole matrix.
_ROUNDING_SQUARED, _TINY_SQUARED = 1e-32, 1e-64


def leading_eigenpairs(matrices: Floats, count: int) -> tuple[Floats, Floats]:
    """Return all eigenvalues, largest first, and the first `count` eigenvectors as rows.

    Only the lower triangles are read. No result depends on the other matrices of a stack.
    """
    if matrices.ndim == 3 and matrices.shape[1] <= _LARGEST_ROTATED:
        values, vectors = np.zeros(matrices.shape[:2]), np.zeros(matrices.shape)
        _jacobi(np.ascontiguousarray(matrices), values, vectors)
    else:
        values, vectors = np.linalg.eigh(matrices)
        values, vectors = values[..., ::-1], vectors.mT[..., ::-1, :]
    return values, np.ascontiguousarray(vectors[..., :count, :])


@kernel
def _jacobi(matrices: Floats, values: Floats, vectors: Floats) -> None:
    count, n = values.shape
    A, V = np.empty((n, n, _BLOCK)), np.empty((n, n, _BLOCK))
    scale, cosine, sine = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, count, _BLOCK):
        for i in range(_BLOCK):
            at, largest = min(start + i, count - 1), 1e-300
            for a in range(n):
                for b in range(a + 1):
                    largest = max(largest, abs(matrices[at, a, b]))
            scale[i], inverse = largest, 1 / largest
            for a in range(n):
                for b in range(a + 1):
                    A[a, b, i] = matrices[at, a, b] * inverse
                    V[a, b, i] = V[b, a, i] = a == b

        for _ in range(_MOST_SWEEPS):
            turned = 0
            for a in range(n):
                for b in range(a):
                    for i in range(_BLOCK):
                        off, first, second = A[a, b, i], A[a, a, i], A[b, b, i]
                        turns = off * off > _ROUNDING_SQUARED * abs(first * second) + _TINY_SQUARED
                        gap = (first - second) / 2
                        tangent = off / (gap + np.copysign(np.sqrt(gap * gap + off * off), gap))
                        tangent = tangent if turns else 0.0
                        cosine[i] = 1 / np.sqrt(1 + tangent * tangent)
                        sine[i], A[a, b, i] = tangent * cosine[i], 0.0
                        A[a, a, i], A[b, b, i] = first + tangent * off, second - tangent * off
                        turned += turns
                    for k in range(n):
                        _rotate(V, a, k, b, k, cosine, sine)
                        if k != a and k != b:
                            _rotate(A, max(a, k), min(a, k), max(b, k), min(b, k), cosine, sine)
            if not turned:
                break

        for i in range(min(_BLOCK, count - start)):
            for a in range(n):
                place = 0
                for b in range(n):
                    place += A[b, b, i] >= A[a, a, i] if b < a else A[b, b, i] > A[a, a, i]
                values[start + i, place] = A[a, a, i] * scale[i]
                for k in range(n):
                    vectors[start + i, place, k] = V[a, k, i]


@inlined
def _rotate(M: Floats, a: int, j: int, b: int, k: int, cosine: Floats, sine: Floats) -> None:
    """Turn each pair of M[a, j] and M[b, k]."""
    first, second = (a * len(M) + j) * _BLOCK, (b * len(M) + k) * _BLOCK
    for i in range(0, _BLOCK, LANES):
        x, y, c, s = load(M, first + i), load(M, second + i), load(cosine, i), load(sine, i)
        store(M, first + i, c * x + s * y)
        store(M, second + i, c * y - s * x)
