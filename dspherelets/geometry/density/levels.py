"""What a tree's levels mean for some rows: the sizes of the cells that those rows lie in.

In a tree of uneven depth a level's number says little. The last levels may hold a few nodes only,
and the first may lead to the one subtree that has all the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.density.covariances import Covariances
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.cuts import by_level, covering

_STEP, _LAST_STEP = 0.5, 0.1  # the halvings of the cells that make a level worth a trial
_NEARLY_ALL = 0.95  # Rounding may move a few rows across the border of their subtree.
_PARTS = 128


class Levels(NamedTuple):
    """The cells of some rows, level by level."""

    size: Floats  # (levels,) the mean of log₂ of the training rows in a row's cell
    own: float  # the same for the smallest subtree that holds the rows

    @classmethod
    def of(cls, cells: Covariances, X: Array) -> "Levels":
        """Follow complete rows (n, p) from their leaves to the root."""
        tree, sizes = cells.tree, np.log2(np.maximum(cells.rows, 1))
        node, size, own = tree.route(read_only(X)), np.empty(tree.depth + 1), sizes[0]
        for level in range(tree.depth, -1, -1):
            node = np.where(tree.level[node] > level, tree.parent[node], node)
            size[level], counts = sizes[node].mean(), np.bincount(node)
            if counts.max() >= _NEARLY_ALL * len(X):
                own = min(own, sizes[counts.argmax()])
        return cls(size, float(own))

    def ladder(self) -> list[int]:
        """Return the levels whose cells are clearly smaller than those of the one before."""
        rungs = [0]
        for level, size in enumerate(self.size):
            is_last = size <= self.size[-1] + _LAST_STEP
            if size <= self.size[rungs[-1]] - (_LAST_STEP if is_last else _STEP):
                rungs.append(level)
        return rungs

    def holding(self, rows: float) -> int:
        """Return the last level of the ladder whose cells have this many rows, or else 0."""
        return max((k for k in self.ladder() if self.size[k] >= math.log2(rows)), default=0)

    def matching(self, other: "Levels", level: int) -> int:
        """Return what stands for a level of a tree on fewer of the same rows.

        More rows bear more cells, and fuller ones too.
        """
        gain = max(self.own - other.own, 0.0)
        wanted = other.size[min(level, len(other.size) - 1)] + gain / 3
        return min(self.ladder(), key=lambda k: abs(self.size[k] - wanted))


def part_of(cells: Covariances, levels: Levels, X: Array, wanted: int) -> tuple[Covariances, Array]:
    """Return a few subtrees in full with the others as leaves, and the rows of X that they hold.

    They hold `wanted` rows or a few more, and are much quicker to try settings on than the whole.
    """
    tree, level = cells.tree, levels.holding(2**levels.own / _PARTS)
    cover = covering(tree.parent, tree.level, by_level(tree.parent, tree.level, level))
    home = cover[tree.route(read_only(X))]
    tops, counts = np.random.default_rng(0).permutation(np.unique(home, return_counts=True), axis=1)
    tops = tops[: np.searchsorted(np.cumsum(counts), wanted) + 1]
    opened = (cover < 0) | np.isin(cover, tops)
    return cells.only(np.append(True, opened[tree.parent[1:]])), np.isin(home, tops)
