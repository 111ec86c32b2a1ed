"""Project rows onto their pieces, and describe a projected row by d numbers.

The d coordinates are the direction and the arc length from the piece's stored point. Their axes
are the first d columns of the reflection that takes the frame's last axis to ±normal.
"""

from typing import Any

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.paths import Path, in_frames
from dspherelets.geometry.kernels.groups import TILE, Groups
from dspherelets.geometry.kernels.jit import inlined, summing_kernel
from dspherelets.geometry.kernels.simd import LANES, load, root, splat, store
from dspherelets.geometry.pieces.spheres import Pieces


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
    X: Array, groups: Groups, frames: Frames, pieces: Pieces, path: Path, top: int, out: Array
) -> None:
    """Write the coordinates (level, row, d) of the grouped rows from level `top` on, or NaN."""
    d = out.shape[2]
    work = np.empty((3, TILE))
    for tile in range(len(groups.leaf)):
        y, first = in_frames(X, groups, tile, frames, path), groups.start[tile]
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
    """Return atan2(sine, cosine) / sine to float32 accuracy, far faster than the library does."""
    for _ in range(3):
        cosine = cosine + root(sine * sine + cosine * cosine)  # This halves the angle.
    inverse, series = 1.0 / cosine, splat(0.0)
    tangent = sine * inverse
    for power in range(19, 0, -2):
        series = 1 / power - tangent * tangent * series
    return 8.0 * inverse * series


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
