"""Fingerprints of the files behind a Dask array, whose name says only how it is computed."""

from typing import Any

from dspherelets.locations.paths import remote_errors, store_name
from dspherelets.sources.formats.netcdf_classic import check_length
from dspherelets.sources.formats.zarr_arrays import checked_inventory
from dspherelets.sources.inventory import Inventory, local_file_token, token
from dspherelets.sources.origins import origins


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
