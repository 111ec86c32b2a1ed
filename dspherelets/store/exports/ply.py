"""Binary PLY: a vertex for each row. PLY libraries write only what is all in memory."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from dspherelets.store.exports.clouds import Points
from dspherelets.store.exports.rows import StoredRows, distinct

_TYPES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
_TYPES |= {"f4": "float", "f8": "double"}
_COLORS = ("red", "green", "blue")


def write_ply(rows: StoredRows, path: Path, points: Points) -> None:
    """Write x, y and z, the input's attributes, and the outputs."""
    series = [*points.labels(), *rows.outputs]
    ours = [(name, one.dtype) for one in series for name in one.columns]
    names = distinct((name for name, _ in ours), plain_name, taken="xyz")
    theirs = (f"input_{name}" if name in names else name for name in points.dtypes)
    names = [*"xyz", *distinct(theirs, plain_name, taken=[*"xyz", *names]), *names]
    # Viewers of PLY take colors for bytes.
    shift = _color_shift(rows, points)
    attributes = points.dtypes | dict.fromkeys(() if shift is None else _COLORS, np.dtype("u1"))
    codes = ["f8"] * 3 + [_code(t) for t in (*attributes.values(), *(t for _, t in ours))]
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {rows.layout.n_rows}"]
    lines += [f"property {_TYPES[code]} {name}" for name, code in zip(names, codes, strict=True)]
    record = np.dtype({"names": names, "formats": [f"<{code}" for code in codes]})
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode("ascii"))
        for box in rows.boxes():
            position, others = points.read(box)
            others |= {color: others[color] >> shift for color in _COLORS if shift}
            columns = [*position, *others.values(), *rows.columns(series, box)]
            file.write(np.rec.fromarrays(columns, record).data)


def plain_name(name: str) -> str:
    """Return a name as one word of ASCII."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)


def _code(dtype: np.dtype[Any]) -> str:
    code = dtype.str[1:]
    return code if code in _TYPES else {"b1": "u1", "f2": "f4"}.get(code, "f8")


def _color_shift(rows: StoredRows, points: Points) -> int | None:
    """Return the bits that colors of 16 bits must lose. Many scans use only the lower eight."""
    if any(points.dtypes.get(color) != np.uint16 for color in _COLORS):
        return None
    blocks = (points.read(box)[1] for box in rows.boxes(quiet=True))
    return 8 * any(block[color].max() > 255 for block in blocks for color in _COLORS)
