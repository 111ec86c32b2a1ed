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
        sums = np.zeros((rank, p))
        for start in range(0, len(rows), _TILE):
            tile = _centred_tile(sample, rows, start, mean, room)
            weights = along[: rank * len(tile)].reshape(rank, len(tile))
            if step:
                multiply_transposed(basis, tile, strip, weights)
            for j in range(0 if step else rank):
                for i in range(len(tile)):
                    weights[j, i] = unit(mix(state, j * len(rows) + start + i))
            add_to(sums, multiply(weights, tile, term))
        basis = orthonormalize(sums)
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
def orthonormalize(vectors: Floats) -> Floats:
    """Overwrite at most p vectors with orthonormal ones whose span holds theirs, and return those.

    These are Householder's reflections, which compile in a fraction of the time of NumPy's QR.
    """
    (count, p), mirrors = vectors.shape, np.empty(vectors.shape)
    for a in range(count):
        square = 0.0
        for k in range(np.uint64(a), np.uint64(p)):
            square += vectors[a, k] ** 2
        length, first = np.sqrt(square), vectors[a, a]
        vectors[a, a] += np.copysign(length, first)
        scale = 1 / np.sqrt(length * (length + abs(first))) if square > 1e-300 else 0.0
        for k in range(np.uint64(a), np.uint64(p)):
            mirrors[a, k] = scale * vectors[a, k]
        _reflect(vectors, mirrors, a, a + 1)
    for a in range(count - 1, -1, -1):
        for k in range(p):
            vectors[a, k] = k == a
        _reflect(vectors, mirrors, a, a)
    return vectors


@summing_kernel
def _reflect(vectors: Floats, mirrors: Floats, a: int, first: int) -> None:
    """Reflect the vectors from `first` on in mirror a, which starts at place a."""
    for b in range(first, len(vectors)):
        along = 0.0
        for k in range(np.uint64(a), np.uint64(vectors.shape[1])):
            along += mirrors[a, k] * vectors[b, k]
        for k in range(np.uint64(a), np.uint64(vectors.shape[1])):
            vectors[b, k] -= along * mirrors[a, k]


@summing_kernel
def add_to(total: Floats, term: Floats) -> None:
    """Add one matrix to another."""
    for j in range(len(total)):
        for k in range(total.shape[1]):
            total[j, k] += term[j, k]
