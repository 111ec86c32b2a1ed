"""Rows against quadratic patches: their nearest points, and the way back from d coordinates.

In a frame with d tangent coordinates t and r normal ones z, a patch is the graph of
z = offset + slope · t + ½ tᵀ hessian t inside the box |t| ≤ extent. Outside it continues as the
tangent plane at the box's nearest point. A row's coordinates are the t of its nearest point.

The frame is a node's own d + 1 axes, and further normal ones.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.paths import Path, add_gram, in_frames, new_path
from dspherelets.geometry.kernels.groups import TILE, TRAINING, Groups, gather_weights
from dspherelets.geometry.kernels.jit import inlined_summing, kernel, summing_kernel
from dspherelets.geometry.kernels.simd import LANES, larger, largest, load, splat, store, total
from dspherelets.geometry.pieces.scores import FIRST_CANDIDATE, OFF_FRAME, ONE, ErrorSums

#: Gauss-Newton steps from a row's own t. Each gains the factor distance × curvature.
STEPS = 2


class WidePath(NamedTuple):
    """A `Path` for each set of axes. Joining the sets would copy the model for every block."""

    frames: Frames
    further: Frames
    own: Path
    beyond: Path
    out: Floats


def new_wide_path(
    frames: Frames, further_axes: Floats, *, ancestors: bool, with_distance: bool = False
) -> WidePath:
    """Return scratch space for `in_wide_frames`. Without `ancestors` a path holds one node."""
    if not ancestors:
        frames = frames._replace(parent=np.full(len(frames.parent), -1))
    further = frames._replace(basis=further_axes)
    own = new_path(frames, with_distance=with_distance)
    beyond = new_path(further, with_distance=False)
    return WidePath(frames, further, own, beyond, np.empty(own.out.size + beyond.out.size))


@kernel
def in_wide_frames(X: Array, groups: Groups, tile: int, path: WidePath) -> Floats:
    """Return what `in_frames` does, with the further coordinates after the frame's."""
    own = in_frames(X, X.shape[1], groups, tile, path.frames, path.own)
    q, further = path.frames.basis.shape[1], path.further.basis.shape[1]
    if not further:
        return own
    beyond = in_frames(X, X.shape[1], groups, tile, path.further, path.beyond)
    levels, height, n = own.shape
    out = path.out[: own.size + beyond.size].reshape(levels, height + further, n)
    for level in range(levels):
        for j in range(height + further):
            source = beyond[level, j - q] if q <= j < q + further else own[level, min(j, q)]
            target = out[level, j]
            for i in range(n):
                target[i] = source[i]
    return out


class Patches(NamedTuple):
    """Each node's patch, in its frame."""

    offset: Floats  # (nodes, r)
    slope: Floats  # (nodes, r, d)
    hessian: Floats  # (nodes, r, d, d)
    extent: Floats  # (nodes, d)


@summing_kernel
def _new_search(patches: Patches) -> tuple[Floats, Floats]:
    """Return the scratch space of `_search`: `trials` and `work`."""
    _, r, d = patches.slope.shape
    return np.empty((STEPS + 1, d + 1, TILE)), np.empty((r + d + 2) * (d + 1) * LANES)


@summing_kernel
def _search(y: Floats, patches: Patches, node: int, trials: Floats, work: Floats) -> None:
    """Put in `trials` each step's t, and then its squared distance, for a tile y (axes, rows).

    Far from a tight bend a step can lead away, so the nearest point is the best of the trials.
    """
    _, r, d = patches.slope.shape
    for a in range(d):
        for i in range(0, y.shape[1], LANES):
            store(trials, a * TILE + i, load(y, a * y.shape[1] + i))
    for step in range(STEPS + 1):
        if d != 2:
            _step(y, patches, node, step, trials, work)
        elif r == 1:  # The usual numbers of normals get unrolled copies of the loop.
            _surface_step(y, 1, patches, node, step, trials)
        elif r == 3:
            _surface_step(y, 3, patches, node, step, trials)
        else:
            _surface_step(y, r, patches, node, step, trials)


@inlined_summing
def _surface_step(
    y: Floats, r: int, patches: Patches, node: int, step: int, trials: Floats
) -> None:
    """Do what `_step` does for d = 2, in registers."""
    offset, slope, hessian, extent = patches
    n, zero, one = y.shape[1], splat(0.0), splat(1.0)
    low_u, low_v = splat(-extent[node, 0]), splat(-extent[node, 1])
    offset, slope, hessian = offset[node], slope[node], hessian[node]
    for i in range(0, n, LANES):
        trial = 3 * step * TILE + i
        u, v = load(trials, trial), load(trials, trial + TILE)
        held_u = zero - larger(zero - larger(u, low_u), low_u)
        held_v = zero - larger(zero - larger(v, low_v), low_v)
        beyond_u, beyond_v = u - 0.5 * held_u, v - 0.5 * held_v
        pull_u, pull_v = load(y, i) - u, load(y, n + i) - v
        square, uu, uv, vv = pull_u * pull_u + pull_v * pull_v, one, zero, one
        for j in range(r):
            bend_u = hessian[j, 0, 0] * held_u + hessian[j, 0, 1] * held_v
            bend_v = hessian[j, 0, 1] * held_u + hessian[j, 1, 1] * held_v
            flat = load(y, (2 + j) * n + i) - (offset[j] + slope[j, 0] * u + slope[j, 1] * v)
            miss = flat - (bend_u * beyond_u + bend_v * beyond_v)
            along_u, along_v = slope[j, 0] + bend_u, slope[j, 1] + bend_v
            square += miss * miss
            pull_u, pull_v = pull_u + along_u * miss, pull_v + along_v * miss
            uu, uv, vv = uu + along_u * along_u, uv + along_u * along_v, vv + along_v * along_v
        store(trials, trial + 2 * TILE, square)
        if step < STEPS:
            inverse = 1.0 / (uu * vv - uv * uv)
            store(trials, trial + 3 * TILE, u + (vv * pull_u - uv * pull_v) * inverse)
            store(trials, trial + 4 * TILE, v + (uu * pull_v - uv * pull_u) * inverse)


@inlined_summing
def _step(y: Floats, patches: Patches, node: int, step: int, trials: Floats, work: Floats) -> None:
    """Measure one trial, and find the next."""
    offset, slope, hessian, extent = patches
    _, r, d = slope.shape
    n, zero, width = y.shape[1], splat(0.0), (d + 1) * LANES
    # Rows of `work`: t held within the box; r of (gradient, miss); d of the normal equations.
    gradients, system = width, (1 + r) * width
    for i in range(0, n, LANES):
        trial, square = step * (d + 1) * TILE + i, zero
        for a in range(d):
            t, least = load(trials, trial + a * TILE), splat(-extent[node, a])
            store(work, a * LANES, zero - larger(zero - larger(t, least), least))
            behind = load(y, a * n + i) - t
            square += behind * behind
        for j in range(r):
            miss = load(y, (d + j) * n + i) - offset[node, j]
            for a in range(d):
                gradient, half = splat(slope[node, j, a]), 0.5 * load(work, a * LANES)
                for b in range(d):
                    gradient += hessian[node, j, a, b] * load(work, b * LANES)
                store(work, gradients + j * width + a * LANES, gradient)
                beyond = load(trials, trial + a * TILE) - half
                miss = miss - gradient * beyond - slope[node, j, a] * half
            store(work, gradients + j * width + d * LANES, miss)
            square += miss * miss
        store(trials, trial + d * TILE, square)
        if step == STEPS:
            continue

        # Solve (I + GᵀG) δ = Gᵀ miss + (y − t), by elimination in the upper triangle.
        for a in range(d):
            for b in range(a, d + 1):
                behind = load(y, a * n + i) - load(trials, trial + a * TILE)
                entry = behind if b == d else splat(1.0 if a == b else 0.0)
                for j in range(r):
                    row = gradients + j * width
                    entry += load(work, row + a * LANES) * load(work, row + b * LANES)
                store(work, system + a * width + b * LANES, entry)
        for a in range(d):
            row = system + a * width
            inverse = 1.0 / load(work, row + a * LANES)
            store(work, row + a * LANES, inverse)
            for b in range(a + 1, d):
                factor = inverse * load(work, row + b * LANES)
                for c in range(b, d + 1):
                    at = system + b * width + c * LANES
                    store(work, at, load(work, at) - factor * load(work, row + c * LANES))
        for back in range(d):
            a = d - 1 - back
            row = system + a * width
            move = load(work, row + d * LANES)
            for b in range(a + 1, d):
                move = move - load(work, row + b * LANES) * load(work, b * LANES)
            move = move * load(work, row + a * LANES)
            store(work, a * LANES, move)
            store(trials, trial + (d + 1 + a) * TILE, load(trials, trial + a * TILE) + move)


@summing_kernel
def add_errors(
    X: Array, weights: Floats, groups: Groups, path: WidePath, patches: Patches, sums: ErrorSums
) -> None:
    """Add each row's error, in every node on its path, to `sums`."""
    _, r, d = patches.slope.shape
    trials, work = _new_search(patches)
    w, terms, zero = np.empty(TILE), np.empty((FIRST_CANDIDATE + 1, TILE)), splat(0.0)
    for tile in range(len(groups.leaf)):
        y, role = in_wide_frames(X, groups, tile, path), groups.role[tile]
        _, height, n = y.shape
        gather_weights(weights, groups, tile, w)
        for level in range(len(y)):
            node, start = path.own.nodes[level], level * height * n
            _search(y[level], patches, node, trials, work)
            weight = frame_loss = loss = peak = zero
            for i in range(0, n, LANES):
                error, off_frame = load(trials, d * TILE + i), zero
                for step in range(1, STEPS + 1):
                    other = load(trials, (step * (d + 1) + d) * TILE + i)
                    error = zero - larger(zero - other, zero - error)
                if height > d + r:
                    off = load(y, start + (d + r) * n + i)
                    for j in range(d + r):
                        along = load(y, start + j * n + i)
                        off = off - along * along
                        off_frame = larger(off, zero) if j == d else off_frame
                    # Axes that span the space leave nothing but this difference's rounding.
                    error += larger(off, zero) if d + r < X.shape[1] else zero
                here = load(w, i)
                weight, frame_loss = weight + here, frame_loss + here * off_frame
                loss, peak = loss + here * error, larger(peak, error)
                if role != TRAINING:
                    store(terms, ONE * TILE + i, here)
                    last = load(y, start + d * n + i)
                    store(terms, OFF_FRAME * TILE + i, here * (off_frame + last * last))
                    store(terms, FIRST_CANDIDATE * TILE + i, here * error)
            for term, value in enumerate((weight, frame_loss, loss)):
                sums.totals[node, role, term] += total(value)
            sums.peaks[node, 0] = max(sums.peaks[node, 0], largest(peak))
            if role != TRAINING:
                add_gram(terms, n, sums.gram, node)


@summing_kernel
def encode_rows(X: Array, groups: Groups, path: WidePath, patches: Patches, out: Floats) -> None:
    """Write the coordinates (row, d) of the grouped rows, on the patch of each tile's node."""
    d = out.shape[1]
    trials, work = _new_search(patches)
    for tile in range(len(groups.leaf)):
        y, first = in_wide_frames(X, groups, tile, path), groups.start[tile]
        _search(y[-1], patches, groups.leaf[tile], trials, work)
        for i in range(groups.start[tile + 1] - first):
            best = 0
            for step in range(1, STEPS + 1):
                if trials[step, d, i] <= trials[best, d, i]:
                    best = step
            for a in range(d):
                out[groups.order[first + i], a] = trials[best, a, i]


@summing_kernel
def decode_rows(
    coordinates: Array, node: Ints, frames: Frames, further: Floats, patches: Patches, out: Array
) -> None:
    """Write the row in R^p that each row of `coordinates` (n, d) stands for, unless node < 0."""
    offset, slope, hessian, extent = patches
    _, r, d = slope.shape
    mean, basis = frames.mean, frames.basis
    held, y, row = np.empty(d), np.empty(d + r), np.empty(mean.shape[1])
    for i in range(len(node)):
        at = node[i]
        if at < 0:
            continue
        for a in range(d):
            y[a] = coordinates[i, a]
            held[a] = min(max(y[a], -extent[at, a]), extent[at, a])
        for j in range(r):
            height = offset[at, j]
            for a in range(d):
                bend = 0.0
                for b in range(d):
                    bend += hessian[at, j, a, b] * held[b]
                height += slope[at, j, a] * y[a] + bend * (y[a] - held[a] / 2)
            y[d + j] = height
        for k in range(len(row)):
            row[k] = 0.0
        for j in range(d + r):
            for k in range(len(row)):
                row[k] += y[j] * (basis[at, j, k] if j <= d else further[at, j - d - 1, k])
        for k in range(len(row)):
            out[i, k] = mean[at, k] + row[k]
