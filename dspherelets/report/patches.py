"""The part of each piece that its cell's rows lie over, as points that can be drawn.

A place on a piece is given by the d coordinates of `Model.encode`, so any kind can be drawn.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.rows.features import read_only
from dspherelets.model.answering import regions_under
from dspherelets.model.model import Model, trunk_of
from dspherelets.model.region import Region
from dspherelets.report.view import View

#: Of a larger cut, only the pieces that hold a sampled row are drawn.
_MOST_PIECES = 4096
#: About this many facets make all the patches of a picture.
_FACETS = 9000
#: Where the sample is thin, a patch still reaches this many standard deviations from its mean:
#: between the 1.73 of an evenly filled square and the 2 of a disk.
_REACH = 1.85


def by_sampled_row(model: Model, cut: Ints, by_node: Callable[[Region], Floats]) -> Floats:
    """Return, for each sampled row, a value of the cut's node that holds it."""
    trunk = trunk_of(model)
    values = np.empty(len(trunk.sample))
    for region, at, node in regions_under(trunk, trunk.sample, cut):
        values[at] = by_node(region)[node]
    return values


class Patch(NamedTuple):
    """One piece as it lies in a view, and the places of its sampled rows on it."""

    pieces: NodePieces
    node: int
    view: View
    places: Floats  # (rows, d)
    reach: Floats  # (d,) along the tangents, known from all the cell's rows

    def at(self, places: Floats) -> Floats:
        """Return where places (..., d) on the piece lie in the view (..., 3)."""
        flat = places.reshape(-1, places.shape[-1])
        node = np.where(np.isnan(flat[:, 0]), -1, self.node)
        return self.view.place(self.pieces.decode(flat, node)).reshape(*places.shape[:-1], 3)

    def arc(self) -> Floats:
        """Return points (129, 3) along a piece of dimension 1, with NaN where no rows are near."""
        ends = np.concatenate([self.places[:, 0], self.reach, -self.reach])
        places = np.linspace(ends.min(), ends.max(), 129)
        # A cell can hold two strands of a curve. Among n rows, a gap of 16 / n is hardly chance.
        near = np.ptp(ends) * max(8 / len(ends), 0.01)
        is_empty = np.abs(places[:, None] - ends).min(axis=1) > near
        return self.at(np.where(is_empty, np.nan, places)[:, None])

    def facets(self, among: int) -> Floats:
        """Return quadrilaterals (n, 4, 3) that tile a piece of dimension 2, one of `among`."""
        rings = int(np.clip(np.sqrt(_FACETS / among / 4), 1, 24))
        border = _convex_border(self.places, self.reach, max(4 * rings, 12))
        middle = border.mean(axis=0)
        grid = self.at(middle + np.linspace(0, 1, rings + 1)[:, None, None] * (border - middle))
        turned = np.roll(grid, 1, axis=1)
        return np.stack([grid[:-1], grid[1:], turned[1:], turned[:-1]], axis=2).reshape(-1, 4, 3)


def _convex_border(places: Floats, reach: Floats, count: int) -> Floats:
    """Return `count` points, evenly spaced around the hull of `places` and of an ellipse."""
    angles = np.linspace(0, 2 * np.pi, 48)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    points = np.vstack([places, circle * reach])
    width = np.ptp(points, axis=0)
    corners = points[(points / np.where(width > 0, width, 1) @ circle.T).argmax(axis=0)]
    along = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    steps = np.linspace(0, along[-1], count, endpoint=False)
    return np.column_stack([np.interp(steps, along, side) for side in corners.T])


def patches(model: Model, cut: Ints, kind: str, view: View) -> list[Patch]:
    """Return the patches of a cut."""
    trunk, d, found = trunk_of(model), model.manifold_dim, []
    for region, at, held in regions_under(trunk, trunk.sample, cut):
        drawn = np.unique(held)
        if region is trunk and len(cut) <= _MOST_PIECES:
            drawn = cut[cut < len(trunk.number)]
        pieces = region.pieces_of(kind)
        places = pieces.encode(read_only(trunk.sample[at].astype(float)), held)
        spread = (_REACH if d > 1 else np.sqrt(3)) * np.sqrt(region.nodes.stats.spectrum[drawn, :d])
        # The spectrum describes the patch only where the piece runs along the frame's first axes.
        ends = pieces.frames.mean[drawn] + spread[:, :1] * pieces.frames.basis[drawn, 0]
        reach = spread * (pieces.project(read_only(ends), drawn)[1] < 0.3 * spread[:, 0])[:, None]
        # A patch keeps only the pieces that are drawn, and not its whole region.
        few = pieces.take(drawn)
        each = enumerate(zip(drawn, reach, strict=True))
        found += [Patch(few, k, view, places[held == node], own) for k, (node, own) in each]
    return found


def curvatures(region: Region, kind: str) -> Floats:
    """Return each node's 1 / radius, or for other pieces how much their axes bend, as an RMS."""
    stored = region.nodes.pieces["curvature"][:, region.nodes.kinds.index(kind)]
    if not np.isnan(stored).any():
        return stored
    pieces, nodes, d = region.pieces_of(kind), np.arange(len(stored)), region.nodes.manifold_dim
    step = 0.05 * region.nodes.stats.diameter[:, None]
    twice = 2 * pieces.decode(np.zeros((len(nodes), d)), nodes)
    bends = [
        sum(pieces.decode(side * step * axis, nodes) for side in (1, -1)) - twice
        for axis in np.eye(d)
    ]
    return np.linalg.norm(bends, axis=(0, 2)) / np.sqrt(d) / np.where(step > 0, step**2, 1.0)[:, 0]
