"""Grow the tree on a sample of the rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.routing import LeafRows, Tree
from dspherelets.geometry.tree.splits import HYPERPLANE_SPLITS, split_cells
from dspherelets.geometry.tree.walks import along_paths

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


class SplitRule(NamedTuple):
    """How hyperplanes cut cells."""

    split: str
    smallest: int  # the fewest sample rows in a leaf
    cube: Floats | None  # (2, p) the corners of the root's cube, for the rule of that name

    @classmethod
    def of(cls, split: str, smallest: int, sample: Array) -> "SplitRule":
        """Return the rule for a tree whose root has these rows."""
        return cls(split, smallest, _bounding_cube(sample) if split == "cube" else None)


class Extended(NamedTuple):
    """A tree that has grown at its leaves."""

    tree: Tree
    earlier: Ints  # each node's place in the tree that it grew from, or -1 for a new node
    size: Ints  # the sample rows of the nodes that were leaves or are new
    start: Ints  # where those begin in the next
    order: Ints  # the sample's rows, cell after cell

    def leaf_rows(self) -> LeafRows:
        """Return the sample's rows by leaf."""
        leaves = self.tree.leaves()
        start = self.start[leaves]
        return LeafRows(self.order, np.column_stack([start, start + self.size[leaves]]))

    def pruned(self, splits: Array) -> "Extended":
        """Return the tree with only these of the new splits."""
        tree = self.tree
        splits = splits.copy()
        splits[tree.parent[1:][self.earlier[1:] >= 0]] = True
        splits = along_paths(tree.parent, splits, np.logical_and)
        kept = np.append(True, splits[tree.parent[1:]])
        parent = np.append(-1, (np.cumsum(kept) - 1)[tree.parent[kept][1:]])
        normal = np.where(splits[:, None], tree.normal, 0.0)[kept]
        threshold = np.where(splits, tree.threshold, np.inf)[kept]
        smaller = Tree.of_hyperplanes(parent, normal, threshold)
        return Extended(smaller, self.earlier[kept], self.size[kept], self.start[kept], self.order)


#: Some cells, and the normals and thresholds of their hyperplanes.
Splits = tuple[Array, Floats, Floats]
#: Says which cells to split, given the leaf that each grew from, its level and its sample rows.
SplitChoice = Callable[[Ints, Ints, Ints], Array]


def grow_tree(
    sample: Array, split: str, max_depth: int, smallest: int, seed: int, spread: Spread
) -> Tree:
    """Return a tree of at most `max_depth` whose leaves have at least `smallest` sample rows."""
    if split in HYPERPLANE_SPLITS:
        root, rule = Tree.of_one_cell(sample.shape[1]), SplitRule.of(split, smallest, sample)
        return extend_tree(root, sample, rule, lambda _, level, __: level < max_depth, spread).tree
    from dspherelets.geometry.tree import landmarks  # Its imports are slow.

    grow = landmarks.grow_metis if split == "metis" else landmarks.grow_cover_tree
    return Tree.of_landmarks(*grow(sample, max_depth, smallest, seed))


def extend_tree(
    tree: Tree, sample: Array, rule: SplitRule, wanted: SplitChoice, spread: Spread
) -> Extended:
    """Split a tree's leaves and their children for as long as that is `wanted` and possible."""
    nodes = origin = tree.leaves()
    (order, cells), spans = tree.rows_by_leaf(sample), [np.zeros((len(tree.parent), 2), np.int64)]
    start, rows, level = cells[:, 0], cells[:, 1] - cells[:, 0], tree.level[nodes]
    spans[0][nodes] = np.column_stack([rows, start])
    parents, levels, original = [tree.parent], [tree.level], np.arange(len(sample))
    splits: list[Splits] = []
    while len(at := np.flatnonzero(wanted(origin, level, rows) & (rows >= 2 * rule.smallest))):
        if len(splits) % 3 == 2 and len(sample) > _SCATTERED_ROWS:
            sample, original = read_only(sample.take(order, axis=0)), original[order]
            order = np.arange(len(sample))
        split = partial(
            split_cells, rule.split, sample, order, smallest=rule.smallest, cube=rule.cube
        )
        normal, threshold, first = spread(split, np.column_stack([start, start + rows])[at])
        splits.append((nodes[at], normal, threshold))
        at, first = at[np.isfinite(threshold)], first[np.isfinite(threshold)]
        parents.append(np.repeat(nodes[at], 2))
        origin, level = np.repeat(origin[at], 2), np.repeat(level[at] + 1, 2)
        start = np.column_stack([start[at], start[at] + first]).ravel()
        rows = np.column_stack([first, rows[at] - first]).ravel()
        nodes = sum(map(len, levels)) + np.arange(len(rows))
        levels.append(level)
        spans.append(np.column_stack([rows, start]))

    grown, place = with_splits(tree, np.concatenate(parents), np.concatenate(levels), splits)
    size, start = np.concatenate(spans).take(place, axis=0).T
    earlier = np.where(place < len(tree.parent), place, -1)
    return Extended(grown, earlier, size, start, original[order])


def with_splits(tree: Tree, parent: Ints, level: Ints, splits: list[Splits]) -> tuple[Tree, Ints]:
    """Return a larger tree, and its nodes' places in `parent`, which starts with `tree`'s."""
    order, parent = breadth_first(parent, level)
    normals, thresholds = np.zeros((len(order), tree.normal.shape[1])), np.full(len(order), np.inf)
    earlier = np.arange(len(tree.parent)), tree.normal, tree.threshold
    for cells, normal, threshold in [earlier, *splits]:
        normals[cells], thresholds[cells] = normal, threshold
    return Tree.of_hyperplanes(parent, normals[order], thresholds[order]), order


def breadth_first(parent: Ints, level: Ints) -> tuple[Ints, Ints]:
    """Return the breadth-first order of a tree's nodes, and their parents' places in that order.

    The root comes first in `parent`, and siblings keep their order.
    """
    by_level = np.argsort(level.astype(np.uint8), kind="stable")
    place, order = np.zeros(len(parent), np.int64), [by_level[:1]]
    for nodes in np.split(by_level, np.flatnonzero(np.diff(level[by_level])) + 1)[1:]:
        nodes = nodes[np.argsort(place[parent[nodes]], kind="stable")]
        place[nodes] = sum(map(len, order)) + np.arange(len(nodes))
        order.append(nodes)
    joined = np.concatenate(order)
    return joined, np.append(-1, place[parent[joined[1:]]])


def _bounding_cube(sample: Array) -> Array:
    low, high = sample.min(axis=0).astype(float), sample.max(axis=0).astype(float)
    middle, half = (low + high) / 2, np.max(high - low) / 2
    return np.stack([middle - half, middle + half])
