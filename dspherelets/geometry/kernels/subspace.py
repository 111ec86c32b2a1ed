"""The leading directions of a cell's sample rows, without a p × p matrix.

The rows are centred a tile at a time, since a whole cell in double precision would miss the cache.
"""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.hashing import AXIS_STREAM, mix, unit
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.kernels.products import STRIP, multiply, multiply_transposed
from dspherelets.geometry.kernels.simd import MOST_LANES, prefetch

_TILE = 48
_AHEAD = 2  # rows


@summing_kernel
def mean_of(sample: Array, rows: Ints, mean: Floats) -> None:
    """Put the mean of sample[rows] in `mean`. That of a constant feature is exact."""
    first, p = np.uint64(rows[0]), sample.shape[1]
    for k in range(p):
        mean[k] = 0.0
    for i in range(len(rows)):
        for k in range(p):
            mean[k] += np.float64(sample[np.uint64(rows[i]), k]) - sample[first, k]
    for k in range(p):
        mean[k] = mean[k] / len(rows) + sample[first, k]


@summing_kernel
def leading_subspace(sample: Array, rows: Ints, mean: Floats, rank: int, steps: int) -> Floats:
    """Return `rank` orthonormal rows that nearly span the main directions of sample[rows] − mean.

    The iteration starts from mixtures of the rows themselves, so it turns with the data.
    """
    p, state = len(mean), mix(mix(np.uint64(0), 0), AXIS_STREAM)
    room, strip, along = np.empty((_TILE, p)), np.empty((p, STRIP)), np.empty(rank * _TILE)
    basis, term = np.empty((rank, p)), np.empty((rank, p))
    for step in range(steps + 1):
        count = len(basis)
        sums = np.zeros((count, p))
        for start in range(0, len(rows), _TILE):
            tile = _centred_tile(sample, rows, start, mean, room)
            weights = along[: count * len(tile)].reshape(count, len(tile))
            if step:
                multiply_transposed(basis, tile, strip, weights)
            for j in range(0 if step else count):
                for i in range(len(tile)):
                    weights[j, i] = unit(mix(state, j * len(rows) + start + i))
            add_to(sums, multiply(weights, tile, term[:count]))
        basis = orthonormal(sums)
    return basis


@summing_kernel
def coordinates(sample: Array, rows: Ints, mean: Floats, basis: Floats) -> Floats:
    """Return basis · (sample[rows] − mean)ᵀ, filled up to whole lanes with columns of zeros."""
    (rank, p), n = basis.shape, len(rows)
    room, strip, along = np.empty((_TILE, p)), np.empty((p, STRIP)), np.empty(rank * _TILE)
    out = np.zeros((rank, n + -n % MOST_LANES))
    for start in range(0, n, _TILE):
        tile = _centred_tile(sample, rows, start, mean, room)
        part = along[: rank * len(tile)].reshape(rank, len(tile))
        multiply_transposed(basis, tile, strip, part)
        for j in range(rank):
            for i in range(len(tile)):
                out[j, np.uint64(start + i)] = part[j, i]
    return out


@summing_kernel
def _centred_tile(sample: Array, rows: Ints, start: int, mean: Floats, room: Floats) -> Floats:
    count, p = min(_TILE, len(rows) - start), len(mean)
    for i in range(count):
        row, later = np.uint64(rows[start + i]), rows[min(start + i + _AHEAD, len(rows) - 1)]
        for k in range(0, p, 16):
            prefetch(sample, later * p + k)
        for k in range(p):
            room[i, k] = sample[row, k] - mean[k]
    return room[:count]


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


@summing_kernel
def add_to(total: Floats, term: Floats) -> None:
    """Add one matrix to another."""
    for j in range(len(total)):
        for k in range(total.shape[1]):
            total[j, k] += term[j, k]
