"""Line up row weights with the samples."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.coordinates import labels_of
from dspherelets.io.inputs.fields import Contents, Field, Stored
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.wording import listed


def weights_field(given: Any, contents: Contents, layout: Layout) -> Field | None:
    """Return the weights as an array over some or all of the sample dimensions."""
    if given is None:
        return None
    field = contents.weights or _from_python(given, contents)
    sizes = dict(zip(layout.sample_dims, layout.sample_shape, strict=True))
    if field.dims is None or not layout.named:
        if field.shape == (layout.n_rows,) and not isinstance(field.values, Stored):
            field = replace(field, values=field.values.reshape(layout.sample_shape))
        if field.shape == layout.sample_shape:
            field = replace(field, dims=layout.sample_dims)
    if not field.is_numeric:
        raise InputError(f"Weights must be numbers, but {field} holds {field.values.dtype}.")
    if not field.dims or not field.sizes.items() <= sizes.items():
        samples = listed(f"{dim}: {size}" for dim, size in sizes.items())
        raise InputError(
            f"{field} cannot weight the samples ({samples}): weights need one value for each "
            "row, or must lie along sample dimensions only."
        )
    return field


def _from_python(given: Any, contents: Contents) -> Field:
    if not hasattr(given, "dims"):
        lazy = hasattr(given, "dask") and hasattr(given, "chunks")
        if lazy and math.isnan(given.size):
            given = given.copy().compute_chunk_sizes()
        return Field("weights", given if lazy else np.asanyarray(given))
    from dspherelets.io.inputs.objects.xarray_objects import field_of

    for dim in set(given.dims) & set(given.coords) & set(contents.coords):
        if labels_of(field_of(dim, given[dim].variable)) != labels_of(contents.coords[dim]):
            raise InputError(
                f"The weights and the input have different coordinates along {dim!r}; "
                "align them first, as with weights.reindex_like(data)."
            )
    return field_of("weights", given.variable)
