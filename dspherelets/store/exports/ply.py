"""Binary PLY: a vertex for each row. PLY libraries write only what is all in memory."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dspherelets.exceptions import SettingError
from dspherelets.store.exports.clouds import AXES, COLORS, Points
from dspherelets.store.exports.rows import Series, StoredRows, distinct, plain_name

_TYPES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
_TYPES |= {"f4": "float", "f8": "double"}
#: Viewers know normals by these names alone.
_NORMALS = ("nx", "ny", "nz")
_OTHER_NORMALS = {f"normal_{axis}": name for axis, name in zip(AXES, _NORMALS, strict=True)}


def write_ply(rows: StoredRows, path: Path, points: Points) -> None:
    """Write x, y and z, the input's attributes, and the outputs."""
    series, colors = points.outputs(), points.colors
    ours = [(name, one.dtype) for one in series for name in _column_names(one, points)]
    names = distinct((name for name, _ in ours), plain_name, taken=AXES)
    own = [name for name in points.dtypes if name not in colors.names]
    viewed = (name if "nx" in own else _OTHER_NORMALS.get(name, name) for name in own)
    theirs = (f"input_{name}" if name in names else name for name in viewed)
    first = [*AXES, *COLORS[: len(colors.names)]]
    names = [*first, *distinct(theirs, plain_name, taken=[*first, *names]), *names]
    dtypes = [*(points.dtypes[name] for name in own), *(dtype for _, dtype in ours)]
    codes = ["f8"] * 3 + ["u1"] * len(colors.names) + list(map(_code, dtypes))
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {rows.n_rows}"]
    lines += [f"property {_TYPES[code]} {name}" for name, code in zip(names, codes, strict=True)]
    record = np.dtype({"names": names, "formats": [f"<{code}" for code in codes]})
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode("ascii"))
        for box in rows.boxes():
            position, others = points.read(box)
            shades = (values >> 8 for values in colors.in_16_bits(others))
            columns = [
                *position,
                *shades,
                *map(others.__getitem__, own),
                *rows.columns(series, box),
            ]
            file.write(np.rec.fromarrays(columns, record).data)


def _column_names(series: Series, points: Points) -> list[str]:
    names = list(series.columns)
    if series.name == "normal":
        # The normal of other features than the position is none that a viewer should shade by.
        with suppress(SettingError):
            axes = points.axes_of(series)
            for axis, place in axes.items() if len(axes) == len(names) else ():
                names[place] = _NORMALS[axis]
    return names


def _code(dtype: np.dtype[Any]) -> str:
    code = dtype.str[1:]
    return code if code in _TYPES else {"b1": "u1", "f2": "f4"}.get(code, "f8")
