"""The point that each row of a result belongs to: its position, and what else the input says.

Longitude, latitude, easting and northing are known as x and y by their names. Colours are the
columns `red`, `green` and `blue` or `r`, `g` and `b`, as shares, bytes or 16 bits. An attribute
with the name of an output is kept as `input_NAME`. Rows that were in memory are placed at their
approximation.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dspherelets.arrays import Array, Box, Floats
from dspherelets.exceptions import SettingError
from dspherelets.sources import Source
from dspherelets.sources.archives.members import Member
from dspherelets.sources.wording import listed
from dspherelets.store.exports.rows import Series, StoredRows

AXES = ("x", "y", "z")
COLORS = ("red", "green", "blue")
#: What each axis may be called, in any case.
_AXIS_NAMES = (
    ("x", "lon", "long", "longitude", "east", "easting"),
    ("y", "lat", "latitude", "north", "northing"),
    ("z", "height", "elev", "elevation", "alt", "altitude"),
)
_CF_AXES = {"X": "x", "Y": "y", "degrees_east": "x", "degrees_north": "y"}
_COLOR_NAMES = (COLORS, ("r", "g", "b"), tuple(f"diffuse_{color}" for color in COLORS))

#: For each of x, y and z that is there, by its number: its place among some names.
Axes = dict[int, int]


class Range(NamedTuple):
    """The values of an attribute."""

    low: float = np.inf
    high: float = -np.inf
    is_whole: bool = True

    def added(self, values: Array) -> "Range":
        """Return the range with these values. Gaps are not whole."""
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        is_whole = self.is_whole and bool((np.rint(values) == values).all())
        return Range(float(np.fmin(self.low, low)), float(np.fmax(self.high, high)), is_whole)


class Points:
    """Rows as points. This base takes their positions from an output, and has no attributes.

    Attributes
    ----------
    dtypes
        The input's attributes, beside the position.
    """

    def __init__(self, rows: StoredRows, position: Series | None) -> None:
        self.rows, self.position = rows, position
        self.dtypes: dict[str, np.dtype[Any]] = {}

    def part(self, rows: StoredRows) -> Self:
        """Return the points of a part of the rows."""
        points = copy(self)
        points.rows = rows
        return points

    def read(self, box: Box) -> tuple[Floats, dict[str, Array]]:
        """Return the positions (3, m) of a box of rows, and their attributes."""
        position, attributes = self._given(box)
        return self.moved(box, position), attributes

    def _given(self, box: Box) -> tuple[Floats, dict[str, Array]]:
        return np.zeros((3, np.prod([part.stop - part.start for part in box]))), {}

    def moved(self, box: Box, position: Floats) -> Floats:
        """Replace the axes that the output `position` stands for, if there is one."""
        if self.position:
            if not self.rows.is_like_input(self.position.name):
                position[:] = 0  # An embedding has nothing to do with the input's axes.
            values = self.rows.read(self.position, box)
            for axis, place in self.axes_of(self.position).items():
                position[axis] = values[place]
        return position

    def axes_of(self, series: Series) -> Axes:
        """Return the axes among the columns of an output."""
        return axes_among(series.inner_names)

    def labels(self) -> list[Series]:
        """Return the result's coordinates that are not among the attributes already."""
        return [series for series in self.rows.labels if series.name not in self.dtypes]

    def outputs(self) -> list[Series]:
        """Return what is written beside the attributes. A point cloud cannot hold text."""
        return [s for s in (*self.labels(), *self.rows.outputs) if s.dtype.kind in "biuf"]

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """The range of each attribute. It takes a pass over the points."""
        ranges = dict.fromkeys(self.dtypes, Range())
        for box in self.rows.boxes(quiet=True) if ranges else ():
            ranges = {name: ranges[name].added(v) for name, v in self._given(box)[1].items()}
        return ranges

    @cached_property
    def colors(self) -> "Colors":
        """The attributes that are the points' colours, if any are."""
        spelled = {name.lower(): name for name in self.dtypes}
        for names in _COLOR_NAMES:
            if {*names} <= {*spelled}:
                own = tuple(spelled[name] for name in names)
                if all(self.dtypes[name] == np.uint8 for name in own):
                    return Colors(own)
                return Colors.of(own, [self.ranges[name] for name in own])
        return Colors()


class Colors(NamedTuple):
    """The attributes that hold red, green and blue, and their value for white."""

    names: tuple[str, ...] = ()
    white: int = 255

    @classmethod
    def of(cls, names: tuple[str, ...], ranges: Sequence[Range]) -> "Colors":
        """Tell shares, bytes and 16 bits apart. Many scans use only the lower eight of those."""
        high = max(each.high for each in ranges)
        if min(each.low for each in ranges) < 0 or high >= 2**16:
            return cls()
        are_shares = high <= 1 and not all(each.is_whole for each in ranges)
        return cls(names, 1 if are_shares else 255 if high <= 255 else 2**16 - 1)

    def in_16_bits(self, attributes: Mapping[str, Array]) -> list[Array]:
        """Return red, green and blue as LAS has them. Their upper bytes are what PLY has."""
        factor = {1: 2**16 - 1, 255: 256}.get(self.white, 1)
        scaled = (np.nan_to_num(attributes[name].astype(float)) * factor for name in self.names)
        return [np.rint(values).astype(np.uint16) for values in scaled]


class _InputPoints(Points):
    """Points that have positions of their own, of which an output may replace some axes."""

    _axis_names: Mapping[str, int]

    def axes_of(self, series: Series) -> Axes:
        if not self.rows.is_like_input(series.name):
            return axes_among(series.inner_names)
        own, names = self._axis_names, feature_names(self.rows)
        if axes := {own[name]: place for place, name in enumerate(names) if name in own}:
            return axes
        raise SettingError(
            f"{series.name} has {listed(names)}, and none of the points' coordinates, "
            f"{listed(own)}. Leave `position` out."
        )


class Column(NamedTuple):
    """A number that the input has for each point."""

    name: str  # says what it is, even in a file that has no header
    dtype: np.dtype[Any]


class TablePoints(_InputPoints):
    """The points of any input. `source` has the result's rows, and `columns` as its features."""

    def __init__(
        self,
        rows: StoredRows,
        position: Series | None,
        source: Source,
        columns: Mapping[str, Column],
    ) -> None:
        super().__init__(rows, position)
        self._source = source.unplaced
        self._places = {name: place for place, name in enumerate(columns or feature_names(rows))}
        features, self._grid = feature_names(rows), _grid_axes(rows)
        named = named_axes([column.name for column in columns.values()])
        if self._grid:
            self._axis_names = {features[0]: 2}
        elif {0, 1} <= {*named} and (2 in named or len(features) != 3):
            self._axis_names = {list(columns)[place]: axis for axis, place in named.items()}
        else:
            self._axis_names = {features[k]: axis for axis, k in axes_among(features).items()}
        self._others = {n: column for n, column in columns.items() if n not in self._axis_names}
        self.dtypes = dict(self._others.values())

    def labels(self) -> list[Series]:
        return [series for series in super().labels() if series not in self._grid]

    def _given(self, box: Box) -> tuple[Floats, dict[str, Array]]:
        values, (position, _) = self._source.read(box).values.T, super()._given(box)
        for axis, series in enumerate(self._grid):
            position[axis] = self.rows.read(series, box)[0]
        for name, axis in self._axis_names.items():
            own = values[self._places[name]]
            is_missing = np.isin(own, np.array(self.rows.layout.missing_value or (), own.dtype))
            position[axis] = np.where(is_missing, np.nan, own)
        with np.errstate(invalid="ignore"):
            return position, {
                column.name: values[self._places[name]].astype(column.dtype)
                for name, column in self._others.items()
            }


def feature_names(rows: StoredRows) -> list[str]:
    """Return the names of a row's own features, as the outputs have them."""
    layout = rows.layout
    if layout.variable_dim is None and len(layout.variables or ()) == math.prod(
        layout.feature_shape
    ):
        return list(layout.variables or ())
    return replace(layout, order=None).feature_names()[-math.prod(layout.feature_shape) :]


def _grid_axes(rows: StoredRows) -> list[Series]:
    """Return the coordinates that are x and y, if a row is only a height."""
    labels = [series for series in rows.labels if series.dtype.kind in "iuf"]
    if math.prod(rows.layout.feature_shape) > 1:
        return []
    meant = (_CF_AXES.get(str(s.attrs.get("axis", s.attrs.get("units"))), s.name) for s in labels)
    if {0, 1} <= {*(axes := named_axes(list(meant)))}:
        return [labels[axes[0]], labels[axes[1]]]
    # The rows of a picture run across.
    return [s for s in labels if s.name in rows.dims][::-1] if len(rows.dims) == 2 else []


class ScanPoints(_InputPoints):
    """The points of LAS and LAZ files, whose whole records are at hand.

    Attributes
    ----------
    files
        Those that the rows are from, each as its member and its `LasFile`.
    """

    def __init__(self, rows: StoredRows, position: Series | None, members: list[Member]) -> None:
        from dspherelets.sources.formats.las import LasFile

        super().__init__(rows, position)
        self._axis_names, self._all_files = {name: k for k, name in enumerate(AXES)}, []
        for member in members:
            with member.named_in_errors():
                if (file := LasFile(member.system, member.data)).n_points:
                    self._all_files.append((member, file))
        self._starts = np.cumsum([0, *(file.n_points for _, file in self._all_files)])
        # `select` leaves this coordinate, which counts the points of all files.
        self._index = next((s for s in rows.labels if s.name == f"{rows.dims[0]}_index"), None)
        self._use(self._all_files)

    def _use(self, files: list[tuple[Member, Any]]) -> None:
        self.files, each = files, [file.dtypes() for _, file in files]
        self.dtypes = {
            name: np.result_type(*(dtypes[name] for dtypes in each))
            for name in each[0]
            if name not in AXES and all(name in dtypes for dtypes in each)
        }

    def part(self, rows: StoredRows) -> Self:
        points, [span] = super().part(rows), rows.span
        first, last = (self._find(slice(at, at + 1))[0][0] for at in (span.start, span.stop - 1))
        points._use(self._all_files[first : last + 1])
        return points

    def labels(self) -> list[Series]:
        known = {*AXES, "file", self._index and self._index.name}
        return [series for series in super().labels() if series.name not in known]

    def _find(self, rows: slice) -> tuple[Array, Array]:
        """Return each row's file, and its place there."""
        index = self.rows.read(self._index, (rows,))[0] if self._index else np.r_[rows]
        owner = np.searchsorted(self._starts, index, "right") - 1
        return owner, index - self._starts[owner]

    def records(self, box: Box) -> list[tuple[Any, Any]]:
        """Return laspy's records of a box of rows, in runs, each with the file that it is from."""
        (owner, places), runs = self._find(box[0]), []
        # A run is read as one range, so it ends before that grows long.
        breaks = np.flatnonzero(np.diff(owner) | np.diff(places >> 19)) + 1
        for number, run in zip(owner[np.r_[0, breaks]], np.split(places, breaks), strict=True):
            member, file = self._all_files[number]
            with member.named_in_errors():
                points = file.points(slice(int(run.min()), int(run.max()) + 1))
            points.array = points.array[run - run.min()]
            runs.append((file, points))
        return runs

    def _given(self, box: Box) -> tuple[Floats, dict[str, Array]]:
        runs = [file.dimensions(points) for file, points in self.records(box)]
        found = {n: np.concatenate([run[n] for run in runs]) for n in (*AXES, *self.dtypes)}
        return np.stack([found.pop(axis) for axis in AXES]), found


def named_axes(names: Sequence[str]) -> Axes:
    """Return the axes that these names are known to stand for. A height needs the other two."""
    lower = [name.lower() for name in names]
    axes: Axes = {}
    for axis, spellings in enumerate(_AXIS_NAMES):
        known = spellings if axis < 2 or len(axes) == 2 else spellings[:1]
        if found := next((name for name in known if name in lower), None):
            axes[axis] = lower.index(found)
    return axes


def axes_among(names: Sequence[str]) -> Axes:
    """Return the places of x, y and z among some features: by name, and the rest in their order.

    >>> axes_among(["lat", "depth", "lon"])
    {0: 2, 1: 0, 2: 1}
    """
    axes = named_axes(names)
    if len(axes) == 3:
        return axes
    if len(names) > 3:
        raise SettingError(
            f"A point has three coordinates, but a row has {len(names):,} features, and none are "
            "named x, y and z. Export to CSV, Parquet or NetCDF."
        )
    free = (axis for axis in range(3) if axis not in axes)
    others = (place for place in range(len(names)) if place not in axes.values())
    if axes and not ({0, 1} <= {*axes} or all(axis == place for axis, place in axes.items())):
        raise SettingError(
            f"A point needs x and y, but a row has {listed(names)}. "
            "Export to CSV, Parquet or NetCDF."
        )
    return axes | dict(zip(free, others, strict=False))
