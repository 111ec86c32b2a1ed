"""Measure every candidate piece against the rows, and choose the best in each node.

The published sphere's radius is a mean distance, known only once the pass is over. Its error
is therefore summed about a provisional radius, with the signed distance δ that corrects it.
"""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.paths import Path, add_gram, in_frames
from dspherelets.geometry.kernels.groups import TILE, TRAINING, Groups, gather_weights
from dspherelets.geometry.kernels.jit import inlined_summing, summing_kernel
from dspherelets.geometry.kernels.simd import (
    LANES,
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
TERMS, PEAKS = _DELTA + 1, 6


@summing_kernel
def add_errors(
    X: Array,
    weights: Floats,
    groups: Groups,
    frames: Frames,
    polynomials: Floats,
    path: Path,
    sums: ErrorSums,
) -> None:
    """Add each row's errors, in every node on its path, to `sums`.

    `polynomials` (nodes, 2, q + 2) has the (B, A, C) of each node's two spheres.
    """
    w, terms = np.empty(TILE), np.empty((TERMS, TILE))
    for tile in range(len(groups.leaf)):
        y, role = in_frames(X, groups, tile, frames, path), groups.role[tile]
        gather_weights(weights, groups, tile, w)
        for level in range(len(y)):
            node = path.nodes[level]
            if polynomials.shape[2] == 5:  # Surfaces get an unrolled copy of the loop.
                _measure(y, level, 3, w, polynomials, node, role, terms, sums.totals, sums.peaks)
            else:
                q = polynomials.shape[2] - 2
                _measure(y, level, q, w, polynomials, node, role, terms, sums.totals, sums.peaks)
            if role != TRAINING:
                add_gram(terms, y.shape[2], sums.gram, node)


@inlined_summing
def _measure(
    y: Floats,
    level: int,
    q: int,
    w: Floats,
    polynomials: Floats,
    node: int,
    role: int,
    terms: Floats,
    totals: Floats,
    peaks: Floats,
) -> None:
    """Add one node's terms to `totals` and `peaks`; for held-out rows, leave them in `terms`."""
    _, height, n = y.shape
    zero, start = splat(0.0), level * height * n
    weight = off_sum = plane_sum = published_sum = taubin_sum = delta_sum = zero
    off_peak = plane_peak = published_peak = taubin_peak = outside = inside = zero
    bend1, bend2 = polynomials[node, 0, q], polynomials[node, 1, q]
    constant1, constant2 = polynomials[node, 0, q + 1], polynomials[node, 1, q + 1]
    for i in range(0, n, LANES):
        along, square, first, second = zero, zero, splat(constant1), splat(constant2)
        for j in range(q):
            along = load(y, start + j * n + i)
            square += along * along
            first += along * polynomials[node, 0, j]
            second += along * polynomials[node, 1, j]
        first, second = first + square * bend1, second + square * bend2
        delta = first / (0.5 + root(larger(0.25 + first * bend1, zero)))
        other = second / (0.5 + root(larger(0.25 + second * bend2, zero)))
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
        if role != TRAINING:
            for term, value in enumerate((splat(1.0), off, plane, published, taubin, delta)):
                store(terms, term * TILE + i, here * value)

    sums = (weight, off_sum, plane_sum, published_sum, taubin_sum, delta_sum)
    for term, value in enumerate(sums):
        totals[node, role, term] += total(value)
    for k, value in enumerate((plane_peak, published_peak, taubin_peak, off_peak, outside, inside)):
        peaks[node, k] = max(peaks[node, k], largest(value))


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
    kinds = np.column_stack([np.zeros_like(winner), np.ones_like(winner), winner])
    pieces = Pieces(*(_pick(field, kinds, axis=1) for field in inflate(candidates, shift)))
    return pieces, measured._replace(
        loss=_pick(measured.loss, kinds, axis=2),
        powers=_pick(measured.powers, kinds, axis=2),
        max_error=_pick(measured.max_error, kinds, axis=1),
    )


def _largest_distances(peaks: Floats, shift: Floats) -> Floats:
    """Return each candidate's largest distance; the least of two bounds for the published one."""
    plane, provisional, taubin, off, outside, inside = peaks.T
    in_frame = np.maximum(np.abs(outside - shift), np.abs(inside + shift))
    tighter = np.where(shift == 0, np.inf, np.sqrt(off + in_frame**2))
    published = np.minimum(tighter, np.sqrt(provisional) + np.abs(shift))
    return np.column_stack([np.sqrt(plane), published, np.sqrt(taubin)])


def _pick(values: Floats, kinds: Ints, axis: int) -> Floats:
    others = [k for k in range(1, values.ndim) if k != axis]
    return np.take_along_axis(values, np.expand_dims(kinds, others), axis)
