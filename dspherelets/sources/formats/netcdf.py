"""NetCDF files and open variables, read as stored and then decoded like every other format."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.sources.fields import Contents, Field, Stored, StoredInFile
from dspherelets.sources.formats import anndata
from dspherelets.sources.formats.hdf5 import damage_named, library_lock
from dspherelets.sources.formats.netcdf_classic import check_length
from dspherelets.sources.inventory import Inventory
from dspherelets.sources.layout import Layout
from dspherelets.sources.packing import with_default_fill
from dspherelets.sources.selecting.choosing import (
    choose_group,
    choose_variables,
    lone_array,
    split_coordinates,
)
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line

# Coordinates this short are read while the file is open anyway.
_EAGER_VALUES = 2**12


@contextmanager
def _opened(system: AbstractFileSystem, path: str) -> Iterator[Any]:
    """Open a file through one of two libraries with the same interface."""
    if isinstance(system, LocalFileSystem):
        with library_lock(), _local(path) as dataset:
            dataset.set_auto_maskandscale(False)
            dataset.set_auto_chartostring(False)
            yield dataset
        return
    with damage_named(), system.open(path, "rb") as file:
        if file.read(3) == b"CDF":
            raise InputError(
                "A classic NetCDF file cannot be read in parts from a URL. Download it first."
            )
        with require("h5netcdf.legacyapi", "netcdf").Dataset(file, "r") as dataset:
            yield dataset


def _local(path: str) -> Any:
    try:
        return require("netCDF4", "netcdf").Dataset(path)
    except OSError as error:
        # The NetCDF library's own error numbers are negative.
        if (error.errno or 0) >= 0:
            raise
        raise InputError(
            f"The input is damaged, or is HDF5 but not NetCDF: {error.strerror}."
        ) from error


class NetcdfValues(StoredInFile):
    """The values of one variable."""

    def __init__(self, system: AbstractFileSystem, path: str, name: str, variable: Any) -> None:
        super().__init__(system, path)
        self._name, self.shape = name, tuple(variable.shape)
        is_plain = isinstance(variable.datatype, np.dtype)
        self.dtype = variable.datatype if is_plain else np.dtype(object)

    def __getitem__(self, box: Box) -> Array:
        with _opened(self._system, self._path) as dataset:
            try:
                return np.asarray(dataset[self._name][box])
            except RuntimeError as error:
                place = ", ".join(f"{span.start}:{span.stop}" for span in box)
                raise InputError(
                    f"A chunk in {self._name}[{place}] of the input is damaged "
                    f"({first_line(error)}). Restore the file from a copy."
                ) from error


class _Preloaded(Stored):
    """A short variable that has been read already. It still changes with its file."""

    def __init__(self, stored: NetcdfValues, values: Array) -> None:
        self._stored, self._values = stored, values
        self.shape, self.dtype = stored.shape, stored.dtype

    def __getitem__(self, box: Box) -> Array:
        return np.asarray(self._values[box])

    def inventory(self) -> Inventory:
        return self._stored.inventory()


class _Words:
    """Text that is stored as characters along a last dimension, as all is in a classic file."""

    dtype = np.dtype(object)

    def __init__(self, characters: NetcdfValues) -> None:
        self._characters, self.shape = characters, characters.shape[:-1]

    def __getitem__(self, box: Box) -> Array:
        width = self._characters.shape[-1]
        characters = np.ascontiguousarray(self._characters[(*box, slice(0, width))])
        # C pads with zeros, which NumPy drops, and Fortran with spaces.
        return np.char.rstrip(characters.view(f"S{width}"))[..., 0]


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected variables of a NetCDF file."""
    if isinstance(system, LocalFileSystem):
        check_length(path)
    with _opened(system, path) as dataset:
        marked = "encoding-type" in dataset.ncattrs()
        is_sparse = "X" in dataset.groups and "indptr" in dataset.groups["X"].variables
        is_annotated = marked or is_sparse or {"obs", "var"} <= dataset.groups.keys()
        groups = {} if is_annotated else dict(_groups(system, path, dataset, ""))
    if is_annotated:
        return anndata.read_file(system, path, selection, like)
    parts = {name: split_coordinates(_with_words(f), named) for name, (f, named) in groups.items()}
    group = choose_group([name for name, part in parts.items() if part[0]], selection, like)
    variables, coords = parts[group]
    for parent in sorted(parts, key=len, reverse=True):
        if not parent or group.startswith(f"{parent}/"):
            coords = parts[parent][1] | coords
    return replace(choose_variables(variables, coords, selection, like), group=group)


def _groups(
    system: AbstractFileSystem, path: str, group: Any, prefix: str
) -> Iterator[tuple[str, tuple[dict[str, Field], Any]]]:
    """Yield the name of each group, with its variables and its attribute `coordinates`."""
    fields = {}
    for name, variable in group.variables.items():
        values = NetcdfValues(system, path, prefix + name, variable)
        attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
        attrs = with_default_fill(attrs, values.dtype, _fill_of(variable, values.dtype))
        chunks = variable.chunking()
        chunks = tuple(chunks) if isinstance(chunks, list | tuple) else None
        fields[name] = Field(name, values, tuple(variable.dimensions), attrs, chunks)
    for name, coord in split_coordinates(fields)[1].items():
        if coord.is_numeric and math.prod(coord.shape) <= _EAGER_VALUES:
            with suppress(RuntimeError):  # Damage is reported if the coordinate is used.
                stored = np.asarray(group.variables[name][...])
                fields[name] = replace(coord, values=_Preloaded(coord.values, stored))
    named = group.getncattr("coordinates") if "coordinates" in group.ncattrs() else ""
    yield prefix.rstrip("/"), (fields, named)
    for name, inner in group.groups.items():
        yield from _groups(system, path, inner, f"{prefix}{name}/")


def _fill_of(variable: Any, dtype: np.dtype[Any]) -> Any:
    """Return what unwritten cells hold, for which a plain HDF5 file has no attribute."""
    if dtype.kind not in "iuf":
        return None
    if hasattr(type(variable), "_h5ds"):
        return variable._h5ds.fillvalue
    fill = variable.get_fill_value()
    return None if fill is None else np.ravel(fill)[0]


def _with_words(fields: dict[str, Field]) -> dict[str, Field]:
    """Join characters into words, along the dimensions that serve for nothing else."""
    is_text = {name: field.values.dtype == "S1" for name, field in fields.items()}
    taken = {dim for name, field in fields.items() if not is_text[name] for dim in field.sizes}
    return fields | {
        name: Field(name, _Words(field.values), field.dims[:-1], field.attrs)
        for name, field in fields.items()
        if is_text[name] and field.dims and field.dims[-1] not in taken and field.shape[-1]
    }


def read_object(variable: Any, selection: Selection, like: Layout | None) -> Contents:
    """Load a variable as stored, so that it is decoded just as its file's path would be."""
    with library_lock():
        group, masks, scales = variable.group(), variable.mask, variable.scale
        with suppress(FileNotFoundError):  # A file may live in memory, or on a server.
            if group.data_model.startswith("NETCDF3"):
                group.sync()
                check_length(group.filepath())
        attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
        variable.set_auto_maskandscale(False)
        try:
            values = np.asarray(variable[...])
        finally:
            variable.set_auto_mask(masks)
            variable.set_auto_scale(scales)
    return lone_array(Field(None, values, None, with_default_fill(attrs, values.dtype)), selection)
