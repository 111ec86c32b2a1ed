"""Choose how an input's rows are placed in space, and make its source read them so."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from dspherelets.arrays import Box, Floats
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout
from dspherelets.sources.source import Block, Source
from dspherelets.sources.space.axes import (
    AxisDecoder,
    chosen_coordinates,
    coordinate,
    ground_pair,
    metres_in,
    role_of,
)
from dspherelets.sources.space.chart import Chart
from dspherelets.sources.space.mapping import Axis, Ground, Space
from dspherelets.sources.space.systems import SAME_UNIT, System, system_of

# A glimpse takes a run of rows at this many places along each dimension.
_PLACES, _RUN = 9, 16


def placed(source: Source, contents: Contents, use_coords: bool | Sequence[str]) -> Source:
    """Return the source of a new fit, with its rows in the space that they need, if any."""
    fields = chosen_coordinates(contents, use_coords or contents.used_coords)
    space = _grid_space(source, contents, fields) if fields else _scan_space(source, contents)
    return _reading(source, space, fields) if space else source


def placed_in(space: Space | None, source: Source, contents: Contents) -> Source:
    """Return the source of new rows, with them in a fit's space."""
    if space is None:
        return source
    return _reading(source, space, [coordinate(contents, axis.name) for axis in space.axes])


def _reading(source: Source, space: Space, fields: list[Field]) -> Source:
    by_name, dims = {field.name: field for field in fields}, source.layout.sample_dims
    fields = [by_name[axis.name] for axis in space.axes]
    decoders = [AxisDecoder(by_name[axis.name], axis, dims) for axis in space.axes]
    return source.placed(space, fields, _PlacingDecoder(source.decode, space, decoders))


class _PlacingDecoder:
    """Decodes a block whose first parts are its coordinates."""

    def __init__(self, decode: Any, space: Space, axes: list[AxisDecoder]) -> None:
        self._decode, self._space, self._axes = decode, space, axes
        self.dtype = np.dtype(np.float64) if space.ground else decode.dtype

    def __call__(self, parts: Sequence[Any], box: Box) -> Block:
        values, weights = self._decode(parts[len(self._axes) :], box)
        coordinates = [decode(part, box) for decode, part in zip(self._axes, parts, strict=False)]
        return Block(self._space.place(values, coordinates), weights)


def _scan_space(source: Source, contents: Contents) -> Space | None:
    """Return the space of rows that are points, if their axes are in different units."""
    features, layout = contents.features, source.layout
    if len(features) == layout.n_features == 3:
        fields = [*ground_pair(features), *(f for f in features if role_of(f) == "other")]
        if len(fields) != 3 or not metres_in(fields[2]):
            return None
        if not layout.crs and not all("units" in field.attrs for field in fields):
            return None
        columns = [features.index(field) for field in fields]
    elif layout.crs and layout.feature_dims == ("feature",):
        names = layout.feature_names()
        if not {"x", "y"} <= set(names):
            return None
        columns = [names.index(name) for name in "xyz" if name in names]
        fields = [Field(names[column], np.empty(0)) for column in columns]
    else:
        return None

    def glimpse() -> Floats:
        boxes = _glimpsed(layout, layout.sample_dims)
        return np.concatenate([source.read(box).values[:, columns[:2]] for box in boxes])

    ground = _ground(fields, columns, layout.crs, glimpse)
    return Space(ground=ground) if ground.converts else None


def _grid_space(source: Source, contents: Contents, fields: list[Field]) -> Space:
    """Return the space of rows whose coordinates are fitted with them."""
    layout, height = source.layout, contents.features[0]
    roles = [role_of(field) for field in fields]
    is_height = layout.n_features == 1 and (metres_in(height) or not height.attrs.get("units"))
    if is_height and roles == ["other", "other"]:
        fields = fields[::-1]  # The rows of a picture run across.
    axes = [Axis(str(field.name), role_of(field), metres_in(field)) for field in fields]
    glimpse = _glimpse(fields, axes, layout)
    if is_height and len(fields) == 2 and (ground_pair(fields) or roles == ["other", "other"]):
        ground = _ground([*fields, height], [0, 1, 2], layout.crs, lambda: glimpse)
        return Space(axes, ground)

    space = Space(axes)
    positions = _known(space.positions(list(glimpse.T)))
    origin, extent, start = np.median(positions, axis=0), [], 0
    for group in space.groups:
        reach = float(np.ptp(positions[:, start : start + len(group)], axis=0).max())
        extent += [reach or 1.0] * len(group)
        start += len(group)
    return space._replace(origin=origin.tolist(), extent=extent)


def _ground(fields: list[Field], columns: list[int], crs: str | None, glimpse: Any) -> Ground:
    """Return what measures east, north and perhaps up in one unit: their own, or else metres.

    `glimpse()` gives some values (n, 2) of the first two.
    """
    system, east = system_of(crs) if crs else System(""), fields[0]
    height = metres_in(fields[2]) if len(fields) > 2 else None
    if height and str(fields[2].attrs.get("positive")).lower() == "down":
        height = -height
    height = height or system.height_unit
    is_length = metres_in(east) is not None
    if not is_length and (role_of(east) == "longitude" or system.in_degrees):
        degrees = system.unit if system.in_degrees and system.unit else 1.0
        places = _known(glimpse()) * degrees
        chart = Chart.around(places[:, 0], places[:, 1], system.ellipsoid)
        return Ground(columns, [degrees, degrees, height or 1.0][: len(columns)], chart)

    across = [metres_in(field) or system.unit or abs(height or 1.0) for field in fields[:2]]
    factors = [*across, height or across[0]]
    if system.is_mercator and system.unit:
        x, y = np.median(_known(glimpse()), axis=0) * across / system.unit
        if math.isfinite(times := system.enlargement(x, y)):
            factors[:2] = [round(unit / times, 6) for unit in across]
    if all(math.isclose(abs(factor), factors[0], rel_tol=SAME_UNIT) for factor in factors):
        factors = [math.copysign(1.0, factor) for factor in factors]
    return Ground(columns, factors[: len(columns)])


def _glimpse(fields: list[Field], axes: list[Axis], layout: Layout) -> Floats:
    """Return the coordinates (n, axes) of rows from all over the input."""
    dims = layout.sample_dims
    boxes = _glimpsed(layout, [dim for dim in dims if any(dim in f.sizes for f in fields)])
    columns = []
    for field, axis in zip(fields, axes, strict=True):
        decode = AxisDecoder(field, axis, dims)
        parts = (decode(field.take(dict(zip(dims, box, strict=True))), box) for box in boxes)
        columns.append(np.concatenate(list(parts)))
    return np.column_stack(columns)


def _glimpsed(layout: Layout, varied: Sequence[str]) -> list[Box]:
    """Return small boxes of rows, spread along some dimensions by the input's shape alone."""
    spans, places = [], _PLACES if len(varied) < 3 else 3
    for dim, size in zip(layout.sample_dims, layout.sample_shape, strict=True):
        run = min(size, _RUN) if dim in varied[-1:] else 1
        starts = np.linspace(0, size - run, places if dim in varied else 1).astype(int)
        spans.append([slice(start, start + run) for start in np.unique(starts).tolist()])
    return list(product(*spans))


def _known(places: Floats) -> Floats:
    """Return the rows without a gap, or the origin if there are none."""
    whole = places[np.isfinite(places).all(axis=1)].astype(float)
    return whole if len(whole) else np.zeros((1, places.shape[1]))
