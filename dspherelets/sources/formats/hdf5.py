"""Arrays in HDF5 files, and the lock that the HDF5 and NetCDF libraries need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.sources.fields import StoredInFile
from dspherelets.sources.packing import with_default_fill
from dspherelets.sources.wording import first_line


def library_lock() -> Any:
    """Return xarray's lock: two threads may not be in these libraries, even for different files."""
    from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

    return NETCDF4_PYTHON_LOCK


@contextmanager
def damage_named() -> Iterator[None]:
    """Tell damage that h5py finds from a failure to fetch the file."""
    try:
        yield
    except OSError as error:
        # The library's own errors have no number, and all start alike.
        if error.errno or not str(error).startswith(("Unable to", "Can't")):
            raise
        raise InputError(
            f"The input is damaged ({first_line(error)}). Restore the file from a copy."
        ) from error


@contextmanager
def opened(system: AbstractFileSystem, path: str) -> Iterator[Any]:
    """Open a file with h5py."""
    h5py = require("h5py", "netcdf")
    if isinstance(system, LocalFileSystem):
        with damage_named(), library_lock(), h5py.File(path, "r") as file:
            yield file
    else:
        with damage_named(), system.open(path, "rb") as stream, h5py.File(stream, "r") as file:
            yield file


def attrs_of(dataset: Any) -> dict[str, Any]:
    """Return a dataset's attributes as NetCDF gives them, with the mark of unwritten cells."""
    attrs = {
        key: value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in dataset.attrs.items()
        # The others are references into the open file.
        if np.asarray(value).dtype.kind in "biufSU"
    }
    fill = dataset.fillvalue if dataset.dtype.kind in "iuf" else 0
    return with_default_fill(attrs, dataset.dtype, fill) if fill else attrs


class Hdf5Values(StoredInFile):
    """The values of one dataset."""

    def __init__(self, system: AbstractFileSystem, path: str, dataset: Any) -> None:
        super().__init__(system, path)
        self._name = dataset.name
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    def __getitem__(self, box: Box) -> Array:
        with opened(self._system, self._path) as file:
            return np.asarray(file[self._name][box])
