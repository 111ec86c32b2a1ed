"""The leading directions of a cell's sample rows, without a p × p matrix."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.hashing import AXIS_STREAM, uniforms
from dspherelets.geometry.kernels.jit import summing_kernel


@summing_kernel
def centred(sample: Array, rows: Ints) -> tuple[Floats, Floats]:
    """Return the mean of sample[rows], and those rows less their mean, in float64."""
    p = sample.shape[1]
    first, shift, out = rows[0], np.zeros(p), np.empty((len(rows), p))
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
    n = len(rows)
    mixtures = uniforms(0, AXIS_STREAM, np.arange(rank * n)).reshape(rank, n)
    basis = orthonormal(mixtures @ rows)
    for _ in range(steps):
        basis = orthonormal((basis @ rows.T) @ rows)
    return basis


@summing_kernel
def orthonormal(vectors: Floats) -> Floats:
    """Return as many orthonormal rows as `vectors` has, whose span holds theirs."""
    return np.ascontiguousarray(np.linalg.qr(vectors.T)[0].T)
