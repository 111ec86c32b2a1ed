"""Groups of labelled arrays in a result, in the layout that xarray reads."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.storage import WrapperStore

from dspherelets.arrays import Variable
from dspherelets.locations.paths import remote_errors
from dspherelets.store.chunks import Chunked
from dspherelets.store.folder import Folder
from dspherelets.store.header import check_same_job, damaged, read_header
from dspherelets.store.integrity import whole_group

Table = Mapping[str, Variable]

_CHUNK_BYTES = 2**24
_WRITERS = 4


def create_group(folder: Folder, name: str, attrs: Mapping[str, Any] | None = None) -> None:
    """Make an empty group, in place of any that has this name."""
    folder.remove(name)
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": dict(attrs or {})}
    folder.put(f"{name}/zarr.json", json.dumps(metadata).encode())


def open_array(folder: Folder, path: str, *, read_only: bool = True) -> Any:
    """Return one of a result's arrays."""
    store = folder.zarr(path, read_only=read_only)
    with remote_errors(folder.name):
        array = zarr.open_array(store, mode="r" if read_only else "r+", zarr_format=3)
    # With every chunk stored, one that goes missing can be told from one of fill values.
    # `with_config` would set this, but only since Zarr 3.1.6.
    config: Any = {"write_empty_chunks": True}
    return zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, config))


def write_variables(folder: Folder, group: str, table: Table) -> None:
    """Write arrays into a group, several at once, since most of the time goes in waiting."""
    paths = [f"{group}/{name}" for name in table]
    with remote_errors(folder.name), ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(partial(_write_variable, folder), paths, table.values()))


def _write_variable(folder: Folder, path: str, variable: Variable) -> None:
    """Write an array a slice at a time, so that it need not be in memory."""
    dims, values, attrs = variable
    values = values if hasattr(values, "dtype") else np.asarray(values)
    shape = tuple(values.shape)
    row_bytes = max(int(np.prod(shape[1:])) * values.dtype.itemsize, 1)
    step = max(_CHUNK_BYTES // row_bytes, 1)
    chunks = (min(step, shape[0]), *shape[1:]) if shape else ()
    array = Chunked(folder, path, chunks, values.dtype)
    array.create(dims, shape, attrs)
    if not shape:
        array.write(0, values[...])
    for index, start in enumerate(range(0, shape[0] if shape else 0, step)):
        array.write(index, values[start : start + step])


def read_table(folder: Folder, name: str) -> dict[str, Variable]:
    """Read a whole group of a finished result into memory."""
    store = whole_group(folder, name).zarr(name, read_only=True)
    with remote_errors(folder.name):
        try:
            group = zarr.open_group(store, mode="r", zarr_format=3)
            return {key: _read_variable(array) for key, array in sorted(group.arrays())}
        except (FileNotFoundError, RuntimeError, ValueError) as error:
            raise damaged(folder, f"its group {name} cannot be read ({error})") from error


@contextmanager
def naming_damage(folder: Folder) -> Iterator[None]:
    """Report as damage a variable that is looked up in vain, and a chunk with a wrong checksum."""
    try:
        yield
    except KeyError as error:
        raise damaged(folder, f"it lacks {error}") from error
    except RuntimeError as error:
        if "zstd" not in str(error).lower():
            raise
        raise damaged(folder, "a chunk is cut short or garbled") from error


def _read_variable(array: Any) -> Variable:
    values = np.asarray(array[...])
    values = values.astype(object) if values.dtype.kind == "T" else values
    return Variable(array.metadata.dimension_names or (), values, dict(array.attrs))


def as_dataset(table: Table) -> Any:
    """Return a table as an xarray Dataset, which the caller may change."""
    import xarray  # It takes longer to import than a small fit takes to run.

    return xarray.Dataset({name: tuple(variable) for name, variable in table.items()}).copy(
        deep=True
    )


class _OfOneJob(WrapperStore[Any]):
    """Refuses what it reads once another result has taken the place of the one that was opened."""

    def __init__(self, store: Any, folder: Folder, job: str) -> None:
        super().__init__(store)
        self._folder, self._job = folder, job

    def _with_store(self, store: Any) -> "_OfOneJob":
        return _OfOneJob(store, self._folder, self._job)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        # A new header is written before any new chunk, so it is looked at afterwards.
        await asyncio.to_thread(check_same_job, self._folder, self._job)
        return content


def open_dataset(folder: Folder, name: str) -> Any:
    """Open a whole group lazily in xarray. Times that it cannot decode stay numbers."""
    import xarray

    from dspherelets.sources.objects.xarray_objects import with_decoded_times

    header = read_header(folder)
    group = whole_group(folder, name, header).zarr(name, read_only=True)
    store: Any = _OfOneJob(group, folder, header["job"])
    dataset = xarray.open_zarr(store, consolidated=False, decode_times=False)
    return dataset.assign_coords(
        {name: with_decoded_times(coord.variable) for name, coord in dataset.coords.items()}
    )
