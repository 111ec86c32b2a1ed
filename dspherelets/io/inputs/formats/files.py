"""Recognise what a path or URL holds, by its content rather than its suffix."""

import zipfile
from dataclasses import replace
from importlib import import_module
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.zip import ZipFileSystem

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents
from dspherelets.io.inputs.formats.zarr_groups import read_store
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.wording import listed
from dspherelets.io.paths import Location, Options, filesystem, local_path, public_name, zarr_store

_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
# The first bytes of a file, and the module that reads it. Anything else is taken for text.
_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PAR1": "parquet",
    b"\x89HDF": "netcdf",
    b"CDF\x01": "netcdf",
    b"CDF\x02": "netcdf",
    b"CDF\x05": "netcdf",
}
_CONVERSIONS = {
    (".xlsx", ".xls", ".ods"): "a workbook. Save the sheet as CSV",
    (".npz",): "an archive of arrays. Save the one that you want with numpy.save",
    (".h5ad",): "AnnData in HDF5. Save it with AnnData's write_zarr",
}
_FORMATS = "dspherelets reads Zarr, NetCDF, .npy, Parquet and CSV"


def read_path(
    location: Location, options: Options, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected contents of a file or folder."""
    system, path = filesystem(location, options)
    name = public_name(location)
    for suffixes, advice in _CONVERSIONS.items():
        if name.lower().endswith(suffixes) and system.isfile(path):
            raise InputError(f"{name} is {advice}: {_FORMATS}.")
    # Asked first, since a web server answers for a folder as for a file, or not at all.
    has_query = "?" in path and not local_path(location)
    if not has_query and any(system.isfile(f"{path}/{mark}") for mark in _ZARR_MARKS):
        return read_store(zarr_store(system, path), selection, like)
    try:
        is_folder = system.info(path)["type"] == "directory"
    except (FileNotFoundError, NotADirectoryError):
        advice = " Patterns are not expanded: name the folder." if "*" in name else ""
        raise FileNotFoundError(f"The input {name} does not exist.{advice}") from None
    if is_folder:
        reader = "parquet"
    else:
        with system.open(path, "rb") as file:
            start = file.read(8)
        if start.startswith(b"PK\x03\x04"):
            return _read_archive(system, path, name, selection, like)
        reader = next((r for mark, r in _SIGNATURES.items() if start.startswith(mark)), "text")
    return import_module(f"{__package__}.{reader}").read_file(system, path, selection, like)


class _Archive(ZipFileSystem):
    """A zip file on any file system, which is opened anew wherever it is unpickled."""

    def __init__(self, system: AbstractFileSystem, path: str) -> None:
        super().__init__(system.open(path, "rb"))

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        # Zarr starts its paths with a slash here, and expects names that start like the path.
        entries = super().ls(path.strip("/"), detail, **options)
        return entries if detail or not path.startswith("/") else [f"/{name}" for name in entries]


def _read_archive(
    system: AbstractFileSystem, path: str, name: str, selection: Selection, like: Layout | None
) -> Contents:
    try:
        archive = _Archive(system, path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{name} is a damaged or unfinished zip file. Copy it again.") from error
    members = archive.zip.namelist()
    roots = [m.rpartition("/")[0] for m in members if m.rpartition("/")[2] in _ZARR_MARKS]
    if not roots:
        raise InputError(f"{name} holds {listed(members, 4)}, but no Zarr store. Unzip it first.")
    # `zip -r` puts the store in a folder, which --group may or may not spell out.
    top = min(roots, key=len)
    if top and f"{selection.group}/".startswith(f"{top}/"):
        selection = replace(selection, group=str(selection.group).removeprefix(top))
    elif others := [root for root in roots if top and not f"{root}/".startswith(f"{top}/")]:
        raise InputError(f"{name} holds several stores, such as {top} and {others[0]}. Unzip it.")
    return read_store(zarr_store(archive, ""), selection, like, top)
