"""Rows grouped by leaf, so that sums run over tiles of rows that share every ancestor."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel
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
def gather(
    X: Array, width: int | None, groups: Groups, tile: int, origin: Floats, buffer: Floats
) -> Floats:
    """Return a tile's rows as (t, 1, ‖t‖²) with t = row − origin, in `buffer` (TILE, p + 2).

    With those two extra columns, one matrix product also shifts the origin. The last row is
    repeated to fill the last lanes; `gather_weights` gives the repeats no weight.
    """
    p, order, first = 3 if width is None else width, groups.order, groups.start[tile]
    whole, reach, n = p - p % LANES, min(p, _PREFETCH_VALUES), groups.start[tile + 1] - first
    for i in range(n + -n % LANES):
        later = np.int64(order[np.uint64(min(first + i + _PREFETCH_AHEAD, len(order) - 1))])
        for k in range(0, reach, 16):
            prefetch(X, later * p + k)
        prefetch(X, later * p + reach - 1)  # Rows do not start on cache lines.
        row, squares = np.uint32(order[np.uint64(first + min(i, n - 1))]), splat(0.0)
        for k in range(0, whole, LANES):
            t = load(X, np.int64(row) * p + k) - load(origin, k)
            store(buffer, i * (p + 2) + k, t)
            squares += t * t
        square = total(squares) if whole else 0.0
        for k in range(np.uint64(whole), np.uint64(p)):
            buffer[i, k] = offset = X[row, k] - origin[k]
            square += offset * offset
        buffer[i, np.uint64(p)], buffer[i, np.uint64(p + 1)] = 1.0, square
    return buffer[: n + -n % LANES]


@kernel
def gather_columns(X: Array, groups: Groups, tile: int, origin: Floats, columns: Floats) -> int:
    """Do the same for rows of R³, but put just t in `columns` (3, TILE). Return their number."""
    order, first = groups.order, groups.start[tile]
    n, x, y, z = groups.start[tile + 1] - first, origin[0], origin[1], origin[2]
    for i in range(n + -n % LANES):
        prefetch(
            X, 3 * np.int64(order[np.uint64(min(first + i + _PREFETCH_AHEAD, len(order) - 1))])
        )
        row = np.uint32(order[np.uint64(first + min(i, n - 1))])
        columns[0, i], columns[1, i], columns[2, i] = X[row, 0] - x, X[row, 1] - y, X[row, 2] - z
    return n + -n % LANES


@kernel
def gather_weights(weights: Floats, groups: Groups, tile: int, out: Floats) -> None:
    """Put a tile's weights in `out`: ones if `weights` is empty, and zeros for the repeats."""
    first, n = groups.start[tile], groups.start[tile + 1] - groups.start[tile]
    for i in range(n):
        out[i] = weights[groups.order[first + i]] if len(weights) else 1.0
    for i in range(n, n + -n % LANES):
        out[i] = 0.0
