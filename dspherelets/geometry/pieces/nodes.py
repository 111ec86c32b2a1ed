"""A tree in memory with all that was fitted in its nodes."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.pieces.family import Arrays, NodePieces
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.geometry.tree.routing import Tree


class NodeStats(NamedTuple):
    """What was counted and measured in each node."""

    rows: Ints  # training and held-out rows
    test_rows: Ints
    weight: Floats  # of the training rows
    test_weight: Floats
    diameter: Floats  # twice the root-mean-square distance from the mean
    spectrum: Floats  # (nodes, leading eigenvalues)
    train_mse: Floats  # (nodes, kind)
    test_mse: Floats  # (nodes, kind), NaN where no row was held out
    max_error: Floats  # (nodes, kind)
    local_dim: Array | None = None
    # A tree with branches keeps these, since they depend on nodes that may not be in memory.
    split_rank: Array | None = None  # (nodes, kind) see `Hull`
    split_helps: Array | None = None  # (nodes, kind) whether the recommended cut lies below
    merged_rows: Ints | None = None  # the held-out rows, where blocks of them have joined the fit

    @property
    def fitted_rows(self) -> Ints:
        """The rows that each node's pieces were fitted to."""
        return self.rows - self.test_rows if self.merged_rows is None else self.rows


class Nodes(NamedTuple):
    """The nodes of a tree. A variable of `pieces` that differs by kind is NaN for others' kinds."""

    tree: Tree
    frames: Frames
    kinds: list[str]
    pieces: Arrays
    stats: NodeStats

    @property
    def manifold_dim(self) -> int:
        """The dimension d of the pieces."""
        return self.frames.basis.shape[1] - 1

    def of_kind(self, kind: str) -> NodePieces:
        """Return each node's piece of one kind."""
        family = families_for([kind])[-1]
        own = {name: self.pieces[name] for name in family.variables if name not in family.derived}
        return family.of_kind(self.frames, own, self.kinds.index(kind))

    def by_kind(self, name: str, kind: str) -> Floats:
        """Return one kind's column of a field of `stats`."""
        return np.ascontiguousarray(getattr(self.stats, name)[:, self.kinds.index(kind)])
