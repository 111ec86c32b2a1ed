"""The approximation of the fitted rows, from their stored coordinates and without the input."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dspherelets.arrays import Box, Floats
from dspherelets.engine.blocks import Grid
from dspherelets.engine.per_row import lazy_boxes
from dspherelets.exceptions import SettingError, StoreError
from dspherelets.model.cuts import Cut, nodes_of
from dspherelets.model.projector import Projector
from dspherelets.model.row_output import Query
from dspherelets.store.folder import Folder
from dspherelets.store.points import GROUP, Column, PointReader, name_in
from dspherelets.store.tables import open_dataset


@dataclass(frozen=True)
class _Rebuilder:
    projector: Projector
    read: PointReader
    compact: bool

    def __call__(self, box: Box) -> Floats:
        features, tree, pieces, *_ = self.projector
        if self.compact:
            node, t = self.read("node", box)[:, 0].astype(np.int64), self.read("coordinates", box)
        else:
            node = self.projector.nodes(self.read("leaf", box)[:, 0])
            t = np.zeros((len(node), pieces.frames.basis.shape[1] - 1))
            for level in np.unique(tree.level[node[node >= 0]]):
                here = tree.level[node] == level
                t[here] = self.read("coordinates", box, int(level))[here]
        if np.isnan(t[node >= 0]).any():
            raise StoreError("The store is damaged: some of its coordinates are missing.")
        return features.restore(pieces.decode(t, node))


def rebuild(query: Query, folder: Folder) -> Any:
    """Return the approximation at the query's cut, as a lazy DataArray in the input's shape."""
    record = query.region.fit.record
    layout = record.inputs[-1].layout
    compact = record.settings["points"] == "compact"
    asked, stored = (nodes_of(query.region, cut, query.kind) for cut in (query.cut, Cut()))
    if compact and not np.array_equal(asked, stored):
        raise SettingError(
            'With `points="compact"` only the default cut is stored. Leave the cut out, '
            "or call project on the data."
        )
    assert record.job is not None
    index = "node" if compact else "leaf"
    read = PointReader(folder, record.job, index, "coordinates")
    grid = Grid(layout.sample_shape, read.chunk_shape(index))
    rebuilder = _Rebuilder(query.projector(), read, compact)
    column = Column(np.float64, features=True)
    values = lazy_boxes(layout, grid, rebuilder, column, {folder.name})
    points = open_dataset(folder, GROUP)
    dims = [name_in(points, dim) for dim in layout.dims]
    return points.assign(approximation=(dims, values, dict(layout.attrs)))["approximation"]
