"""AnnData's layouts, old and new, in Zarr or HDF5.

Cells are samples, and `X`, a layer or an embedding holds their features.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Categorical, Contents, Field, Stored
from dspherelets.sources.formats.hdf5 import Hdf5Values, opened
from dspherelets.sources.formats.sparse import SparseValues
from dspherelets.sources.inventory import Inventory, combined
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.choosing import choose_variables, lone_array, names_asked
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import not_found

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
    section = path.replace("raw.", "raw/").split("/")[0]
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
    is_raw = used and all(name.startswith(("raw/", "raw.")) for name in used)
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


@dataclass
class Annotated:
    """A stored AnnData object, given its format's ways to describe an array and to load one."""

    root: Any
    field_of: Callable[[str | None, Any], Field]
    load: Callable[[Any], Array]

    def read(self, inside: str, selection: Selection, like: Layout | None) -> Contents:
        """Return the selected matrices or columns of the group at the path `inside`."""
        group = self.root[inside] if inside else self.root
        if sparse_format(group):
            return lone_array(self.matrix("the matrix", group), replace(selection, group=None))
        raw = {"raw/X", "raw.X"} & set(selection.variables or (like and like.variables) or ())
        found = [*self._matrices(group, () if inside else ("layers", "obsm"))]
        found += [(n, self.matrix(n, self.root[n])) for n in raw if self.root.get(n) is not None]
        matrices = {name: on_axes(f, f"{inside}/{name}".strip("/")) for name, f in found}
        if not inside and not raw:
            matrices.pop("raw.X", None)

        def frame(name: str) -> Any:
            name = "raw/var" if inside == "raw" and name == "var" else name
            node = self.root.get(name)
            return self.root.get(name.replace("/", ".")) if node is None else node

        return choose_matrices(
            matrices,
            lambda dim: self._index(frame(dim)),
            lambda dim, name: self._column(frame(dim), name),
            selection,
            like,
        )

    def matrix(self, name: str, node: Any) -> Field:
        """Return a dense or sparse matrix."""
        if is_array(node):
            return self.field_of(name, node)
        data, indices, indptr = (self.field_of(p, node[p]) for p in ("data", "indices", "indptr"))
        shape = node.attrs["h5sparse_shape" if "h5sparse_shape" in node.attrs else "shape"]
        by_column = sparse_format(node) == "csc"
        values = SparseValues(
            data.values, indices.values, indptr.values, shape, by_column=by_column
        )
        if by_column:
            notice = f"{name} is stored by column, so every block reads all of it. CSR is faster."
            return Field(name, values, notices=(notice,))
        # Enough rows that a chunk of entries is not decoded again for many small blocks.
        (rows, width), (entries,) = values.shape, data.chunks or (1,)
        per_chunk = min(rows * entries // max(data.shape[0], 1), 2**22 // max(width, 1))
        return Field(name, values, chunks=(max(1, min(rows, per_chunk)), width))

    def _matrices(self, group: Any, sections: tuple[str, ...]) -> Iterator[tuple[str, Field]]:
        if is_array(group):  # Before 0.7 the embeddings were the fields of one array of records.
            for name in group.dtype.names or ():
                yield name, Field(name, _Member(self._values(group), name))
            return
        for name in sorted(group.keys()):
            node = group[name]
            if name in sections:
                for inner, field in self._matrices(node, ()):
                    yield f"{name}/{inner}", replace(field, name=f"{name}/{inner}")
            elif sparse_format(node) or (is_array(node) and not node.dtype.names):
                yield name, self.matrix(name, node)
            elif group.name.endswith("obsm") and len(node.attrs.get("column-order", ())):
                names = list(map(_text, node.attrs["column-order"]))
                columns = _Columns([self._column(node, each) for each in names])
                yield name, Field(name, columns, attrs={COLUMNS: names})

    def _index(self, frame: Any) -> Any:
        if frame is None:
            return None
        names = frame.dtype.names if is_array(frame) else [_attribute(frame, "_index") or "_index"]
        return self._column(frame, names[0]) if names else None

    def _column(self, frame: Any, name: str) -> Any:
        """Return a column of `obs` or `var`: plain, categorical, or with a mask for its gaps."""
        if frame is None or not name:
            return None
        if is_array(frame):
            if name not in (frame.dtype.names or ()):
                return None
            values, kinds = _Member(self._values(frame), name), f"uns/{name}_categories"
            return self._categorical(values, self.root.get(kinds))
        if (node := frame.get(name)) is None:
            return None
        if is_array(node):
            return self._categorical(self._values(node), frame.get(f"__categories/{name}"))
        if _attribute(node, "encoding-type") == "categorical":
            return self._categorical(self._values(node["codes"]), node["categories"])
        return _Nullable(self._values(node["values"]), self._values(node["mask"]))

    def _categorical(self, codes: Any, categories: Any) -> Any:
        if categories is None:
            return codes
        names = self.load(categories if is_array(categories) else categories["values"])
        # The code -1, for no category, finds the empty name at the end.
        return Categorical(codes, np.array([*map(_text, names), ""], object))

    def _values(self, node: Any) -> Any:
        return self.field_of(None, node).values


class _Member(Stored):
    """One field of an array of records."""

    def __init__(self, records: Any, name: str) -> None:
        self._records, self._name, kind = records, name, records.dtype[name]
        self.shape, self.dtype = (*records.shape, *kind.shape), kind.base

    def __getitem__(self, box: Box) -> Array:
        return self._records[box[:1]][self._name][(slice(None), *box[1:])]

    def inventory(self) -> Inventory:
        return self._records.inventory()


class _Columns(Stored):
    """The columns of a data frame, side by side."""

    def __init__(self, columns: list[Any]) -> None:
        self._columns, self.shape = columns, (columns[0].shape[0], len(columns))
        is_numeric = all(isinstance(c, Stored) and c.dtype.kind in "biuf" for c in columns)
        self.dtype = np.dtype(float if is_numeric else object)

    def __getitem__(self, box: Box) -> Array:
        parts = [column[box[:1]] for column in self._columns[box[1]]]
        return np.stack(parts, axis=1, dtype=self.dtype)

    def inventory(self) -> Inventory:
        return combined([column.inventory() for column in self._columns])


class _Nullable(Stored):
    """A column with a mask. Its gaps become NaN, or empty text."""

    def __init__(self, values: Any, mask: Any) -> None:
        self._values, self._mask, self.shape = values, mask, values.shape
        self.dtype = np.dtype(float if values.dtype.kind in "biuf" else object)

    def __getitem__(self, box: Box) -> Array:
        values = self._values[box].astype(self.dtype)
        values[self._mask[box].astype(bool)] = np.nan if self.dtype.kind == "f" else ""
        return values

    def inventory(self) -> Inventory:
        return combined([self._values.inventory(), self._mask.inventory()])


def _is_frame(node: Any) -> bool:
    return node is not None and bool(node.dtype.names if is_array(node) else "_index" in node.attrs)


def _attribute(node: Any, key: str) -> str:
    return _text(node.attrs.get(key, ""))


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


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
