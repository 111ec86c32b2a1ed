"""Turn slices of the selected arrays into a block of rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box, Floats
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout
from dspherelets.sources.packing import Packing
from dspherelets.sources.selecting.arranging import flattening_order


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


class _Recipe(NamedTuple):
    packing: Packing
    axes: tuple[int, ...]

    @classmethod
    def of(cls, field: Field, dims: Sequence[str]) -> "_Recipe":
        own = list(field.sizes)
        return cls(Packing.of(field), tuple(own.index(dim) for dim in dims if dim in own))

    def apply(self, part: Any) -> Array:
        stored = part.compute() if hasattr(part, "dask") else part
        return self.packing.unpack(stored).transpose(self.axes)


class Decoder:
    """Decodes what `Source.fetch` returns. It holds no data, so it is cheap to send."""

    def __init__(self, features: list[Field], weights: Field | None, layout: Layout) -> None:
        self._features = [_Recipe.of(f, flattening_order(f, layout)) for f in features]
        self._order = None if layout.order is None else np.array(layout.order)
        self._weights = _Recipe.of(weights, layout.sample_dims) if weights else None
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
