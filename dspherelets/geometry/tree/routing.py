"""The tree of cells, and the way from a row to its leaf."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import inlined, kernel
from dspherelets.geometry.kernels.simd import LANES, MOST_LANES, load, splat, total


class Tree(NamedTuple):
    """Nodes in breadth-first order, with each node's children consecutive.

    A row goes to the leaf of its nearest landmark if the tree has landmarks. Otherwise it goes
    from the root to the second child wherever row · normal > threshold, else to the first.
    """

    parent: Ints  # (nodes,), -1 for the root
    level: Ints  # (nodes,)
    normal: Floats  # (nodes, p)
    threshold: Floats  # (nodes,), infinite where there is no split
    landmarks: Floats  # (landmarks, p)
    landmark_node: Ints  # (landmarks,)

    @classmethod
    def of_hyperplanes(cls, parent: Ints, normal: Floats, threshold: Floats) -> "Tree":
        """Return a binary tree that routes by a hyperplane in each node."""
        no_landmarks = np.empty((0, normal.shape[1])), np.empty(0, np.int64)
        return cls(parent, _levels(parent), normal, threshold, *no_landmarks)

    @classmethod
    def of_landmarks(cls, parent: Ints, landmarks: Floats, landmark_node: Ints) -> "Tree":
        """Return a tree that routes by nearest landmark."""
        no_splits = np.zeros((len(parent), landmarks.shape[1])), np.full(len(parent), np.inf)
        return cls(parent, _levels(parent), *no_splits, landmarks, landmark_node)

    @property
    def depth(self) -> int:
        """The level of the deepest leaf."""
        return int(self.level[-1])

    def children(self) -> tuple[Ints, Ints]:
        """Return each node's first child and number of children."""
        count = np.bincount(self.parent[1:], minlength=len(self.parent))
        return 1 + np.cumsum(count) - count, count

    def leaves(self) -> Ints:
        """Return the nodes that have no children."""
        return np.flatnonzero(self.children()[1] == 0)

    def route(self, X: Array) -> Ints:
        """Return the leaf of each row of X (n, p). That of a non-finite row means nothing."""
        if len(self.landmarks):
            from scipy.spatial import KDTree  # Slow to import, and most trees have no use for it.

            finite = np.nan_to_num(X, posinf=0.0, neginf=0.0)
            return self.landmark_node[KDTree(self.landmarks).query(finite)[1]]
        first, count = self.children()
        step = np.where(count > 0, first, np.arange(len(count)))
        leaf = np.zeros(len(X), np.int64)
        _descend(X, self.normal, self.threshold, step, self.depth, leaf)
        return leaf

    def sum_upwards(self, values: Array, combine: np.ufunc = np.add) -> Array:
        """Return, for each node, the combination of `values` (nodes, ...) over its subtree."""
        totals = values.copy()
        for level in range(self.depth, 0, -1):
            nodes = slice(*np.searchsorted(self.level, [level, level + 1]))
            combine.at(totals, self.parent[nodes], totals[nodes].copy())
        return totals


def _levels(parent: Ints) -> Ints:
    level = np.zeros(len(parent), np.int64)
    stop = 1
    while stop < len(parent):
        level[stop:] += 1
        stop = int(np.searchsorted(parent, stop))
    return level


@inlined
def ordered_dot(left: Array, i: int, right: Floats, j: int, p: int) -> float:
    """Return left[i] · right[j] for C-ordered rows of length p, the same on every machine.

    The last bits of BLAS vary with the block's shape, which could move a row across a split.
    """
    whole = p - p % MOST_LANES
    dot = -0.0
    if whole:
        a, b, even, odd = np.int64(i) * p, np.int64(j) * p, splat(0.0), splat(0.0)
        for k in range(0, whole, MOST_LANES):
            even += load(left, a + k) * load(right, b + k)
            if LANES < MOST_LANES:  # Two halves then add up in the order of one whole.
                odd += load(left, a + k + LANES) * load(right, b + k + LANES)
        dot = total(even + odd)
    for k in range(whole, p):
        dot += left[i, np.uint64(k)] * right[j, np.uint64(k)]
    return dot


@kernel
def _descend(X: Array, normal: Floats, threshold: Floats, step: Ints, depth: int, at: Ints) -> None:
    # Point clouds get their own copy of the loop, with the dot product unrolled.
    if X.shape[1] == 3:
        _descend_rows(X, 3, normal, threshold, step, depth, at)
    else:
        _descend_rows(X, X.shape[1], normal, threshold, step, depth, at)


@inlined
def _descend_rows(
    X: Array, p: int, normal: Floats, threshold: Floats, step: Ints, depth: int, at: Ints
) -> None:
    # Several rows take each step together, so that none waits for its own last comparison.
    together = max(4, min(64, 4096 // p))
    for start in range(0, len(X), together):
        for _ in range(depth):
            for i in range(np.uint64(start), np.uint64(min(start + together, len(X)))):
                node = np.uint64(at[i])
                at[i] = step[node] + (ordered_dot(X, i, normal, node, p) > threshold[node])  # type: ignore[arg-type]
