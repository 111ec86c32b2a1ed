"""Rows grouped by leaf, so that sums run over tiles of rows that share every ancestor."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import inlined, kernel
from dspherelets.geometry.kernels.simd import LANES, load, prefetch, splat, store, total

TILE = 256
TRAINING, LEFT_OUT = 0, -1
_PREFETCH_AHEAD, _PREFETCH_VALUES = 24, 64


class Groups(NamedTuple):
    """Tiles of at most TILE rows with one leaf and one role: TRAINING, or a held-out batch."""

    order: Array  # (rows,) int32 row numbers, tile after tile
    start: Ints  # (tiles + 1,) offsets into `order`
    leaf: Ints  # (tiles,)
    role: Ints  # (tiles,)


def group_rows(leaf: Ints, role: Array) -> Groups:
    """Group rows by leaf and role, without those that are LEFT_OUT."""
    roles = int(role.max(initial=0)) + 1
    order = np.empty(len(leaf), np.int32)
    size = np.zeros((int(leaf.max(initial=0)) + 1) * roles, np.int64)
    kept = _counting_sort(leaf, role, roles, size, order)

    tiles = -(-size // TILE)
    key = np.repeat(np.arange(len(size)), tiles)
    within = np.arange(len(key)) - (np.cumsum(tiles) - tiles)[key]
    start = np.append((np.cumsum(size) - size)[key] + within * TILE, kept)
    return Groups(order[:kept], start, key // roles, key % roles)


@kernel
def _counting_sort(leaf: Ints, role: Array, roles: int, size: Ints, order: Array) -> int:
    for i in range(len(leaf)):
        if role[i] != LEFT_OUT:
            size[leaf[i] * roles + role[i]] += 1
    slot = np.empty(len(size), np.int64)
    kept = 0
    for key in range(len(size)):
        slot[key] = kept
        kept += size[key]
    for i in range(len(leaf)):
        if role[i] != LEFT_OUT:
            key = leaf[i] * roles + role[i]
            order[slot[key]] = i
            slot[key] += 1
    return kept


@kernel
def gather(X: Array, groups: Groups, tile: int, origin: Floats, buffer: Floats) -> Floats:
    """Return a tile's rows as (t, 1, ‖t‖²) with t = row − origin, in `buffer` (TILE, p + 2).

    With those two extra columns, one matrix product also shifts the origin. The last row is
    repeated to fill the last lanes; `gather_weights` gives the repeats no weight.
    """
    first, stop = groups.start[tile], groups.start[tile + 1]
    if X.shape[1] == 3:  # As in routing, point clouds get an unrolled copy of the loop.
        _gather_rows(X, 3, groups.order, first, stop, origin, buffer)
    else:
        _gather_rows(X, X.shape[1], groups.order, first, stop, origin, buffer)
    n = stop - first
    for i in range(n, n + -n % LANES):
        for k in range(buffer.shape[1]):
            buffer[i, k] = buffer[n - 1, k]
    return buffer[: n + -n % LANES]


@inlined
def _gather_rows(
    X: Array, p: int, order: Array, first: int, stop: int, origin: Floats, buffer: Floats
) -> None:
    whole, reach = p - p % LANES, min(p, _PREFETCH_VALUES)
    for i in range(np.uint64(stop - first)):
        place = np.uint64(first) + i
        later = order[min(place + np.uint64(_PREFETCH_AHEAD), np.uint64(len(order) - 1))]
        for k in range(0, reach, 8):
            prefetch(X, np.int64(later) * p + k)
        prefetch(X, np.int64(later) * p + reach - 1)  # Rows do not start on cache lines.
        row, squares = np.uint32(order[place]), splat(0.0)
        for k in range(0, whole, LANES):
            t = load(X, np.int64(row) * p + k) - load(origin, k)
            store(buffer, np.int64(i) * (p + 2) + k, t)
            squares += t * t
        square = total(squares)
        for k in range(np.uint64(whole), np.uint64(p)):
            buffer[i, k] = X[row, k] - origin[k]
            square += (X[row, k] - origin[k]) ** 2
        buffer[i, np.uint64(p)], buffer[i, np.uint64(p + 1)] = 1.0, square


@kernel
def gather_weights(weights: Floats, groups: Groups, tile: int, out: Floats) -> None:
    """Put a tile's weights in `out`: ones if `weights` is empty, and zeros for the repeats."""
    first, n = groups.start[tile], groups.start[tile + 1] - groups.start[tile]
    for i in range(n):
        out[i] = weights[groups.order[first + i]] if len(weights) else 1.0
    for i in range(n, n + -n % LANES):
        out[i] = 0.0
