"""The leading directions of a cell's sample rows, without a p × p matrix."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.hashing import AXIS_STREAM, mix, unit
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.kernels.products import STRIP, multiply, multiply_transposed


@summing_kernel
def centred(sample: Array, rows: Ints, room: Floats) -> tuple[Floats, Floats]:
    """Return the mean of sample[rows], and those rows less their mean at the start of `room`.

    Let NumPy make the room. It asks for large pages, which are several times quicker to touch.
    """
    p = sample.shape[1]
    first, shift, out = rows[0], np.empty(p), room[: len(rows)]
    for k in range(p):
        shift[k] = 0.0
    for i in range(len(rows)):
        row = rows[i]
        for k in range(p):
            out[i, k] = np.float64(sample[row, k]) - sample[first, k]
            shift[k] += out[i, k]
    for k in range(p):
        shift[k] /= len(rows)
    for i in range(len(rows)):
        for k in range(p):
            out[i, k] -= shift[k]
    for k in range(p):
        shift[k] += sample[first, k]
    return shift, out


@summing_kernel
def leading_subspace(rows: Floats, rank: int, steps: int) -> Floats:
    """Return `rank` orthonormal rows that nearly span the main directions of centred rows.

    The iteration starts from mixtures of the rows themselves, so it turns with the data.
    """
    mixtures, state = np.empty((rank, len(rows))), mix(mix(np.uint64(0), 0), AXIS_STREAM)
    for j in range(rank):
        for i in range(len(rows)):
            mixtures[j, i] = unit(mix(state, j * len(rows) + i))
    vectors = np.empty((rank, rows.shape[1]))
    basis = orthonormal(multiply(mixtures, rows, vectors))
    for _ in range(steps):
        basis = orthonormal(multiply(coordinates(basis, rows), rows, vectors[: len(basis)]))
    return basis


@summing_kernel
def coordinates(basis: Floats, rows: Floats) -> Floats:
    """Return basis · rowsᵀ."""
    strip, out = np.empty((rows.shape[1], STRIP)), np.empty((len(basis), len(rows)))
    return multiply_transposed(basis, rows, strip, out)


@summing_kernel
def orthonormal(vectors: Floats) -> Floats:
    """Return as many orthonormal rows as `vectors` has, whose span holds theirs."""
    return transposed(np.linalg.qr(vectors.T)[0])


@summing_kernel
def transposed(matrix: Floats) -> Floats:
    """Return a C-ordered copy of matrixᵀ."""
    out = np.empty((matrix.shape[1], len(matrix)))
    for k in range(len(out)):
        for i in range(len(matrix)):
            out[k, i] = matrix[i, k]
    return out
