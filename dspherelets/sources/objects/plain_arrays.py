"""NumPy and Dask arrays."""

import math
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.locations.paths import public_name
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats.hdf5 import Hdf5Values, attrs_of
from dspherelets.sources.layout import Layout
from dspherelets.sources.packing import with_default_fill
from dspherelets.sources.selecting.choosing import lone_array
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line


def read_object(data: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the contents of an array, or of anything that NumPy can make one of."""
    contents = lone_array(array_field(None, data), selection)
    if isinstance(data, np.memmap) and data.filename:
        contents.location = public_name(data.filename)
    elif not contents.features[0].in_memory:
        contents.location = public_name(data.file.filename)
    return contents


def array_field(name: str | None, data: Any) -> Field:
    """Return a Dask array of known size and dense blocks, or else a NumPy array with its mask."""
    if hasattr(data, "dask") and hasattr(data, "chunks"):
        if math.isnan(data.size):
            data = data.copy().compute_chunk_sizes()
        if hasattr(data._meta, "todense"):
            data = data.map_blocks(_dense, meta=np.empty((0,) * data.ndim, data.dtype))
        return Field(name, data, chunks=data.chunksize)
    library = type(data).__module__.partition(".")[0]
    # A file that is open for writing, or lives in memory, cannot be opened again by workers.
    if library == "h5py" and (data.file.mode, data.file.driver) == ("r", "sec2"):
        stored = Hdf5Values(LocalFileSystem(), public_name(data.file.filename), data)
        return Field(name, stored, attrs=attrs_of(data), chunks=data.chunks)
    try:
        is_masked = isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data))
        values = np.ma.stack(data) if is_masked else np.asanyarray(data)
        values = values if np.ma.isMaskedArray(values) else np.asarray(values)
        values = values.astype(np.float64) if values.dtype.kind == "O" else values
    except (TypeError, ValueError) as error:
        what = "The input is" if name is None else f"{name!r} is"
        raise InputError(f"{what} not an array of numbers: {first_line(error)}.") from error
    # These libraries give a variable as it is stored, and leave its attributes to the reader.
    attrs = attrs_of(data) if library == "h5py" else {}
    if library == "h5netcdf":
        attrs = with_default_fill(data.attrs, values.dtype)
    return Field(name, values, attrs=attrs)


def _dense(block: Any) -> Array:
    return np.asarray(block.todense())
