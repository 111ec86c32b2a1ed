"""Give results back in the kind of container that the input came in."""

import os
from typing import Any

import numpy as np

from dspherelets.io.inputs.opening import kind_of
from dspherelets.io.inputs.source import Source


def like_input(
    data: Any, source: Source, values: Any, *, per_row: bool, inner: str | None = None
) -> Any:
    """Return `values` labelled as `data` was.

    Parameters
    ----------
    data
        What `source` was opened from.
    values
        A NumPy or Dask array of `source.layout.sample_shape` if `per_row`, else of
        `source.layout.shape`.
    inner
        The name of one more, last dimension, which values `per_row` may have.

    Returns
    -------
    An array for an array, a frame or series for a frame, and an xarray object for the rest.
    NumPy and pandas inputs give computed results; the others stay as lazy as `values`.
    """
    reader = "path" if isinstance(data, str | os.PathLike) else kind_of(data)[0]
    if reader in ("objects.plain_arrays", "objects.sparse"):
        if not hasattr(data, "dask"):
            return np.asarray(values)
        import dask.array

        return dask.array.asarray(values)
    if reader == "objects.dataframes":
        from dspherelets.io.inputs.objects.dataframes import like_frame

        return like_frame(data, source, values, per_row=per_row)
    from dspherelets.io.inputs.objects.xarray_objects import labelled, like_xarray

    if reader == "objects.xarray_objects":
        return like_xarray(data, source.layout, values, per_row=per_row, inner=inner)
    return labelled(source, values, per_row=per_row, inner=inner)
