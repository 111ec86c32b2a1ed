"""xarray's DataArray, Dataset and DataTree."""

import io
import math
import pickle
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import AbstractDataStore

from dspherelets.locations.paths import local_path, public_name
from dspherelets.sources.coordinates import NOT_A_TIME, grid_mapping_attrs, grid_mappings, is_time
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats.netcdf_classic import check_length
from dspherelets.sources.inventory import local_file_token, token
from dspherelets.sources.layout import Layout
from dspherelets.sources.objects.plain_arrays import array_field
from dspherelets.sources.origins import locations, origins
from dspherelets.sources.packing import decoded_attrs, public_attrs, without_ranges
from dspherelets.sources.readers import ZARR_MARKS
from dspherelets.sources.selecting.arranging import unused_name
from dspherelets.sources.selecting.choosing import (
    check_named,
    choose_group,
    choose_variables,
    refuse_options,
    split_coordinates,
)
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.source import Source


def read_object(data: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the selected variables of an xarray object."""
    group = None
    if isinstance(data, xr.DataTree):
        filled = [node.relative_to(data) for node in data.subtree if node.data_vars]
        group = choose_group(["" if path == "." else path for path in filled], selection, like)
        data = data[group or "."].to_dataset()
    else:
        refuse_options(selection, f"a {type(data).__name__}", "group")
    coords = {
        str(name): field_of(str(name), coord.variable)
        for name, coord in data.coords.items()
        if not hasattr(data.indexes.get(name), "levels") or name not in data.dims
    }
    if isinstance(data, xr.Dataset):
        variables = {str(name): _data_field(str(name), v) for name, v in data.items()}
        described = split_coordinates(variables | coords)[1]
        coords |= {name: variables.pop(name) for name in described if name in variables}
        contents = choose_variables(variables, coords, selection, like)
    else:
        contents = _read_array(data, coords, selection)
    named = not all(re.fullmatch(r"dim_\d+", str(dim)) for dim in data.dims)
    return replace(contents, group=group, named=named, location=_location(data, contents))


def _location(data: Any, contents: Contents) -> str | None:
    """Return where the values come from.

    Of a store that is not local, xarray records only the inner path, as if it were a local one.
    """
    behind = [name for field in contents.features for name in locations(field.values)]
    parts = data.values() if isinstance(data, xr.Dataset) else ()
    recorded = (part.encoding["source"] for part in (data, *parts) if "source" in part.encoding)
    source = next(iter(behind), next(recorded, None))
    if not isinstance(source, str):
        return None
    if path := local_path(source):
        if path.is_file():
            check_length(str(path))
        elif not behind and not any((path / mark).is_file() for mark in ZARR_MARKS):
            return None
    return public_name(source)


def _read_array(array: Any, coords: dict[str, Field], selection: Selection) -> Contents:
    name = None if array.name is None else str(array.name)
    if selection.variables != (name,):
        refuse_options(selection, "a DataArray", "variables")
    weights = selection.weights_name
    check_named(selection, coords, "coordinate")
    return Contents([_data_field(name, array)], coords, coords[weights] if weights else None)


def _data_field(name: str | None, array: Any) -> Field:
    """Computing with a file's variable keeps its attributes, and drops only its own encoding."""
    field = field_of(name, array.variable)
    if "dtype" in array.encoding:
        return field
    was_read = any("dtype" in coord.encoding for coord in array.coords.variables.values())
    has_origin = next(origins(field.values), None) is not None
    return without_ranges(field) if was_read or has_origin else field


def field_of(name: str | None, variable: Any) -> Field:
    """Return an xarray variable without loading it, and with its times as files store them."""
    dims, encoding = tuple(map(str, variable.dims)), variable.encoding
    is_small = variable.ndim == 0 or (variable.ndim == 1 and variable.chunks is None)
    if is_small and variable.dtype.kind in "mMO":
        variable = _with_encoded_times(variable)
    elif variable.chunks is None and variable.size and not getattr(variable, "_in_memory", True):
        stored = encoding.get("preferred_chunks")
        sizes = {dim: stored.get(dim, -1) for dim in variable.dims} if stored else "auto"
        chunks = sizes if variable.dtype.kind != "O" else -1
        variable = variable.chunk(chunks, name=_lasting_name(variable, chunks))
    values = array_field(name, variable.data).values if variable.chunks else variable.to_numpy()
    notices: tuple[str, ...] = ()
    if np.array_equal(encoding.get("_FillValue", 1), 0):
        notices = (
            f"xarray reads every 0 in {name or 'the array'} as missing. If they are true zeros, "
            "pass the store's path instead.",
        )
    field = Field(name, values, dims, variable.attrs, getattr(values, "chunksize", None), notices)
    # Every engine records the stored type, and only Zarr's records "chunks".
    netcdf = "dtype" in encoding and "chunks" not in encoding
    return replace(field, attrs=decoded_attrs(field, encoding, netcdf=netcdf))


def _with_encoded_times(variable: Any) -> Any:
    bare = xr.Variable(variable.dims, variable.to_numpy(), variable.attrs)
    bare.encoding = {
        k: variable.encoding[k] for k in ("units", "calendar") if k in variable.encoding
    }
    with warnings.catch_warnings():
        # xarray says so when it needs finer units or floats, which loses nothing.
        warnings.simplefilter("ignore", UserWarning)
        return xr.coders.CFDatetimeCoder().encode(bare)


def like_object(data: Any, source: Source, values: Any, *, per_row: bool, inner: str | None) -> Any:
    """Return values with the coordinates of `data`: a Dataset for a Dataset's rows."""
    layout = source.layout
    if isinstance(data, xr.DataTree):
        data = data[layout.group or "."].to_dataset()
    if isinstance(data, xr.Dataset):
        data = data.set_coords(grid_mappings(data.data_vars))
    # A lone sample was given a dimension, which it now loses again.
    added = {dim: 0 for dim in layout.sample_dims if dim not in data.dims}
    if per_row:
        others = [dim for dim in data.dims if dim not in layout.sample_dims]
        coords = data.coords.to_dataset().drop_dims(others, errors="ignore").coords
        return _by_sample(layout, values, coords, inner).isel(added)
    if isinstance(data, xr.DataArray):
        return _refilled(data, xr.Variable(data.dims, values.reshape(data.shape)))
    parts = dict(_split(data, layout, xr.Variable(layout.dims, values)))
    return xr.Dataset(
        {
            n: _refilled(data[n], parts[str(n)].isel(added))
            for n in data.variables
            if str(n) in parts
        }
    )


def _split(dataset: Any, layout: Layout, joined: Any) -> Any:
    """Yield each variable's share of the one array into which the layout joins them."""
    names = {str(name): name for name in dataset.variables}
    start = 0
    for name in layout.variables or ():
        if layout.variable_dim is None:
            yield name, joined
            return
        flat = {d: n for d, n in dataset[names[name]].sizes.items() if d not in layout.dims}
        stop = start + math.prod(flat.values())
        share = joined.data[..., start:stop].reshape(*layout.shape[:-1], *flat.values())
        yield name, xr.Variable((*layout.dims[:-1], *flat), share)
        start = stop


def _refilled(array: Any, variable: Any) -> Any:
    """Return new values under an array's labels, with none of its packing."""
    values = variable.transpose(*array.dims)
    attrs = public_attrs(array.attrs) | grid_mapping_attrs(array.coords)
    return xr.DataArray(values, array.coords, array.dims, array.name, attrs)


def labelled(
    source: Source, values: Any, *, per_row: bool, inner: str | None, vectors: str | None = None
) -> Any:
    """Return values as a DataArray with the coordinates of an input that is in files.

    Several `vectors` for each row have that dimension after the samples', and the others after it.
    """
    layout = source.layout
    dims = layout.sample_dims if per_row else layout.dims

    def held(name: str, dims: Any, labels: Any, attrs: Any) -> Any:
        if name not in source.added or isinstance(labels, np.ndarray) or dims == (name,):
            return with_decoded_times(xr.Variable(dims, np.asarray(labels), attrs))
        import dask.array

        # A lazy answer must not hold a label for every row.
        meta = np.empty((0,) * len(labels.shape), labels.dtype)
        lazy = dask.array.from_array(labels, 2**20, name=False, meta=meta, fancy=False)
        # The readers of tables count dates in one of these, from 1970.
        unit = "ns" if str(attrs.get("units")).startswith("nano") else "us"
        return xr.Variable(dims, lazy.astype(f"M8[{unit}]") if is_time(attrs) else lazy)

    coords = {
        name: held(name, *coord)
        for name, coord in source.coords().items()
        if set(coord.dims) <= set(dims)
    }
    if per_row:
        return _by_sample(layout, values, coords, vectors, inner)
    if vectors:
        others = (dim for dim in dims if dim not in layout.sample_dims)
        dims = (*layout.sample_dims, unused_name(vectors, {*dims, *coords}), *others)
    return xr.DataArray(
        xr.Variable(dims, values), coords, attrs={**layout.attrs, **grid_mapping_attrs(coords)}
    )


def with_labels_of(own: Any, array: Any, source: Source) -> Any:
    """Add what `labelled` loses of a per-row container: a frame's index, and other calendars."""
    dims = source.layout.sample_dims
    if isinstance(own, pd.Series):
        return array.assign_coords({dims[0]: (dims[0], own.index.to_flat_index())})
    if isinstance(own, xr.DataArray) and own.dims == dims:
        objects = {name: c.variable for name, c in own.coords.items() if c.dtype.kind == "O"}
        return array.assign_coords({n: c for n, c in objects.items() if n in array.coords})
    return array


def _by_sample(layout: Layout, values: Any, coords: Any, *own: str | None) -> Any:
    last = [unused_name(dim, {*layout.sample_dims, *coords}) for dim in own if dim]
    variable = xr.Variable((*layout.sample_dims, *last), values, grid_mapping_attrs(coords))
    return xr.DataArray(variable, coords)


def with_decoded_times(variable: Any) -> Any:
    """Return a stored coordinate as the dates or durations that xarray would read, if it can."""
    try:
        if str(variable.attrs.get("dtype")).startswith("timedelta64"):
            # Older releases of xarray refuse a dtype that is in the encoding too.
            bare = xr.Variable(variable.dims, variable.values, variable.attrs)
            return xr.coders.CFTimedeltaCoder().decode(bare).load()
        if "since" not in str(variable.attrs.get("units")).split():
            return variable
        with suppress(ValueError, OverflowError):
            return xr.coders.CFDatetimeCoder(use_cftime=False).decode(variable).load()
        # The dates of other calendars have no mark for a gap.
        if variable.isnull().any() or (variable == NOT_A_TIME).any():
            return variable
        return xr.coders.CFDatetimeCoder(use_cftime=True).decode(variable).load()
    except (ValueError, OverflowError):
        return variable


class _PicklerWithoutFiles(pickle.Pickler):
    """Spells out how a variable is indexed and decoded, and leaves out the open file."""

    def persistent_id(self, part: Any) -> str | None:
        is_file = isinstance(part, AbstractDataStore)
        return f"group {getattr(part, '_group', None)}" if is_file else None


def _lasting_name(variable: Any, chunks: Any) -> str | None:
    """Return the name of the variable in these chunks, or None to leave the naming to Dask.

    It is the same in every run, so that a job can resume. Dask's own name depends on the open
    file's handle and lock, which are new each time.
    """
    source = next(origins(variable._data), None)
    if not isinstance(source, str) or not (stamp := local_file_token(source)):
        return None
    try:
        _PicklerWithoutFiles(recipe := io.BytesIO()).dump(variable)
    except (AttributeError, TypeError, pickle.PicklingError):
        return None  # Another library's backend may hold anything.
    return f"xarray-{token((stamp, recipe.getvalue(), chunks))}"
