"""A block of rows placed in a model: each row's leaf, its node in a cut, and its nearest point."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.rows.features import Features, complete_rows, read_only
from dspherelets.geometry.tree.cuts import by_level, covering
from dspherelets.geometry.tree.neighbors import nearby_nodes
from dspherelets.geometry.tree.routing import Tree


class Projector(NamedTuple):
    """One kind of piece, and the node of a cut that stands for each leaf."""

    features: Features
    tree: Tree
    pieces: NodePieces
    cover: Ints  # (nodes,)
    searches: bool = False  # whether a row may take a neighbouring cell's piece
    filler: Mixture | Rescaled | None = None  # gives a place to rows with gaps
    number: Ints | None = None  # each node's in the whole tree, if that is more than `tree`

    def nodes(self, leaf: Ints) -> Ints:
        """Return each leaf's node in the cut, and -1 for -1."""
        return np.append(self.cover, -1)[leaf]

    def numbers(self, node: Ints) -> Ints:
        """Return the nodes' numbers in the whole tree, and -1 for -1."""
        return node if self.number is None else np.append(self.number, -1)[node]

    def ancestors(self, node: Ints, level: int) -> Ints:
        """Return each node's ancestor at a level: itself if it lies no deeper, and -1 for -1."""
        parent, levels = self.tree.parent, self.tree.level
        cover = covering(parent, levels, by_level(parent, levels, level))
        return np.append(np.where(cover < 0, np.arange(len(cover)), cover), -1)[node]


class PlacedRows:
    """What several outputs of one block share, each part computed when it is first used."""

    def __init__(self, projector: Projector, rows: Rows, dtype: Any) -> None:
        self.projector, self.rows, self.dtype = projector, rows, dtype
        self.shared: dict[str, Any] = {}  # what outputs of one module leave for each other

    @cached_property
    def observed(self) -> Array:
        """The rows in fitted coordinates, with their gaps."""
        return self.projector.features.prepare(self.rows.values)

    @cached_property
    def X(self) -> Array:
        """The rows as they are projected."""
        filler = self.projector.filler
        if filler is None or complete_rows(self.observed).all():
            return self.observed
        return read_only(filler.fill(self.observed, plausibly=True))

    @cached_property
    def leaf(self) -> Ints:
        """Each row's leaf, or -1 if it cannot be placed."""
        leaf = self.projector.tree.route(self.X)
        leaf[~complete_rows(self.X)] = -1
        if self.rows.weights is not None:
            leaf[~np.isfinite(self.rows.weights)] = -1
        return leaf

    @cached_property
    def node(self) -> Ints:
        """The node in the cut whose piece stands for each row."""
        _, tree, pieces, cover, searches, *_ = self.projector
        node = self.projector.nodes(self.leaf)
        if searches:
            least = self._project(node, np.float64)[1]
            for other in nearby_nodes(tree, pieces.frames.mean, cover, self.X, node):
                distance = self._project(other, np.float64)[1]
                node, least = np.where(distance < least, other, node), np.fmin(distance, least)
        return node

    @cached_property
    def nearest(self) -> tuple[Array, Floats]:
        """The projected rows in the input's units, and their distances in fitted ones."""
        return self.project(self.node)

    def project(self, node: Ints) -> tuple[Array, Floats]:
        """Return what `nearest` is for the pieces of other nodes."""
        features = self.projector.features
        exact = np.float64 if features.standardized else self.dtype
        points, distance = self._project(node, exact)
        return features.restore(points).astype(self.dtype, copy=False), distance

    def _project(self, node: Ints, dtype: Any) -> tuple[Array, Floats]:
        if self.X is self.observed:
            return self.projector.pieces.project(self.X, node, dtype)
        points = self.projector.pieces.project(self.X, node)[0]
        gap = np.where(np.isfinite(self.observed), self.X - points, 0.0)
        return points, np.where(node < 0, np.nan, np.linalg.norm(gap, axis=1))
