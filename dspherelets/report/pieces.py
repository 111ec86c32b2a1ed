"""The pieces of a cut, drawn over the model's sample of rows.

A piece's surface is exact. Its border is estimated from the sample and the cell's spectrum, so
patches leave gaps that the cells do not have. Of a cut with over 4,096 pieces, or below the trunk,
only those that hold a sampled row are drawn.
"""

from typing import TYPE_CHECKING

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.report import style
from dspherelets.report.findings import counted
from dspherelets.report.patches import Patch, patches
from dspherelets.report.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dspherelets.model.model import Model

#: Seven colors, so that the cycle falls out of step with the halvings of a tree.
_PALETTE = ("#4477AA", "#EE6677", "#228833", "#CCBB44", "#66CCEE", "#AA3377", "#EE8833")
_LIGHT = np.array([-0.36, 0.48, 0.8])


def plot_pieces(
    model: "Model",
    ax: "Axes | None" = None,
    *,
    level: int | None = None,
    tolerance: float | None = None,
    pieces: int | None = None,
    kind: str = "best",
    angles: tuple[float, float] | None = None,
) -> "Axes":
    """Draw the pieces of a cut over the model's sample of rows.

    Pieces of dimension 1 are drawn as arcs and those of dimension 2 as patches. Above that, the
    rows' projections take their piece's color. Data of more than three features is seen along its
    three principal axes.

    Parameters
    ----------
    model : Model
    ax : matplotlib.axes.Axes, optional
        Flat axes, also for data in three dimensions. By default those of a new figure.
    level, tolerance, pieces, kind : optional
        The cut and the kind of piece, as for `Model.project`.
    angles : (float, float), optional
        Degrees by which data of three or more features is turned to the side and tipped forward.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.spiral(1000), manifold_dim=1)
    >>> dspherelets.report.plot_pieces(model, level=3).get_title()
    'level 3: 8 pieces'
    """
    cut = model.cut(level=level, tolerance=tolerance, pieces=pieces, kind=kind)
    ax, view = style.axes(ax), View.of(model, angles)
    rows, drawn = view.place(model.sample.observed.values), patches(model, cut, kind, view)
    palette = style.library("colors").to_rgba_array(_PALETTE)[:, :3]
    colors = np.resize(palette, (len(drawn), 3))
    draw = {1: _draw_arcs, 2: _draw_surfaces}.get(model.manifold_dim, _draw_projections)
    draw(ax, rows, drawn, colors)
    view.label(ax)
    title = counted(len(cut), "piece")
    ax.set_title(title if level is None else f"level {level}: {title}", fontsize="medium")
    return ax


def _draw_arcs(ax: "Axes", rows: Floats, drawn: list[Patch], colors: Floats) -> None:
    style.dots(ax, rows)
    arcs = [patch.arc()[:, :2] for patch in drawn]
    ax.add_collection(style.library("collections").LineCollection(arcs, colors=colors, lw=1.8))


def _draw_projections(ax: "Axes", rows: Floats, drawn: list[Patch], colors: Floats) -> None:
    style.dots(ax, rows)
    points = np.concatenate([patch.at(patch.places) for patch in drawn])
    style.dots(ax, points, np.repeat(colors, [len(patch.places) for patch in drawn], axis=0))


def _draw_surfaces(ax: "Axes", rows: Floats, drawn: list[Patch], colors: Floats) -> None:
    """Paint facets and rows from back to front, so that each hides what lies behind it."""
    facets = np.concatenate([patch.facets(len(drawn)) for patch in drawn])
    shaded = _shade(facets, np.repeat(colors, len(facets) // len(drawn), axis=0))
    size = 0.0022 * np.ptp(rows[:, :2], axis=0).max() * min(2.5, np.sqrt(4096 / len(rows)))
    dots = rows[:, None] + size * np.array([[1, 0, 2], [0, 1, 2], [-1, 0, 2], [0, -1, 2]])
    shapes = np.concatenate([facets, dots])
    order = np.argsort(shapes[:, :, 2].mean(axis=1))
    fill = np.concatenate([shaded, np.full((len(dots), 3), 0.2)])[order]
    # Edges of the same color close the seams between facets.
    polygons = style.library("collections").PolyCollection(
        shapes[order, :, :2], facecolors=fill, edgecolors=fill, linewidths=0.3, rasterized=True
    )
    ax.add_collection(polygons)


def _shade(facets: Floats, colors: Floats) -> Floats:
    diagonals = facets[:, 2:] - facets[:, :2]
    diagonals /= np.abs(diagonals).max() or 1.0
    normal = np.cross(diagonals[:, 0], diagonals[:, 1])
    lit = np.abs(normal @ _LIGHT) / np.maximum(np.linalg.norm(normal, axis=1), 1e-300)
    return (0.3 + 0.7 * colors) * (0.62 + 0.38 * lit[:, None].clip(max=1))
