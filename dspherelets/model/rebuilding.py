"""The approximation of the fitted rows, from their stored outputs and without the input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Box, Floats, Ints
from dspherelets.engine.blocks import Grid
from dspherelets.engine.per_row import lazy_boxes
from dspherelets.exceptions import SettingError, StoreError
from dspherelets.geometry.rows.features import read_only
from dspherelets.model.answering import regions_holding
from dspherelets.model.cuts import Cut, nodes_of, whole_cut
from dspherelets.model.projector import Projector
from dspherelets.model.row_output import Query
from dspherelets.sources import Layout
from dspherelets.sources.coordinates import grid_mapping_attrs
from dspherelets.store.folder import Folder
from dspherelets.store.points import GROUP, Column, PointReader, name_in
from dspherelets.store.tables import open_dataset


@dataclass(frozen=True)
class _Rebuilder:
    query: Query
    read: PointReader
    layout: Layout
    index: str  # the stored output that names each row's node: its leaf, or its node in the cut

    def __call__(self, box: Box) -> Floats:
        trunk = self.query.region
        number = self.read(self.index, box)[:, 0].astype(np.int64)
        rows = np.empty((len(number), len(trunk.fit.features.scale)))
        stored = cache(partial(self._stored, box))
        for region, at, node in regions_holding(trunk, number):
            projector = replace(self.query, region=region).projector()
            rows[at] = self._on_pieces(projector, node, at, stored)
        if np.isnan(rows[number >= 0]).any():
            raise StoreError("The store is damaged: some of its coordinates are missing.")
        return trunk.fit.features.restore(rows)

    def _on_pieces(
        self, projector: Projector, index: Ints, at: Ints, stored: Callable[..., Array]
    ) -> Floats:
        node = projector.nodes(index) if self.index == "leaf" else index
        pieces, level = projector.pieces, projector.tree.level[node]
        if self.query.region.fit.record.has_output("offset"):
            X, added = stored("offset")[at], self.layout.n_added
            X[:, :added] += pieces.frames.mean[index, :added]
            return pieces.project(read_only(X), node)[0]
        if self.index == "node":
            return pieces.decode(stored("coordinates")[at], node)
        t = np.zeros((len(node), pieces.frames.basis.shape[1] - 1))
        for j in np.unique(level[node >= 0]).tolist():
            t[level == j] = stored("coordinates", j)[at[level == j]]
        return pieces.decode(t, node)

    def _stored(self, box: Box, name: str, *level: int) -> Array:
        """Return a box's coordinates, or the rows that its offsets lead to."""
        values = self.read(name, box, *level)
        if name != "offset":
            return values
        nearest = self.read.features("approximation", box, self.layout).astype(float)
        start = self.query.region.fit.features.prepare(self.layout.replaced(nearest)).copy()
        start[:, : self.layout.n_added] = 0  # Those count from the leaf's mean.
        return start + values


def rebuild(query: Query, folder: Folder) -> Any:
    """Return the approximation at the query's cut, as a lazy DataArray in the input's shape."""
    record = query.region.fit.record
    layout = record.inputs[-1].layout
    compact = record.settings["points"] == "compact"
    cuts = (whole_cut(query.region, cut, query.kind)[0] for cut in (query.cut, Cut()))
    if compact and query.cut.given and not np.array_equal(next(cuts), next(cuts)):
        raise SettingError(
            'With `points="compact"` only the default cut is stored. Leave the cut out, '
            "or call project on the data."
        )
    assert record.job is not None
    index = "node" if compact else "leaf"
    nodes_of(query.region, query.cut, query.kind)  # A wrong cut is refused now, and not lazily.
    names = ("approximation", "offset") if record.has_output("offset") else ("coordinates",)
    read = PointReader(folder, record.job, index, *names)
    grid = Grid(layout.sample_shape, read.chunk_shape(index))
    rebuilder = _Rebuilder(query, read, layout, index)
    column = Column(np.float64, features=True)
    values = lazy_boxes(layout, grid, rebuilder, column, {folder.name})
    points = open_dataset(folder, GROUP)
    dims = [name_in(points, dim) for dim in layout.dims]
    attrs = {**layout.attrs, **grid_mapping_attrs(points.coords)}
    return points.assign(approximation=(dims, values, attrs))["approximation"]
