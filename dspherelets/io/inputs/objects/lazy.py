"""Fingerprints of the files behind a Dask array, whose name says only how it is computed."""

from typing import Any

from dspherelets.io.inputs.formats.netcdf_classic import check_length
from dspherelets.io.inputs.formats.zarr_arrays import checked_files
from dspherelets.io.inputs.inventory import files_token, local_file_token
from dspherelets.io.inputs.origins import origins
from dspherelets.io.paths import remote_errors, store_name


def state_behind(values: Any) -> list[str]:
    """Return a digest of each store or file that a lazy array reads. Refuse those cut short."""
    return sorted(map(_state, origins(values)))


def _state(origin: Any) -> str:
    if not isinstance(origin, str):
        with remote_errors(store_name(origin.store)):
            return files_token(checked_files(origin))
    if state := local_file_token(origin):
        check_length(origin)
    return state
