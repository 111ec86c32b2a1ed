"""A row's density under a node's Gaussian, and what that Gaussian expects in the row's gaps.

With t = row − mean, zero in the gaps, both forms of a covariance lead to one small system A z = b:

    precision P:          A = P[gaps, gaps]            b = (P t)[gaps]    distance = t·Pt − b·z
    rest I + WᵀW (wide):  A = rest I + W_seen W_seenᵀ  b = W t            distance = (t·t − b·z) / rest

The kernels take pairs of a row and a node. Consecutive pairs with one node and one pattern of gaps
share the factorisation of A. No sum depends on the other rows of a block.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import inlined, kernel
from dspherelets.geometry.kernels.simd import LANES, load, splat, store, total

_FARTHEST = 1e100  # Squares of larger values would overflow.
_LOG_TAU = float(np.log(2 * np.pi))
_TILE = 4


class Gaussians(NamedTuple):
    """A Gaussian for each node. Along features, arrays are padded with zeros to whole lanes."""

    mean: Floats  # (nodes, padded)
    matrix: Floats  # (nodes, p or rank, padded) P, or W with orthogonal rows
    spectrum: Floats  # (nodes, 0 or rank) rest + ‖W's row‖²
    rest: Floats  # (nodes,) 1 for a precision
    log_det: Floats  # (nodes,) of the covariance
    log_share: Floats  # (nodes,) of the whole weight


class Gappy(NamedTuple):
    """Rows as the kernels take them."""

    values: Floats  # (n, padded) with zeros in the gaps
    pattern: Ints  # (n,)
    seen: Floats  # (patterns, padded) 1 where observed
    features: Ints  # (patterns, p) first the gaps, then the others
    gaps: Ints  # (patterns,) how many there are

    @classmethod
    def of(cls, X: Array) -> "Gappy":
        """Take all that is not finite in X (n, p) as a gap."""
        seen = np.isfinite(X)
        first, pattern = patterns_of(seen)
        values = padded(np.where(seen, X, 0.0)).clip(-_FARTHEST, _FARTHEST)
        seen = np.ascontiguousarray(seen[first])
        features = np.argsort(seen, axis=1, kind="stable")
        return cls(values, pattern, padded(seen), features, np.sum(~seen, axis=1))


def patterns_of(seen: Array) -> tuple[Ints, Ints]:
    """Return the first row with each pattern in a mask (n, p), and each row's pattern."""
    if seen.all():
        return np.zeros(min(len(seen), 1), np.int64), np.zeros(len(seen), np.int64)
    bits = np.ascontiguousarray(np.packbits(seen, axis=1))
    return np.unique(bits.view(f"V{bits.shape[1]}")[:, 0], return_index=True, return_inverse=True)[
        1:
    ]


def padded(values: Array) -> Floats:
    """Return a float64 copy whose last axis is filled up to whole lanes with zeros."""
    p = values.shape[-1]
    out = np.zeros((*values.shape[:-1], p + -p % LANES))
    out[..., :p] = values
    return out


class Wanted(NamedTuple):
    """What `condition` writes beside the densities. An empty array is not asked for."""

    expected: Floats = np.empty((0, 0))  # (pairs, padded) the clean row, less the row's values
    variance: Floats = np.empty((0, 0))  # (pairs, padded) in the gaps
    doubt: Floats = np.empty((0, 0, 0))  # (targets, p, p) Σ weight × covariance of the gaps
    target: Ints = np.empty(0, np.int64)  # (pairs,)
    weight: Floats = np.empty(0)  # (pairs,)
    noise_variance: float = 0.0


@kernel
def condition(
    model: Gaussians, rows: Gappy, row: Ints, node: Ints, wanted: Wanted
) -> tuple[Floats, Floats]:
    """Return each pair's log of share × density, and the entropy left in its gaps."""
    p, (_, rank, width) = rows.features.shape[1], model.matrix.shape
    wide = model.spectrum.shape[1] > 0
    means, matrices, values, seen, features = (
        model.mean,
        model.matrix,
        rows.values,
        rows.seen,
        rows.features,
    )
    expected, variance, doubt = wanted.expected, wanted.variance, wanted.doubt
    score, entropy = np.empty(len(row)), np.empty(len(row))
    t, y = np.zeros((_TILE, width)), np.zeros((_TILE, max(rank + 1, width)))
    A, z, v = np.zeros((rank + _TILE, rank + 1)), np.empty(rank), np.empty(width)
    inverse, spread = np.empty((rank, rank)), np.zeros(width)
    taken = np.zeros((rank + _TILE) * width * wide)
    start, log_det, known = 0, 0.0, (-1, -1)
    while start < len(row):
        k, count = node[start], 0
        while count < _TILE and start + count < len(row) and node[start + count] == k:
            i = row[start + count]
            for j in range(0, width, LANES):
                offset = load(values, i * width + j) - load(means, k * width + j)
                store(t, count * width + j, offset * load(seen, rows.pattern[i] * width + j))
            count += 1
        _dots(t, 0, matrices, k * rank * width, rank, width, y, 0)
        rest = model.rest[k]
        for lane in range(count):
            pair = start + lane
            pattern = rows.pattern[row[pair]]
            gaps = rows.gaps[pattern]
            size = rank if wide else gaps
            if known != (k, pattern):
                known = (k, pattern)
                if wide:
                    _latent_system(model, k, features[pattern], gaps, taken, A)
                    log_det = (p - gaps - rank) * np.log(rest) + _factorise(A, size, rest)
                else:
                    for a in range(size):
                        for b in range(a + 1):
                            A[a, b] = matrices[k, features[pattern, a], features[pattern, b]]
                    log_det = model.log_det[k] + _factorise(A, size, 1e-300)
                if len(variance) or len(doubt):
                    _gap_variances(model, k, features[pattern], gaps, A, inverse, spread)
            squares = splat(0.0)
            for j in range(0, width, LANES):
                own = load(t, lane * width + j)
                squares += own * (own if wide else load(y, lane * y.shape[1] + j))
            distance = total(squares)
            for a in range(size):
                value = y[lane, a if wide else features[pattern, a]]
                for b in range(a):
                    value -= A[a, b] * z[b]
                z[a] = value
                distance -= value * value * A[a, a]
            distance = max(distance, 0.0) / rest
            score[pair] = model.log_share[k] - (distance + log_det + (p - gaps) * _LOG_TAU) / 2
            entropy[pair] = (model.log_det[k] - log_det + gaps * (1 + _LOG_TAU)) / 2
            if len(expected):
                _solve_back(A, size, z)
                if wide or wanted.noise_variance:
                    v[:] = 0.0
                    for a in range(size):
                        line = (k * rank + (a if wide else features[pattern, a])) * width
                        for j in range(0, width, LANES):
                            store(v, j, load(v, j) + z[a] * load(matrices, line + j))
                    for j in range(p):
                        slope = ((t[lane, j] if wide else y[lane, j]) - v[j]) / rest
                        expected[pair, j] = -wanted.noise_variance * slope
                for a in range(gaps):
                    j = features[pattern, a]
                    expected[pair, j] = means[k, j] + (v[j] if wide else -z[a])
            if len(variance):
                for a in range(gaps):
                    variance[pair, features[pattern, a]] = spread[a]
            if len(doubt):
                target, weight = wanted.target[pair], wanted.weight[pair]
                for a in range(gaps):
                    for b in range(gaps):
                        doubt[target, features[pattern, a], features[pattern, b]] += (
                            weight * inverse[a, b]
                        )
        start += count
    return score, entropy


@inlined
def _dots(
    left: Floats, at: int, right: Floats, start: int, count: int, width: int, out: Floats, line: int
) -> None:
    """Put the products of four rows of `left` with `count` of `right` in four lines of `out`."""
    for c in range(0, count, 2):
        first, second = start + c * width, start + min(c + 1, count - 1) * width
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
        for j in range(0, width, LANES):
            a, b = load(right, first + j), load(right, second + j)
            t0, t1 = load(left, at + j), load(left, at + width + j)
            t2, t3 = load(left, at + 2 * width + j), load(left, at + 3 * width + j)
            a0, a1, a2, a3 = a0 + a * t0, a1 + a * t1, a2 + a * t2, a3 + a * t3
            b0, b1, b2, b3 = b0 + b * t0, b1 + b * t1, b2 + b * t2, b3 + b * t3
        for lane, value in enumerate((total(a0), total(a1), total(a2), total(a3))):
            out[line + lane, c] = value
        if c + 1 < count:
            for lane, value in enumerate((total(b0), total(b1), total(b2), total(b3))):
                out[line + lane, c + 1] = value


@kernel
def _latent_system(
    model: Gaussians, k: int, features: Ints, gaps: int, taken: Floats, A: Floats
) -> None:
    """Fill the lower half of A, from the gaps or from the observed features if those are fewer."""
    rank, few = model.matrix.shape[1], 2 * gaps <= len(features)
    columns = features[:gaps] if few else features[gaps:]
    width = len(columns) + -len(columns) % LANES
    for a in range(rank):
        for j in range(width):
            taken[a * width + j] = model.matrix[k, a, columns[j]] if j < len(columns) else 0.0
    for a in range(0, rank, _TILE):
        _dots(taken, a * width, taken, 0, min(a + _TILE, rank), width, A, a)
    for a in range(rank):
        for b in range(a + 1 if few else 0):
            A[a, b] = -A[a, b]
        A[a, a] += model.spectrum[k, a] if few else model.rest[k]


@inlined
def _factorise(A: Floats, size: int, least: float) -> float:
    """Overwrite A = L D Lᵀ with L below and 1 / D on the diagonal, and return log det A."""
    log_det, product = 0.0, 1.0
    for a in range(size):
        pivot = A[a, a]
        least_pivot = max(least, 1e-15 * pivot)
        for b in range(a):
            value = A[a, b]
            for c in range(b):
                value -= A[c, a] * A[b, c]
            A[b, a], A[a, b] = value, value * A[b, b]
            pivot -= value * A[a, b]
        pivot = max(pivot, least_pivot)
        A[a, a] = 1 / pivot
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_det, product = log_det + np.log(product), 1.0
    return log_det + np.log(product) if size else 0.0


@inlined
def _solve_back(A: Floats, size: int, z: Floats) -> None:
    """Turn L⁻¹ b into A⁻¹ b."""
    for a in range(size):
        z[a] *= A[a, a]
    for a in range(size - 1, 0, -1):
        for b in range(a):
            z[b] -= A[a, b] * z[a]


@kernel
def _gap_variances(
    model: Gaussians, k: int, features: Ints, gaps: int, A: Floats, inverse: Floats, out: Floats
) -> None:
    """Put the gaps' variances in `out`, and for a precision their covariance in `inverse`."""
    wide = model.spectrum.shape[1] > 0
    size = len(inverse) if wide else gaps
    for gap in range(gaps):
        z, length = inverse[0 if wide else gap], 0.0
        for a in range(size):
            value = model.matrix[k, a, features[gap]] if wide else 1.0 * (a == gap)
            for b in range(a):
                value -= A[a, b] * z[b]
            z[a] = value
            length += value * value * A[a, a]
        out[gap] = model.rest[k] * (1 + length) if wide else length
        if not wide:
            _solve_back(A, size, z)
