"""LAS and LAZ: the input's own point records, with the outputs as extra dimensions."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

import dspherelets
from dspherelets.exceptions import SettingError
from dspherelets.extras import require
from dspherelets.store.exports.clouds import Points, ScanPoints
from dspherelets.store.exports.las_records import (
    LONGEST_NAME,
    CopiedRecords,
    NewRecords,
    extra_dimension,
)
from dspherelets.store.exports.rows import StoredRows, distinct, plain_name

laspy, lazrs = require("laspy", "pointcloud"), require("lazrs", "pointcloud")

_MOST_EXTRA = 341  # Their descriptions, of 192 bytes each, share one record of 65,535.
_RANGE_BITS = 0b110  # They say that a description has a least and a greatest value.


def write_laz(rows: StoredRows, path: Path, points: Points) -> None:
    """Write a compressed LAS file."""
    write_las(rows, path, points, compress=True)


def write_las(rows: StoredRows, path: Path, points: Points, *, compress: bool = False) -> None:
    """Write the points with their attributes, and each column of the outputs."""
    series = points.outputs()
    base = CopiedRecords(points) if isinstance(points, ScanPoints) else NewRecords(points)
    header = base.header
    standard = [*"xyz", *header.point_format.standard_dimension_names]
    columns = [(name, one) for one in series for name in one.columns]
    names = distinct((name for name, _ in columns), plain_name, LONGEST_NAME, standard)
    extra = [
        extra_dimension(name, one.dtype, str(one.attrs.get("long_name", "")))
        for name, (_, one) in zip(names, columns, strict=True)
    ]
    renamed = _add_dimensions(header, extra)
    header.generating_software = f"dspherelets {dspherelets.__version__}"
    if header.version.minor == 0 or rows.n_rows > header.max_point_count():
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


def _add_dimensions(header: Any, extra: list[Any]) -> dict[str, str]:
    """Add ours after the input's extra dimensions, and return what those are now called."""
    ours, own = {each.name for each in extra}, list(header.point_format.extra_dimension_names)
    if len(own) + len(extra) > _MOST_EXTRA:
        raise SettingError(
            f"A LAS file holds at most {_MOST_EXTRA} extra dimensions, and this one would have "
            f"{len(own) + len(extra):,}. Choose fewer with `outputs`."
        )
    clashing = [name for name in own if name in ours]
    moved = distinct((f"input_{name}" for name in clashing), str, LONGEST_NAME, [*ours, *own])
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
