"""How far along the input's order rows resemble each other.

Take a row's distance to its nearest neighbour among the rows more than g steps away. For
independent rows it does not depend on g. For a series it rises, and levels off where the series
has forgotten the row. For sorted rows and scans it is flat or rises without end: their order
only says where they lie.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.rows.repeats import row_hashes

#: Fewer rows than these show nothing.
FEWEST_ROWS = 64
_QUERIES, _AT_ONCE_VALUES = 192, 2**19
_SCAN_FEATURES = 3
# The rise in distance that shows dependence, and the one that does along a time, which is no scan.
_RISE, _SLIGHT_RISE = math.log(2), math.log(1.1)
_SPREADS = 1.5  # of the rows' own log distances, which is also rise enough
# Over a fourfold gap: more than leaving out half of the rows can give, and more than a path can.
_DRIFT, _LEAP = math.log(1.6), math.log(8)
# Over a fourfold gap a random walk's distance doubles, or grows less where it crosses its path.
_WALK, _WALK_GAPS = (math.log(1.25), math.log(2.2)), 5
# The distance has levelled off when it grows at this share of its steepest rate.
_LEVEL = 1 / 5


class Stretch(NamedTuple):
    """Some rows (m, p), which may have gaps, and the step at which each one stands."""

    steps: Ints
    X: Array


def reach(sample: Stretch, stretches: Sequence[Stretch], *, in_time: bool) -> float:
    """Return the gap beyond which rows are independent, or 0 if they all are.

    The `sample` is drawn from the whole input, and the `stretches` have every row of some parts.
    A rise without end along a time, or a random walk's, is a drift, and has an infinite reach.
    """
    if not (by_row := _log_distances([sample])).size:
        return 0.0
    overall, nearby = by_row.mean(axis=0), _log_distances(stretches)
    is_endless = len(overall) > 2 and overall[-1] - overall[-3] >= (_DRIFT if in_time else _RISE)
    curves = [overall, nearby.mean(axis=0)] if nearby.size else [overall]
    # A scan in the order of an octree looks like a walk.
    may_walk = sample.X.shape[1] > _SCAN_FEATURES and _wanders(curves[-1], overall)
    if (in_time and is_endless) or may_walk:
        return math.inf
    # In many dimensions all distances are alike, so that a slight rise already sets rows apart.
    rise = np.clip(_SPREADS * np.median(by_row.std(axis=0)), _SLIGHT_RISE, _RISE)
    # Along a scan's line the distance also rises, up to that of the next line, but never leaps.
    least = _SLIGHT_RISE if in_time else rise, _LEAP if is_endless else 0.0
    return float(max(_levelling_off(distance, *least) for distance in curves))


def _wanders(nearby: Floats, overall: Floats) -> bool:
    """Say whether the distance rises from the first step to the last, as a random walk's does.

    Sorted rows start level, and a smooth curve rises twice as steeply.
    """
    growth = nearby[2:] - nearby[:-2]
    if len(growth) < _WALK_GAPS or len(overall) < 3 or overall[-1] - overall[-3] < _DRIFT:
        return False
    return bool(growth.min() >= _WALK[0] and np.median(growth) <= _WALK[1])


def _log_distances(stretches: Sequence[Stretch]) -> Floats:
    """Return some rows' log distances to the nearest of their stretch, for g = 0, 1, 2, 4, …"""
    usable = [one for one in map(_distinct, stretches) if len(one.steps) >= FEWEST_ROWS]
    if not usable:
        return np.empty((0, 0))
    longest_gap = min(int(one.steps[-1] - one.steps[0]) for one in usable) // 4
    gaps = 2 ** np.arange(longest_gap.bit_length() + 1) // 2
    squares = np.concatenate([_nearest(one, gaps, _QUERIES // len(usable)) for one in usable])
    return np.log(squares[np.isfinite(squares).all(axis=1)]) / 2


def _levelling_off(distance: Floats, rise: float, steepness: float) -> int:
    """Return the last gap at which the distance levels off, after a rise this high and steep."""
    growth, found = distance[2:] - distance[:-2], 0
    for j in range(1, len(growth)):
        steepest = growth[max(found - 1, 0) : j].max()
        has_risen = distance[j] - distance[found] >= rise and steepest >= steepness
        if has_risen and growth[j] < _LEVEL * steepest:
            found = j
    return 2**found // 2


def _distinct(stretch: Stretch) -> Stretch:
    """Return the rows in order and centred, without copies, and with the mean in their gaps."""
    hashes, first = row_hashes(stretch.X), np.arange(len(stretch.X))
    if not np.diff(np.sort(hashes)).all():  # Finding the copies takes far longer than this.
        first = np.sort(np.unique(hashes, return_index=True)[1])
    order = first[np.argsort(stretch.steps[first], kind="stable")]
    X = stretch.X.take(order, axis=0)
    gaps = ~np.isfinite(X)
    X = X.astype(float)
    X[gaps] = 0.0
    X -= np.einsum("ij->j", X) / np.maximum(len(X) - (gaps.sum(axis=0) if gaps.any() else 0), 1)
    X[gaps] = 0.0
    return Stretch(stretch.steps[order], X)


def _nearest(stretch: Stretch, gaps: Ints, count: int) -> Floats:
    """Return squared distances (rows, gaps) for `count` of the rows."""
    steps, X = stretch
    queries = np.random.default_rng(0).permutation(len(X))[:count]
    norms = np.einsum("ij,ij->i", X, X)
    nearest = np.empty((len(queries), len(gaps)))
    at_once = max(_AT_ONCE_VALUES // len(X), 1)
    for start in range(0, len(queries), at_once):
        some = queries[start : start + at_once]
        for k, (row, squares) in enumerate(zip(some, -2 * X[some] @ X.T, strict=True), start):
            squares += norms
            before = np.searchsorted(steps, steps[row] - gaps, "left")
            after = len(X) - np.searchsorted(steps, steps[row] + gaps, "right")
            nearest[k] = np.minimum(_least(squares, before), _least(squares[::-1], after))
    # Below this, a difference of squares is rounding.
    floor = 1e-14 * norms[queries, None] + np.finfo(float).tiny
    return np.maximum(nearest + norms[queries, None], floor)


def _least(values: Floats, counts: Ints) -> Floats:
    """Return the least of the first `counts` values, which fall and are fewer than all."""
    edges = np.append(0, counts[::-1])
    parts = np.minimum.reduceat(values[: edges[-1] + 1], edges)[:-1]
    parts[np.diff(edges) == 0] = np.inf
    return np.minimum.accumulate(parts)[::-1]
