"""The Point Cloud Library's PCD files, ASCII or binary."""

from itertools import islice
from typing import IO, Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Floats
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents
from dspherelets.sources.formats.point_clouds import (
    binary_cloud,
    cut_short,
    spooled_cloud,
    text_points,
)
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.selection import Selection

#: A field of one of these names holds a colour in its four bytes, from the lowest.
_PACKED, _BYTES = ("rgb", "rgba"), ("blue", "green", "red", "alpha")


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected fields of the points."""
    with system.open(path, "rb") as file:
        record, n_points, storage = _header(file)
        if storage == "binary":
            cloud = binary_cloud(system, path, n_points, record, file.tell())
            return cloud.contents(selection, like)
        if storage != "ascii":
            raise InputError(f"A PCD file of the kind {storage} is not read. Save it as binary.")
        names = list(record.names or ())
        blocks = text_points(file, n_points, len(names))
        if "packed" in (record.metadata or {}):
            place = names.index(_BYTES[0])
            blocks = (_unpacked(b, place) for b in text_points(file, n_points, len(names) - 3))
        return spooled_cloud(system, path, blocks, names, selection.n_files).contents(
            selection, like
        )


def properties(system: AbstractFileSystem, path: str) -> dict[str, np.dtype[Any]]:
    """Return the declared type of each number that a point has."""
    with system.open(path, "rb") as file:
        record = _header(file)[0]
    return {name: record[name] for name in record.names or () if not name.startswith("_")}


def _header(file: IO[bytes]) -> tuple[np.dtype[np.void], int, str]:
    """Return the type of a point, the number of points, and how they are stored."""
    header = {}
    for line in islice(iter(lambda: file.readline(2**16), b""), 100):
        key, *header[key] = line.decode("latin-1").split() or [""]
        if key == "DATA":
            break
    try:
        [storage] = header["DATA"]
        return _record(header), int(header["POINTS"][0]), storage
    except (LookupError, TypeError, ValueError) as error:
        raise cut_short(f"its PCD header is faulty at {error}") from error


def _unpacked(points: Floats, place: int) -> Floats:
    """Split a colour, which text gives as a whole number or as the float with the same bytes."""
    packed = points[:, place]
    with np.errstate(invalid="ignore", over="ignore"):
        is_whole = (packed == np.floor(packed)) & (packed >= 0) & (packed < 2**32)
        bits = np.where(is_whole, packed.astype("<u4"), packed.astype("<f4").view("<u4"))
    return np.hstack([points[:, :place], bits[:, None].view("u1"), points[:, place + 1 :]])


def _record(header: dict[str, list[str]]) -> np.dtype[np.void]:
    """Return the type of a point, in which a field of several numbers is split up."""
    fields: list[tuple[str, str]] = []
    metadata: dict[str, str] = {}
    counts = map(int, header.get("COUNT", "1" * len(header["FIELDS"])))
    parts = zip(header["FIELDS"], header["TYPE"], header["SIZE"], counts, strict=True)
    for name, kind, size, count in parts:
        if name in _PACKED and (size, count) == ("4", 1) and not metadata:
            last = "_alpha" if name == "rgb" else _BYTES[3]
            fields, metadata = (
                [*fields, *((n, "u1") for n in (*_BYTES[:3], last))],
                {"packed": name},
            )
            continue
        # Padding is named _, however often it occurs.
        stem = f"_{len(fields)}" if name == "_" else name
        names = [f"{stem}[{place}]" for place in range(count)] if count > 1 else [stem]
        fields += [(each, f"<{kind.lower()}{size}") for each in names]
    return np.dtype(fields, metadata=metadata)
