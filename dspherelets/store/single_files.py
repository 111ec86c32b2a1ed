"""Write an output that is one file, such as a report, without destroying anything else."""

import os
from collections.abc import Iterable
from pathlib import Path

from dspherelets.exceptions import SettingError, StoreError
from dspherelets.locations.paths import (
    Location,
    Options,
    filesystem,
    local_path,
    public_name,
    remote_errors,
)
from dspherelets.store.folder import Folder


def check_target(
    path: Location,
    signature: bytes,
    inputs: Iterable[str],
    *,
    overwrite: bool,
    storage_options: Options,
) -> None:
    """Refuse a path among `inputs` or in a local Zarr store, and a file without `signature`."""
    name, local = public_name(path), local_path(path)
    stores = [str(folder) for folder in local.parents if _is_zarr(folder)] if local else []
    for kept in (*inputs, *stores):
        if f"{name}/".startswith(f"{kept}/"):
            relation = "is the input" if name == kept else f"lies in the data at {kept}"
            raise SettingError(f"{name} {relation}. Write to another path.")
    system, inner = filesystem(path, storage_options)
    with remote_errors(name):
        exists, is_file = system.exists(inner), system.isfile(inner)
        is_read = is_file and not overwrite and system.size(inner)
        start = system.cat_file(inner, 0, len(signature)) if is_read else signature
    if os.fspath(path).endswith("/") or (exists and not is_file):
        raise SettingError(f"{name} is a folder or a device. Name a file.")
    if start != signature:
        raise StoreError(
            f"{name} exists, and is another kind of file. "
            "Choose another name, or pass `overwrite=True`."
        )


def _is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def write_file(path: Location, content: bytes, storage_options: Options) -> None:
    """Write or replace a file, whole or not at all."""
    if local := local_path(path):
        Folder(local.parent).put(local.name, content)
    else:
        system, inner = filesystem(path, storage_options)
        with remote_errors(public_name(path)):
            system.pipe_file(inner, content)
