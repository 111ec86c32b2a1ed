"""NumPy and Dask arrays."""

import math
from typing import Any

import numpy as np

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents, Field
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.choosing import lone_array
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.wording import first_line
from dspherelets.io.paths import public_name


def read_object(data: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the contents of an array, or of anything that NumPy can make one of."""
    if hasattr(data, "dask") and hasattr(data, "chunks"):
        if math.isnan(data.size):
            data = data.copy().compute_chunk_sizes()
        if hasattr(data._meta, "todense"):
            data = data.map_blocks(_dense, meta=np.empty((0,) * data.ndim, data.dtype))
        return lone_array(Field(None, data, chunks=data.chunksize), selection)
    try:
        values = data if np.ma.isMaskedArray(data) else np.asarray(data)
        values = values.astype(np.float64) if values.dtype.kind == "O" else values
    except (TypeError, ValueError) as error:
        raise InputError(f"The input is not an array of numbers: {first_line(error)}.") from error
    contents = lone_array(Field(None, values), selection)
    if isinstance(data, np.memmap) and data.filename:
        contents.location = public_name(data.filename)
    return contents


def _dense(block: Any) -> Array:
    return np.asarray(block.todense())
