"""Give new rows cells of their own, where they lie beyond the rows that a leaf was fitted to.

The earlier rows are known only by their moments, so no split may pass through them.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.tree.growth import with_splits
from dspherelets.geometry.tree.routing import Tree

# In root-mean-square radii. The rows of an even cell end within 1.73 of them.
_CELL_ENDS = 2.0


class Frontier(NamedTuple):
    """A tree in which some leaves have become a near child and a far one."""

    tree: Tree
    source: Ints  # the node of the earlier tree whose rows each has, or -1 for a far child
    is_new: Array


def outgrown(old: LeafMoments, mean: Floats, rows: Ints, smallest: int) -> Array:
    """Mark the leaves whose new rows, of this mean and number, would fill a cell elsewhere."""
    return (rows >= smallest) & (np.linalg.norm(mean - old.mean, axis=1) > _ends(old))


def _ends(old: LeafMoments) -> Floats:
    variance = np.maximum(old.squares, 0) / np.where(old.weight > 0, old.weight, 1.0)
    return _CELL_ENDS * np.sqrt(variance)


def split_off(tree: Tree, old: LeafMoments, X: Array, smallest: int, may_split: Array) -> Frontier:
    """Split each leaf that the rows X have outgrown, halfway between its old rows and those."""
    leaves, count = tree.leaves(), len(tree.parent)
    home = np.searchsorted(leaves, tree.route(X))
    rows, total = np.bincount(home, minlength=len(leaves)), np.zeros_like(old.mean)
    np.add.at(total, home, X - old.mean[home])
    length = np.linalg.norm(total, axis=1, keepdims=True)
    normal = total / np.where(length > 0, length, 1.0)

    ends, along = _ends(old), np.einsum("np,np->n", X - old.mean[home], normal[home])
    far, nearest = along > ends[home], np.full(len(leaves), np.inf)
    np.minimum.at(nearest, home[far], along[far])
    threshold = np.sum(old.mean * normal, axis=1) + (ends + nearest) / 2
    mean = old.mean + total / np.maximum(rows, 1)[:, None]
    chosen = outgrown(old, mean, np.bincount(home[far], minlength=len(leaves)), smallest)
    chosen &= may_split[leaves]

    split = np.repeat(leaves[chosen], 2)
    parent, level = np.append(tree.parent, split), np.append(tree.level, tree.level[split] + 1)
    splits = leaves[chosen], normal[chosen], threshold[chosen]
    larger, order = with_splits(tree, parent, level, [splits])
    split[1::2] = -1
    return Frontier(larger, np.append(np.arange(count), split)[order], order >= count)
