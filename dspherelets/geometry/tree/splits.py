"""Rules that cut a cell's sample rows in two by a hyperplane."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel, summing_kernel
from dspherelets.geometry.kernels.subspace import centred, leading_subspace
from dspherelets.geometry.tree.routing import ordered_dot

HYPERPLANE_SPLITS = ("two-means", "pca", "cube")
_TWO_MEANS, _PCA, _CUBE = range(3)

_LLOYD_STEPS, _SQUARINGS = 30, 40
_COASTING_STEPS, _MOMENTUM = 30, 0.8
_ROUND = 1 / 3  # a cell is round if its first axis has less than this share of the variance
_LOPSIDED = 0.1  # two-means gives way to the median when a child has less than this share
_TIE = 1e-9  # scores closer than this share of their range count as equal

# Wider cells are split inside their leading subspace of this rank.
_SUBSPACE_RANK = 16
_WIDEST_TWO_MEANS, _WIDEST_PCA = 32, 256
# More rows than these barely move a cut. Only the published rule on narrow data takes them all.
_ENOUGH_ROWS, _ENOUGH_VALUES, _FEWEST_ROWS = 2**16, 2**23, 2**12


@kernel
def split_cells(
    rule: int, sample: Array, order: Ints, cells: Ints, smallest: int, cube: Floats
) -> tuple[Floats, Floats, Ints]:
    """Split each cell order[start:stop], moving the first child's rows to its front.

    Returns each cell's normal, threshold and first child's size. The threshold is infinite where
    no cut leaves `smallest` rows on both sides. `cube` (2, p) has the corners of the root cube.
    """
    normal = np.zeros((len(cells), sample.shape[1]))
    threshold = np.full(len(cells), np.inf)
    first_size = np.zeros(len(cells), np.int64)
    for cell in range(len(cells)):
        rows = order[cells[cell, 0] : cells[cell, 1]]
        if len(rows) < 2 * smallest:
            continue
        if rule == _CUBE:
            cut = _halve_cube(sample, rows, smallest, cube, normal[cell])
        else:
            cut = _cut_across_spread(rule, sample, rows, smallest, normal[cell])
        score = np.empty(len(rows))
        for i in range(len(rows)):
            score[i] = ordered_dot(sample, rows[i], normal, cell, sample.shape[1])
        threshold[cell] = _settle(score, cut, smallest, rule == _TWO_MEANS)
        if threshold[cell] == np.inf:
            normal[cell] = 0.0
        else:
            first_size[cell] = _partition(rows, score, threshold[cell])
    return normal, threshold, first_size


@kernel
def _cut_across_spread(
    rule: int, sample: Array, rows: Ints, smallest: int, normal: Floats
) -> float:
    """Fill `normal` and return the cut along it, or NaN to ask for the median."""
    p = sample.shape[1]
    wide = p > (_WIDEST_PCA if rule == _PCA else _WIDEST_TWO_MEANS)
    enough = max(min(_ENOUGH_ROWS, _ENOUGH_VALUES // p), _FEWEST_ROWS)
    stride = -(-len(rows) // enough) if wide or rule == _TWO_MEANS else 1
    rows, smallest = rows[::stride].copy(), smallest // stride
    mean, offsets = centred(sample, rows)
    basis = offsets
    if wide:
        basis = leading_subspace(offsets, _SUBSPACE_RANK, 12 if rule == _PCA else 1)
    columns = basis @ offsets.T if wide else np.ascontiguousarray(offsets.T)

    direction, cut = _first_axis(columns), 0.0
    if rule == _TWO_MEANS:
        cut = _lloyd(columns, direction, max(smallest, _LOPSIDED * len(rows)))
    if wide:
        direction = direction @ basis
    for k in range(len(mean)):
        normal[k] = direction[k]
        cut += direction[k] * mean[k]
    return cut


@summing_kernel
def _first_axis(columns: Floats) -> Floats:
    # Squaring the scatter until it has rank 1 is several times faster than all its eigenvectors.
    power, width = columns @ columns.T, len(columns)
    squared, longest = np.empty((width, width)), 0
    for _ in range(_SQUARINGS):
        trace = 0.0
        for k in range(width):
            trace += power[k, k]
            longest = k if power[k, k] > power[longest, longest] else longest
        if trace == 0:
            return np.zeros(width)
        size = 0.0
        for j in range(width):
            for k in range(width):
                power[j, k] /= trace
                size += power[j, k] ** 2
        power, squared = np.dot(power, power, squared), power
        if size > 1 - 1e-9:
            break
    axis = power[longest] / np.sqrt(power[longest] @ power[longest])
    # A sign taken from the rows keeps node numbers the same when the data is rotated.
    trend = 0.0
    for k in range(len(axis)):
        for i in range(columns.shape[1]):
            trend += i * axis[k] * columns[k, i]
    return axis if trend >= 0 else -axis


@summing_kernel
def _is_round(columns: Floats, axis: Floats) -> bool:
    """Say whether the first principal axis stands out too little to start Lloyd's steps from."""
    if len(columns) * _ROUND <= 1:
        return False
    score, offsets = axis @ columns, columns.ravel()
    return bool(score @ score < _ROUND * (offsets @ offsets))


@summing_kernel
def _second_side(
    columns: Floats, direction: Floats, cut: float, side: Floats, total: Floats
) -> float:
    """Return how many rows lie past the cut, and put their sum in `total`."""
    side[:] = -cut
    for k in range(len(direction)):
        along = direction[k]
        for i in range(len(side)):
            side[i] += along * columns[k, i]
    size = 0.0
    for i in range(len(side)):
        side[i] = 1.0 if side[i] > 0 else 0.0
        size += side[i]
    for k in range(len(direction)):
        part = 0.0
        for i in range(len(side)):
            part += side[i] * columns[k, i]
        total[k] = part
    return size


@kernel
def _lloyd(columns: Floats, axis: Floats, smallest: float) -> float:
    """Turn `axis` to the normal between two means and return their cut, or NaN if lopsided."""
    width, n = columns.shape
    direction, cut, size = axis.copy(), 0.0, 0.0
    side, total, velocity = np.empty(n), np.empty(width), np.zeros(width)
    # In a round cell plain steps stall on the sample's small bumps, so the first ones coast.
    for step in range(-_COASTING_STEPS if _is_round(columns, axis) else 0, _LLOYD_STEPS):
        size = _second_side(columns, direction, cut, side, total)
        if size == 0 or size == n:
            break
        # The rows are centred, so both means lie along the sum of the second side.
        length = np.sqrt(total @ total)
        cut, moved = length * (1 / size - 1 / (n - size)) / 2, False
        for k in range(width):
            ahead = total[k] / length + (_MOMENTUM * velocity[k] if step < 0 else 0.0)
            moved |= ahead != direction[k]
            direction[k], velocity[k] = ahead, ahead - direction[k]
        if step < 0:
            direction /= np.sqrt(direction @ direction)
        elif not moved:
            break
    if min(size, n - size) < smallest:
        return np.nan
    for k in range(width):
        axis[k] = direction[k]
    return cut


@kernel
def _halve_cube(sample: Array, rows: Ints, smallest: int, cube: Floats, normal: Floats) -> float:
    """Halve the axes in turn, following the fuller half, until both halves have enough rows."""
    box = cube.copy()
    for step in range(52 * len(normal)):
        axis = step % len(normal)
        middle = (box[0, axis] + box[1, axis]) / 2
        above = 0
        for row in rows:
            above += sample[row, axis] > middle
        if min(above, len(rows) - above) >= smallest:
            normal[axis] = 1.0
            return middle
        box[0 if 2 * above > len(rows) else 1, axis] = middle
    return np.inf


@kernel
def _settle(score: Floats, cut: float, smallest: int, midway: bool) -> float:
    """Return a threshold for `cut` that no sample row lies on, or infinity if there is none."""
    tie = _TIE * (score.max() - score.min())
    if not np.isnan(cut):
        below, above, size = _gap(score, cut + tie)
        if min(size, len(score) - size) >= smallest:
            return (below + above) / 2 if midway or cut - below <= tie else cut
    if midway:
        median = np.sort(score)[(len(score) - 1) // 2]
        for side in (tie, -tie):
            below, above, size = _gap(score, median + side)
            if min(size, len(score) - size) >= smallest:
                return (below + above) / 2
    return np.inf


@kernel
def _gap(score: Floats, cut: float) -> tuple[float, float, int]:
    """Return the nearest scores at or below the cut and above it, and the count of the former."""
    below, above, size = -np.inf, np.inf, 0
    for value in score:
        first = value <= cut
        below = max(below, value if first else -np.inf)
        above = min(above, np.inf if first else value)
        size += first
    return below, above, size


@kernel
def _partition(rows: Ints, score: Floats, threshold: float) -> int:
    later = np.empty(len(rows), np.int64)
    size = 0
    for i in range(len(rows)):
        rows[size] = later[i - size] = rows[i]
        size += score[i] <= threshold
    for i in range(len(rows) - size):
        rows[size + i] = later[i]
    return size
