"""Grow the tree on a sample of the rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints, Spread
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.splits import HYPERPLANE_SPLITS, split_cells

# A larger sample is now and then put in the order of its cells, or every row would miss the cache.
_SCATTERED_ROWS = 2**18


class SplitBytes(NamedTuple):
    """The memory that a split rule needs beyond what a hyperplane does, in bytes for each row."""

    growing: int = 0  # of the sample, while the tree grows
    kept: int = 0  # of the sample, in the tree
    routing: int = 0  # of a block, while it is routed


def split_bytes(split: str, n_features: int) -> SplitBytes:
    """Return what a rule needs. Landmarks are float64, and have a neighbour graph or a net."""
    if split in HYPERPLANE_SPLITS:
        return SplitBytes()
    return SplitBytes(1600 + 24 * n_features, 64 + 8 * n_features, 32 + 20 * n_features)


def grow_tree(
    sample: Array, split: str, max_depth: int, smallest: int, seed: int, spread: Spread
) -> Tree:
    """Return a tree of at most `max_depth` whose leaves have at least `smallest` sample rows."""
    if split in HYPERPLANE_SPLITS:
        return _grow_by_hyperplanes(sample, split, max_depth, smallest, spread)
    from dspherelets.geometry.tree import landmarks  # Its imports are slow.

    grow = landmarks.grow_metis if split == "metis" else landmarks.grow_cover_tree
    return Tree.of_landmarks(*grow(sample, max_depth, smallest, seed))


def _grow_by_hyperplanes(
    sample: Array, split: str, max_depth: int, smallest: int, spread: Spread
) -> Tree:
    order = np.arange(len(sample))
    cube = _bounding_cube(sample) if split == "cube" else None
    cells: Ints = np.array([[0, len(sample)]])
    parents, normals, thresholds = [np.array([-1])], [], []
    first_node = 0
    for level in range(max_depth):
        if level % 3 == 2 and len(sample) > _SCATTERED_ROWS:
            sample, order = read_only(sample.take(order, axis=0)), np.arange(len(sample))
        split_part = partial(split_cells, split, sample, order, smallest=smallest, cube=cube)
        normal, threshold, size = spread(split_part, cells)
        normals.append(normal)
        thresholds.append(threshold)
        cut = np.flatnonzero(np.isfinite(threshold))
        parents.append(np.repeat(first_node + cut, 2))
        first_node += len(cells)
        start, stop = cells[cut].T
        cells = np.column_stack([start, start + size[cut], start + size[cut], stop]).reshape(-1, 2)
        if not len(cells):
            break
    normals.append(np.zeros((len(cells), sample.shape[1])))
    thresholds.append(np.full(len(cells), np.inf))
    return Tree.of_hyperplanes(*map(np.concatenate, (parents, normals, thresholds)))


def _bounding_cube(sample: Array) -> Array:
    low, high = sample.min(axis=0).astype(float), sample.max(axis=0).astype(float)
    middle, half = (low + high) / 2, np.max(high - low) / 2
    return np.stack([middle - half, middle + half])
