"""Recognise the kind of an input, and open it."""

import os
import sys
from importlib import import_module
from typing import Any

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.arranging import arrange
from dspherelets.io.inputs.selecting.choosing import choose_samples
from dspherelets.io.inputs.selecting.matching import check_same_variable, differing_units, matched
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.selecting.weights import weights_field
from dspherelets.io.inputs.source import Source
from dspherelets.io.paths import Options, public_name, remote_errors

# Each class, the module here that reads it, and its name for users.
_CLASSES = (
    ("zarr", "Array", "formats.zarr_groups", "Zarr array"),
    ("zarr", "Group", "formats.zarr_groups", "Zarr group"),
    ("xarray", "DataArray", "objects.xarray_objects", "xarray DataArray"),
    ("xarray", "Dataset", "objects.xarray_objects", "xarray Dataset"),
    ("xarray", "DataTree", "objects.xarray_objects", "xarray DataTree"),
    ("pandas", "DataFrame", "objects.dataframes", "pandas DataFrame"),
    ("dask.dataframe", "DataFrame", "objects.dataframes", "Dask DataFrame"),
    ("dask.array", "Array", "objects.plain_arrays", "Dask array"),
)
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


def kind_of(data: Any) -> tuple[str, str]:
    """Return the module that reads an object, and what to call the object."""
    for library, cls, reader, name in _CLASSES:
        # An object's library is imported already, and importing the others would take seconds.
        if isinstance(data, getattr(sys.modules.get(library), cls, ())):
            return reader, name
    if isinstance(data, np.ndarray | list | tuple) or hasattr(data, "__array__"):
        return "objects.plain_arrays", "NumPy array"
    if hasattr(data, "tocsr"):
        return "objects.sparse", "SciPy sparse matrix"
    raise InputError(
        f"Cannot read a {type(data).__name__}. Pass a path, a URL, or a NumPy, Dask, Zarr, "
        "xarray or pandas object."
    )


def _contents(
    data: Any, selection: Selection, like: Layout | None, options: Options
) -> tuple[Contents, str, str | None]:
    if isinstance(data, str | os.PathLike):
        from dspherelets.io.inputs.formats.files import read_path

        name = public_name(data)
        with remote_errors(name):
            return read_path(data, options, selection, like), name, name
    reader, name = kind_of(data)
    contents = import_module(f"{__package__}.{reader}").read_object(data, selection, like)
    return contents, name, contents.location
