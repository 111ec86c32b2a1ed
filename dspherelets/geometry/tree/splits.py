"""Rules that cut a cell's sample rows in two by a hyperplane."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.hashing import mix, unit
from dspherelets.geometry.kernels.jit import (
    inlined,
    kernel,
    summing_kernel,
    unless_three,
)
from dspherelets.geometry.kernels.products import dot, multiply
from dspherelets.geometry.kernels.simd import (
    LANES,
    MOST_LANES,
    borrowed,
    exceeds,
    load,
    splat,
    store,
    total,
)
from dspherelets.geometry.kernels.subspace import coordinates, leading_subspace, mean_of
from dspherelets.geometry.tree.routing import ordered_dot

HYPERPLANE_SPLITS = ("two-means", "pca", "cube")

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
_LANE = np.arange(float(LANES))


class _Room(NamedTuple):
    """Scratch space. Allocating it for each cell would take as long as splitting a small one."""

    scores: Floats  # (rows,)
    places: Ints  # (rows,)
    powers: Floats  # (2, width, width)
    vectors: Floats  # (3, width)
    mean: Floats  # (p,)


def split_cells(
    split: str, sample: Array, order: Ints, cells: Ints, smallest: int, cube: Floats | None
) -> tuple[Floats, Floats, Ints]:
    """Split each cell order[start:stop], moving the first child's rows to its front.

    Returns each cell's normal, threshold and first child's size. The threshold is infinite where
    no cut leaves `smallest` rows on both sides. `cube` (2, p) has the corners of the root cube,
    and is None for the other rules.
    """
    p, two_means = sample.shape[1], split == "two-means"
    wide = split != "cube" and p > (_WIDEST_TWO_MEANS if two_means else _WIDEST_PCA)
    enough = max(min(_ENOUGH_ROWS, _ENOUGH_VALUES // p), _FEWEST_ROWS)
    # What a rule does not use is None, and so is never compiled.
    most_rows = None if split == "cube" else enough if wide or two_means else len(order)
    steps = (1 if two_means else 12) if wide else None
    lopsided = _LOPSIDED if two_means else None
    cuts = np.zeros((len(cells), p)), np.full(len(cells), np.inf), np.zeros(len(cells), np.int64)
    largest = np.ptp(cells, axis=1).max() + MOST_LANES
    flat = None if wide else np.empty(p * min(largest, (most_rows or 0) + MOST_LANES))
    width = _SUBSPACE_RANK if wide else p
    work = np.empty((2, width, width)), np.empty((3, width)), np.empty(p)
    room = _Room(np.empty(largest), np.empty(largest, np.int64), *work)
    rule = smallest, cube, most_rows, flat, steps, lopsided
    _split_cells(sample, unless_three(p), order, cells, *rule, room, *cuts)
    cuts[0][np.isinf(cuts[1])] = 0.0
    return cuts


@kernel
def _split_cells(
    sample: Array,
    width: int | None,
    order: Ints,
    cells: Ints,
    smallest: int,
    cube: Floats | None,
    most_rows: int | None,
    flat: Floats | None,
    subspace_steps: int | None,
    lopsided: float | None,
    room: _Room,
    normal: Floats,
    threshold: Floats,
    first_size: Ints,
) -> None:
    sample, order, normal, room = borrowed((sample, order, normal, room))
    p, scores, places, mean = sample.shape[1], room.scores, room.places, room.mean
    for cell in range(len(cells)):
        rows, cut = order[cells[cell, 0] : cells[cell, 1]], 0.0
        if len(rows) < 2 * smallest:
            continue
        if cube is not None:
            cut = _halve_cube(sample, rows, smallest, cube, normal[cell])
        if most_rows is not None:
            stride = -(-len(rows) // most_rows)
            n = -(-len(rows) // stride)
            for i in range(n):
                places[i] = rows[i * stride]
            # Rows of zeros fill the last lanes, and add nothing to any sum.
            if flat is not None:
                padded = n + -n % MOST_LANES
                columns = borrowed(flat)[: p * padded].reshape(p, padded)
                _centred_columns(sample, width, places, n, columns, mean)
            if subspace_steps is not None:
                mean_of(sample, places[:n], mean)
                basis = leading_subspace(sample, places[:n], mean, _SUBSPACE_RANK, subspace_steps)
                columns = coordinates(sample, places[:n], mean, basis)
            direction = _first_axis(columns, width, room.powers[0], room.powers[1])
            if lopsided is not None:  # NaN asks for the median.
                fewest = max(smallest // stride, lopsided * n)
                cut = _lloyd(columns, width, n, direction, fewest, scores, room.vectors)
            if subspace_steps is not None:
                direction = _combination(direction, basis)
            for k in range(p):
                normal[cell, k] = direction[k]
                cut += direction[k] * mean[k]
        score = scores[: len(rows)]
        extent = _score(sample, width, rows, normal, cell, score)
        threshold[cell] = _settle(score, cut, _TIE * extent, smallest, lopsided is not None)
        if threshold[cell] < np.inf:
            first_size[cell] = _partition(rows, score, threshold[cell], places)


@inlined
def _centred_columns(
    sample: Array, width: int | None, rows: Ints, n: int, columns: Floats, mean: Floats
) -> None:
    """Put the mean of the first n rows in `mean`, and them less that mean in `columns`."""
    p, padded, first = 3 if width is None else width, columns.shape[1], np.uint64(rows[0])
    for i in range(n):
        for k in range(p):
            columns[k, i] = np.float64(sample[np.uint64(rows[i]), k]) - sample[first, k]
    for k in range(p):
        for i in range(n, padded):
            columns[k, i] = 0.0
        sums = splat(0.0)
        for i in range(k * padded, (k + 1) * padded, LANES):
            sums += load(columns, i)
        shift = total(sums) / n
        for i in range(0, padded, LANES):
            counts = exceeds(splat(n - i), load(_LANE, 0))
            store(columns, k * padded + i, load(columns, k * padded + i) - shift * counts)
        mean[k] = shift + sample[first, k]


@inlined
def _products(columns: Floats, count: int, vector: Floats, start: int, out: Floats) -> None:
    """Put the products of the first `count` columns with vector.flat[start:] in `out`."""
    n = columns.shape[1]
    # Three sums at a time share a load, and none waits for another.
    for a in range(0, count, 3):
        b, c = min(a + 1, count - 1), min(a + 2, count - 1)
        first = second = third = splat(0.0)
        for i in range(0, n, LANES):
            factor = load(vector, start + i)
            first += factor * load(columns, a * n + i)
            second += factor * load(columns, b * n + i)
            third += factor * load(columns, c * n + i)
        out[a], out[b], out[c] = total(first), total(second), total(third)


@inlined
def _score(
    sample: Array, width: int | None, rows: Ints, normal: Floats, cell: int, score: Floats
) -> float:
    """Measure the rows along a cell's normal, exactly as routing does, and return their extent."""
    low, high = np.inf, -np.inf
    for i in range(len(rows)):
        score[i] = value = ordered_dot(sample, np.uint64(rows[i]), normal, np.uint64(cell), width)
        low, high = value if value < low else low, value if value > high else high
    return high - low


@summing_kernel
def _combination(weights: Floats, rows: Floats) -> Floats:
    out = np.empty(rows.shape[1])
    for i in range(len(out)):
        out[i] = 0.0
    for k in range(len(weights)):
        weight = weights[k]
        for i in range(len(out)):
            out[i] += weight * rows[k, i]
    return out


@summing_kernel
def _first_axis(columns: Floats, width: int | None, power: Floats, squared: Floats) -> Floats:
    # Squaring the scatter until it has rank 1 is several times faster than all its eigenvectors.
    p, n, longest = 3 if width is None else len(columns), columns.shape[1], 0
    for j in range(p):
        _products(columns, j + 1, columns, j * n, power[j])
        for k in range(j):
            power[k, j] = power[j, k]
    for _ in range(_SQUARINGS):
        trace = 0.0
        for k in range(p):
            trace += power[k, k]
            longest = k if power[k, k] > power[longest, longest] else longest
        if trace == 0:
            return power[0]  # All zeros.
        size, scale = 0.0, 1 / trace
        for j in range(p):
            for k in range(p):
                power[j, k] *= scale
                size += power[j, k] * power[j, k]
        power, squared = multiply(power, power, squared), power
        if size > 1 - 1e-9:
            break
    axis = power[longest]
    # A sign taken from the rows keeps node numbers the same when the data is rotated.
    trend = splat(0.0)
    for k in range(p):
        for i in range(0, n, LANES):
            trend += (load(_LANE, 0) + np.float64(i)) * axis[k] * load(columns, k * n + i)
    length = np.sqrt(dot(axis, axis))
    for k in range(p):
        axis[k] /= length if total(trend) >= 0 else -length
    return axis


@summing_kernel
def _is_round(columns: Floats, axis: Floats) -> bool:
    """Say whether the first principal axis stands out too little to start Lloyd's steps from."""
    if len(columns) * _ROUND <= 1:
        return False
    spread = 0.0
    for k in range(len(columns)):
        spread += dot(columns[k], columns[k])
    along = _combination(axis, columns)
    return dot(along, along) < _ROUND * spread


@inlined
def _second_side(
    columns: Floats, width: int | None, direction: Floats, cut: float, side: Floats, sums: Floats
) -> float:
    """Return how many rows lie past the cut, and put their sum in `sums`."""
    p, n, size = 3 if width is None else len(columns), columns.shape[1], splat(0.0)
    for i in range(0, n, LANES):
        along = splat(0.0)
        for k in range(p):
            along += direction[k] * load(columns, k * n + i)
        past = exceeds(along, splat(cut))
        store(side, i, past)
        size += past
    _products(columns, p, side, 0, sums)
    return total(size)


@kernel
def _lloyd(
    columns: Floats,
    width: int | None,
    n: int,
    axis: Floats,
    smallest: float,
    side: Floats,
    work: Floats,
) -> float:
    """Turn `axis` to the normal between two means and return their cut, or NaN if lopsided.

    The first n of the rows in `columns` count, and the others are zeros.
    """
    p, zeros = 3 if width is None else len(columns), columns.shape[1] - n
    direction, sums, velocity = work[0], work[1], work[2]
    for k in range(p):
        direction[k], velocity[k] = axis[k], 0.0
    cut, size = 0.0, 0.0
    # In a round cell plain steps stall on the sample's small bumps, so the first ones coast.
    for step in range(-_COASTING_STEPS if _is_round(columns, axis) else 0, _LLOYD_STEPS):
        size = _second_side(columns, width, direction, cut, side, sums) - zeros * (cut < 0)
        if size == 0 or size == n:
            break
        # The rows are centred, so both means lie along the sum of the second side.
        length = np.sqrt(dot(sums, sums))
        cut, moved = length * (1 / size - 1 / (n - size)) / 2, False
        for k in range(p):
            ahead = sums[k] / length + (_MOMENTUM * velocity[k] if step < 0 else 0.0)
            moved |= ahead != direction[k]
            direction[k], velocity[k] = ahead, ahead - direction[k]
        if step < 0:
            length = np.sqrt(dot(direction, direction))
            for k in range(p):
                direction[k] /= length
        elif not moved:
            break
    if min(size, n - size) < smallest:
        return np.nan
    for k in range(p):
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
def _settle(score: Floats, cut: float, tie: float, smallest: int, midway: bool) -> float:
    """Return a threshold for `cut` that no sample row lies on, or infinity if there is none."""
    if not np.isnan(cut):
        below, above, size = _gap(score, cut + tie)
        if min(size, len(score) - size) >= smallest:
            return (below + above) / 2 if midway or cut - below <= tie else cut
    if midway:
        median = _lower_median(score)
        for side in (tie, -tie):
            below, above, size = _gap(score, median + side)
            if min(size, len(score) - size) >= smallest:
                return (below + above) / 2
    return np.inf


@kernel
def _lower_median(score: Floats) -> float:
    """Return the middle score by Hoare's selection, which compiles far faster than a sort."""
    values = np.empty(len(score))
    for i in range(len(score)):
        values[i] = score[i]
    low, middle, high = 0, (len(values) - 1) // 2, len(values) - 1
    while low < high:
        # A pivot at a random place, since rows in an order of their own defeat a fixed one.
        pivot = values[low + int(unit(mix(np.uint64(low), high)) * (high - low))]
        i, j = low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = (i if j < middle else low), (j if middle < i else high)
    return values[middle]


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
def _partition(rows: Ints, score: Floats, threshold: float, later: Ints) -> int:
    size = 0
    for i in range(len(rows)):
        rows[np.uint64(size)] = later[np.uint64(i - size)] = rows[i]
        size += score[i] <= threshold
    for i in range(len(rows) - size):
        rows[np.uint64(size + i)] = later[i]
    return size
