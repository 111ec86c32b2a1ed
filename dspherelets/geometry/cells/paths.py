"""A tile of rows in the frames of all its ancestors, by one matrix product."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.kernels.groups import TILE, Groups, gather, gather_columns
from dspherelets.geometry.kernels.jit import inlined_summing, summing_kernel, unless_three
from dspherelets.geometry.kernels.products import STRIP, multiply_transposed
from dspherelets.geometry.kernels.simd import LANES, aligned, load, splat, store, total


class Path(NamedTuple):
    """Scratch space that holds the stacked frames from the root to one leaf."""

    nodes: Ints  # (levels,) the node whose frame is at each level
    stack: Floats  # (levels, height, p + 2), acting on the rows that `gather` returns
    rows: Floats  # (TILE, p + 2)
    strip: Floats  # (p + 2, STRIP) some of them, transposed
    columns: Floats | None  # (3, TILE) in their place, for a surface in R³
    out: Floats  # (levels × height × TILE,)
    leaf: Ints  # (2,) the leaf that the stack is centred on, and the length of its path


def new_path(frames: Frames, *, with_distance: bool) -> Path:
    """Return scratch space. `with_distance` adds ‖row − mean‖² where frames do not span R^p."""
    _, q, p = frames.basis.shape
    levels, height, node = 0, q + (with_distance and p > q), len(frames.parent) - 1
    while node >= 0:  # The last node is on the deepest level.
        levels, node = levels + 1, frames.parent[node]
    stack, out = aligned(levels, height, p + 2), aligned(levels * height * TILE)
    rows, strip = aligned(TILE, p + 2), aligned(p + 2, STRIP)
    columns = aligned(3, TILE) if width_of(frames) is None else None
    return Path(np.full(levels, -1), stack, rows, strip, columns, out, np.full(2, -1))


def width_of(frames: Frames) -> int | None:
    """Return what `in_frames` takes as `width`: p, or None for a surface in R³."""
    _, q, p = frames.basis.shape
    return unless_three(p) if q == p else p


@summing_kernel
def in_frames(
    X: Array, width: int | None, groups: Groups, tile: int, frames: Frames, path: Path
) -> Floats:
    """Return the tile's coordinates (level, height, row) in each frame down to its leaf."""
    leaf = groups.leaf[tile]
    if leaf != path.leaf[0]:
        _walk_to(leaf, width, frames, path)
    (_, height, size), levels = path.stack.shape, path.leaf[1]
    stack = path.stack[:levels].reshape(levels * height, size)
    if width is not None:
        rows = gather(X, width, groups, tile, frames.mean[leaf], path.rows)
        n = len(rows)
        multiply_transposed(stack, rows, path.strip, path.out[: len(stack) * n].reshape(-1, n))
    else:
        n = _without_product(X, groups, tile, frames.mean[leaf], stack, path.columns, path.out)
    return path.out[: len(stack) * n].reshape(levels, height, n)


@inlined_summing
def _without_product(
    X: Array,
    groups: Groups,
    tile: int,
    origin: Floats,
    stack: Floats,
    columns: Floats | None,
    out: Floats,
) -> int:
    """In R³ a matrix product has too few terms to pay."""
    if columns is None:
        return 0
    n = gather_columns(X, groups, tile, origin, columns)
    for j in range(len(stack)):
        a, b, c, offset = stack[j, 0], stack[j, 1], stack[j, 2], stack[j, 3]
        for i in range(0, n, LANES):
            x, y, z = load(columns, i), load(columns, TILE + i), load(columns, 2 * TILE + i)
            store(out, j * n + i, offset + a * x + b * y + c * z)
    return n


@summing_kernel
def _walk_to(leaf: int, width: int | None, frames: Frames, path: Path) -> None:
    q, p = (3, 3) if width is None else frames.basis.shape[1:]
    mean, basis, stack = frames.mean, frames.basis, path.stack
    levels, node = 0, leaf
    while node >= 0:
        levels, node = levels + 1, frames.parent[node]
    path.leaf[0], path.leaf[1], node = leaf, levels, leaf
    for level in range(levels - 1, -1, -1):
        # Neighbouring leaves share most ancestors, whose frames are then in place already.
        if path.nodes[level] != node:
            path.nodes[level] = node
            for j in range(q):
                for k in range(p):
                    stack[level, j, k] = basis[node, j, k]
        for j in range(q):
            offset = 0.0
            for k in range(p):
                offset += stack[level, j, k] * (mean[leaf, k] - mean[node, k])
            stack[level, j, p] = offset
        if stack.shape[1] > q:
            square = 0.0
            for k in range(p):
                gap = mean[leaf, k] - mean[node, k]
                stack[level, q, k] = 2 * gap
                square += gap * gap
            stack[level, q, p], stack[level, q, p + 1] = square, 1.0
        node = frames.parent[node]


@summing_kernel
def add_gram(terms: Floats, n: int, gram: Floats, node: int) -> None:
    """Add the products of terms[:, :n] with each other to the lower triangle of gram[node].

    `terms` has rows of length TILE, and n is a multiple of LANES.
    """
    for a in range(len(terms)):
        # Two sums at a time share a load, and neither waits for the other.
        for b in range(0, a + 1, 2):
            c, first, second = min(b + 1, a), splat(0.0), splat(0.0)
            for i in range(0, n, LANES):
                term = load(terms, a * TILE + i)
                first += term * load(terms, b * TILE + i)
                second += term * load(terms, c * TILE + i)
            gram[node, a, b] += total(first)
            gram[node, a, c] += total(second) if c > b else 0.0


def symmetric(lower: Floats) -> Floats:
    """Complete matrices (nodes, n, n) that `add_gram` has filled.

    In memory the nodes come last, since NumPy is quick only along a long axis.
    """
    row, column = np.indices(lower.shape[1:])
    return lower.T[np.minimum(row, column), np.maximum(row, column)].T
