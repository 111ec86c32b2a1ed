"""The point that each row of a result belongs to: its position, and what else the input says.

A result does not hold its input, so that is read again.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Box, Floats, values_of
from dspherelets.exceptions import InputError, SettingError
from dspherelets.locations.paths import Location, Options
from dspherelets.notices import warn
from dspherelets.sources import Selection, Source, open_source
from dspherelets.sources.archives.members import Member, members_of
from dspherelets.sources.readers import reader_of_file
from dspherelets.sources.wording import listed
from dspherelets.store.exports.rows import Series, StoredRows
from dspherelets.store.header import Header
from dspherelets.store.tables import read_table

_AXES = "xyz"
_COMPARED_ROWS = 8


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
        if position:
            self._axes = axes_among([c[len(position.name) + 1 :] for c in position.columns])

    def read(self, box: Box) -> tuple[Floats, dict[str, Array]]:
        """Return the positions (3, m) of a box of rows, and their attributes."""
        assert self.position
        return _in_space(self.rows.read(self.position, box)[self._axes]), {}

    def labels(self) -> list[Series]:
        """Return the result's coordinates that are numbers, and are no attributes already."""
        labels = [series for series in self.rows.labels if series.name not in self.dtypes]
        if texts := [series.name for series in labels if series.dtype.kind not in "biuf"]:
            warn(f"Left out as text, which a point cloud cannot hold: {listed(texts)}.")
        return [series for series in labels if series.name not in texts]


class _SourcePoints(Points):
    """The points of any input. `source` has the result's rows, with `dtypes` among its features."""

    def __init__(
        self, rows: StoredRows, position: Series | None, source: Source, dtypes: Mapping[str, Any]
    ) -> None:
        super().__init__(rows, position)
        self._source, self._names = source, source.layout.feature_names()
        self._own_axes = axes_among(self._names)
        self.dtypes = {
            n: t for n, t in dtypes.items() if self._names.index(n) not in self._own_axes
        }

    def read(self, box: Box) -> tuple[Floats, dict[str, Array]]:
        values = self._source.read(box).values.T
        with np.errstate(invalid="ignore"):
            others = {n: values[self._names.index(n)].astype(t) for n, t in self.dtypes.items()}
        return super().read(box)[0] if self.position else _in_space(values[self._own_axes]), others


class ScanPoints(Points):
    """The points of LAS and LAZ files, whose whole records are at hand."""

    def __init__(self, rows: StoredRows, position: Series | None, members: list[Member]) -> None:
        from dspherelets.sources.formats.las import LasFile

        super().__init__(rows, position)
        self.files = {}
        for number, member in enumerate(members):
            with member.named_in_errors():
                if (file := LasFile(member.system, member.data)).n_points:
                    self.files[number] = member, file
        self._numbers = list(self.files)
        self._starts = np.cumsum([0, *(file.n_points for _, file in self.files.values())])
        each = [file.dtypes() for _, file in self.files.values()]
        self.dtypes = {
            name: np.result_type(*(dtypes[name] for dtypes in each))
            for name in each[0]
            if name not in tuple(_AXES) and all(name in dtypes for dtypes in each)
        }
        # `select` leaves this coordinate, which counts the points of all files.
        self._index = next((s for s in rows.labels if s.name == f"{rows.dims[0]}_index"), None)

    def labels(self) -> list[Series]:
        known = {*self.dtypes, *_AXES, "file"}
        return [s for s in self.rows.labels if s.name not in known and s is not self._index]

    def records(self, box: Box) -> list[tuple[Any, Any]]:
        """Return laspy's records of a box of rows, in runs, each with the file that it is from."""
        rows = box[0]
        index = self.rows.read(self._index, box)[0] if self._index else np.r_[rows]
        owner = np.searchsorted(self._starts, index, "right") - 1
        places, runs = index - self._starts[owner], []
        # A run is read as one range, so it ends before that grows long.
        breaks = np.flatnonzero(np.diff(owner) | np.diff(places >> 19)) + 1
        for number, run in zip(owner[np.r_[0, breaks]], np.split(places, breaks), strict=True):
            member, file = self.files[self._numbers[number]]
            with member.named_in_errors():
                points = file.points(slice(int(run.min()), int(run.max()) + 1))
            points.array = points.array[run - run.min()]
            runs.append((file, points))
        return runs

    def moved(self, box: Box) -> Floats | None:
        """Return the positions (3, m) that replace the input's, if any do."""
        return super().read(box)[0] if self.position else None

    def read(self, box: Box) -> tuple[Floats, dict[str, Array]]:
        runs = [file.dimensions(points) for file, points in self.records(box)]
        found = {n: np.concatenate([run[n] for run in runs]) for n in (*_AXES, *self.dtypes)}
        own, moved = np.stack([found.pop(axis) for axis in _AXES]), self.moved(box)
        return own if moved is None else moved, found


def axes_among(names: Sequence[str]) -> list[int]:
    """Return the places of x, y and z among some features: by name, or else in their order."""
    lower = [name.lower() for name in names]
    if {*_AXES} <= {*lower} or sorted(lower) == ["x", "y"]:
        return [lower.index(axis) for axis in _AXES if axis in lower]
    if len(names) > 3:
        raise SettingError(
            f"A point has three coordinates, but a row has {len(names):,} features, and none are "
            "named x, y and z. Export to CSV, Parquet or NetCDF."
        )
    return list(range(len(names)))


def _in_space(values: Array) -> Floats:
    return np.pad(values.astype(np.float64), ((0, 3 - len(values)), (0, 0)))


def recorded_inputs(header: Header) -> list[str]:
    """Return the paths or URLs that a result was made from, or none for an object in memory."""
    name = header["input"]["name"]
    is_place = os.path.isabs(name) or re.match(r"[\w:+.-]+://", name)  # noqa: PTH117
    return header["input"].get("files") or ([name] if is_place else [])


def find_points(
    rows: StoredRows, inputs: Sequence[Location], position: str | None, options: Options
) -> Points:
    """Return the rows as points of the input, or where there is none, of an output."""
    places = list(inputs) or recorded_inputs(rows.header)
    series = rows.output(position, "position") if position else None
    if not places:
        return Points(rows, series or _stand_in(rows))
    try:
        members = members_of(places, Selection(), None, options).each
    except FileNotFoundError as error:
        if inputs:
            raise
        if series is None:
            raise InputError(
                f"A point cloud takes its points from the input, but {listed(places, 2)} is not "
                "there. Say where it is with `input`, or place them at an output with `position`."
            ) from error
        warn("The input is no longer there, so its attributes and coordinate system are left out.")
        return Points(rows, series)

    data, settings = places[0] if len(places) == 1 else places, rows.header["settings"]
    weights = settings.get("weights") if settings.get("weights") != "an array" else None
    selection = Selection(weights=weights, select=settings.get("select"))
    like = replace(rows.layout, order=None)
    source = open_source(data, selection, like=like, storage_options=options)
    _check_same(rows, source, named=bool(inputs))
    readers = [m.reader or reader_of_file(m.system, m.data, m.name) for m in members]
    if all(reader.name == "LAS" for reader in readers):
        return ScanPoints(rows, series, members)
    dtypes: dict[str, Any] = {}
    if all(reader.name == "PLY" for reader in readers):
        first, *others = (readers[0].load().properties(m.system, m.data) for m in members)
        dtypes = {name: t for name, t in first.items() if all(o.get(name) == t for o in others)}
        dtypes |= {name: np.dtype("f8") for name in _AXES if name in first}
        marks = rows.layout.missing_value
        selection = Selection(None, tuple(dtypes), select=selection.select, missing_value=marks)
        source = open_source(data, selection, storage_options=options)
    elif series:
        return Points(rows, series)
    return _SourcePoints(rows, series, source, dtypes)


def _stand_in(rows: StoredRows) -> Series:
    name = min(filter(rows.is_like_input, rows.held), default=None)
    if name is None:
        raise InputError(
            f"{rows.folder.name} was made from data in memory, and holds no positions. "
            "Save the data as a file, and name that with `input`."
        )
    series = rows.held[name]
    axes_among([column[len(name) + 1 :] for column in series.columns])
    warn(
        f"The input was in memory, so each point is placed at its {name}. "
        "Name a file of the rows with `input`, or another output with `position`."
    )
    return series


def _check_same(rows: StoredRows, source: Source, *, named: bool) -> None:
    """Refuse an input whose rows may be others than the result's."""
    if source.layout.sample_shape != rows.layout.sample_shape:
        raise InputError(
            f"{source.name} has {source.layout.n_rows:,} rows, but {rows.folder.name} was made "
            f"from {rows.layout.n_rows:,}. Name the input that it was made from with `input`."
        )
    now, then = source.inventory().fingerprint, rows.header["fingerprint"]
    if not named and now.get("files") != then.get("files"):
        raise InputError(
            f"{source.name} has been written or copied since {rows.folder.name} was made from it. "
            "If it still has the same points in the same order, name it with `input`."
        )
    if named and "sample" in rows.header["groups"] and not _has_sample(rows, source):
        raise InputError(
            f"{source.name} has other points than {rows.folder.name} was made from, "
            "or has them in another order."
        )


def _has_sample(rows: StoredRows, source: Source) -> bool:
    """Say whether an input has a few of the rows that a fit keeps, each in its place."""
    sample, features = (values_of(read_table(rows.folder, g)) for g in ("sample", "features"))
    used, count = features["used"], len(sample["position"])
    for row in np.linspace(0, count - 1, _COMPARED_ROWS).astype(int):
        place = np.unravel_index(sample["position"][row], source.layout.sample_shape)
        [values] = source.read(tuple(slice(int(i), int(i) + 1) for i in place)).values
        fitted = ((values - features["offset"]) / features["scale"])[used]
        if (abs(fitted - sample["observed"][row]) > 1e-6 * abs(fitted)).any():
            return False
    return True
