"""Line up row weights with the samples."""

from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field, Stored
from dspherelets.sources.layout import Layout
from dspherelets.sources.objects.plain_arrays import array_field
from dspherelets.sources.packing import Packing
from dspherelets.sources.selecting.labels import same_labels
from dspherelets.sources.wording import listed

# A few roundings in float32, as a share of the greatest weight.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
# Stored weights up to this many, as on a grid, are looked at when the input is opened.
_CHEAP_WEIGHTS = 2**22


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
    return _without_negative_zeros(field, layout)


def _without_negative_zeros(field: Field, layout: Layout) -> Field:
    """Raise to 0 the weights that only rounding made negative, as a cosine's at the poles."""
    is_cheap = isinstance(field.values, np.ndarray) or (
        layout.named and np.prod(field.shape) <= _CHEAP_WEIGHTS
    )
    if not is_cheap or field.values.dtype.kind != "f":
        return field
    part = field.take({})
    weights = Packing.of(field).unpack(part.compute() if field.is_dask else part)
    least, most = (reduce.reduce(weights, None) for reduce in (np.fmin, np.fmax))
    if not -_ROUNDING * most <= least < 0:
        return field
    return replace(field, values=np.maximum(weights, 0), attrs={}, chunks=None)


def _from_python(given: Any, contents: Contents) -> Field:
    if not hasattr(given, "dims"):
        return array_field("weights", given)
    from dspherelets.sources.objects.xarray_objects import field_of

    for dim in set(given.dims) & set(given.coords) & set(contents.coords):
        own = field_of(dim, given[dim].variable)
        if not same_labels(own, contents.coords[dim]):
            raise InputError(
                f"The weights and the input have different coordinates along {dim!r}; "
                "align them first, as with weights.reindex_like(data)."
            )
    return field_of("weights", given.variable)
