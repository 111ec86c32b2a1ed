"""Where on a map the stored rows lie: on their grid, at their coordinates, or seen from above."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Box, Floats, Ints
from dspherelets.sources.coordinates import is_time
from dspherelets.store.exports.rows import Series, StoredRows

_MOST_PIXELS = 720  # along a side
_ROWS_IN_A_PIXEL = 3
_RANGE_SAMPLE = 2**17
# By CF's standard names, units and axes, or else by the usual names.
_EAST = re.compile(r"longitude|degrees?_?e(ast)?|projection_x_coordinate|(nav_)?long?|x|easting")
_NORTH = re.compile(r"latitude|degrees?_?n(orth)?|projection_y_coordinate|(nav_)?lat|y|northing")

#: Gives the projected rows of a box, as an array (features, m).
Projected = Callable[[Box], Floats]


class Side(NamedTuple):
    """One axis of a map."""

    label: str
    edges: Floats  # of its pixels
    time: Series | None = None  # the coordinate, if the edges stand for dates


class Canvas(NamedTuple):
    """A map's axes, and what gives each row of a box its pixel, or -1."""

    across: Side
    up: Side
    pixels: Callable[[Box], Ints]
    is_to_scale: bool
    caption: str

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.up.edges) - 1, len(self.across.edges) - 1


def canvas_for(rows: StoredRows, projected: Projected | None) -> Canvas | None:
    """Return the most telling map that the rows allow, if any."""
    numeric = [label for label in rows.labels if label.dtype.kind in "iuf"]
    east, north = (next(filter(_is(side), numeric), None) for side in (_EAST, _NORTH))
    long = [dim for dim, n in zip(rows.dims, rows.layout.sample_shape, strict=True) if n > 1]
    if east and north and east != north:
        if east.name in long and north.name in long:
            return _on_grid(rows, east.name, north.name)
        return _scattered(
            rows,
            lambda box: np.array(rows.columns([east, north], box), float),
            [_label(east), _label(north)],
            "at their coordinates",
        )
    if len(long) > 1:
        return _on_grid(rows, long[-1], long[-2])
    if projected and (axes := horizontal(rows.layout.feature_names())):
        names = [rows.layout.feature_names()[k] for k in axes]
        return _scattered(rows, lambda box: projected(box)[axes], names, "seen from above")
    return None


def horizontal(names: list[str]) -> list[int]:
    """Return which two features span the ground, or none if the rows are no points in space."""
    lower = [name.lower() for name in names]
    named = [
        [k for k, name in enumerate(lower) if side.fullmatch(name)] for side in (_EAST, _NORTH)
    ]
    return [own[0] for own in named] if all(named) else [0, 1] if len(names) == 3 else []


def _is(side: re.Pattern[str]) -> Callable[[Series], bool]:
    def matches(series: Series) -> bool:
        words = series.name, *map(series.attrs.get, ("standard_name", "units", "axis"))
        return any(side.fullmatch(str(word).lower()) for word in words)

    return matches


def _label(series: Series) -> str:
    units = str(series.attrs.get("units", "")).replace("degrees_", "°").replace("degree_", "°")
    return f"{series.name} ({units})" if units else series.name


def _on_grid(rows: StoredRows, across: str, up: str) -> Canvas:
    """Join neighbouring cells of a large grid, and all steps along its other dimensions."""
    sizes = dict(zip(rows.dims, rows.layout.sample_shape, strict=True))
    steps = {dim: math.ceil(sizes[dim] / _MOST_PIXELS) for dim in (across, up)}
    sides = [_grid_side(rows, dim, sizes[dim], steps[dim]) for dim in (across, up)]

    def pixels(box: Box) -> Ints:
        index = dict(zip(rows.dims, np.ogrid[box], strict=True))
        flat = index[up] // steps[up] * (len(sides[0].edges) - 1) + index[across] // steps[across]
        return np.broadcast_to(flat, [part.stop - part.start for part in box]).ravel()

    others = [dim for dim, size in sizes.items() if size > 1 and dim not in steps]
    spans = sorted(np.ptp(side.edges) for side in sides)
    where = "on the input's grid" + (f", over all of {', '.join(others)}" if others else "")
    is_timed = any(side.time for side in sides)
    is_map = bool(spans[1] < 6 * spans[0]) and not is_timed
    return Canvas(sides[0], sides[1], pixels, is_map, where)


def _grid_side(rows: StoredRows, dim: str, size: int, step: int) -> Side:
    series = next(label for label in rows.labels if label.name == dim)
    borders = np.append(np.arange(0, size, step), size) - 0.5
    if dim in rows.arrays and series.dtype.kind in "iuf":
        known = np.unique(np.append(np.arange(0, size, step), size - 1))
        centers = rows.values(dim, (known,)).astype(float)
        if "degree" in str(series.attrs.get("units")):
            centers = np.unwrap(centers, period=360)
        if (np.diff(centers) > 0).all() or (np.diff(centers) < 0).all():
            # Continue straight past both ends, where interpolation alone would stop short.
            known, centers = (np.pad(v, 1, "reflect", reflect_type="odd") for v in (known, centers))
            edges = np.interp(borders, known, centers)
            return (
                Side(dim, edges, series) if is_time(series.attrs) else Side(_label(series), edges)
            )
    return Side(f"{dim} (index)", borders)


def _scattered(rows: StoredRows, places: Projected, labels: list[str], where: str) -> Canvas | None:
    """Lay square pixels over all but the outermost rows, since a stray one may lie anywhere."""
    step = math.ceil(rows.layout.n_rows / _RANGE_SAMPLE)
    some = np.hstack([places(box)[:, ::step].copy() for box in rows.boxes(quiet=True)])
    if not (some := some[:, np.isfinite(some).all(axis=0)]).size:
        return None
    low, high = np.quantile(some, [0.002, 0.998], axis=1)
    low, span = low - 0.03 * (high - low), 1.06 * (high - low)
    if not span.all():
        return None
    crowded = np.sqrt(span.prod() * _ROWS_IN_A_PIXEL / (step * some.shape[1]))
    counts = np.ceil(span / max(crowded, span.max() / _MOST_PIXELS)).astype(int).clip(16)

    def pixels(box: Box) -> Ints:
        share = (places(box).T - low) / span
        inside = ((share >= 0) & (share < 1)).all(axis=1)
        across, up = (np.where(inside[:, None], share, 0.0) * counts).astype(int).T
        return np.where(inside, up * counts[0] + across, -1)

    across, up = (
        Side(label, start + np.linspace(0, length, count + 1))
        for label, start, length, count in zip(labels, low, span, counts, strict=True)
    )
    return Canvas(across, up, pixels, span.max() < 6 * span.min(), where)
