"""AnnData objects, in memory or backed by a file."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from fsspec.implementations.local import LocalFileSystem

from dspherelets.locations.paths import public_name
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats.anndata import (
    annotated,
    choose_matrices,
    column_values,
    frame_field,
    on_axes,
)
from dspherelets.sources.formats.hdf5 import opened
from dspherelets.sources.formats.sparse import sparse_values
from dspherelets.sources.layout import Layout
from dspherelets.sources.objects.plain_arrays import array_field
from dspherelets.sources.selecting.choosing import refuse_options
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.views import taken


def read_object(data: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the selected matrices of an AnnData object."""
    refuse_options(selection, "an AnnData object", "group")
    prefix = f"{like.group}/" if like and like.group and not selection.variables else ""
    wanted = selection.variables or [prefix + name for name in (like and like.variables) or ()]
    keys = {f"{part}/{key}": key for part in ("layers", "obsm") for key in getattr(data, part)}
    names = ["X"] if data.isbacked or data.X is not None else []
    names += sorted(name for name, key in keys.items() if key is not None)
    names += ["raw/X"] if data.raw is not None and "raw/X" in wanted else []
    # Taking a matrix from a view copies it, so those that are not wanted are left alone.
    names = list(wanted) if wanted and set(wanted) <= set(names) else names
    matrices = {name.removeprefix(prefix): on_axes(_matrix(data, name), name) for name in names}
    genes = data.raw.var if wanted and set(wanted) == {"raw/X"} and data.raw else data.var
    frames = {"obs": data.obs, "var": genes, "raw/var": genes}
    contents = choose_matrices(
        matrices,
        lambda frame: np.asarray(frames[frame].index, object),
        lambda frame, name: column_values(frames[frame][name]) if name in frames[frame] else None,
        selection,
        like,
    )
    return replace(contents, location=public_name(data.filename) if data.isbacked else None)


def _matrix(data: Any, name: str) -> Field:
    section, _, key = name.partition("/")
    if data.isbacked and section in ("X", "raw"):
        return _backed(data, name)
    matrix = (
        data.X if name == "X" else data.raw.X if section == "raw" else getattr(data, section)[key]
    )
    if hasattr(matrix, "to_memory"):  # A sparse matrix that AnnData has left in its file.
        matrix = matrix.to_memory()
    if hasattr(matrix, "tocsr"):
        return Field(name, sparse_values(matrix))
    if isinstance(matrix, pd.DataFrame):
        return frame_field(name, matrix)
    return array_field(name, matrix)


def _backed(data: Any, name: str) -> Field:
    """Return a matrix that stays in its file, or the part of it that a view shows."""
    system, path = LocalFileSystem(), public_name(data.filename)
    with opened(system, path) as file:
        stored = file[name if name in file else name.replace("/", ".")]
        field = on_axes(annotated(system, path, file).matrix(name, stored), name)
    if data.is_view:
        shown = {"obs": data._oidx, "var": data._vidx} if name == "X" else {"obs": data._oidx}
        for dim, index in shown.items():
            size = field.sizes[dim]
            places = range(size)[index] if isinstance(index, slice) else np.arange(size)[index]
            field = taken(field, {dim: size}, places, dim)
    return field
