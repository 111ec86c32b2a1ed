"""Maps of the stored per-row outputs and the worst rows, from one pass in bounded memory."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.tree.cuts import by_level, covering
from dspherelets.model.region import Region
from dspherelets.model.units import units
from dspherelets.report import style
from dspherelets.report.canvas import Canvas, Projected, Side, horizontal
from dspherelets.sources.coordinates import TimeAxis, is_time
from dspherelets.store.exports.rows import Series, StoredRows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WORST_ROWS = 10
_MOST_CELLS, _PIXELS_IN_A_CELL = 128, 200
#: The outputs that are drawn, and what a pixel shows of its rows.
LAYERS = {
    "residual": "The root-mean-square residual",
    "node": "The cell of a pixel's first row, in colors that repeat",
    "p_value": "The least p-value",
}


class Gathered(NamedTuple):
    """What one pass over the stored rows keeps."""

    layers: dict[str, Floats]  # (up, across), NaN where there is no row
    worst: Ints  # the positions of the largest residuals, largest first
    placed: int  # rows that have a residual
    mse: float


def gather(rows: StoredRows, canvas: Canvas | None) -> Gathered:
    """Go once over the rows, which must have a residual."""
    size = math.prod(canvas.shape) if canvas else 0
    count, squares, (node, p_value) = np.zeros(size), np.zeros(size), np.full((2, size), np.nan)
    worst, largest, placed, total = np.empty(0, np.int64), np.empty(0), 0, 0.0
    for box in rows.boxes(quiet=True):
        [residual] = rows.read(rows.held["residual"], box).astype(float)
        known = np.flatnonzero(np.isfinite(residual))
        placed, total = placed + len(known), total + np.sum(residual[known] ** 2)

        top = known[np.argsort(-residual[known], kind="stable")[:WORST_ROWS]]
        # Boxes follow each other in C order, so their rows are consecutive.
        start = np.ravel_multi_index([part.start for part in box], rows.layout.sample_shape)
        worst, largest = np.append(worst, start + top), np.append(largest, residual[top])
        keep = np.argsort(-largest, kind="stable")[:WORST_ROWS]
        worst, largest = worst[keep], largest[keep]
        if canvas is None:
            continue
        pixel = canvas.pixels(box)
        known = known[pixel[known] >= 0]
        pixel = pixel[known]
        count += np.bincount(pixel, minlength=size)
        squares += np.bincount(pixel, residual[known] ** 2, size)
        reached, first = np.unique(pixel, return_index=True)
        fresh = np.isnan(node[reached])
        node[reached[fresh]] = rows.read(rows.held["node"], box)[0, known[first[fresh]]]
        if "p_value" in rows.held:
            np.fmin.at(p_value, pixel, rows.read(rows.held["p_value"], box)[0, known])
    found = [np.sqrt(squares / np.where(count > 0, count, np.nan)), node, p_value]
    layers = {
        name: values.reshape(canvas.shape)
        for name, values in zip(LAYERS, found, strict=True)
        if canvas and np.isfinite(values).any()
    }
    return Gathered(layers, worst, placed, total / placed if placed else math.nan)


def legible_cells(node: Floats, trunk: Region) -> tuple[Floats, int]:
    """Return a layer of nodes with their ancestors at a level that can be read, and that level."""
    known, tree, pieces = np.isfinite(node), trunk.nodes.tree, trunk.fit.errors.pieces
    most = np.clip(known.sum() // _PIXELS_IN_A_CELL, 2, _MOST_CELLS)
    level = min(int(np.searchsorted(pieces, most, "right")) - 1, tree.depth)
    number, coarser = _in_trunk(node[known].astype(int), trunk), node.copy()
    above = covering(tree.parent, tree.level, by_level(tree.parent, tree.level, level))[number]
    coarser[known] = np.where(above < 0, number, above)
    return coarser, level


def _in_trunk(number: Ints, trunk: Region) -> Ints:
    """Return each node, or for one in a branch the leaf of the trunk above it."""
    if trunk.fit.branches is None:
        return number
    number, holding, size = number.copy(), trunk.grafter.holding(number), len(trunk.number)
    for branch in np.unique(holding[holding >= 0]):
        own = number[holding == branch] - trunk.fit.branches.starts[branch]
        parent = trunk.fit.branches.pages.nodes(branch).parent
        while (below := own >= size).any():
            own[below] = parent[own[below] - size]
        number[holding == branch] = own
    return number


def plot_layer(name: str, values: Floats, ax: "Axes", *, canvas: Canvas, unit: str = "") -> None:
    """Draw one of the `LAYERS`. `unit` follows the name of a distance."""
    colors, known = style.library("colors"), values[np.isfinite(values)]
    look: dict[str, Any] = {"cmap": "tab20", "vmin": 0, "vmax": 20}
    if name == "node":
        # Numbers of sibling cells differ by one, and so would share a hue.
        values = values * 7 % 20
    elif name == "p_value":
        look = {"cmap": "magma", "norm": colors.LogNorm(min(known.min(), 0.01), 1)}
    else:
        look = {"cmap": "viridis", "vmin": 0, "vmax": np.quantile(known, 0.98) or known.max() or 1}
    sides = (ax.xaxis, canvas.across), (ax.yaxis, canvas.up)
    mesh = ax.pcolormesh(*(_laid_along(*each) for each in sides), values, rasterized=True, **look)
    if name != "node":
        extend = "max" if known.max() > look.get("vmax", 1) else "neither"
        bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.015, 0, 0.02, 1)), extend=extend)
        bar.set_label(f"{name}{unit}" if name == "residual" else "p-value", parse_math=False)
        bar.outline.set_linewidth(0)
    else:  # The same room, so that all maps have one size.
        ax.text(1.1, 0.5, " ", transform=ax.transAxes)
    ax.set(facecolor="#ECECEC", aspect="equal" if canvas.is_to_scale else "auto")


def _laid_along(axis: Any, side: Side) -> Floats:
    """Give an axis its label and ticks, and return the side's edges in its numbers."""
    axis.label.update(style.verbatim(side.label))
    if side.time is None:
        axis.get_major_formatter().set_useOffset(False)
        axis.get_major_formatter().set_powerlimits((-4, 8))
        return side.edges
    time, decoded = side.time, _decoded(side.time, side.edges)
    if decoded.dtype.kind != "M":  # A calendar that matplotlib does not know.
        axis.set_major_locator(style.library("ticker").MaxNLocator(3))
        axis.set_major_formatter(lambda value, _: _texts(time, [value], ".7g")[0])
        return side.edges
    dates = style.library("dates")
    axis.set_major_locator(locator := dates.AutoDateLocator())
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return np.asarray(dates.date2num(decoded))


def worst_table(rows: StoredRows, worst: Ints, projected: Projected | None) -> dict[str, list[str]]:
    """Return, for these rows, what says where they are, and their outputs of one number."""
    places = np.transpose(np.unravel_index(worst, rows.layout.sample_shape)).tolist()
    boxes = [tuple(slice(i, i + 1) for i in place) for place in places]
    table = {"row": [f"{position:,}" for position in worst]}
    for series in rows.labels:
        values = [rows.read(series, box)[0, 0] for box in boxes]
        table[series.name] = _texts(series, values, ".7g")
    names = rows.layout.feature_names()
    if projected and horizontal(names):
        points = np.array([projected(box)[:, 0] for box in boxes])
        for k in sorted({*horizontal(names), *range(3 if len(names) == 3 else 0)}):
            table[f"{names[k]} on the piece"] = [f"{value:.8g}" for value in points[:, k]]
    for name in filter(rows.held.__contains__, LAYERS):
        values = [rows.read(rows.held[name], box)[0, 0] for box in boxes]
        unit = units(rows.header) if name == "residual" else ""
        table[name + unit] = _texts(rows.held[name], values, ".3g")
    return table


def _decoded(series: Series, values: Any) -> Array:
    import xarray

    from dspherelets.sources.objects.xarray_objects import with_decoded_times

    variable = xarray.Variable("row", np.array(values), series.attrs)
    return np.asarray(with_decoded_times(variable).values)


def _texts(series: Series, values: list[Any], form: str) -> list[str]:
    found = _decoded(series, values)
    if found.dtype.kind == "M":
        return list(np.datetime_as_string(found, "auto"))
    if is_time(series.attrs):
        with suppress(ValueError, OverflowError):  # Months of no fixed length stay numbers.
            dates = map(TimeAxis.of(series.attrs).date, found.tolist())
            return [date[:16].removesuffix(" 00:00") for date in dates]
    return [format(value, form) if found.dtype.kind == "f" else str(value) for value in found]
