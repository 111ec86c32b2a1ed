"""The vertices of a PLY file, ASCII or binary. Faces and other elements are passed over."""

import io
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Floats
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.sources.fields import Contents
from dspherelets.sources.formats.point_clouds import (
    STEP_POINTS,
    binary_cloud,
    check_size,
    cut_short,
    spooled_cloud,
    text_points,
)
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line, listed

plyfile = require("plyfile", "pointcloud")

_HEADER_BYTES = 2**20


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected properties of the vertices."""
    with system.open(path, "rb") as file:
        header = _header(file)
        vertex, offset = header["vertex"], file.tell()
        before = header.elements[: header.elements.index(vertex)]
        if not header.text:
            check_size(system, path, offset + sum(map(_least_bytes, header)))
        if header.text or any(map(_has_lists, [*before, vertex])):
            blocks, names = _vertices(file, header), _scalars(vertex)
            cloud = spooled_cloud(system, path, blocks, names, selection.n_files)
            return cloud.contents(selection, like)
    offset += sum(map(_least_bytes, before))
    record = vertex.dtype(header.byte_order)
    return binary_cloud(system, path, vertex.count, record, offset).contents(selection, like)


def properties(system: AbstractFileSystem, path: str) -> dict[str, np.dtype[Any]]:
    """Return the declared type of each number that a vertex has."""
    with system.open(path, "rb") as file:
        vertex = _header(file)["vertex"]
    return {name: vertex.dtype()[name] for name in _scalars(vertex)}


def _header(file: IO[bytes]) -> Any:
    # Comments name files and places in any script, but the library takes only ASCII.
    start = io.BytesIO(file.read(_HEADER_BYTES).translate(bytes(range(128)) + b"?" * 128))
    try:
        # The library's public reader takes in the whole file, faces included.
        header = plyfile.PlyData._parse_header(start)
    except (plyfile.PlyParseError, ValueError) as error:
        raise cut_short(f"its PLY header is faulty ({first_line(error)})") from error
    file.seek(start.tell())
    if "vertex" not in header:
        elements = listed(element.name for element in header)
        raise InputError(f"The PLY file has no element named vertex; it has {elements}.")
    return header


def _scalars(element: Any) -> list[str]:
    return [p.name for p in element.properties if not isinstance(p, plyfile.PlyListProperty)]


def _has_lists(element: Any) -> bool:
    return len(_scalars(element)) < len(element.properties)


def _least_bytes(element: Any) -> int:
    """Return the size of a binary element if its faces are triangles and its other lists empty."""
    size = 0
    for each in element.properties:
        is_list = isinstance(each, plyfile.PlyListProperty)
        items = 3 * (element.name == "face" and "vertex_ind" in each.name) if is_list else 1
        size += items * np.dtype(each.val_dtype).itemsize
        size += np.dtype(each.len_dtype).itemsize if is_list else 0
    return size * element.count


def _vertices(file: IO[bytes], header: Any) -> Iterator[Floats]:
    """Yield the vertices of a file whose records differ in length."""
    for element in header:
        if element.name == "vertex" and header.text and not _has_lists(element):
            yield from text_points(file, element.count, len(element.properties))
        elif element.name != "vertex" and header.text:
            if sum(1 for _ in islice(filter(bytes.strip, file), element.count)) < element.count:
                raise cut_short(f"it ends within its element {element.name!r}")
        else:
            for records in _records(file, header, element):
                if element.name == "vertex":
                    yield np.column_stack([records[name] for name in _scalars(element)])
            if element.name == "vertex" and not header.text:
                return


def _records(file: IO[bytes], header: Any, element: Any) -> Iterator[Any]:
    for start in range(0, element.count, STEP_POINTS):
        count = min(STEP_POINTS, element.count - start)
        part = plyfile.PlyElement(element.name, element.properties, count)
        lines = header.text and io.StringIO(b"".join(islice(file, count)).decode("latin-1"))
        try:
            part._read(lines or file, header.text, header.byte_order, False)
        except plyfile.PlyParseError as error:
            raise cut_short(
                f"its element {element.name!r} has a fault ({error.message})"
            ) from error
        yield part.data
