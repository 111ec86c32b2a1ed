"""Icechunk repositories, which hold versions of a Zarr store."""

from fsspec import AbstractFileSystem

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.selection import Selection


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Refuse a path, which names neither a version nor the credentials of virtual chunks."""
    raise InputError(
        "The input is an Icechunk repository. Open a version of it in Python, and pass "
        'zarr.open_group(repository.readonly_session("main").store, mode="r").'
    )
