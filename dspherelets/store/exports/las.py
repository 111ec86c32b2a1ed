"""LAS and LAZ: the input's own point records, with the outputs as extra dimensions."""

from collections.abc import Iterator
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

import numpy as np

import dspherelets
from dspherelets.arrays import Array, Box, Floats
from dspherelets.exceptions import InputError, SettingError
from dspherelets.extras import require
from dspherelets.notices import warn
from dspherelets.store.exports.clouds import Points, ScanPoints
from dspherelets.store.exports.ply import plain_name
from dspherelets.store.exports.rows import StoredRows, distinct

laspy, lazrs = require("laspy", "pointcloud"), require("lazrs", "pointcloud")

_LONGEST_NAME = 31  # Many readers want a zero at the end of the 32 bytes.
_MOST_EXTRA = 341  # Their descriptions, of 192 bytes each, share one record of 65,535.
_LARGEST = 2**31 - 1
_RANGE_BITS = 0b110  # They say that a description has a least and a greatest value.
_COLORS = ("red", "green", "blue")


def write_laz(rows: StoredRows, path: Path, points: Points) -> None:
    """Write a compressed LAS file."""
    write_las(rows, path, points, compress=True)


def write_las(rows: StoredRows, path: Path, points: Points, *, compress: bool = False) -> None:
    """Write the points with their attributes, and each column of the outputs."""
    series = [*points.labels(), *rows.outputs]
    base = _CopiedRecords(points) if isinstance(points, ScanPoints) else _NewRecords(points)
    header = base.header
    standard = [*"xyz", *header.point_format.standard_dimension_names]
    columns = [(name, one) for one in series for name in one.columns]
    names = distinct((name for name, _ in columns), plain_name, _LONGEST_NAME, standard)
    extra = [
        _extra(name, one.dtype, str(one.attrs.get("long_name", "")))
        for name, (_, one) in zip(names, columns, strict=True)
    ]
    renamed = _add_dimensions(header, extra)
    header.generating_software = f"dspherelets {dspherelets.__version__}"
    if header.version.minor == 0 or rows.layout.n_rows > header.max_point_count():
        header.version = laspy.header.Version(1, 4)

    options = {"do_compress": compress, "encoding_errors": "replace"}
    try:
        with path.open("wb+") as file, laspy.LasWriter(file, header, **options) as writer:
            for box in rows.boxes():
                count = int(np.prod([part.stop - part.start for part in box]))
                record = laspy.PackedPointRecord.zeros(count, header.point_format)
                base.fill(record, box, renamed)
                for name, values in zip(names, rows.columns(series, box), strict=True):
                    record.array[name] = values
                writer.write_points(record)
            if header.evlrs:
                writer.write_evlrs(header.evlrs)
    except lazrs.LazrsError as error:
        raise OSError(f"The LAZ file cannot be written ({error}). Is the disk full?") from error


def _extra(name: str, dtype: np.dtype[Any], meaning: str = "") -> Any:
    code = {"b1": "u1", "f2": "f4"}.get(dtype.str[1:], dtype.str[1:])
    meaning = meaning.encode("ascii", "ignore").decode()[:_LONGEST_NAME]
    return laspy.ExtraBytesParams(name, code, meaning)


def _add_dimensions(header: Any, extra: list[Any]) -> dict[str, str]:
    """Add ours after the input's extra dimensions, and return what those are now called."""
    ours, own = {each.name for each in extra}, list(header.point_format.extra_dimension_names)
    if len(own) + len(extra) > _MOST_EXTRA:
        raise SettingError(
            f"A LAS file holds at most {_MOST_EXTRA} extra dimensions, and this one would have "
            f"{len(own) + len(extra):,}. Choose fewer with `outputs`."
        )
    clashing = [name for name in own if name in ours]
    moved = distinct((f"input_{name}" for name in clashing), str, _LONGEST_NAME, [*ours, *own])
    renamed, dimensions = dict(zip(clashing, moved, strict=True)), header.point_format.dimensions
    dimensions[:] = [d._replace(name=renamed.get(d.name, d.name)) for d in dimensions]
    described = [copy(each) for each in _descriptions(header)]
    header.add_extra_dims(extra)
    # laspy writes the descriptions anew, without their no-data values and with wrong ranges.
    descriptions = _descriptions(header)
    for place, each in enumerate(described[: len(own)]):
        each.name, descriptions[place] = descriptions[place].name, each
    for each in descriptions:
        if each.data_type:
            each.options &= ~_RANGE_BITS
    return renamed


def _descriptions(header: Any) -> list[Any]:
    return next((vlr.extra_bytes_structs for vlr in header.vlrs.get("ExtraBytesVlr")), [])


def _place(record: Any, header: Any, position: Floats, rows: Any = ...) -> None:
    """Store positions (3, m) as the header's whole numbers."""
    steps = np.rint((position - header.offsets[:, None]) / header.scales[:, None])
    if np.abs(steps).max(initial=0) > _LARGEST:
        raise InputError(
            "The points lie too far apart for one LAS file of their precision. Export to PLY."
        )
    for axis, values in zip("XYZ", steps, strict=True):
        record.array[axis][rows] = values


class _CopiedRecords:
    """Records that are the input's own, under the header of its file with the most attributes."""

    def __init__(self, points: ScanPoints) -> None:
        self._points = points
        headers = {member.name: file.header() for member, file in points.files.values()}
        name = max(headers, key=lambda name: headers[name].point_format.size)
        self.header = header = deepcopy(headers[name])
        for other, own in headers.items():
            if not _attributes(own) <= _attributes(header):
                raise InputError(
                    f"{name} and {other} have attributes that fit no one LAS point format. "
                    "Export to PLY, or convert the files to one format first."
                )
        if others := [other for other, own in headers.items() if _system(own) != _system(header)]:
            warn(
                f"{others[0]} has another coordinate system or kind of time than {name}, "
                "whose own are written for all points."
            )
        header.scales = np.min([own.scales for own in headers.values()], axis=0)
        ends = np.array([end for own in headers.values() for end in (own.mins, own.maxs)])
        if len(headers) > 1 and (abs(ends - header.offsets) / header.scales > _LARGEST).any():
            middle = (ends.min(axis=0) + ends.max(axis=0)) / 2 - header.offsets
            header.offsets = header.offsets + np.rint(middle / header.scales) * header.scales
        for records in filter(None, (header.vlrs, header.evlrs)):
            records[:] = [record for record in records if not _is_index(record)]

    def fill(self, record: Any, box: Box, renamed: dict[str, str]) -> None:
        header, start = self.header, 0
        for _, run in self._points.records(box):
            rows, start = slice(start, start + len(run)), start + len(run)
            for name in run.array.dtype.names:
                record.array[renamed.get(name, name)][rows] = run.array[name]
            if (run.scales != header.scales).any() or (run.offsets != header.offsets).any():
                _place(record, header, np.array([run.x, run.y, run.z]), rows)
        if (moved := self._points.moved(box)) is not None:
            known = np.isfinite(moved).all(axis=0)
            _place(record, header, moved[:, known], known)


def _attributes(header: Any) -> set[str]:
    form = header.point_format
    return {repr(each._replace(description="")) for each in form.dimensions} | {str(form.id > 5)}


def _system(header: Any) -> tuple[Any, ...]:
    records = [r for r in (*header.vlrs, *(header.evlrs or ())) if r.user_id == "LASF_Projection"]
    return header.global_encoding.gps_time_type, {r.record_data_bytes() for r in records}


def _is_index(record: Any) -> bool:
    """Say whether a record tells where points lie in the input's file, as those of COPC do."""
    return record.user_id == "copc" or (record.user_id, record.record_id) == ("LAStools", 30)


class _NewRecords:
    """Records for an input of another format, with the finest scale that spans its points."""

    def __init__(self, points: Points) -> None:
        self._points = points
        self._colors = _COLORS if all(points.dtypes.get(c) == np.uint8 for c in _COLORS) else ()
        self.header = header = laspy.LasHeader(version="1.4", point_format=7 if self._colors else 6)
        header.global_encoding.wkt = True  # These point formats require it.
        ends = np.array([*self._ends()] or [np.zeros(3)])
        low, high = ends.min(axis=0), ends.max(axis=0)
        header.scales = np.full(3, 10 ** np.ceil(np.log10((max(high - low) or 1) / _LARGEST)))
        header.offsets = np.rint((low + high) / 2 / header.scales) * header.scales
        standard = [*"xyz", *header.point_format.standard_dimension_names]
        own = [name for name in points.dtypes if name not in self._colors]
        spelt = (f"input_{name}" if name in standard else name for name in own)
        self._names = dict(zip(own, distinct(spelt, plain_name, _LONGEST_NAME), strict=True))
        header.add_extra_dims([_extra(new, points.dtypes[n]) for n, new in self._names.items()])

    def _ends(self) -> Iterator[Array]:
        for box in self._points.rows.boxes(quiet=True):
            position = self._points.read(box)[0]
            if (known := position[:, np.isfinite(position).all(axis=0)]).size:
                yield from (known.min(axis=1), known.max(axis=1))

    def fill(self, record: Any, box: Box, renamed: dict[str, str]) -> None:
        position, others = self._points.read(box)
        known = np.isfinite(position).all(axis=0)
        _place(record, self.header, position[:, known], known)
        # A point must lie somewhere, so one without a position is marked as deleted.
        record["withheld"] = ~known
        record["return_number"] = record["number_of_returns"] = np.ones(len(record), np.uint8)
        for color in self._colors:
            record.array[color] = others[color].astype(np.uint16) << 8
        for name, new in self._names.items():
            record.array[renamed.get(new, new)] = others[name]
