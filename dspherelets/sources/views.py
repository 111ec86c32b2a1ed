"""Arrays made of other arrays, which read only what a box needs. Dask arrays stay Dask arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Box
from dspherelets.sources.fields import Field, Stored, in_memory
from dspherelets.sources.inventory import Inventory, combined, inventory_of, token

_VALUES_AT_A_TIME = 2**22


def concatenated(parts: Sequence[Any], axis: int) -> Array:
    """Join NumPy arrays, and keep their masks."""
    if len(parts) == 1:
        return parts[0]
    return (np.ma if any(map(np.ma.isMaskedArray, parts)) else np).concatenate(parts, axis)


class _Conformed(Stored):
    def __init__(
        self, values: Any, axes: list[int], shape: Any, convert: Callable[..., Any], dtype: Any
    ) -> None:
        self._values, self._axes, self._convert = values, axes, convert
        self.shape, self.dtype, self.in_memory = shape, dtype, in_memory(values)

    def __getitem__(self, box: Box) -> Array:
        part = self._values[tuple(box[axis] for axis in self._axes)]
        shape = tuple(span.stop - span.start for span in box)
        return _spread(_converted(part, self._convert, self.dtype), self._axes, shape)

    def inventory(self) -> Inventory:
        own = Inventory({"form": token((self._axes, self._convert))}, [])
        return combined([inventory_of(self._values), own])


def _converted(part: Any, convert: Callable[..., Any] | None, dtype: Any) -> Array:
    part = np.asanyarray(part)
    return (convert(part) if convert else part).astype(dtype, copy=False)


def _spread(part: Any, axes: list[int], shape: tuple[int, ...]) -> Any:
    part = part.transpose(np.argsort(axes).tolist())
    part = part[tuple(slice(None) if axis in axes else None for axis in range(len(shape)))]
    return part if part.shape == shape else np.broadcast_to(part, shape)


def conformed(
    field: Field, sizes: Mapping[str, int], convert: Any = None, dtype: Any = None
) -> Field:
    """Return a field with these dimensions in this order, repeated along those that it lacks.

    Its values pass through `convert`, and then have the type `dtype`.
    """
    values, dims, shape = field.values, tuple(sizes), tuple(sizes.values())
    dtype = values.dtype if dtype is None else np.dtype(dtype)
    if field.dims == dims and convert is None and dtype == values.dtype:
        return field
    axes = [dims.index(dim) for dim in field.sizes]
    if field.is_dask:
        meta = np.empty((0,) * values.ndim, dtype)
        values = _spread(values.map_blocks(_converted, convert, dtype, meta=meta), axes, shape)
    else:
        values = _Conformed(values, axes, shape, convert, dtype)
    own = dict(zip(field.sizes, field.chunks or (), strict=False))
    chunks = tuple(own.get(dim, 1) for dim in dims) if own else None
    return replace(field, values=values, dims=dims, chunks=chunks)


class _Taken(Stored):
    """`which` says, for each of the `axes`, which axis of `grid` it is. `index` counts in that."""

    def __init__(
        self, field: Field, axes: list[int], which: list[int], grid: Any, index: Any, drop: bool
    ) -> None:
        self._values, self._axes, self._which = field.values, axes, which
        self._grid, self._index, self._drop = grid, index, drop
        self._chunk = field.chunks and field.chunks[axes[0]]
        self.shape = _replaced(field.shape, axes, [] if drop else [len(index)])
        self.dtype, self.in_memory = field.values.dtype, field.in_memory

    def __getitem__(self, box: Box) -> Array:
        at, rest = min(self._axes), list(box)
        index = self._index[slice(0, 1) if self._drop else rest.pop(at)]
        if isinstance(index, range) and index.step == 1 and len(self._grid) == 1:
            part = self._read(rest, [slice(index.start, index.stop)])
        else:
            part = np.moveaxis(self._gather(rest, np.asarray(index)), 0, at)
        return part.squeeze(at) if self._drop else part

    def _read(self, rest: list[slice], spans: list[slice]) -> Array:
        box = list(rest)
        for axis, span in sorted(zip(self._axes, spans, strict=True)):
            box.insert(axis, span)
        return np.asanyarray(self._values[tuple(box)])

    def _gather(self, rest: list[slice], index: Array) -> Array:
        """Read the places in each chunk together, so that no other chunk is touched."""
        everywhere = np.unravel_index(index, self._grid)
        places = [everywhere[axis] for axis in self._which]
        others = [s.stop - s.start for s in rest] + [self._grid[a] for a in self._which[1:]]
        groups = places[0] // (self._chunk or _VALUES_AT_A_TIME // max(math.prod(others), 1) + 1)
        order, parts = np.argsort(groups, kind="stable"), []
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            own = [place[rows] for place in places]
            part = self._read(rest, [slice(int(p.min()), int(p.max()) + 1) for p in own])
            part = np.moveaxis(part, self._axes, range(len(own)))
            parts.append(part[tuple(p - p.min() for p in own)])
        gathered = concatenated(parts, 0)
        return gathered if (np.diff(groups) >= 0).all() else gathered[np.argsort(order)]

    def inventory(self) -> Inventory:
        index = self._index.tolist() if isinstance(self._index, np.ndarray) else self._index
        return combined([inventory_of(self._values), Inventory({"places": token(index)}, [])])


def _replaced(items: Sequence[Any], axes: list[int], new: list[Any]) -> tuple[Any, ...]:
    """Return items without those at `axes`, and with `new` in place of the first of them."""
    rest = [item for axis, item in enumerate(items) if axis not in axes]
    return (*rest[: min(axes)], *new, *rest[min(axes) :])


def taken(field: Field, grid: Mapping[str, int], index: Any, dim: str | None) -> Field:
    """Return a field at some places of a grid, which become the dimension `dim`.

    `index` counts the places in C order. It has a length, and gives integers when it is sliced.
    If `dim` is None there is one place, and no dimension for it.
    """
    dims, shape = list(field.sizes), tuple(grid.values())
    which = [axis for axis, name in enumerate(grid) if name in dims]
    axes = [dims.index(name) for name in grid if name in dims]
    if not axes:
        return field
    if field.is_dask:
        values = _taken_lazily(field.values, axes, which, shape, index)
        values = values if dim else values.squeeze(min(axes))
        chunks = values.chunksize
    else:
        values, chunks = _Taken(field, axes, which, shape, index, dim is None), field.chunks
        if chunks:
            per_step = 1 if len(grid) == 1 else -(-len(index) // shape[0])
            chunks = _replaced(chunks, axes, [chunks[axes[0]] * per_step] if dim else [])
    return replace(
        field, values=values, dims=_replaced(dims, axes, [dim] * bool(dim)), chunks=chunks
    )


def _taken_lazily(values: Any, axes: list[int], which: list[int], grid: Any, index: Any) -> Any:
    if isinstance(index, range) and index.step > 0 and len(grid) == 1:
        return values[(*[slice(None)] * axes[0], slice(index.start, index.stop, index.step))]
    places = np.unravel_index(np.asarray(index[: len(index)]), grid)
    flat = np.ravel_multi_index([places[a] for a in which], [grid[a] for a in which])
    values = np.moveaxis(values, axes, range(len(axes)))
    return np.moveaxis(values.reshape(-1, *values.shape[len(axes) :])[flat], 0, min(axes))
