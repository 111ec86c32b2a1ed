"""Where a cut fits badly or bends most: the model's sample of rows, colored by their cells."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dspherelets import checks
from dspherelets.arrays import Floats, Ints
from dspherelets.exceptions import SettingError
from dspherelets.model.model import Model, trunk_of
from dspherelets.report import style
from dspherelets.report.findings import counted, units
from dspherelets.report.patches import by_sampled_row, curvatures
from dspherelets.report.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_SCALES = {"residual": ("RMS distance", 1, "plasma"), "curvature": ("1 / radius", -1, "viridis")}


def plot_residual(
    model: Model,
    ax: "Axes | None" = None,
    *,
    level: int | None = None,
    tolerance: float | None = None,
    pieces: int | None = None,
    kind: str = "best",
    angles: tuple[float, float] | None = None,
    over: Sequence[str] | None = None,
) -> "Axes":
    """Color the sampled rows by their cell's root-mean-square training residual.

    Takes what `plot_pieces` takes, and returns the axes. With `over`, two of the input's sample
    dimensions such as ``("lon", "lat")``, the rows are placed by their indices along those.

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.torus(1000), manifold_dim=2)
    >>> dspherelets.report.plot_residual(model, pieces=10).get_title()
    'residual, 10 pieces'
    """
    cut = model.cut(level=level, tolerance=tolerance, pieces=pieces, kind=kind)
    values = by_sampled_row(
        model, cut, lambda region: region.nodes.by_kind("train_mse", kind) ** 0.5
    )
    return _color_rows(model, style.axes(ax), cut, values, angles, over, "residual")


def plot_curvature(
    model: Model,
    ax: "Axes | None" = None,
    *,
    level: int | None = None,
    tolerance: float | None = None,
    pieces: int | None = None,
    kind: str = "best",
    angles: tuple[float, float] | None = None,
    over: Sequence[str] | None = None,
) -> "Axes":
    """Color the sampled rows by their piece's curvature: 1 / radius, and 0 for a plane.

    Takes what `plot_residual` takes, and returns the axes.

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.euler_spiral(1000), manifold_dim=1)
    >>> dspherelets.report.plot_curvature(model, level=4).get_title()
    'curvature, 16 pieces'
    """
    cut = model.cut(level=level, tolerance=tolerance, pieces=pieces, kind=kind)
    values = by_sampled_row(model, cut, lambda region: curvatures(region, kind))
    return _color_rows(model, style.axes(ax), cut, values, angles, over, "curvature")


def _color_rows(
    model: Model,
    ax: "Axes",
    cut: Ints,
    values: Floats,
    angles: tuple[float, float] | None,
    over: Sequence[str] | None,
    quantity: str,
) -> "Axes":
    if over is None:
        view = View.of(model, angles)
        rows = view.place(model.sample.observed.values)
    else:
        view, rows = View.flat(over), _places_in_grid(model, over)
    name, power, colormap = _SCALES[quantity]
    # A few tiny spheres must not take up the whole scale, nor rounding where all values are alike.
    top = np.quantile(values, 0.98) or values.max() or 1.0
    dots = style.dots(ax, rows, values, cmap=colormap, vmin=min(values.min(), 0.75 * top), vmax=top)
    extend, bar = "max" if values.max() > top else "neither", ax.inset_axes((1.03, 0.1, 0.035, 0.8))
    scale = ax.figure.colorbar(dots, cax=bar, extend=extend)
    scale.set_label(name + units(model, power), parse_math=False)
    scale.outline.set_linewidth(0)
    view.label(ax)
    if over is not None:
        ax.set_aspect("auto")
    ax.set_title(f"{quantity}, {counted(len(cut), 'piece')}", fontsize="medium")
    return ax


def _places_in_grid(model: Model, over: Sequence[str]) -> Floats:
    if isinstance(over, str) or len(over) != 2:
        raise SettingError(f"over is {over!r} but must name two sample dimensions.")
    layout = trunk_of(model).fit.record.inputs[-1].layout
    sizes = dict(zip(layout.sample_dims, layout.sample_shape, strict=True))
    position = model.sample.position.values  # -1 for a row from before the last update
    index = np.unravel_index(position.clip(0), tuple(sizes.values()))
    right, up = (index[list(sizes).index(checks.choice("over", dim, tuple(sizes)))] for dim in over)
    return np.where(position[:, None] < 0, np.nan, np.column_stack([right, up, np.zeros(len(up))]))
