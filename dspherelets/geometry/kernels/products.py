"""Products of small float64 matrices, inside kernels.

BLAS first copies both factors into a layout of its own, which at a tile's size costs about as much
as the product. These keep a block of the result in registers, and read the factors where they lie.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dspherelets.arrays import Floats
from dspherelets.geometry.kernels.jit import inlined_summing, kernel
from dspherelets.geometry.kernels.simd import LANES, VECTOR, call, primitive, widened

# A block has this many rows and vectors. With its operands, it fills the 16 registers of AVX2.
_ROWS, _VECTORS = 4, 3
STRIP = _VECTORS * LANES

_INT, _SMALL = ir.IntType(64), ir.IntType(32)


@inlined_summing
def dot(first: Floats, second: Floats) -> float:
    """Return the product of two vectors."""
    summed = 0.0
    for k in range(len(first)):
        summed += first[k] * second[k]
    return summed


@kernel
def multiply(left: Floats, right: Floats, out: Floats) -> Floats:
    """Return `out`, set to left · right. Only `left` may be in other than C order."""
    _multiply(left, right, out, 0, out.shape[1])
    return out


@kernel
def multiply_transposed(left: Floats, rows: Floats, strip: Floats, out: Floats) -> Floats:
    """Return `out`, set to left · rowsᵀ. `strip` (columns of `rows`, STRIP) is scratch space."""
    n, p = rows.shape
    for start in range(0, n, STRIP):
        count = min(STRIP, n - start)
        whole_rows, whole = count - count % LANES, p - p % LANES
        for i in range(0, whole_rows, LANES):
            for k in range(0, whole, LANES):
                transpose_square(rows, start + i, k, strip, i)
        for i in range(np.uint64(count)):
            for k in range(np.uint64(whole if i < whole_rows else 0), np.uint64(p)):
                strip[k, i] = rows[np.uint64(start) + i, k]
        _multiply(left, strip, out, start, count)
    return out


@kernel
def _multiply(left: Floats, right: Floats, out: Floats, first: int, count: int) -> None:
    """Set `count` columns of `out`, from `first` on, by the first `count` columns of `right`."""
    whole = count - count % STRIP
    for column in range(0, whole, STRIP):
        for row in range(0, len(out), _ROWS):
            _wide_block(left, row, right, column, out, first + column, STRIP)
    for column in range(whole, count, LANES):
        for row in range(0, len(out), 2 * _ROWS):
            _last_block(left, row, right, column, out, first + column, count - column)


def _block(rows: int, vectors: int) -> Any:
    """Return what sets a block of `out`. A block of one vector may end early, after `count`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, out = (_Matrix(context, builder, signature, arguments, k) for k in (0, 2, 4))
        row, column, out_column, count = (arguments[k] for k in (1, 3, 5, 6))
        lane = ir.VectorType(_INT, LANES)(list(range(LANES)))
        mask = builder.icmp_signed("<", lane, widened(builder, count)) if vectors == 1 else None
        # Rows past the last repeat it.
        last = builder.sub(out.shape[0], _INT(1))
        lines = [builder.add(row, _INT(j)) for j in range(rows)]
        lines = [builder.select(builder.icmp_signed("<", j, last), j, last) for j in lines]
        places = list(product(range(rows), range(vectors)))
        sums = {at: cgutils.alloca_once_value(builder, VECTOR([0.0] * LANES)) for at in places}
        with cgutils.for_range(builder, left.shape[1]) as step:
            terms = [right.load(step.index, column, v * LANES, mask) for v in range(vectors)]
            factors = [widened(builder, builder.load(left.at(j, step.index))) for j in lines]
            for j, v in places:
                operands = factors[j], terms[v], builder.load(sums[j, v])
                total = call(builder, f"llvm.fmuladd.v{LANES}f64", VECTOR, *operands)
                builder.store(total, sums[j, v])
        for j, v in places:
            out.store(builder.load(sums[j, v]), lines[j], out_column, v * LANES, mask)
        return context.get_dummy_value()

    def typed(
        _: Any, left: Any, row: Any, right: Any, column: Any, out: Any, at: Any, count: Any
    ) -> Any:
        index = types.intp
        fits = right.layout == out.layout == "C"
        return (
            (types.void(left, index, right, index, out, index, index), generate) if fits else None
        )

    return primitive(typed)


_wide_block, _last_block = _block(_ROWS, _VECTORS), _block(2 * _ROWS, 1)


@primitive
def transpose_square(_: Any, source: Any, row: Any, column: Any, target: Any, at: Any) -> Any:
    """Put the square of `source` at (row, column), transposed, into `target` at (column, at)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, target = (_Matrix(context, builder, signature, arguments, k) for k in (0, 3))
        row, column, at = (arguments[k] for k in (1, 2, 4))
        lines = [source.load(builder.add(row, _INT(j)), column, 0) for j in range(LANES)]
        half, order = LANES // 2, ir.VectorType(_SMALL, LANES)
        zips = [order([h + k // 2 + k % 2 * LANES for k in range(LANES)]) for h in (0, half)]
        for _ in range(half.bit_length()):  # So many perfect shuffles transpose a square.
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, zipped) for pair in pairs for zipped in zips]
        for j, line in enumerate(lines):
            target.store(line, builder.add(column, _INT(j)), at, 0)
        return context.get_dummy_value()

    fits = source.layout == target.layout == "C"
    return (
        (types.void(source, types.intp, types.intp, target, types.intp), generate) if fits else None
    )


class _Matrix:
    """An argument of a primitive, as the code that reaches its elements."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any, k: int) -> None:
        self.context, self.builder, self.kind = context, builder, signature.args[k]
        self.array = context.make_array(self.kind)(context, builder, values[k])
        self.shape = cgutils.unpack_tuple(builder, self.array.shape)

    def at(self, row: Any, column: Any) -> Any:
        where = self.kind, self.array, [row, column]
        return cgutils.get_item_pointer(self.context, self.builder, *where)

    def load(self, row: Any, column: Any, further: int, mask: Any = None) -> Any:
        address = self._lanes(row, column, further)
        if mask is None:
            return self.builder.load(address, align=1)
        operands = address, _SMALL(1), mask, VECTOR([0.0] * LANES)
        return call(self.builder, f"llvm.masked.load.v{LANES}f64.p0", VECTOR, *operands)

    def store(self, lanes: Any, row: Any, column: Any, further: int, mask: Any = None) -> None:
        address = self._lanes(row, column, further)
        if mask is None:
            self.builder.store(lanes, address, align=1)
        else:
            operands = lanes, address, _SMALL(1), mask
            call(self.builder, f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), *operands)

    def _lanes(self, row: Any, column: Any, further: int) -> Any:
        address = self.at(row, self.builder.add(column, _INT(further)))
        return self.builder.bitcast(address, VECTOR.as_pointer())
