"""The tree of cells, and the way from a row to its leaf."""

from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import inlined, kernel, unless_three
from dspherelets.geometry.kernels.simd import LANES, MOST_LANES, load, prefetch, splat, total
from dspherelets.geometry.tree.walks import count_children, level_slices
from dspherelets.sorting import stable_order


class LeafRows(NamedTuple):
    """The places of some rows, leaf after leaf."""

    order: Ints
    cells: Ints  # (leaves, 2) each leaf's start and stop in `order`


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
    def of_one_cell(cls, n_features: int) -> "Tree":
        """Return a root that is not split."""
        return cls.of_hyperplanes(np.array([-1]), np.zeros((1, n_features)), np.full(1, np.inf))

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
        count = count_children(self.parent)
        return 1 + np.cumsum(count) - count, count

    def leaves(self) -> Ints:
        """Return the nodes that have no children."""
        return np.flatnonzero(count_children(self.parent) == 0)

    def route(self, X: Array, depth: int | None = None) -> Ints:
        """Return the leaf of each row of X (n, p). That of a non-finite row means nothing.

        Hyperplanes can stop a row early, at its node on the level `depth`.
        """
        if len(self.landmarks):
            from scipy.spatial import KDTree  # Slow to import, and most trees have no use for it.

            finite = np.nan_to_num(X, posinf=0.0, neginf=0.0)
            return self.landmark_node[KDTree(self.landmarks).query(finite)[1]]
        first, count = self.children()
        step = np.where(count > 0, first, np.arange(len(count)))
        leaf, steps = np.zeros(len(X), np.int64), self.depth if depth is None else depth
        _descend(X, unless_three(X.shape[1]), self.normal, self.threshold, step, steps, leaf)
        return leaf

    def rows_by_leaf(self, X: Array) -> LeafRows:
        """Return the places of the rows of X that go to each leaf."""
        leaf = self.route(X)
        size = np.bincount(leaf, minlength=len(self.parent))[self.leaves()]
        return LeafRows(
            stable_order(leaf), np.column_stack([np.cumsum(size) - size, np.cumsum(size)])
        )


def _levels(parent: Ints) -> Ints:
    sizes = [level.stop - level.start for level in level_slices(parent)]
    return np.repeat(np.arange(len(sizes)), sizes)


@inlined
def ordered_dot(left: Array, i: Any, right: Floats, j: Any, width: int | None) -> float:
    """Return left[i] · right[j] for C-ordered rows, the same on every machine.

    The last bits of BLAS vary with the block's shape, which could move a row across a split.
    """
    p = 3 if width is None else width
    whole, dot = p - p % MOST_LANES, -0.0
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
def _descend(
    X: Array, width: int | None, normal: Floats, threshold: Floats, step: Ints, depth: int, at: Ints
) -> None:
    p = 3 if width is None else width
    # Several rows take each step together, so that none waits for its own last comparison.
    together = max(4, min(64, 4096 // p))
    for start in range(0, len(X), together):
        for level in range(depth):
            # The next rows come from memory meanwhile, a part with each step.
            ahead, part = (start + together) * p, together * p // depth + 1
            for k in range(level * part, (level + 1) * part, 8):
                prefetch(X, ahead + k)
            for i in range(np.uint64(start), np.uint64(min(start + together, len(X)))):
                node = np.uint64(at[i])
                at[i] = step[node] + (ordered_dot(X, i, normal, node, width) > threshold[node])
