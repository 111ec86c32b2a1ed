"""Per-row outputs: rows projected onto the pieces of one cut, and their coordinates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box, Floats, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.exceptions import StoreError
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.paths import new_path
from dspherelets.geometry.kernels.groups import LEFT_OUT, TRAINING, group_rows
from dspherelets.geometry.pieces.projection import decode_rows, encode_rows, project_rows
from dspherelets.geometry.pieces.spheres import Pieces
from dspherelets.geometry.rows.features import Features, complete_rows
from dspherelets.geometry.tree.cuts import by_level, covering
from dspherelets.geometry.tree.routing import Tree
from dspherelets.io.results.points import Column, PointReader


class Projector(NamedTuple):
    """One kind of piece, and the node of a cut that stands for each leaf."""

    features: Features
    tree: Tree
    frames: Frames
    pieces: Pieces
    cover: Ints  # (nodes,)

    def leaves(self, X: Array) -> Ints:
        """Return the leaf of each row in fitted coordinates, or -1 if it has a gap."""
        leaf = self.tree.route(X)
        leaf[~complete_rows(X)] = -1
        return leaf

    def nodes(self, leaf: Ints) -> Ints:
        """Return each leaf's node in the cut, and -1 for -1."""
        return np.append(self.cover, -1)[leaf]

    def at_level(self, level: int) -> "Projector":
        """Return the projector onto a level."""
        parent, levels = self.tree.parent, self.tree.level
        return self._replace(cover=covering(parent, levels, by_level(parent, levels, level)))

    def nearest(self, X: Array, node: Ints, dtype: Any) -> tuple[Array, Floats]:
        """Return the projected rows in the input's units, and their distances in fitted ones."""
        exact = np.float64 if self.features.standardized else dtype
        out, residual = np.empty(X.shape, exact), np.full(len(X), np.nan)
        out[node < 0] = np.nan
        project_rows(X, node, self.frames, self.pieces, out, residual)
        return self.features.restore(out).astype(dtype, copy=False), residual

    def project(self, rows: Rows) -> dict[str, Array]:
        """Return a block's `approximation`, in float64."""
        X = self.features.prepare(rows.values)
        return {"approximation": self.nearest(X, self.nodes(self.leaves(X)), np.float64)[0]}

    def assign(self, rows: Rows) -> dict[str, Array]:
        """Return each row's `node`."""
        return {"node": self.nodes(self.leaves(self.features.prepare(rows.values)))}


def point_columns(
    dtype: Any, manifold_dim: int, levels: int, dense: Sequence[int]
) -> dict[str, Column]:
    """Return the outputs in the group `points`."""
    columns = {
        "leaf": Column(np.int32, {"long_name": "leaf of the tree"}),
        "node": Column(np.int32, {"long_name": "node of the cut"}),
        "approximation": Column(dtype, features=True),
        "residual": Column(dtype, {"long_name": "distance from the approximation"}),
        "coordinates": Column(
            np.float32,
            {"long_name": "place on the best piece"},
            inner=("manifold_axis", manifold_dim),
            levels=levels,
        ),
    }
    if dense:
        attrs = {"stored_levels": list(dense)}
        columns["approximations"] = Column(dtype, attrs, features=True, levels=levels)
    return columns


@dataclass(frozen=True)
class PointMaker:
    """Gives all of `point_columns` for a block."""

    projector: Projector
    best: Pieces
    levels: int
    dense: Sequence[int]

    def __call__(self, rows: Rows) -> dict[str, Any]:
        projector, dtype = self.projector, rows.values.dtype
        X = projector.features.prepare(rows.values)
        leaf = projector.leaves(X)
        if rows.weights is not None:
            leaf[~np.isfinite(rows.weights)] = -1
        node = projector.nodes(leaf)
        approximation, residual = projector.nearest(X, node, dtype)
        return {
            "leaf": leaf,
            "node": node,
            "approximation": approximation,
            "residual": residual,
            "coordinates": self._coordinates(X, leaf),
            "approximations": self._dense_copies(X, leaf, dtype),
        }

    def _coordinates(self, X: Array, leaf: Ints) -> Array:
        frames = self.projector.frames
        out = np.empty((self.levels, len(X), frames.basis.shape[1] - 1), np.float32)
        groups = group_rows(leaf, np.where(leaf < 0, LEFT_OUT, TRAINING).astype(np.int8))
        path = new_path(frames, self.projector.tree.depth, with_distance=False)
        encode_rows(X, groups, frames, self.best, path, out)
        return out

    def _dense_copies(self, X: Array, leaf: Ints, dtype: Any) -> Iterator[Array | None]:
        """Yield one level at a time, since each is as large as the block."""
        for level in range(self.levels):
            if level in self.dense:
                projector = self.projector.at_level(level)
                yield projector.nearest(X, projector.nodes(leaf), dtype)[0]
            else:
                yield None


@dataclass(frozen=True)
class Rebuilder:
    """Gives the approximation of a box of rows from their stored leaves and coordinates."""

    projector: Projector
    read: PointReader

    def __call__(self, box: Box) -> Floats:
        features, tree, frames, pieces, _ = self.projector
        node = self.projector.nodes(self.read("leaf", box)[:, 0])
        out = np.full((len(node), len(features.scale)), np.nan)
        for level in np.unique(tree.level[node[node >= 0]]):
            here = np.where(tree.level[node] == level, node, -1)
            coordinates = self.read("coordinates", box, int(level))
            if np.isnan(coordinates[here >= 0]).any():
                raise StoreError(f"The store is damaged: coordinates of level {level} are missing.")
            decode_rows(coordinates, here, frames, pieces, out)
        return features.restore(out)
