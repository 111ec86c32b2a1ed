"""Rows against planes and spheres: their projections, their d coordinates, and their errors.

The d coordinates are the direction and the arc length from the piece's stored point. Their axes
are the first d columns of the reflection that takes the frame's last axis to ±normal.

The published sphere's radius is a mean distance, known only once the pass is over. Its error
is therefore summed about a provisional radius, with the signed distance δ that corrects it.
"""

from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.paths import Path, in_frames, new_path, width_of
from dspherelets.geometry.kernels.groups import TILE, TRAINING, Groups, gather_weights
from dspherelets.geometry.kernels.jit import inlined, inlined_summing, summing_kernel, unless_three
from dspherelets.geometry.kernels.simd import (
    LANES,
    aligned,
    borrowed,
    larger,
    largest,
    load,
    root,
    splat,
    store,
    total,
)
from dspherelets.geometry.pieces.scores import FIRST_CANDIDATE, ONE, ErrorSums, Measured
from dspherelets.geometry.pieces.spheres import Pieces, inflate

# After the terms and peaks that every family has come δ; and the error off the frame, δ and −δ.
_PLANE, _PUBLISHED, _TAUBIN, _DELTA = range(FIRST_CANDIDATE, FIRST_CANDIDATE + 4)
TERMS = PEAKS = _DELTA + 1
_SUMS = TERMS + PEAKS + TERMS * (TERMS + 1) // 2


@summing_kernel
def project_rows(
    X: Array, node: Ints, frames: Frames, pieces: Pieces, out: Array, residual: Floats
) -> None:
    """Write each row's nearest point on its node's piece, and its distance, unless node < 0."""
    _, q, p = frames.basis.shape
    mean, basis, point, normal = frames.mean, frames.basis, pieces.point, pieces.normal
    y, outward, nearest = np.empty(q), np.empty(q), np.empty(p)
    for i in range(len(X)):
        if node[i] < 0:
            continue
        at = np.uint64(node[i])
        curvature, value, length = pieces.curvature[at], 0.0, 0.0
        for j in range(q):
            along = 0.0
            for k in range(p):
                along += basis[at, j, k] * (X[i, k] - mean[at, k])
            offset = along - point[at, j]
            y[j], outward[j] = along, curvature * offset - normal[at, j]
            value += offset * (curvature / 2 * offset - normal[at, j])
            length += outward[j] ** 2
        length = np.sqrt(length)
        for k in range(p):
            nearest[k] = 0.0
        for j in range(q):
            # From a sphere's very center every point is nearest, the stored one included.
            along = y[j] - 2 * value / (1 + length) * outward[j] / length
            along = along if length > 0 else point[at, j]
            for k in range(p):
                nearest[k] += along * basis[at, j, k]
        square = 0.0
        for k in range(p):
            square += (X[i, k] - mean[at, k] - nearest[k]) ** 2
            out[i, k] = mean[at, k] + nearest[k]
        residual[i] = np.sqrt(square)


@summing_kernel
def encode_rows(
    X: Array,
    width: int | None,
    groups: Groups,
    frames: Frames,
    pieces: Pieces,
    path: Path,
    top: int,
    out: Array,
) -> None:
    """Write the coordinates (level, row, d) of the grouped rows from level `top` on, or NaN."""
    d = out.shape[2]
    work = np.empty((3, TILE))
    X, groups, frames, pieces, path = borrowed((X, groups, frames, pieces, path))
    for tile in range(len(groups.leaf)):
        y, first = in_frames(X, width, groups, tile, frames, path), groups.start[tile]
        for level in range(len(out)):
            # A leaf above the last level stands for itself at the deeper ones.
            own = min(top + level, len(y) - 1)
            if own == top + level or level == 0:
                _to_coordinates(y[own], pieces, path.nodes[own], work)
            for j in range(d):
                for i in range(np.uint64(groups.start[tile + 1] - first)):
                    out[level, np.uint64(first) + i, j] = y[own, j, i]
    # Only one level fits in the cache, so rows go to their own places a level at a time.
    for level in range(len(out)):
        grouped = out[level].copy()
        out[level] = np.nan
        for j in range(d):
            for i in range(len(groups.order)):
                out[level, np.uint32(groups.order[i]), j] = grouped[i, j]


@summing_kernel
def _to_coordinates(y: Floats, pieces: Pieces, node: int, work: Floats) -> None:
    """Overwrite the first d rows of y (d + 1, n) with the coordinates of its projection."""
    d, n = len(y) - 1, y.shape[1]
    normal, curvature = pieces.normal[node], pieces.curvature[node]
    height, mirrored, length = work[0], work[1], work[2]
    for i in range(n):
        height[i] = length[i] = 0.0
    for j in range(d + 1):
        for i in range(n):
            y[j, i] -= pieces.point[node, j]
            height[i] += normal[j] * y[j, i]
    sign = _sign(normal[d])
    for i in range(n):
        mirrored[i] = (height[i] + sign * y[d, i]) / (1 + abs(normal[d]))
    for j in range(d):
        for i in range(n):
            y[j, i] -= normal[j] * mirrored[i]
            length[i] += y[j, i] ** 2
    if curvature == 0:
        return
    for i in range(0, n, LANES):
        sine, cosine = curvature * root(load(length, i)), 1.0 - curvature * load(height, i)
        store(mirrored, i, _angle_over_sine(sine, cosine))
    for j in range(d):
        for i in range(n):
            y[j, i] *= mirrored[i]
    for i in range(n):
        if not mirrored[i] < np.inf:  # Opposite the stored point, or at the center.
            y[:d, i] = 0.0
            y[0, i] = np.pi / curvature if curvature * height[i] > 1 else 0.0


@inlined
def _angle_over_sine(sine: Any, cosine: Any) -> Any:
    """Return atan2(sine, cosine) / sine, far faster than the library does."""
    for _ in range(4):
        cosine = cosine + root(sine * sine + cosine * cosine)  # This halves the angle.
    inverse, series = 1.0 / cosine, splat(0.0)
    tangent = sine * inverse
    for power in range(19, 0, -2):
        series = 1 / power - tangent * tangent * series
    return 16.0 * inverse * series


@summing_kernel
def decode_rows(coordinates: Array, node: Ints, frames: Frames, pieces: Pieces, out: Array) -> None:
    """Write the row in R^p that each row of `coordinates` (n, d) stands for, unless node < 0."""
    _, q, p = frames.basis.shape
    d, normal, row = q - 1, pieces.normal, np.empty(p)
    for i in range(len(node)):
        at = node[i]
        if at < 0:
            continue
        arc = mirrored = 0.0
        for j in range(d):
            arc += np.float64(coordinates[i, j]) ** 2
            mirrored += normal[at, j] * coordinates[i, j] / (1 + abs(normal[at, d]))
        angle = pieces.curvature[at] * np.sqrt(arc)
        shrink = np.sin(angle) / angle if angle > 0 else 1.0
        height = 2 * np.sin(angle / 2) ** 2 / pieces.curvature[at] if angle > 0 else 0.0
        for k in range(p):
            row[k] = 0.0
        for j in range(q):
            own = coordinates[i, j] if j < d else -_sign(normal[at, d]) * mirrored
            tangent = own - normal[at, j] * mirrored
            along = pieces.point[at, j] + shrink * tangent + height * normal[at, j]
            for k in range(p):
                row[k] += along * frames.basis[at, j, k]
        for k in range(p):
            out[i, k] = frames.mean[at, k] + row[k]


@inlined
def _sign(value: float) -> float:
    return 1.0 if value >= 0 else -1.0


def add_errors(
    X: Array, weights: Floats, groups: Groups, frames: Frames, spheres: Floats, sums: ErrorSums
) -> None:
    """Add each row's errors, in every node on its path, to `sums`.

    `spheres` (nodes, 2, q + 2) has the (B, A, C) of each node's two.
    """
    path = new_path(frames, with_distance=True)
    slots, axes = 2 * len(path.nodes), unless_three(frames.basis.shape[1])
    room = _Room(aligned(TILE), aligned(slots, _SUMS, LANES), np.zeros(slots, np.int64))
    _add_errors(X, width_of(frames), weights, groups, frames, axes, spheres, path, room, sums)


class _Room(NamedTuple):
    """Neighbouring tiles share most nodes, so sums stay in lanes until their node or role changes.

    Each level has a slot for training rows, and then one for held-out rows.
    """

    w: Floats  # (TILE,) a tile's weights
    lanes: Floats  # (slots, _SUMS, LANES) each term and a peak, then the terms' products
    owner: Ints  # (slots,) node × roles + role


@summing_kernel
def _add_errors(
    X: Array,
    width: int | None,
    weights: Floats,
    groups: Groups,
    frames: Frames,
    axes: int | None,
    spheres: Floats,
    path: Path,
    room: _Room,
    sums: ErrorSums,
) -> None:
    X, weights, groups, frames, path = borrowed((X, weights, groups, frames, path))
    spheres, (w, lanes, owner), sums = borrowed((spheres, room, sums))
    for tile in range(len(groups.leaf)):
        y, role = in_frames(X, width, groups, tile, frames, path), groups.role[tile]
        gather_weights(weights, groups, tile, w)
        for level in range(len(y)):
            node, slot = path.nodes[level], 2 * level + (role != TRAINING)
            if owner[slot] != node * sums.totals.shape[1] + role:
                _empty(lanes, slot, owner[slot], sums)
                owner[slot] = node * sums.totals.shape[1] + role
            _measure(y, level, axes, spheres, node, w, lanes, slot)
    for slot in range(len(owner)):
        _empty(lanes, slot, owner[slot], sums)


@inlined_summing
def _measure(
    y: Floats,
    level: int,
    axes: int | None,
    spheres: Floats,
    node: int,
    w: Floats,
    lanes: Floats,
    slot: int,
) -> None:
    """Add a tile's errors in one node to lanes[slot]."""
    (_, height, n), q = y.shape, 3 if axes is None else axes
    zero, start, at = splat(0.0), level * height * n, np.uint64(node)
    weight = off_sum = plane_sum = published_sum = taubin_sum = delta_sum = zero
    off_peak = plane_peak = published_peak = taubin_peak = outside = inside = zero
    bend1, bend2 = spheres[at, 0, q], spheres[at, 1, q]
    inverse1, inverse2 = _inverse(bend1), _inverse(bend2)
    for i in range(0, n, LANES):
        along, square = zero, zero
        first, second = splat(spheres[at, 0, q + 1]), splat(spheres[at, 1, q + 1])
        for j in range(q):
            along = load(y, start + j * n + i)
            square += along * along
            first += along * spheres[at, 0, j]
            second += along * spheres[at, 1, j]
        delta = _distance(first + square * bend1, bend1, inverse1)
        other = _distance(second + square * bend2, bend2, inverse2)
        off = larger(load(y, start + q * n + i) - square, zero) if height > q else zero
        plane, published, taubin = off + along * along, off + delta * delta, off + other * other

        here = load(w, i)
        weight, delta_sum = weight + here, delta_sum + here * delta
        off_sum += here * off
        plane_sum += here * plane
        published_sum += here * published
        taubin_sum += here * taubin
        off_peak, plane_peak = larger(off_peak, off), larger(plane_peak, plane)
        published_peak, taubin_peak = larger(published_peak, published), larger(taubin_peak, taubin)
        outside, inside = larger(outside, delta), larger(inside, zero - delta)
        if slot % 2:
            each = here, here * off, here * plane, here * published, here * taubin, here * delta
            place = (slot * _SUMS + TERMS + PEAKS) * LANES
            for a in range(TERMS):
                for b in range(a + 1):
                    store(lanes, place, load(lanes, place) + each[a] * each[b])
                    place += LANES

    sums = weight, off_sum, plane_sum, published_sum, taubin_sum, delta_sum
    peaks = plane_peak, published_peak, taubin_peak, off_peak, outside, inside
    for k in range(TERMS):
        place = (slot * _SUMS + 2 * k) * LANES
        store(lanes, place, load(lanes, place) + sums[k])
        store(lanes, place + LANES, larger(load(lanes, place + LANES), peaks[k]))


@inlined_summing
def _inverse(bend: float) -> float:
    return 1 / bend if abs(bend) > 1e-300 else 0.0


@inlined_summing
def _distance(value: Any, bend: float, inverse: float) -> Any:
    """Return the root δ of Aδ² + δ = P, which is the signed distance, without a division.

    The root's own formula cancels where A is small, but it is precise enough for the term Aδ².
    """
    bent = root(larger(0.25 + value * bend, splat(0.0))) - 0.5
    return value - bent * inverse * bent


@inlined_summing
def _empty(lanes: Floats, slot: int, owner: int, sums: ErrorSums) -> None:
    """Move what `_measure` has put in lanes[slot] to the sums of its node and role."""
    (totals, gram, peaks), place = sums, slot * _SUMS * LANES
    node, role = np.uint64(owner // totals.shape[1]), np.uint64(owner % totals.shape[1])
    for k in range(TERMS):
        totals[node, role, k] += total(load(lanes, place))
        peak = largest(load(lanes, place + LANES))
        peaks[node, k] = peak if peak > peaks[node, k] else peaks[node, k]
        store(lanes, place, splat(0.0))
        store(lanes, place + LANES, splat(0.0))
        place += 2 * LANES
    for a in range(TERMS if slot % 2 else 0):
        for b in range(a + 1):
            gram[node, a, b] += total(load(lanes, place))
            store(lanes, place, splat(0.0))
            place += LANES


def choose_pieces(candidates: Pieces, sums: ErrorSums) -> tuple[Pieces, Measured]:
    """Correct the published radius, and put the candidate with least training error last."""
    training = sums.totals[:, TRAINING]
    shift = np.zeros(candidates.curvature.shape)
    is_sphere = candidates.curvature[:, 1] > 0
    shift[:, 1] = np.where(is_sphere, training[:, _DELTA] / training[:, ONE], 0.0)

    # Each candidate's error is linear in the terms, since (δ − s)² = δ² − 2sδ + s².
    recipe = np.zeros((len(shift), TERMS, 3))
    recipe[:, _PLANE : _TAUBIN + 1] = np.eye(3)
    recipe[:, ONE], recipe[:, _DELTA] = shift**2, -2 * shift
    measured = sums.measured(recipe, _largest_distances(sums.peaks, shift[:, 1]))

    # The winner joins the plane and the published sphere, in Taubin's place.
    winner = np.argmin(measured.loss[:, TRAINING], axis=1)
    pieces = Pieces(*(_ending_with(winner, field, 1) for field in inflate(candidates, shift)))
    return pieces, measured._replace(
        loss=_ending_with(winner, measured.loss, 2),
        powers=_ending_with(winner, measured.powers, 2),
        max_error=_ending_with(winner, measured.max_error, 1),
    )


def _largest_distances(peaks: Floats, shift: Floats) -> Floats:
    """Return each candidate's largest distance; the least of two bounds for the published one."""
    plane, provisional, taubin, off, outside, inside = peaks.T
    in_frame = np.maximum(np.abs(outside - shift), np.abs(inside + shift))
    tighter = np.where(shift == 0, np.inf, np.sqrt(off + in_frame**2))
    published = np.minimum(tighter, np.sqrt(provisional) + np.abs(shift))
    return np.column_stack([np.sqrt(plane), published, np.sqrt(taubin)])


def _ending_with(winner: Ints, values: Floats, axis: int) -> Floats:
    """Return the values with each node's winner last along the axis of candidates."""
    values = values.copy()
    by_candidate = np.moveaxis(values, axis, 1)
    others = np.flatnonzero(winner < 2)
    by_candidate[others, 2] = by_candidate[others, winner[others]]
    return values
