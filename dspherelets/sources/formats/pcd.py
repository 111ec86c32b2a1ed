"""The Point Cloud Library's PCD files, ASCII or binary."""

from itertools import islice

import numpy as np
from fsspec import AbstractFileSystem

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


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected fields of the points."""
    with system.open(path, "rb") as file:
        header = {}
        for line in islice(iter(lambda: file.readline(2**16), b""), 100):
            key, *header[key] = line.decode("latin-1").split() or [""]
            if key == "DATA":
                break
        try:
            record, n_points, [storage] = _record(header), int(header["POINTS"][0]), header["DATA"]
        except (LookupError, TypeError, ValueError) as error:
            raise cut_short(f"its PCD header is faulty at {error}") from error
        if storage == "binary":
            cloud = binary_cloud(system, path, n_points, record, file.tell())
            return cloud.contents(selection, like)
        if storage != "ascii":
            raise InputError(f"A PCD file of the kind {storage} is not read. Save it as binary.")
        names = list(record.names or ())
        blocks = text_points(file, n_points, len(names))
        return spooled_cloud(system, path, blocks, names, selection.n_files).contents(
            selection, like
        )


def _record(header: dict[str, list[str]]) -> np.dtype[np.void]:
    """Return the type of a point, in which a field of several numbers is split up."""
    fields: list[tuple[str, str]] = []
    counts = map(int, header.get("COUNT", "1" * len(header["FIELDS"])))
    parts = zip(header["FIELDS"], header["TYPE"], header["SIZE"], counts, strict=True)
    for name, kind, size, count in parts:
        # Padding is named _, however often it occurs.
        stem = f"_{len(fields)}" if name == "_" else name
        names = [f"{stem}[{place}]" for place in range(count)] if count > 1 else [stem]
        fields += [(each, f"<{kind.lower()}{size}") for each in names]
    return np.dtype(fields)
