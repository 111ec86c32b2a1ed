"""Stack the arrays of many files along one dimension, without reading them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.archives.members import Member
from dspherelets.sources.coordinates import Coordinate
from dspherelets.sources.fields import Field, Stored, in_memory
from dspherelets.sources.inventory import Inventory, combined, inventory_of
from dspherelets.sources.packing import Packing, public_attrs
from dspherelets.sources.views import concatenated, conformed


class Stack(NamedTuple):
    """The members in order, and how long each is along the dimension that joins them."""

    members: Sequence[Member]
    dim: str
    lengths: Sequence[int]
    #: Gives the inventory of any array, if the members are plain files.
    inventory: Callable[[], Inventory] | None = None


class _Stacked(Stored):
    def __init__(self, parts: list[Any], axis: int, stack: Stack) -> None:
        self._parts, self._axis, self._inventory = parts, axis, stack.inventory
        self._members = [Member(member.name, None, None) for member in stack.members]
        self._starts = np.cumsum([0, *stack.lengths]).tolist()
        self.shape = (*parts[0].shape[:axis], self._starts[-1], *parts[0].shape[axis + 1 :])
        self.dtype, self.in_memory = parts[0].dtype, any(map(in_memory, parts))

    def __getitem__(self, box: Box) -> Array:
        span, starts, pieces = box[self._axis], self._starts, []
        for k in range(bisect_right(starts, span.start) - 1, bisect_left(starts, span.stop)):
            own = slice(max(span.start - starts[k], 0), min(span.stop, starts[k + 1]) - starts[k])
            with self._members[k].named_in_errors():
                piece = self._parts[k][(*box[: self._axis], own, *box[self._axis + 1 :])]
            pieces.append(np.asanyarray(piece))
        return concatenated(pieces, self._axis)

    def inventory(self) -> Inventory:
        if self._inventory:
            return self._inventory()
        found = []
        for member, part in zip(self._members, self._parts, strict=True):
            with member.named_in_errors():
                fingerprint, notices = inventory_of(part)
            found.append(Inventory(fingerprint, [f"{member.name}: {text}" for text in notices]))
        return combined(found)


def stacked_values(fields: list[Field], stack: Stack) -> Field:
    """Join features or weights. They stay packed if all are packed alike."""
    packings = [Packing.of(field) for field in fields]
    dtypes = [field.values.dtype for field in fields]
    converts: list[Any] = [None] * len(fields)
    dtype, attrs = dtypes[0], fields[0].attrs
    if len(set(zip(packings, dtypes, strict=True))) > 1:
        dtype = np.result_type(*set(map(Packing.decoded_type, packings, dtypes)))
        converts, attrs = [_Unpacking(packing) for packing in packings], public_attrs(attrs)
    parts = _conformed(fields, stack, converts, dtype)
    if not any(part.is_dask for part in parts):
        return replace(_joined(parts, stack), attrs=attrs)
    import dask.array

    if stored := [m for m, part in zip(stack.members, parts, strict=True) if not part.in_memory]:
        raise InputError(f"{stored[0].name} cannot be joined with Dask arrays. Open it with Dask.")
    arrays = [part.values if part.is_dask else part.take({}) for part in parts]
    values = dask.array.concatenate(arrays, list(parts[0].sizes).index(stack.dim))
    return replace(_joined(parts, stack), values=values, attrs=attrs, chunks=values.chunksize)


def stacked_coordinate(fields: list[Field], stack: Stack) -> Field:
    """Join a coordinate that has the same units in every file."""
    dtype = None
    if len({(f.values.dtype, f.is_numeric and Packing.of(f)) for f in fields}) > 1:
        coords = [Coordinate(field) for field in fields]
        dtype = np.result_type(*{coord.dtype for coord in coords})
        fields = [replace(f, values=c, attrs=c.attrs) for f, c in zip(fields, coords, strict=True)]
    return _joined(_conformed(fields, stack, [None] * len(fields), dtype), stack)


class _Unpacking(NamedTuple):
    packing: Packing

    def __call__(self, stored: Array) -> Array:
        return self.packing.unpack(stored)


def _conformed(fields: list[Field], stack: Stack, converts: list[Any], dtype: Any) -> list[Field]:
    first = fields[0].sizes
    sizes = first if stack.dim in first else {stack.dim: 1} | first
    return [
        conformed(field, sizes | {stack.dim: length}, convert, dtype)
        for field, length, convert in zip(fields, stack.lengths, converts, strict=True)
    ]


def _joined(parts: list[Field], stack: Stack) -> Field:
    axis = list(parts[0].sizes).index(stack.dim)
    chunks = tuple(map(max, zip(*(part.chunks for part in parts if part.chunks), strict=True)))
    return replace(
        parts[0],
        values=_Stacked([part.values for part in parts], axis, stack),
        chunks=chunks or None,
        notices=tuple(dict.fromkeys(notice for part in parts for notice in part.notices)),
    )
