"""LAS files of laser scans, and LAZ, which is the same in compressed chunks."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.io.inputs.fields import Contents
from dspherelets.io.inputs.formats.point_clouds import Cloud, check_size, cut_short
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.wording import first_line

laspy, lazrs = require("laspy", "pointcloud"), require("lazrs", "pointcloud")

# The size of what precedes an extended record's content, and where that holds the content's size.
_RECORD_HEAD = struct.Struct("<20xQ32x")


class LasFile:
    """Reads any range of a file's points. It keeps no file open."""

    def __init__(self, system: AbstractFileSystem, path: str, *, withheld: bool = True) -> None:
        self.system, self.path, self._withheld = system, path, withheld
        self.chunk_rows: int | None = None
        with self._opened() as file:
            header = laspy.LasHeader.read_from(file)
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
            for _ in range(header.number_of_evlrs):
                file.seek(end)
                end += _RECORD_HEAD.size + _RECORD_HEAD.unpack(file.read(_RECORD_HEAD.size))[0]
            check_size(system, path, end if header.number_of_evlrs else 0)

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
            return laspy.LasHeader.read_from(file, read_evlrs=True)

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


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected dimensions of the points."""
    # The standard counts withheld points as deleted.
    las = LasFile(system, path, withheld="withheld" in (selection.select or ()))
    cloud = Cloud(system, path, las.n_points, las.dtypes(), las.load, las.chunk_rows)
    return cloud.contents(selection, like)
