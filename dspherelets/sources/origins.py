"""Find and fingerprint the stores and files that a lazy Dask or xarray array reads.

Of other inputs, a fingerprint covers eight chunks of a Zarr array on a web server, kerchunk's
references and their local targets, and the name of Icechunk's snapshot. Values in memory are
compared only between one run and the next.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import zarr

from dspherelets.locations.paths import public_name, remote_errors, store_name
from dspherelets.sources.formats.netcdf_classic import check_length
from dspherelets.sources.formats.zarr_arrays import checked_inventory
from dspherelets.sources.inventory import Inventory, local_file_token, token


class Reads:
    """An argument of `map_blocks` that names what the array's tasks read."""

    def __init__(self, locations: set[str]) -> None:
        self.locations = sorted(locations)


def origins(values: Any) -> Iterator[Any]:
    """Yield each Zarr array, and the path or URL of each other file, behind a lazy array."""
    if not hasattr(values, "dask"):
        yield from _opened(values)
        return
    for name, layer in getattr(values.dask, "layers", {}).items():
        for node in layer.values() if name.startswith("original-") else ():
            yield from _opened(getattr(node, "value", node))
        for argument, _ in getattr(layer, "indices", ()):
            if isinstance(argument, Reads):
                yield from argument.locations
            # With `inline_array`, the array is an argument of the tasks that slice it.
            elif hasattr(argument, "shape") and not values.dask.dependencies[name]:
                yield from _opened(argument)


def locations(values: Any) -> list[str]:
    """Return the public names of the places that a lazy array reads, as far as they are known."""
    names = (public_name(o) if isinstance(o, str) else store_name(o.store) for o in origins(values))
    return list(dict.fromkeys(filter(None, names)))


def _opened(value: Any) -> Iterator[Any]:
    while type(value).__module__.startswith("xarray.") and hasattr(value, "array"):
        value = value.array  # Layers of indexing and decoding
    if isinstance(array := getattr(value, "_array", value), zarr.Array):
        yield array
        return
    with suppress(AttributeError, IndexError, ValueError):
        variable_type: Any = getattr(sys.modules.get("netCDF4"), "Variable", ())
        if isinstance(value, variable_type):
            value = value.group().filepath()
        elif hasattr(value, "datastore"):  # A variable of one of xarray's NetCDF engines.
            value = value.datastore._manager._args[0]
        elif not isinstance(value, str):
            value = getattr(value, "file", value).filename  # HDF5, or a memory map
        if isinstance(value, str):
            yield value


def inventory_behind(values: Any) -> Inventory:
    """Return the inventory of the stores and files that a lazy array reads. Refuse short ones."""
    found = list(map(_inventory, origins(values)))
    states = sorted(each.fingerprint["files"] for each in found)
    return Inventory({"origins": token(states)}, sorted({n for f in found for n in f.notices}))


def _inventory(origin: Any) -> Inventory:
    if not isinstance(origin, str):
        with remote_errors(store_name(origin.store)):
            return checked_inventory(origin)
    if state := local_file_token(origin):
        check_length(origin)
    return Inventory({"files": state}, [])
