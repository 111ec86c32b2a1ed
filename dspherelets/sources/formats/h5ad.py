"""AnnData in an HDF5 file."""

from dataclasses import replace
from typing import Any

from fsspec import AbstractFileSystem

from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats.anndata import Annotated, is_array
from dspherelets.sources.formats.hdf5 import Hdf5Values, opened
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import not_found


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected matrices or columns of a file."""
    group = selection.group if selection.group is not None else (like and like.group) or ""
    with opened(system, path) as file:
        if not {"X", "obs"} & set(file):
            raise InputError("The input is HDF5, but not AnnData: it has neither X nor obs.")
        if group and (group not in file or is_array(file[group])):
            if selection.group:
                raise not_found("group", group, [n for n in file if not is_array(file[n])], "group")
            group = ""
        return replace(annotated(system, path, file).read(group, selection, like), group=group)


def annotated(system: AbstractFileSystem, path: str, file: Any) -> Annotated:
    """Return the parts of an open file. The arrays that it gives outlive the open file."""

    def field_of(name: str | None, dataset: Any) -> Field:
        return Field(name, Hdf5Values(system, path, dataset), chunks=dataset.chunks)

    return Annotated(file, field_of, lambda dataset: dataset[...])
