"""A Zarr store at a path or URL: a folder, or a zip file."""

import zipfile
from dataclasses import replace
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.zip import ZipFileSystem

from dspherelets.exceptions import InputError
from dspherelets.locations.paths import public_name, zarr_store
from dspherelets.sources.fields import Contents
from dspherelets.sources.formats.zarr_groups import read_store
from dspherelets.sources.layout import Layout
from dspherelets.sources.readers import ZARR_MARKS, is_zarr_folder
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import listed


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected contents of a store."""
    if is_zarr_folder(system, path):
        return read_store(zarr_store(system, path), selection, like)
    return _read_archive(system, path, selection, like)


class _Archive(ZipFileSystem):
    """A zip file on any file system, which is opened anew wherever it is unpickled."""

    def __init__(self, system: AbstractFileSystem, path: str) -> None:
        super().__init__(system.open(path, "rb"))

    def _open(self, path: str, *arguments: Any, **options: Any) -> Any:
        try:
            return super()._open(path, *arguments, **options)
        except KeyError as error:  # As older releases of fsspec report an absent file.
            raise FileNotFoundError(path) from error

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        # Zarr starts its paths with a slash here, and expects names that start like the path.
        entries = super().ls(path.strip("/"), detail, **options)
        return entries if detail or not path.startswith("/") else [f"/{name}" for name in entries]


def _read_archive(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    name = public_name(system.unstrip_protocol(path))
    try:
        archive = _Archive(system, path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{name} is a damaged or unfinished zip file. Copy it again.") from error
    members = archive.zip.namelist()
    roots = [m.rpartition("/")[0] for m in members if m.rpartition("/")[2] in ZARR_MARKS]
    if not roots:
        raise InputError(f"{name} holds {listed(members, 4)}, but no Zarr store. Unzip it first.")
    # `zip -r` puts the store in a folder, which `group` may or may not spell out.
    top = min(roots, key=len)
    if top and f"{selection.group}/".startswith(f"{top}/"):
        selection = replace(selection, group=str(selection.group).removeprefix(top))
    elif others := [root for root in roots if top and not f"{root}/".startswith(f"{top}/")]:
        raise InputError(f"{name} holds several stores, such as {top} and {others[0]}. Unzip it.")
    return read_store(zarr_store(archive, ""), selection, like, top)
