"""Write an output that is one file, such as a report, without destroying anything else."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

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
from dspherelets.store.header import Header, find_header


def files_of(described: dict[str, Any]) -> list[str]:
    """Return the paths or URLs of an input in a header, or none for an object in memory."""
    return described.get("files") or list(filter(_is_place, [described["name"]]))


def _is_place(name: str) -> bool:
    return bool(os.path.isabs(name) or re.match(r"[\w:+.-]+://", name))  # noqa: PTH117


def _places(header: Header) -> list[str]:
    inputs = [*header.get("earlier_inputs", ()), header["input"]]
    return [name for one in inputs for name in (*files_of(one), *one.get("behind", ()))]


def inputs_of(header: Header, storage_options: Options) -> list[str]:
    """Return every place that a result was made from, before an update or by its model too."""
    places = _places(header)
    if model := header["settings"].get("model"):
        with suppress(OSError, SettingError, StoreError):  # It may have gone since.
            if fitted := find_header(Folder(model, storage_options)):
                places += _places(fitted)
    # The files of a folder are recorded as they were listed, and may be links.
    return list({*places, *map(public_name, places)})


def without_folders(value: Any, header: Header | None = None) -> Any:
    """Return a header, or text about it, with the inputs and the model by their last names.

    A file that is handed on must not tell how its maker's folders are named.
    """
    header = header or value
    inputs = [*header.get("earlier_inputs", ()), header["input"]]
    # A list of files is named after its first ones, and a folder or a pattern by itself.
    wholes = (
        one["name"] for one in inputs if not one["name"].startswith(tuple(one.get("files", ())))
    )
    names = [*_places(header), *wholes, header["settings"].get("model", "")]
    folders = {name.rpartition("/")[0] for name in names if _is_place(name)} - {""}
    known = "|".join(re.escape(f"{name}/") for name in sorted(folders, key=len, reverse=True))

    def cleaned(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: cleaned(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return list(map(cleaned, item))
        return re.sub(known, "", item) if isinstance(item, str) else item

    return cleaned(value)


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
