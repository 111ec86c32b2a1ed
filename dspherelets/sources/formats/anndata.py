"""AnnData in Zarr or HDF5, whose elements anndata reads: matrices lazily, and columns on demand.

Cells are samples, and `X`, a layer or an embedding holds their features.

Layouts back to that of AnnData 0.6 are read, but a file in that layout is loaded whole.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats.hdf5 import Hdf5Values, library_lock, opened
from dspherelets.sources.formats.series import labels_in
from dspherelets.sources.formats.sparse import PARTS, SparseValues
from dspherelets.sources.layout import Layout
from dspherelets.sources.readers import reader_of_object
from dspherelets.sources.selecting.choosing import choose_variables, lone_array, names_asked
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line, not_found

#: The attribute that holds the names of the columns of a data frame in `obsm`.
COLUMNS = "_columns"


def is_array(node: Any) -> bool:
    """Tell an array from a group, in either format."""
    return hasattr(node, "shape")


def is_root(group: Any) -> bool:
    """Say whether a group holds an AnnData object. Releases before 0.8 did not mark it."""
    if encoding := _attribute(group, "encoding-type"):
        return encoding == "anndata"
    if is_array(group) or (matrix := group.get("X")) is None:
        return False
    return bool(sparse_format(matrix)) or all(_is_frame(group.get(n)) for n in ("obs", "var"))


def sparse_format(node: Any) -> str | None:
    """Return "csr" or "csc" for a group that holds a sparse matrix."""
    kind = _attribute(node, "h5sparse_format") or _attribute(node, "encoding-type")
    return kind[:3] if kind.removesuffix("_matrix") in ("csr", "csc") else None


def on_axes(field: Field, path: str) -> Field:
    """Name the dimensions of the matrix at `path` within an AnnData object."""
    section = path.split("/")[0]
    if section not in ("X", "layers", "raw", "obs", "obsm") or len(field.shape) > 2:
        return field
    columns = "feature" if section == "obsm" else "var"
    if COLUMNS in field.attrs:
        columns = path.replace("/", "_")
    return replace(field, dims=("obs", columns)[: len(field.shape)])


def choose_matrices(
    matrices: Mapping[str, Field],
    index: Callable[[str], Any],
    column: Callable[[str, str], Any],
    selection: Selection,
    like: Layout | None,
) -> Contents:
    """Return the selected contents, given how to find a frame's index and columns, or None."""
    variables, coords = dict(matrices), dict[str, Field]()
    used = selection.variables or (like and like.variables) or ()
    # The raw counts keep the genes that were later filtered out, so they have their own names.
    is_raw = used and all(name.startswith("raw/") for name in used)
    frames = {"obs": "obs", "var": "raw/var" if is_raw else "var"}

    def columns(name: Any, *dims: str) -> dict[str, Field]:
        for dim in dims if isinstance(name, str) and name not in matrices else ():
            if (values := column(frames[dim], name.removeprefix(f"{dim}/"))) is not None:
                return {name: Field(name, values, (dim,))}
        return {}

    for name in names_asked(selection, like):
        variables |= columns(name, "obs", "var")
    coords |= columns(selection.feature_weights, "var")
    for dim, frame in frames.items():
        if (names := index(frame)) is not None:
            coords[dim] = Field(dim, names, (dim,))
    for field in matrices.values():
        if COLUMNS in field.attrs and field.dims:
            dim = field.dims[1]
            coords[dim] = Field(dim, np.array(field.attrs[COLUMNS], object), (dim,))
    return choose_variables(variables, coords, selection, like)


def frame_field(name: str, frame: Any) -> Field:
    """Return a data frame in `obsm` as a matrix whose columns have names."""
    is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
    values = frame.to_numpy(float, na_value=np.nan) if is_numeric else frame.to_numpy(object)
    return Field(name, values, attrs={COLUMNS: list(map(str, frame.columns))})


@contextmanager
def _sparse_at(opened_root: Callable[[], Any], path: str) -> Iterator[Any]:
    with opened_root() as root:
        node = root[path] if path else root
        yield _library().sparse_dataset(node, should_cache_indptr=False)


def _library() -> Any:
    return require("anndata.io", "anndata")


def _loaded(node: Any) -> Any:
    read = _library().read_elem
    try:
        return read(node)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # anndata's own classes of errors are private.
        raise InputError(f"anndata cannot read {node.name}: {first_line(error)}.") from error


@dataclass
class Annotated:
    """A stored AnnData object, given its format's ways to describe an array and to open it anew."""

    root: Any
    field_of: Callable[[str | None, Any], Field]
    opened_root: Callable[[], Any]

    def read(self, inside: str, selection: Selection, like: Layout | None) -> Contents:
        """Return the selected matrices or columns of the group at the path `inside`."""
        group = self.root[inside] if inside else self.root
        if sparse_format(group):
            return lone_array(self.matrix("the matrix", group), replace(selection, group=None))
        wanted = selection.variables or (like and like.variables) or ()
        nodes = dict(_matrices(group, () if inside else ("layers", "obsm")))
        nodes |= {"raw/X": self.root["raw/X"]} if "raw/X" in wanted and "raw" in self.root else {}
        # A data frame is loaded, so those that are not wanted are left alone.
        names = wanted if wanted and set(wanted) <= nodes.keys() else nodes
        matrices = {n: on_axes(self.matrix(n, nodes[n]), f"{inside}/{n}".strip("/")) for n in names}

        def frame(name: str) -> Any:
            return self.root.get("raw/var" if inside == "raw" and name == "var" else name)

        return choose_matrices(
            matrices,
            lambda dim: self._index(frame(dim)),
            lambda dim, name: self._column(frame(dim), name),
            selection,
            like,
        )

    def matrix(self, name: str, node: Any) -> Field:
        """Return a dense or sparse matrix, or a data frame."""
        if is_array(node):
            return self.field_of(name, node)
        if not sparse_format(node):
            return frame_field(name, _loaded(node))
        data, *others = (self.field_of(part, node[part]) for part in PARTS)
        path = node.name.removeprefix(self.root.name).strip("/")
        values = SparseValues(
            partial(_sparse_at, self.opened_root, path),
            _library().sparse_dataset(node),
            [part.values for part in (data, *others)],
        )
        if sparse_format(node) == "csc":
            notice = f"{name} is stored by column, so every block reads all of it. CSR is faster."
            return Field(name, values, notices=(notice,))
        # Enough rows that a chunk of entries is not decoded again for many small blocks.
        (rows, width), (entries,) = values.shape, data.chunks or (1,)
        per_chunk = min(rows * entries // max(data.shape[0], 1), 2**22 // max(width, 1))
        return Field(name, values, chunks=(max(1, min(rows, per_chunk)), width))

    def _index(self, frame: Any) -> Any:
        name = "" if frame is None else _attribute(frame, "_index") or "_index"
        if name and is_array(frame.get(name)):
            return self.field_of(None, frame[name]).values  # The names of cells stay in the file.
        return self._column(frame, name)

    def _column(self, frame: Any, name: str) -> Any:
        if frame is None or not name or frame.get(name) is None:
            return None
        # Before AnnData 0.8, categories could be read only with their frame.
        if frame.get(f"__categories/{name}") is not None:
            return column_values(_loaded(frame)[name])
        if is_array(node := frame[name]) and node.dtype.kind in "biuf":
            return self.field_of(None, node).values
        return column_values(_loaded(node))


def column_values(column: Any) -> Array:
    """Return a column of `obs` or `var` as numbers, also if they are categories, or as text."""
    import pandas as pd

    return labels_in(pd.Series(column))


def _matrices(group: Any, sections: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for name in sorted(group.keys()):
        node = group[name]
        if name in sections:
            yield from ((f"{name}/{inner}", each) for inner, each in _matrices(node, ()))
        elif (
            is_array(node)
            or sparse_format(node)
            or (group.name.endswith("obsm") and _is_frame(node))
        ):
            yield name, node


def _is_frame(node: Any) -> bool:
    return node is not None and bool(node.dtype.names if is_array(node) else "_index" in node.attrs)


def _attribute(node: Any, key: str) -> str:
    value = node.attrs.get(key, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected matrices or columns of a file."""
    group = selection.group if selection.group is not None else (like and like.group) or ""
    with opened(system, path) as file:
        if not {"X", "obs"} & set(file):
            raise InputError("The input is HDF5, but not AnnData: it has neither X nor obs.")
        is_old = any(is_array(file[name]) for name in ("obs", "var") if name in file)
    if is_old:
        return _read_old(system, path, selection, like)
    with opened(system, path) as file:
        if group and (group not in file or is_array(file[group])):
            if selection.group:
                raise not_found("group", group, [n for n in file if not is_array(file[n])], "group")
            group = ""
        return replace(annotated(system, path, file).read(group, selection, like), group=group)


def _read_old(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Read the layout before AnnData 0.7, which anndata opens only as a whole."""
    with system.open(path, "rb") as file, library_lock():
        data = require("anndata", "anndata").read_h5ad(file)
    return reader_of_object(data).load().read_object(data, selection, like)


def annotated(system: AbstractFileSystem, path: str, file: Any) -> Annotated:
    """Return the parts of an open file. The arrays that it gives outlive the open file."""

    def field_of(name: str | None, dataset: Any) -> Field:
        return Field(name, Hdf5Values(system, path, dataset), chunks=dataset.chunks)

    return Annotated(file, field_of, partial(opened, system, path))
