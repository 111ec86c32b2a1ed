"""The part of each piece that its cell's rows lie over, as points that can be drawn.

A piece is unrolled about its stored point: a place on it is a tangent vector as long as the arc.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.tree.cuts import covering
from dspherelets.report.view import View

if TYPE_CHECKING:
    from dspherelets.pipeline.model.model import Model

#: Of a larger cut, only the pieces that hold a sampled row are drawn.
_MOST_PIECES = 4096
#: About this many facets make all the patches of a picture.
_FACETS = 9000
#: Where the sample is thin, a patch still reaches this many standard deviations from its mean:
#: between the 1.73 of an evenly filled square and the 2 of a disk.
_REACH = 1.85


def sampled_nodes(model: "Model", cut: Ints) -> Ints:
    """Return the node of the cut that holds each sampled row."""
    nodes = model.nodes
    return covering(nodes.parent_node.values, nodes.level.values, cut)[model.sample.leaf.values]


class Patch(NamedTuple):
    """One piece as it lies in a view, and the places of its sampled rows on it."""

    point: Floats  # (3,)
    normal: Floats  # (3,)
    tangents: Floats  # (d, 3)
    curvature: float
    places: Floats  # (rows, d)
    reach: Floats  # (d,) along the tangents, known from all the cell's rows

    def at(self, places: Floats) -> Floats:
        """Return where places (..., d) on the piece lie in the view (..., 3)."""
        arc = np.linalg.norm(places, axis=-1, keepdims=True)
        angle = self.curvature * arc
        rise = angle * arc / 2 * np.sinc(angle / (2 * np.pi)) ** 2
        return self.point + np.sinc(angle / np.pi) * places @ self.tangents + rise * self.normal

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


def patches(model: "Model", cut: Ints, kind: str, view: View) -> list[Patch]:
    """Return the patches of a cut."""
    held, X = sampled_nodes(model, cut), model.sample.observed.values
    drawn = cut if len(cut) <= _MOST_PIECES else np.unique(held)
    nodes = model.nodes.sel(kind=kind)
    fields = ("origin", "basis", "point", "normal", "curvature", "spectrum")
    columns = [nodes[name].values for name in fields]
    return [_patch(X[held == node], view, *(column[node] for column in columns)) for node in drawn]


def _patch(
    X: Floats,
    view: View,
    mean: Floats,
    basis: Floats,
    point: Floats,
    normal: Floats,
    curvature: float,
    spectrum: Floats,
) -> Patch:
    # This reflection takes the frame's last axis to ±normal, and the others to tangents.
    d, mirror = len(normal) - 1, normal.copy()
    mirror[d] += np.copysign(1.0, normal[d])
    tangents = (np.eye(d + 1) - np.outer(mirror, mirror) / abs(mirror[d]))[:d]

    offset = (X - mean) @ basis.T - point
    places = offset @ tangents.T
    if curvature > 0:
        sine = curvature * np.linalg.norm(places, axis=1)
        angle = np.arctan2(sine, 1 - curvature * offset @ normal)
        places *= np.divide(angle, sine, out=np.ones(len(X)), where=sine > 0)[:, None]

    # The spectrum describes the patch only where the piece runs along the frame's first axes.
    spread = (_REACH if d > 1 else np.sqrt(3)) * np.sqrt(spectrum[:d])
    is_shallow = abs(normal[d]) > 0.9 and curvature * spread[0] < 0.7
    frame = view.turn(basis)
    origin = view.place(mean) + point @ frame
    return Patch(origin, normal @ frame, tangents @ frame, curvature, places, spread * is_shallow)
