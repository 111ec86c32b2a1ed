"""A hypersurface at one scale: the pieces of a cut, and where each has a say."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.surfaces.blending import Blend, Windows, blend
from dspherelets.geometry.surfaces.evidence import Evidence
from dspherelets.geometry.surfaces.quadrics import Quadrics, find_feet
from dspherelets.geometry.tree.cuts import covering
from dspherelets.geometry.tree.routing import Tree

# A window's variance over its cell's. Gaussians this wide on a grid sum to nearly a constant.
_WIDENING = 2.5
# Heights up to a share of the cell's width are a piece's own misfit, and not another sheet.
_MISFIT = 0.1
_MOST_NEIGHBORS = 32


@dataclass
class Sheet:
    """The cells of a cut, numbered from 0."""

    nodes: Ints  # (cells,)
    cell_of: Ints  # (all nodes,) the cell of each leaf
    quadrics: Quadrics
    windows: Windows
    radius: Floats  # (cells,) the root-mean-square distance of a row from its cell's mean

    @classmethod
    def of(
        cls, tree: Tree, frames: Frames, quadrics: Quadrics, evidence: Evidence, cut: Ints
    ) -> "Sheet":
        """Return the sheet of a cut, from the quadrics of all nodes."""
        mean, spectrum, source = frames.mean[cut], evidence.spectrum[cut], evidence.source[cut]
        spectrum = np.where(evidence.borrows[cut, None], spectrum[:, :1], spectrum)
        whiten = frames.basis[source, :-1] / np.sqrt(_WIDENING * spectrum)[:, :, None]
        error, rows = evidence.error[cut], np.maximum(evidence.rows, 1)
        across = _WIDENING * (error + _MISFIT**2 * spectrum[:, -1])
        volume = np.log(spectrum).sum(axis=1) + np.log(across)
        log_weight = np.log(rows[cut]) - volume / 2
        windows = Windows(mean, whiten, 1 / across, log_weight, error)
        cell_of = np.searchsorted(cut, covering(tree.parent, tree.level, cut))
        radius = np.sqrt(spectrum.sum(axis=1) + error)
        return cls(cut, cell_of, quadrics.take(source), windows, radius)

    @cached_property
    def neighbors(self) -> Ints:
        """The nearest cells (cells, count), with each first among its own."""
        cells, p = self.windows.mean.shape
        count = min(3 ** (p - 1) + 3, _MOST_NEIGHBORS, cells)
        neighbors = KDTree(self.windows.mean).query(self.windows.mean, np.arange(1, count + 1))[1]
        neighbors[:, 0] = np.arange(cells)
        return neighbors

    def blend(self, feet: Floats, facing: Floats, leaf: Ints, *, with_bend: bool = False) -> Blend:
        """Return the mean of the pieces around each leaf, at points near them."""
        pieces = self.neighbors, self.quadrics, self.windows
        return blend(feet, facing, self.cell_of[leaf], *pieces, with_bend=with_bend)

    def feet(self, points: Floats, cell: Ints) -> tuple[Floats, Floats]:
        """Return each point's nearest one on its cell's piece, and the unit normal there."""
        return find_feet(read_only(points), cell, self.quadrics, np.ones(points.shape[1]))
