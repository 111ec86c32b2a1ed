"""AnnData stores: cells are samples, and `X`, a layer or an embedding holds their features."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from dspherelets.io.inputs.fields import Categorical, Contents, Field
from dspherelets.io.inputs.formats.zarr_arrays import ZarrValues, field_of
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.objects.sparse import SparseValues
from dspherelets.io.inputs.selecting.choosing import choose_variables
from dspherelets.io.inputs.selecting.selection import Selection

_SPARSE = ("csr_matrix", "csc_matrix")


def is_root(group: Any) -> bool:
    """Say whether a Zarr group holds an AnnData object."""
    return _encoding(group) == "anndata"


def sparse_matrix(group: Any) -> Field | None:
    """Return the matrix that a Zarr group holds, if it is a sparse one."""
    return _sparse_field("the matrix", group) if _encoding(group) in _SPARSE else None


def enclosing(root: Any, path: str) -> Any:
    """Return the AnnData group that is or contains the group at `path`, else None."""
    steps = path.split("/") if path else []
    groups = (root["/".join(steps[:n])] if n else root for n in range(len(steps) + 1))
    return next(filter(is_root, groups), None)


def read_group(root: Any, group: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the selected matrices or columns of `group`, which lies in the AnnData `root`."""
    inside = group.path.removeprefix(root.path).strip("/")
    variables = {
        name: _field(name, node, f"{inside}/{name}".strip("/"))
        for name, node in _matrices(group, ("layers", "obsm") if not inside else ())
    }
    owner = root["raw"] if inside == "raw" else root
    coords = {
        dim: index
        for dim, frame in (("obs", root.get("obs")), ("var", owner.get("var")))
        if (index := _index(dim, frame))
    }
    for name in filter(None, (selection.weights_name, selection.label)):
        column = root.get(f"obs/{name.removeprefix('obs/')}")
        if column is not None and name not in variables:
            variables[name] = Field(name, _column_values(column), ("obs",))
    return choose_variables(variables, coords, selection, like)


def _encoding(node: Any) -> Any:
    return node.attrs.get("encoding-type")


def _matrices(group: Any, subgroups: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for name, node in sorted(group.members()):
        if isinstance(node, zarr.Array) or _encoding(node) in _SPARSE:
            yield name, node
        elif name in subgroups:
            yield from ((f"{name}/{inner}", matrix) for inner, matrix in _matrices(node, ()))


def _field(name: str, node: Any, path: str) -> Field:
    field = field_of(name, node) if isinstance(node, zarr.Array) else _sparse_field(name, node)
    section = path.split("/")[0]
    if section not in ("X", "layers", "raw", "obs", "obsm") or len(field.shape) > 2:
        return field
    columns = "feature" if section == "obsm" else "var"
    return replace(field, dims=("obs", columns)[: len(field.shape)])


def _sparse_field(name: str, group: Any) -> Field:
    data, indices, indptr = (ZarrValues(group[part]) for part in ("data", "indices", "indptr"))
    by_column = _encoding(group) == "csc_matrix"
    values = SparseValues(data, indices, indptr, group.attrs["shape"], by_column=by_column)
    if by_column:
        notice = f"{name} is stored by column, so every block reads all of it. CSR is much faster."
        return Field(name, values, notices=(notice,))
    # Enough rows that a chunk of entries is not decoded again for many small blocks.
    rows, width = values.shape
    per_chunk = min(rows * data.chunks[0] // max(data.shape[0], 1), 2**22 // max(width, 1))
    return Field(name, values, chunks=(max(1, min(rows, per_chunk)), width))


def _index(dim: str, frame: Any) -> Field | None:
    if not isinstance(frame, zarr.Group):
        return None
    node = frame.get(str(frame.attrs.get("_index", "_index")))
    return None if node is None else Field(dim, _column_values(node), (dim,))


def _column_values(node: Any) -> Any:
    """Return a column of `obs` or `var`: plain, categorical, or with a mask for its gaps."""
    if isinstance(node, zarr.Array):
        return ZarrValues(node)
    if _encoding(node) == "categorical":
        # The code -1, for no category, finds the empty name at the end.
        names = np.array([*map(str, node["categories"][:]), ""], object)
        return Categorical(ZarrValues(node["codes"]), names)
    return ZarrValues(node["values"])
