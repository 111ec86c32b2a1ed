"""A row's density under a node's Gaussian, and what that Gaussian expects in the row's gaps.

With t = row − mean, zero in the gaps, both forms of a covariance lead to one small system A z = b:

    precision P     A = P[gaps, gaps]            b = (P t)[gaps]   distance = t·Pt − b·z
    rest I + WᵀW    A = rest I + W_seen W_seenᵀ  b = W t           distance = (t·t − b·z) / rest

The kernels take pairs of a row and a node, and solve for one pair in each lane. Consecutive pairs
with one node and one pattern of gaps share the factorisation of A. No sum depends on other rows.
"""

from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import inlined, kernel
from dspherelets.geometry.kernels.products import multiply, transpose_square
from dspherelets.geometry.kernels.simd import (
    LANES,
    MOST_LANES,
    aligned,
    borrowed,
    larger,
    load,
    splat,
    store,
    total,
)
from dspherelets.geometry.rows.features import read_only

_FARTHEST = 1e100  # Squares of larger values would overflow.
_TOGETHER = 4  # rows that `_dots` takes
LOG_TAU = float(np.log(2 * np.pi))


class Gaussians(NamedTuple):
    """A Gaussian for each node. Along features, arrays are padded with zeros to whole lanes."""

    mean: Floats  # (nodes, padded)
    matrix: Floats  # (nodes, p or rank, padded) P, or W with orthogonal rows
    spectrum: Floats  # (nodes, 0 or rank) rest + ‖W's row‖²
    rest: Floats  # (nodes,) 1 for a precision
    log_det: Floats  # (nodes,) of the covariance
    log_share: Floats  # (nodes,) of the whole weight


class RowsWithGaps(NamedTuple):
    """Rows as the kernels take them."""

    values: Floats  # (n, padded) with zeros in the gaps
    pattern: Ints  # (n,)
    seen: Floats  # (patterns, padded) 1 where observed
    features: Ints  # (patterns, p) first the gaps, then the others
    gaps: Ints  # (patterns,) how many there are

    @classmethod
    def of(cls, X: Array) -> "RowsWithGaps":
        """Take all that is not finite in X (n, p) as a gap."""
        seen = np.isfinite(X)
        first, pattern = patterns_of(seen)
        (n, p), count = X.shape, len(first)
        width = p + -p % MOST_LANES
        rows = cls(
            np.zeros((n, width)),
            pattern,
            np.zeros((count, width)),
            np.empty((count, p), np.int64),
            np.empty(count, np.int64),
        )
        _lay_out(read_only(X.astype(float, copy=False)), first, rows)
        return rows


@kernel
def _lay_out(X: Floats, first: Ints, rows: RowsWithGaps) -> None:
    values, _, seen, features, gaps = rows
    for i in range(len(X)):
        for j in range(X.shape[1]):
            bounded = min(max(X[i, j], -_FARTHEST), _FARTHEST)
            values[i, j] = bounded if abs(X[i, j]) < np.inf else 0.0
    for k in range(len(first)):
        row, count = np.uint64(first[k]), 0
        for j in range(X.shape[1]):
            seen[k, j] = abs(X[row, j]) < np.inf
            count += seen[k, j] == 0
        gaps[k], hidden = count, 0
        for j in range(X.shape[1]):
            is_gap = seen[k, j] == 0
            features[k, np.uint64(hidden if is_gap else count + j - hidden)] = j
            hidden += is_gap


def patterns_of(seen: Array) -> tuple[Ints, Ints]:
    """Return the first row with each pattern in a mask (n, p), and each row's pattern."""
    if seen.all():
        return np.zeros(min(len(seen), 1), np.int64), np.zeros(len(seen), np.int64)
    bits = np.ascontiguousarray(np.packbits(seen, axis=1))
    keys = bits.view(f"V{bits.shape[1]}")[:, 0]
    if bits.shape[1] <= 8:  # Integers sort several times faster than bytes do.
        keys = np.pad(bits, [(0, 0), (0, 8 - bits.shape[1])]).view(">u8")[:, 0].astype(np.uint64)
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def padded(values: Array) -> Floats:
    """Return a float64 copy whose last axis is filled up to whole lanes with zeros."""
    p = values.shape[-1]
    out = np.zeros((*values.shape[:-1], p + -p % MOST_LANES))
    out[..., :p] = values
    return out


class ExtraOutputs(NamedTuple):
    """What `condition` writes beside the densities. An empty array is not asked for."""

    expected: Floats = np.empty((0, 0))  # (pairs, padded) the clean row, less the row's values
    variance: Floats = np.empty((0, 0))  # (pairs, padded) in the gaps
    doubt: Floats = np.empty((0, 0, 0))  # (targets, p, p) Σ weight × covariance of the gaps
    target: Ints = np.empty(0, np.int64)  # (pairs,)
    weight: Floats = np.empty(0)  # (pairs,)
    noise_variance: float = 0.0


class _Room(NamedTuple):
    """Scratch space, with one pair in each lane."""

    lines: Floats  # (LANES, padded) t
    t: Floats  # (padded, LANES)
    y: Floats  # (rank, LANES) the node's matrix times t
    A: Floats  # (rank, rank, LANES)
    z: Floats  # (rank, LANES)
    terms: Floats  # (3, LANES) the log determinant, the score and the entropy
    inverse: Floats  # (p or 0, rank + 1, LANES)
    taken: Floats  # flat, for some columns of W
    gram: Floats  # their products
    pattern: Ints  # (LANES,)


def condition(
    model: Gaussians, rows: RowsWithGaps, row: Ints, node: Ints, wanted: ExtraOutputs
) -> Floats:
    """Return (3, pairs) the log of share × peak density, the gaps' entropy, and the distance²."""
    (_, rank, width), wide = model.matrix.shape, model.spectrum.shape[1] > 0
    inverted = rows.features.shape[1] if len(wanted.variance) or len(wanted.doubt) else 0
    room = _Room(
        aligned(LANES, width),
        aligned(width, LANES),
        aligned(rank, LANES),
        aligned(rank, rank, LANES),
        aligned(rank, LANES),
        aligned(3, LANES),
        aligned(inverted, rank + 1, LANES),
        aligned((rank + LANES) * width * wide),
        np.zeros((wide * rank + LANES, rank)),
        np.zeros(LANES, np.int64),
    )
    out = np.empty((3, len(row) + LANES))
    _condition(model, rows, row, node, wanted, room, out)
    return out[:, : len(row)]


@kernel
def _condition(
    model: Gaussians,
    rows: RowsWithGaps,
    row: Ints,
    node: Ints,
    wanted: ExtraOutputs,
    room: _Room,
    out: Floats,
) -> None:
    model, rows, wanted, room = borrowed((model, rows, wanted, room))
    values, patterns, seen, features, counts = rows
    lines, t, y, A, z, terms, inverse, _, _, pattern = room
    p, width, wide = features.shape[1], len(t), model.spectrum.shape[1] > 0
    start, known, size = 0, -1, 0
    while start < len(row):
        k, count, stale = node[start], 0, node[start] != known
        for lane in range(LANES):
            # Spare lanes repeat the last pair.
            at = np.uint64(min(start + lane, len(row) - 1))
            count += (count == lane) & (start + lane < len(row)) & (node[at] == k)
            i = row[np.uint64(start + count - 1)]
            own = patterns[np.uint64(i)]
            stale, pattern[lane] = stale | (pattern[lane] != own), own
            for j in range(0, width, LANES):
                offset = load(values, i * width + j) - load(model.mean, k * width + j)
                store(lines, lane * width + j, offset * load(seen, own * width + j))
        for j in range(0, p, LANES):
            transpose_square(lines, 0, j, t, 0)
        multiply(model.matrix[k, :, :p], t[:p], y)
        if stale:
            known, size = k, _prepare(model, rows, k, room)

        squares = splat(0.0)
        for j in range(0, p * LANES, LANES):
            squares += load(t, j) * (load(t, j) if wide else load(y, j))
        for lane in range(LANES if size else 0):
            own = np.uint64(pattern[lane])
            for a in range(size):
                line = np.uint64(a if wide else features[own, a])
                z[a, lane] = y[line, lane] * (wide | (a < counts[own]))
        distance = larger(squares - _solve_forward(A, size, z, 0), splat(0.0))
        store(out, start, load(terms, LANES))
        store(out, out.shape[1] + start, load(terms, 2 * LANES))
        store(out, 2 * out.shape[1] + start, distance / model.rest[k] if wide else distance)
        if len(wanted.expected):
            _solve_back(A, size, z, 0)
            _write_expected(model, rows, k, count, room, wanted, start)
        if len(inverse):
            _write_variances(rows, pattern[:count], inverse, wanted, start)
        start += count


@inlined
def _prepare(model: Gaussians, rows: RowsWithGaps, k: int, room: _Room) -> int:
    """Work out all that depends only on the node and the gaps, and return the size of A."""
    A, terms, pattern, wide = room.A, room.terms, room.pattern, model.spectrum.shape[1] > 0
    p, size, log_det = rows.features.shape[1], len(A), model.log_det[k]
    if wide:
        _latent_systems(model, rows, k, pattern, room.taken, room.gram, A)
    else:
        size = _gap_systems(model.matrix, k, rows.features, rows.gaps, pattern, A)
    _factorise(A, size, model.rest[k] * wide, room.z, terms[0])
    log_rest = np.log(model.rest[k]) if wide else 0.0
    for lane in range(LANES):
        gaps = rows.gaps[pattern[lane]]
        of_seen = terms[0, lane] + ((p - gaps - size) * log_rest if wide else log_det)
        terms[1, lane] = model.log_share[k] - (of_seen + (p - gaps) * LOG_TAU) / 2
        terms[2, lane] = (log_det - of_seen + gaps * (1 + LOG_TAU)) / 2
    if len(room.inverse):
        _invert(model, rows, k, pattern, A, size, room.inverse)
    return size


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


@inlined
def _gap_systems(
    precision: Floats, k: int, features: Ints, counts: Ints, pattern: Ints, A: Floats
) -> int:
    """Fill the lower half of A and return its size. Lanes with fewer gaps end in the identity."""
    size = 0
    for lane in range(LANES):
        size = max(size, counts[pattern[lane]])
    for lane in range(LANES):
        own, gaps = np.uint64(pattern[lane]), np.uint64(counts[pattern[lane]])
        for a in range(gaps):
            feature = np.uint64(features[own, a])
            for b in range(a + np.uint64(1)):
                A[a, b, lane] = precision[np.uint64(k), feature, np.uint64(features[own, b])]
        for a in range(gaps, np.uint64(size)):
            for b in range(a + np.uint64(1)):
                A[a, b, lane] = a == b
    return size


@kernel
def _latent_systems(
    model: Gaussians,
    rows: RowsWithGaps,
    k: int,
    pattern: Ints,
    taken: Floats,
    gram: Floats,
    A: Floats,
) -> None:
    """Fill the lower half of A, from the gaps or from the observed features if those are fewer."""
    W, (rank, p) = model.matrix[k], (len(A), rows.features.shape[1])
    for lane in range(LANES):
        features, gaps = rows.features[pattern[lane]], rows.gaps[pattern[lane]]
        few = 2 * gaps <= p
        if not lane or pattern[lane] != pattern[lane - 1]:
            columns = features[:gaps] if few else features[gaps:]
            width = len(columns) + -len(columns) % LANES
            for a in range(rank):
                line, source = taken[a * width : (a + 1) * width], W[a]
                for j in range(len(columns)):
                    line[j] = source[np.uint64(columns[j])]
                for j in range(len(columns), width):
                    line[j] = 0.0
            for a in range(0, rank, _TOGETHER):
                _dots(taken, a * width, taken, 0, min(a + _TOGETHER, rank), width, gram, a)
        for a in range(rank):
            for b in range(a + 1):
                A[a, b, lane] = -gram[a, b] if few else gram[a, b]
            A[a, a, lane] += model.spectrum[k, a] if few else model.rest[k]


@inlined
def _factorise(A: Floats, size: int, least: float, work: Floats, log_det: Floats) -> None:
    """Overwrite A = L D Lᵀ with L below and 1 / D on the diagonal. No pivot is below `least`."""
    line = len(A) * LANES
    for a in range(size):
        own = a * line
        pivot = load(A, own + a * LANES)
        least_pivot = larger(splat(least), 1e-15 * pivot)
        for b in range(a):
            value = load(A, own + b * LANES)
            for c in range(0, b * LANES, LANES):
                value = value - load(work, c) * load(A, b * line + c)
            store(work, b * LANES, value)
            lower = value * load(A, b * line + b * LANES)
            store(A, own + b * LANES, lower)
            pivot = pivot - value * lower
        store(A, own + a * LANES, 1.0 / larger(pivot, least_pivot))
    for lane in range(LANES):
        logs, product = 0.0, 1.0
        for a in range(np.uint64(size)):
            product *= A[a, a, lane]
            if not 1e-100 < product < 1e100:
                logs, product = logs - np.log(product), 1.0
        log_det[lane] = logs - np.log(product) if size else 0.0


@inlined
def _solve_forward(A: Floats, size: int, z: Floats, at: int) -> Any:
    """Turn b, which starts at z.flat[at], into D⁻¹ L⁻¹ b, and return the lanes of b · A⁻¹ b."""
    line, length = len(A) * LANES, splat(0.0)
    for a in range(size):
        value = load(z, at + a * LANES)
        for b in range(0, a * LANES, LANES):
            value = value - load(A, a * line + b) * load(z, at + b)
        store(z, at + a * LANES, value)
    for a in range(size):
        value = load(z, at + a * LANES)
        store(z, at + a * LANES, value * load(A, a * line + a * LANES))
        length += value * load(z, at + a * LANES)
    return length


@inlined
def _solve_back(A: Floats, size: int, z: Floats, at: int) -> None:
    """Turn D⁻¹ L⁻¹ b into A⁻¹ b."""
    for a in range(size - 1, 0, -1):
        value = load(z, at + a * LANES)
        for b in range(0, a * LANES, LANES):
            store(z, at + b, load(z, at + b) - load(A, a * len(A) * LANES + b) * value)


@kernel
def _write_expected(
    model: Gaussians,
    rows: RowsWithGaps,
    k: int,
    count: int,
    room: _Room,
    wanted: ExtraOutputs,
    start: int,
) -> None:
    matrix, mean, z, out = model.matrix[k], model.mean[k], room.z, wanted.expected[start:][:count]
    width, pull = len(mean), wanted.noise_variance / model.rest[k]
    if model.spectrum.shape[1]:
        multiply(z.T[:count], matrix, out)
        for lane in range(count):
            for j in range(0, width, LANES):
                seen, along = load(rows.seen, room.pattern[lane] * width + j), load(out[lane], j)
                moved = pull * (along - load(room.lines, lane * width + j))
                store(out[lane], j, seen * moved + (1.0 - seen) * (load(mean, j) + along))
        return
    for lane in range(count):
        features, gaps = rows.features[room.pattern[lane]], rows.gaps[room.pattern[lane]]
        own = out[lane]
        for a in range(gaps if pull else 0):
            for j in range(0, width, LANES):
                store(own, j, load(own, j) + z[a, lane] * load(matrix, features[a] * width + j))
        for a in range(len(features) if pull else gaps):
            at = np.uint64(features[a])
            own[at] = mean[at] - z[a, lane] if a < gaps else pull * (own[at] - room.y[at, lane])


@kernel
def _invert(
    model: Gaussians,
    rows: RowsWithGaps,
    k: int,
    pattern: Ints,
    A: Floats,
    size: int,
    inverse: Floats,
) -> None:
    """End each gap's line with its variance. For a precision the line holds its covariances."""
    wide, line = model.spectrum.shape[1] > 0, inverse.shape[1] * LANES
    for gap in range(rows.gaps[pattern].max()):
        for lane in range(LANES):
            j = rows.features[pattern[lane], gap]
            for a in range(size):
                inverse[gap, a, lane] = model.matrix[k, a, j] if wide else a == gap
        length = _solve_forward(A, size, inverse, gap * line)
        store(inverse, (gap + 1) * line - LANES, model.rest[k] * (1.0 * wide + length))
        if not wide:
            _solve_back(A, size, inverse, gap * line)


@kernel
def _write_variances(
    rows: RowsWithGaps, pattern: Ints, inverse: Floats, wanted: ExtraOutputs, start: int
) -> None:
    for lane in range(len(pattern)):
        gaps, pair = rows.features[pattern[lane], : rows.gaps[pattern[lane]]], start + lane
        for a in range(len(gaps)):
            if len(wanted.variance):
                wanted.variance[pair, gaps[a]] = inverse[a, -1, lane]
            if len(wanted.doubt):
                doubt = wanted.doubt[wanted.target[pair], gaps[a]]
                for b in range(len(gaps)):
                    doubt[gaps[b]] += wanted.weight[pair] * inverse[a, b, lane]
