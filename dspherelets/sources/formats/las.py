"""LAS files of laser scans, and LAZ, which is the same in compressed chunks."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.sources.fields import Contents
from dspherelets.sources.formats.point_clouds import Cloud, check_size, cut_short
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.choosing import names_selected
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.space.systems import las_text
from dspherelets.sources.wording import first_line

laspy, lazrs = require("laspy", "pointcloud"), require("lazrs", "pointcloud")

# What precedes an extended record's content: its owner, its number and the content's size.
_RECORD_HEAD = struct.Struct("<2x16sHQ32x")
# The owner of the records of a coordinate system, and their numbers.
_PROJECTION, _WKT, _GEO_KEYS, _GEO_NUMBERS = "LASF_Projection", 2112, 34735, 34736


class LasFile:
    """Reads any range of a file's points. It keeps no file open."""

    def __init__(self, system: AbstractFileSystem, path: str, *, withheld: bool = True) -> None:
        self.system, self.path, self._withheld = system, path, withheld
        self.chunk_rows: int | None = None
        with self._opened() as file:
            header = _read_header(file)
            self.n_points, self._offset = header.point_count, header.offset_to_point_data
            self._format, self._scaling = header.point_format, (header.scales, header.offsets)
            # laspy leaves these out of the point format.
            self._no_data = {
                each.format_name(): np.array(each.no_data)
                for record in header.vlrs.get("ExtraBytesVlr")
                for each in record.extra_bytes_structs
                if each.data_type and each.no_data is not None
            }
            end = self._offset + self.n_points * self._format.size
            if header.are_points_compressed and self.n_points:
                end = self._find_chunks(file, header.vlrs.get("LasZipVlr")[0].record_data)
            check_size(system, path, end)
            end = header.start_of_first_evlr
            own = (record for record in header.vlrs if record.user_id == _PROJECTION)
            records = {record.record_id: record.record_data_bytes() for record in own}
            for _ in range(header.number_of_evlrs):
                file.seek(end)
                owner, number, size = _RECORD_HEAD.unpack(file.read(_RECORD_HEAD.size))
                end += _RECORD_HEAD.size + size
                if owner.startswith(_PROJECTION.encode()):
                    records[number] = file.read(min(size, 2**20))
            check_size(system, path, end if header.number_of_evlrs else 0)
        self.crs = _system(records)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        faults = (laspy.LaspyException, lazrs.LazrsError, struct.error, IndexError, ValueError)
        with self.system.open(self.path, "rb") as file:
            try:
                yield file
            except InputError:
                raise
            except faults as error:
                raise cut_short(first_line(error)) from error

    def _find_chunks(self, file: IO[bytes], recipe: bytes) -> int:
        file.seek(self._offset)
        table = np.array(lazrs.read_chunk_table(file, lazrs.LazVlr(recipe)), np.int64).reshape(
            -1, 2
        )
        starts, places = np.cumsum([[0, self._offset + 8], *table], axis=0).T
        if starts[-1] < self.n_points:
            raise cut_short(f"it has {starts[-1]:,} of {self.n_points:,} points")
        self._recipe, self._starts, self._places = recipe, np.minimum(starts, self.n_points), places
        self.chunk_rows = int(np.diff(self._starts).max())
        return int(places[-1])

    def header(self) -> Any:
        """Return laspy's header, with the extended records."""
        with self._opened() as file:
            return _read_header(file, read_evlrs=True)

    def points(self, rows: slice) -> Any:
        """Return laspy's record of some points."""
        size, count = self._format.size, rows.stop - rows.start
        with self._opened() as file:
            if self.chunk_rows and count:
                data, skipped = self._decompress(file, rows)
            else:
                file.seek(self._offset + rows.start * size)
                data, skipped = file.read(count * size), 0
            array = np.frombuffer(data, self._format.dtype(), count, skipped * size)
        return laspy.ScaleAwarePointRecord(array, self._format, *self._scaling)

    def _decompress(self, file: IO[bytes], rows: slice) -> tuple[bytes | bytearray, int]:
        """Decode whole chunks. The library's `seek` goes astray if their sizes vary, as in COPC."""
        first = np.searchsorted(self._starts, rows.start, "right") - 1
        span = slice(first, np.searchsorted(self._starts, rows.stop) + 1)
        starts, places = self._starts[span].tolist(), self._places[span].tolist()
        table = list(zip(np.diff(starts).tolist(), np.diff(places).tolist(), strict=True))
        data = bytearray((starts[-1] - starts[0]) * self._format.size)
        file.seek(places[0])
        packed = file.read(places[-1] - places[0])
        if len(packed) < places[-1] - places[0]:
            raise cut_short("it has shrunk since it was opened")
        lazrs.decompress_points_with_chunk_table(packed, self._recipe, data, table)
        return data, rows.start - starts[0]

    def dimensions(self, points: Any, names: list[str] | None = None) -> dict[str, Array]:
        """Return some or all dimensions, scaled, with NaN where a value is declared absent."""
        found = {}
        for info in self._format.dimensions:
            stem = info.name.lower() if info.name in ("X", "Y", "Z") else info.name
            several = [f"{stem}[{place}]" for place in range(info.num_elements)]
            for place, name in enumerate(several if len(several) > 1 else [stem]):
                if names is not None and name not in names:
                    continue
                key = (..., place) if len(several) > 1 else ...
                found[name] = np.asarray(points[stem])[key]
                if stem in self._no_data:
                    is_absent = points.array[stem][key] == self._no_data[stem][place]
                    found[name] = np.where(is_absent, np.nan, found[name])
                if stem != info.name and not self._withheld:
                    found[name][np.asarray(points["withheld"], bool)] = np.nan
        return found

    def dtypes(self) -> dict[str, np.dtype[Any]]:
        """Return the type of each of the `dimensions`."""
        return {name: v.dtype for name, v in self.dimensions(self.points(slice(0, 0))).items()}

    def load(self, rows: slice, names: list[str]) -> list[Array]:
        found = self.dimensions(self.points(rows), names)
        return [found[name] for name in names]


def _read_header(file: IO[bytes], *, read_evlrs: bool = False) -> Any:
    """Return the header, with the extra dimensions of all records. laspy takes only the first's."""
    header = laspy.LasHeader.read_from(file, read_evlrs=read_evlrs)
    first, *others = header.vlrs.get("ExtraBytesVlr") or [None]
    if others:
        form = laspy.PointFormat(header.point_format.id)
        for dimension in (each for one in (first, *others) for each in one.type_of_extra_dims()):
            form.add_extra_dimension(dimension)
        if form.size == header.point_format.size:
            first.extra_bytes_structs += [each for r in others for each in r.extra_bytes_structs]
            header.point_format.dimensions[:] = form.dimensions
            header.vlrs[:] = [r for r in header.vlrs if not any(r is other for other in others)]
    return header


def _system(records: dict[int, bytes]) -> str | None:
    """Return the text of the coordinate system, from its WKT and its GeoTIFF keys."""
    wkt, keys, numbers = (records.get(number, b"") for number in (_WKT, _GEO_KEYS, _GEO_NUMBERS))
    return las_text(
        wkt.decode(errors="replace").strip("\0"),
        np.frombuffer(keys, "<u2", len(keys) // 8 * 4).reshape(-1, 4)[1:].tolist(),
        np.frombuffer(numbers, "<f8", len(numbers) // 8).tolist(),
    )


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected dimensions of the points."""
    # The standard counts withheld points as deleted.
    las = LasFile(system, path, withheld="withheld" in names_selected(selection, like))
    cloud = Cloud(system, path, las.n_points, las.dtypes(), las.load, las.chunk_rows)
    return replace(cloud.contents(selection, like), crs=las.crs)
