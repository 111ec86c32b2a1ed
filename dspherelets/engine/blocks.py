"""Blocks: boxes in the grid of samples, and the rows in them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Box, Floats, Ints

Shape = tuple[int, ...]


def ceil_div(top: int, bottom: int) -> int:
    """Return top / bottom, rounded up."""
    return -(-top // bottom)


@dataclass(frozen=True)
class Grid:
    """The samples, cut into blocks of one shape that are numbered in C order."""

    shape: Shape
    block_shape: Shape

    @property
    def counts(self) -> Shape:
        """The number of blocks along each dimension."""
        return tuple(
            ceil_div(n, size) for n, size in zip(self.shape, self.block_shape, strict=True)
        )

    @property
    def block_rows(self) -> int:
        """The number of rows in a full block."""
        return math.prod(self.block_shape)

    def __len__(self) -> int:
        return math.prod(self.counts)

    def box(self, block: int) -> Box:
        """Return the samples that a block covers."""
        index = np.unravel_index(block, self.counts)
        spans = zip(map(int, index), self.block_shape, self.shape, strict=True)
        return tuple(slice(i * size, min((i + 1) * size, n)) for i, size, n in spans)

    def block_of(self, positions: Ints) -> Ints:
        """Return the block of the rows at these places in C order."""
        index = zip(np.unravel_index(positions, self.shape), self.block_shape, strict=True)
        return np.asarray(np.ravel_multi_index([at // size for at, size in index], self.counts))

    def rows_before(self, block: int) -> int:
        """Return the number of rows in all earlier blocks."""
        if block >= len(self):
            return math.prod(self.shape)
        rows, outer = 0, 1
        for axis, part in enumerate(self.box(block)):
            rows += outer * part.start * math.prod(self.shape[axis + 1 :])
            outer *= part.stop - part.start
        return rows


@dataclass(frozen=True)
class Rows:
    """One block of the input, as a pass sees it."""

    values: Array  # (m, input features), with NaN for missing values; not to be written to
    weights: Floats | None  # (m,)
    box: Box
    sample_shape: Shape
    index: Any = None  # what the scan's indexer made of these rows
    places: Ints | None = None  # in place of the box, for rows from all over the input
    #: Memory (m, size) in which outputs may be made, by name. That can spare them a copy.
    room: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def positions(self) -> Ints:
        """Each row's place among all rows of the input, in C order."""
        if self.places is not None:
            return self.places
        positions = np.arange(self.box[0].start, self.box[0].stop)
        for part, size in zip(self.box[1:], self.sample_shape[1:], strict=True):
            positions = np.add.outer(positions * size, np.arange(part.start, part.stop)).ravel()
        return positions

    def take(self, at: Ints | slice) -> "Rows":
        """Return some of the rows."""
        weights = None if self.weights is None else self.weights[at]
        return Rows(self.values[at], weights, (), self.sample_shape, places=self.positions[at])

    def parts(self, rows: int) -> Iterator["Rows"]:
        """Yield these rows, so many at a time."""
        return (self.take(slice(start, start + rows)) for start in range(0, len(self), rows))

    def slabs(self, shape: Shape) -> Iterator["Rows"]:
        """Yield these rows in boxes of `shape`, each of which must be a run of consecutive rows."""
        grid = Grid(tuple(part.stop - part.start for part in self.box), shape)
        for slab in range(len(grid)):
            rows = slice(grid.rows_before(slab), grid.rows_before(slab + 1))
            parts = zip(self.box, grid.box(slab), strict=True)
            box = tuple(slice(at.start + part.start, at.start + part.stop) for at, part in parts)
            weights = None if self.weights is None else self.weights[rows]
            yield Rows(self.values[rows], weights, box, self.sample_shape)


def block_shape(shape: Shape, chunk_shape: Shape, rows: int) -> Shape:
    """Return the largest box of whole chunks with at most `rows` rows, or else one chunk."""
    block = list(chunk_shape)
    for axis in reversed(range(len(shape))):
        block[axis] = min(shape[axis], block[axis] * max(rows // math.prod(block), 1))
        if block[axis] < shape[axis]:
            break
    return tuple(block)


def halved(shape: Shape) -> Shape:
    """Return a box with its first long dimension cut in two."""
    axis = next((axis for axis, size in enumerate(shape) if size > 1), 0)
    return (*shape[:axis], ceil_div(shape[axis], 2), *shape[axis + 1 :])


def slab_shape(block: Shape, rows: int) -> Shape:
    """Return a box of consecutive rows that cuts a block into even parts of at most `rows`."""
    slab = block_shape(block, (1,) * len(block), rows)
    return tuple(
        ceil_div(size, ceil_div(size, part)) for size, part in zip(block, slab, strict=True)
    )


def tiling_shape(grid: Grid, rows: int) -> Shape:
    """Return a slab of about `rows` that also tiles the whole grid, or else a larger one."""
    slab = list(slab_shape(grid.block_shape, rows))
    for axis, size in enumerate(grid.block_shape):
        if size < grid.shape[axis]:
            fewest = ceil_div(size, slab[axis])
            parts = (k for k in range(fewest, 8 * fewest) if size % k == 0)
            slab[axis] = size // next(parts, 1)
    return tuple(slab)
