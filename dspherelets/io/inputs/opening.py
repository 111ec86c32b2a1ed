"""Recognise the kind of an input, and open it."""

import os
import sys
from typing import Any

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.readers import PARQUET, reader_of_object, reader_of_path
from dspherelets.io.inputs.selecting.arranging import arrange
from dspherelets.io.inputs.selecting.choosing import choose_samples
from dspherelets.io.inputs.selecting.matching import check_same_variable, differing_units, matched
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.selecting.weights import weights_field
from dspherelets.io.inputs.source import Source
from dspherelets.io.paths import Options, filesystem, public_name, remote_errors

_EVERYTHING = Selection()


def open_source(
    data: Any,
    selection: Selection = _EVERYTHING,
    *,
    like: Layout | None = None,
    storage_options: Options = None,
) -> Source:
    """Open a path, a URL, or a NumPy, Dask, Zarr, xarray or pandas object as rows.

    Only metadata is read, except that text is parsed at once.

    Parameters
    ----------
    like
        The layout of a fit. Its selection is used where `selection` is silent,
        and the features are matched with its own and put in its order.
    storage_options
        For the fsspec file system of a URL.

    Examples
    --------
    >>> source = open_source(np.arange(24).reshape(4, 3, 2), Selection(sample_axes=(0, 1)))
    >>> source.layout.describe()
    '12 rows (sample_0 4 × sample_1 3) of 2 features'
    >>> source.read((slice(1, 2), slice(0, 2))).values.tolist()
    [[6.0, 7.0], [8.0, 9.0]]
    """
    _check_alignment(data, selection.weights)
    contents, name, location = _contents(data, selection, like, storage_options)
    contents = choose_samples(contents, selection, like)
    layout, coords = arrange(contents)
    notices = contents.notices
    if like is not None:
        if not selection.variables:
            check_same_variable(layout, like)
        layout = matched(layout, like)
        notices = notices + differing_units(layout, like)
    weights = weights_field(selection.weights, contents, layout)
    return Source(
        contents.features, weights, layout, coords, name=name, location=location, notices=notices
    )


def _check_alignment(data: Any, weights: Any) -> None:
    pandas = sys.modules.get("pandas")
    labelled = pandas and isinstance(data, pandas.DataFrame) and isinstance(weights, pandas.Series)
    if labelled and not data.index.equals(weights.index):
        raise InputError("The weights have another index than the frame. Reindex them to it.")


def _contents(
    data: Any, selection: Selection, like: Layout | None, options: Options
) -> tuple[Contents, str, str | None]:
    if isinstance(data, str | os.PathLike):
        name = public_name(data)
        with remote_errors(name):
            system, path = filesystem(data, options)
            reader = reader_of_path(system, path, name) or PARQUET
            return reader.load().read_file(system, path, selection, like), name, name
    reader = reader_of_object(data)
    contents = reader.load().read_object(data, selection, like)
    return contents, reader.name, contents.location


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
    reader = None if isinstance(data, str | os.PathLike) else reader_of_object(data)
    if reader and reader.gives == "array":
        if not hasattr(data, "dask"):
            return np.asarray(values)
        import dask.array

        return dask.array.asarray(values)
    if reader and reader.gives == "own":
        module = reader.load()
        if hasattr(module, "like_object"):
            return module.like_object(data, source, values, per_row=per_row, inner=inner)
        if hasattr(module, "like_frame"):
            return module.like_frame(data, source, values, per_row=per_row)
        return module.like_xarray(data, source.layout, values, per_row=per_row, inner=inner)
    from dspherelets.io.inputs.objects.xarray_objects import labelled

    return labelled(source, values, per_row=per_row, inner=inner)
