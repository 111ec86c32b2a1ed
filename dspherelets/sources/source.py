"""An opened input: blocks of rows on demand."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box, Floats, Variable
from dspherelets.locations.paths import remote_errors
from dspherelets.sources.coordinates import as_variable, grid_mappings
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.inventory import (
    Inventory,
    combined,
    inventory_of,
    token,
)
from dspherelets.sources.layout import Layout
from dspherelets.sources.origins import inventory_behind, locations
from dspherelets.sources.packing import Packing
from dspherelets.sources.selecting.arranging import flattening_order
from dspherelets.sources.space.mapping import Space


class Block(NamedTuple):
    """The rows (m, p) of a box in C order, perhaps a read-only view, and their weights (m,)."""

    values: Array
    weights: Floats | None


def with_missing_values(contents: Contents, marks: Sequence[float] | None) -> Contents:
    """Declare that these numbers mean missing in the features, as stored or once unpacked."""
    if not marks:
        return contents
    return replace(contents, features=[_marked(field, marks) for field in contents.features])


def _marked(field: Field, marks: Sequence[float]) -> Field:
    if not field.is_numeric:
        return field
    packing, is_float = Packing.of(field), field.values.dtype.kind == "f"
    stored = list(marks)
    if packing.is_scaled and packing.scale:
        packed = [(mark - packing.offset) / packing.scale for mark in marks]
        # A scale in single precision puts the quotient a little beside the stored integer.
        near = [round(p) for p in packed if abs(p - round(p)) <= min(1e-6 * abs(p) + 1e-3, 0.25)]
        stored += packed if is_float else near
    if not is_float:
        span = 256**field.values.dtype.itemsize
        stored = [int(m) for m in stored if m == int(m) and -span // 2 <= m < span]
    declared = np.ravel(field.attrs.get("missing_value", ())).tolist()
    return replace(field, attrs={**field.attrs, "missing_value": declared + stored})


class _FieldDecoder(NamedTuple):
    packing: Packing
    axes: tuple[int, ...]

    @classmethod
    def of(cls, field: Field, dims: Sequence[str]) -> "_FieldDecoder":
        own = list(field.sizes)
        return cls(Packing.of(field), tuple(own.index(dim) for dim in dims if dim in own))

    def apply(self, part: Any) -> Array:
        stored = part.compute() if hasattr(part, "dask") else part
        return self.packing.unpack(stored).transpose(self.axes)


class Decoder:
    """Decodes what `Source.fetch` returns. It holds no data, so it is cheap to send."""

    def __init__(self, features: list[Field], weights: Field | None, layout: Layout) -> None:
        self._features = [_FieldDecoder.of(f, flattening_order(f, layout)) for f in features]
        self._order = None if layout.order is None else np.array(layout.order)
        self._weights = _FieldDecoder.of(weights, layout.sample_dims) if weights else None
        self._weights_vary = [dim in weights.sizes for dim in layout.sample_dims] if weights else []
        self.dtype = np.result_type(
            *{
                recipe.packing.decoded_type(field.values.dtype)
                for recipe, field in zip(self._features, features, strict=True)
            }
        )

    def __call__(self, parts: Sequence[Any], box: Box) -> Block:
        shape = tuple(span.stop - span.start for span in box)
        columns = [
            self._flat(recipe.apply(part), shape)
            for recipe, part in zip(self._features, parts, strict=False)
        ]
        values = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)
        if self._order is not None:
            values = values.take(self._order, axis=1)
        if self._weights is None:
            return Block(values, None)
        spread = [n if varies else 1 for n, varies in zip(shape, self._weights_vary, strict=True)]
        weights = self._weights.apply(parts[-1]).reshape(spread)
        return Block(values, np.broadcast_to(weights, shape).astype(np.float64, order="C").ravel())

    def _flat(self, grid: Array, shape: tuple[int, ...]) -> Array:
        width = math.prod(grid.shape[len(shape) :])
        return np.ascontiguousarray(grid, self.dtype).reshape(math.prod(shape), width)


class Source:
    """Rows of an input, read a box of samples at a time. `open_source` makes one.

    Attributes
    ----------
    layout : Layout
    name : str
        What to call the input in stores and messages.
    location : str or None
        The path or URL that is read, where known, without credentials.
    locations : list of str
        The same of each file, in the order of the rows, if the input is joined from files.
    order, cuts : list
        The places in a list of the items that were joined, and what `select` kept.
    added : tuple of str
        The coordinates that were neither the input's own nor asked for, such as `file`.
    feature_weights : ndarray of shape (p,) or None
    notices : list of str
        What the user should know about how the input was understood.
    decode : callable
        Turns what `fetch` returns, and its box, into a `Block`.
    dtype : numpy.dtype
        float32 if that holds every decoded value exactly, else float64.
    in_memory : bool
        Whether the data lives in this process. If so, send workers what `fetch` returns
        and `decode`. Otherwise send them the source, which holds no data and no open file.
    is_dask : bool
        Whether `fetch` can return Dask arrays.
    may_change : bool
        Whether rows are read from files, which could be rewritten during a run.
    """

    def __init__(
        self,
        contents: Contents,
        layout: Layout,
        name: str,
        *,
        feature_weights: Floats | None,
        cuts: list[Any],
        locations: list[str],
        order: list[int],
    ) -> None:
        features, weights, notices = contents.features, contents.weights, contents.notices
        self._features, self._coords, self.added = features, contents.coords, contents.added
        self._fields = [*features, weights] if weights else features
        self.layout, self.name, self.location = layout, name, contents.location
        self.feature_weights, self.cuts = feature_weights, cuts
        self.locations, self.order = locations, order
        self._file = self._coords.get(self.added[-1]) if order else None
        self.notices = notices + [notice for field in self._fields for notice in field.notices]
        self.decode: Any = Decoder(features, weights, layout)
        self.dtype = self.decode.dtype
        self.weighted = weights is not None
        self.in_memory = any(field.in_memory for field in features)
        self.is_dask = self.in_memory and any(field.is_dask for field in self._fields)
        self.may_change = self.is_dask or not self.in_memory
        self._unplaced: Source | None = None

    def placed(self, space: Space, axes: list[Field], decode: Any) -> "Source":
        """Return the same input in a space. `decode` gets the parts of its `axes` first."""
        other = copy.copy(self)
        other._unplaced, other._fields = self, [*axes, *self._fields]
        other.layout, other.decode, other.dtype = self.layout.placed(space), decode, decode.dtype
        gone = set(self.layout.dims) - set(other.layout.dims)
        other._coords = {n: c for n, c in self._coords.items() if gone.isdisjoint(c.sizes)}
        other.is_dask = self.in_memory and any(field.is_dask for field in other._fields)
        if self.feature_weights is not None:
            other.feature_weights = np.append(np.ones(len(space.added)), self.feature_weights)
        return other

    @property
    def unplaced(self) -> "Source":
        """The source of the input's own rows, in its own units."""
        return self._unplaced or self

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """The extent along each sample dimension that is decoded as a unit."""
        chunked = [dict(zip(f.sizes, f.chunks, strict=True)) for f in self._features if f.chunks]
        return tuple(
            min(size, max((chunks[dim] for chunks in chunked), default=1))
            for dim, size in zip(self.layout.sample_dims, self.layout.sample_shape, strict=True)
        )

    @property
    def chunk_bytes(self) -> int:
        """The decoded size of the largest stored chunk, or 0 if there are none."""
        sizes = (math.prod(f.chunks) * f.values.dtype.itemsize for f in self._fields if f.chunks)
        return max(sizes, default=0)

    def origins(self) -> set[str]:
        """Return the known locations that are read, those behind Dask arrays included."""
        behind = (
            name for field in self._fields if field.is_dask for name in locations(field.values)
        )
        return set(filter(None, [self.location, *self.locations, *behind]))

    def fetch(self, box: Box) -> list[Any]:
        """Return the part of each selected array that lies in `box`, not yet decoded."""
        slices = dict(zip(self.layout.sample_dims, box, strict=True))
        with remote_errors(self.location):
            return [field.take(slices) for field in self._fields]

    def read(self, box: Box) -> Block:
        """Return the rows in `box`, with NaN for missing values."""
        return self.decode(self.fetch(box), box)

    def file_of(self, position: int) -> str:
        """Return the name of the file that a row is from, or of the input if it is not joined."""
        if self._file is None:
            return self.name
        place = np.unravel_index(position, self.layout.sample_shape)
        box = {d: slice(i, i + 1) for d, i in zip(self.layout.sample_dims, place, strict=True)}
        return str(np.ravel(self._file.take(box))[0])

    def coords(self) -> dict[str, Variable]:
        """Return the input's coordinates on the output's dimensions, and its own grid mapping."""
        named = " ".join(str(field.attrs.get("grid_mapping", "")) for field in self._features)
        used = set(named.replace(":", " ").split())
        others = grid_mappings(self._coords) - used if used else set()
        return {name: as_variable(c) for name, c in self._coords.items() if name not in others}

    def check_files(self) -> list[str]:
        """Refuse files that are visibly damaged, and return notices of absent ones."""
        with remote_errors(self.location):
            stored = [field.values.inventory() for field in self._fields if not field.in_memory]
        return combined([*stored, *self._behind()]).notices

    def _behind(self) -> list[Inventory]:
        """A Dask array's name says how it is computed, but not what its files now hold."""
        return [inventory_behind(field.values) for field in self._fields if field.is_dask]

    def inventory(self) -> Inventory:
        """List the files behind the selection, or digest its values if it is in memory."""
        layout = self.layout
        meaning = [(f.name, f.dims, f.values.dtype.str, repr(Packing.of(f))) for f in self._fields]
        described = {
            "shape": " × ".join(map(str, (*layout.sample_shape, layout.n_features))),
            "metadata": token((meaning, layout.sample_dims, layout.labels, layout.order)),
        }
        own = {n: as_variable(c) for n, c in self._coords.items() if n not in self.added}
        short = {n: c for n, c in own.items() if isinstance(c.values, np.ndarray)}
        described["coordinates"] = token([(n, c.values.tolist()) for n, c in sorted(short.items())])
        with remote_errors(self.location):
            fingerprint, notices = combined([inventory_of(field.values) for field in self._fields])
        behind = combined(self._behind())
        return Inventory(described | behind.fingerprint | fingerprint, notices + behind.notices)
