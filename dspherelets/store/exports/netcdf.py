"""NetCDF-4: the outputs on the input's own dimensions, with its coordinates."""

import json
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dspherelets.extras import require
from dspherelets.sources.coordinates import NOT_A_TIME
from dspherelets.store.exports.rows import StoredRows, distinct, tiles
from dspherelets.store.points import LEVEL_DIM
from dspherelets.store.single_files import without_folders

netCDF4 = require("netCDF4", "netcdf")

_CACHE_BYTES = 2**20  # Whole chunks are written, so a cache for each variable would only grow.

# The NetCDF library is not safe on several threads, even for different files.
_WRITING = threading.Lock()


def write_netcdf(rows: StoredRows, path: Path) -> None:
    """Copy the outputs and coordinates a chunk at a time."""
    stored = [*rows.coords, *(series.name for series in rows.outputs)]
    sizes = {
        dim: part.stop - part.start
        for name in stored
        for dim, part in zip(rows.dims_of(name), rows.span_of(name), strict=True)
    }
    every = list(dict.fromkeys([*stored, *sizes]))
    names = dict(zip(every, distinct(every, _allowed), strict=True))
    header = without_folders(rows.header)
    try:
        with _WRITING, netCDF4.Dataset(path, "w") as file:
            version, command = header["versions"]["dspherelets"], header["dspherelets"]
            file.source = f"dspherelets {version}: {command} of {header['input']['name']}"
            file.settings = json.dumps(header["settings"])
            for dim, size in sizes.items():
                file.createDimension(names[dim], size)
            variables = {name: _create(file, rows, name, names) for name in stored}
            blocks = [(name, box) for name in stored for box in _chunks(rows, name)]
            for name, box in rows.with_progress(blocks):
                values = rows.values(name, box)
                is_text = values.dtype.kind == "O"
                pairs = zip(box, rows.span_of(name), strict=True)
                place = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)
                variables[name][place or ...] = values if box or not is_text else values.item()
    except RuntimeError as error:
        raise OSError(f"The NetCDF file cannot be written ({error}). Is the disk full?") from error


def _allowed(name: str) -> str:
    return re.sub(r"^[^\w]|[\x00-\x1f\x7f/]|\s$", "_", name)


def _create(file: Any, rows: StoredRows, name: str, names: Mapping[str, str]) -> Any:
    array, dims = rows.arrays[name], rows.dims_of(name)
    kind, shape = array.dtype.kind, [part.stop - part.start for part in rows.span_of(name)]
    code: Any = array.dtype.str[1:] if kind in "biuf" else str
    is_packed = bool(dims) and kind in "biuf"
    variable = file.createVariable(
        names[name],
        {"b1": "i1", "f2": "f4"}.get(code, code),
        [names[dim] for dim in dims],
        compression="zlib" if is_packed else None,
        complevel=1,
        chunksizes=np.minimum(array.chunks, shape).tolist() if is_packed else None,
        fill_value=_fill_value(rows, name),
        chunk_cache=_CACHE_BYTES,
    )
    variable.set_auto_maskandscale(False)
    attrs = {_allowed(k): _plain(v) for k, v in array.attrs.items() if not k.startswith("_")}
    if kind == "b":
        attrs["dtype"] = "bool"  # By this xarray restores the type, which NetCDF lacks.
    if mapping := attrs.get("grid_mapping"):
        attrs["grid_mapping"] = names.get(mapping, mapping)
    others = [c for c in rows.coords if c not in dims and {*rows.dims_of(c)} <= {*dims}]
    others = [coord for coord in others if coord != mapping]
    if others and name not in rows.coords:
        attrs["coordinates"] = " ".join(names[coord] for coord in others)
    variable.setncatts(attrs)
    return variable


def _fill_value(rows: StoredRows, name: str) -> Any:
    """Return the mark of gaps. Whole numbers get one only if needed, or they are read as floats."""
    dtype = rows.arrays[name].dtype
    if dtype.kind == "f":
        return None if rows.dims_of(name) == (name,) else np.nan
    may_be_time = dtype == np.int64 and "units" in rows.arrays[name].attrs and name in rows.coords
    chunks = (rows.values(name, box) for box in _chunks(rows, name))
    return NOT_A_TIME if may_be_time and any(NOT_A_TIME in values for values in chunks) else None


def _plain(value: Any) -> Any:
    """Return an attribute as text or numbers."""
    items = value if isinstance(value, list) else [value]
    are_numbers = items and all(type(item) in (int, float) for item in items)
    return value if are_numbers or isinstance(value, str) else json.dumps(value)


def _chunks(rows: StoredRows, name: str) -> list[Any]:
    array = rows.arrays[name]
    levels = array.attrs.get("stored_levels") if LEVEL_DIM in rows.dims_of(name) else None
    boxes = tiles(rows.span_of(name), array.chunks)
    return [box for box in boxes if levels is None or box[0].start in levels]
