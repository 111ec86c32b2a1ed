"""Which rows of a result each file of its input gave."""

import math
import re
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from dspherelets.arrays import Box, Each
from dspherelets.exceptions import SettingError
from dspherelets.store.exports.rows import StoredRows, distinct, tiles
from dspherelets.store.single_files import files_of


def tiles_of(rows: StoredRows, each: Each) -> dict[str, Box]:
    """Return the rows of each input file, by its path below the files' folder, without a suffix."""
    # The coordinate gives way to any of the input's own that has its name.
    names = [series.name for series in rows.labels if re.fullmatch("file_*", series.name)]
    if "files" in rows.header["input"] and names:
        spans = _spans(rows, max(names), each)
    else:
        [name, *_] = files_of(rows.header["input"]) or [rows.folder.name]
        spans = {PurePosixPath(name).name: rows.span}
    if sum(math.prod(s.stop - s.start for s in span) for span in spans.values()) != rows.n_rows:
        raise SettingError(
            f"The rows of {rows.folder.name} do not lie file by file. Export them to one file."
        )
    return dict(zip(distinct(map(_stem, spans)), spans.values(), strict=True))


def _stem(name: str) -> str:
    path = PurePosixPath(*(part for part in name.split("/") if part.strip(".")))
    return str(path.with_name(path.stem))


def _spans(rows: StoredRows, label: str, each: Each) -> dict[str, Box]:
    chunks, spans = tiles(rows.span_of(label), rows.arrays[label].chunks), dict[str, Box]()
    for found in each(partial(_spans_in, rows, label), list(chunks), None):
        for name, box in found.items():
            pairs = zip(spans.get(name, box), box, strict=True)
            spans[name] = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)
    whole = dict(zip(rows.dims, rows.span, strict=True))
    return {
        name: tuple((whole | dict(zip(rows.dims_of(label), box, strict=True))).values())
        for name, box in spans.items()
    }


def _spans_in(rows: StoredRows, label: str, chunk: Box) -> dict[str, Box]:
    from scipy.ndimage import find_objects

    # A file's rows follow each other, so only the first of each run is looked up.
    values = rows.stored(label, chunk)
    flat = values.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    coded = pa.array(flat[starts].tolist()).dictionary_encode()
    codes = np.repeat(coded.indices.to_numpy() + 1, np.diff(starts, append=len(flat)))
    boxes = find_objects(codes.reshape(values.shape)) if chunk else [()]
    return {
        name: tuple(
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(chunk, box, strict=True)
        )
        for name, box in zip(coded.dictionary.to_pylist(), boxes, strict=True)
    }
