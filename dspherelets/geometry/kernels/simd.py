"""Several float64 lanes as one value inside kernels, with + − × / and the functions below.

The compiler vectorises simple loops by itself, but not the fused ones that the hot passes need.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from dspherelets.arrays import Floats

# These features are part of the key of Numba's cache, so cached code has the same width.
_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = get_host_cpu_features() if _CHOSEN is None else _CHOSEN
#: Arrays that travel between machines are padded to the most.
MOST_LANES = 8
LANES = MOST_LANES if "+avx512f" in _FEATURES else 4

VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)


def aligned(*shape: int) -> Floats:
    """Return zeros that start on a cache line; lanes that straddle two are slow to store."""
    size = math.prod(shape)
    spare = np.zeros(size + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][:size].reshape(shape)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def _shuffled(builder: Any, lanes: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.VectorType(_INDEX, LANES)(order))


def widened(builder: Any, value: Any) -> Any:
    """Return lanes as they are, and a number repeated in every lane."""
    if value.type == VECTOR:
        return value
    empty = ir.VectorType(value.type, LANES)(None)
    return _shuffled(builder, builder.insert_element(empty, value, _INDEX(0)), [0] * LANES)


def _define(symbols: tuple[Callable[..., Any], ...], instruction: str) -> None:
    pairs = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]

    def generate(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        return getattr(builder, instruction)(*(widened(builder, value) for value in operands))

    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: _LANES if (a, b) in pairs else None)
        for pair in pairs:
            lower_builtin(symbol, *pair)(generate)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    start = context.make_array(array_type)(context, builder, array).data
    stored = ir.VectorType(context.get_value_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(start, [offset]), stored.as_pointer()), stored


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Return the result of one of LLVM's own functions."""
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _across(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for apart in (4, 2, 1)[LANES < MOST_LANES :]:
        lanes = combine(lanes, _shuffled(builder, lanes, [k ^ apart for k in range(LANES)]))
    return builder.extract_element(lanes, _INDEX(0))


def primitive(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of argument types into one that kernels call with values."""
    return intrinsic(function)


@primitive
def borrowed(_: Any, value: Any) -> Any:
    """Return arrays, or tuples of them, whose views count no references. The caller must hold them.

    A count is an atomic operation, and a loop over small tiles can spend a third of its time there.
    """

    def uncounted(context: Any, builder: Any, kind: Any, held: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, held)
            array.meminfo = cgutils.get_null_value(array.meminfo.type)
            return array._getvalue()
        members: Any = kind if isinstance(kind, types.BaseTuple) else ()
        for k, member in enumerate(members):
            own = uncounted(context, builder, member, builder.extract_value(held, k))
            held = builder.insert_value(held, own, k)
        return held

    return value(value), lambda context, builder, _, held: uncounted(context, builder, value, *held)


@primitive
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return array.flat[offset : offset + LANES] of a C-ordered float32 or float64 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, stored = _address(context, builder, signature.args[0], *arguments)
        lanes = builder.load(address, align=1)
        return lanes if stored == VECTOR else builder.fpext(lanes, VECTOR)

    return _LANES(array, types.intp), generate


@primitive
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Set array.flat[offset : offset + LANES] of a C-ordered float64 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature.args[0], *arguments[:2])[0]
        builder.store(arguments[2], address, align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, _LANES), generate


@primitive
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading array.flat[offset] into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature.args[0], *arguments)[0]
        hints = _INDEX(0), _INDEX(3), _INDEX(1)  # to read, into every cache, as data
        target = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), target, *hints)
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@primitive
def splat(_: Any, value: Any) -> Any:
    """Return a number in every lane."""
    return _LANES(types.float64), lambda _, builder, __, values: widened(builder, *values)


@primitive
def root(_: Any, lanes: Any) -> Any:
    """Return each lane's square root."""
    name = f"llvm.sqrt.v{LANES}f64"
    return _LANES(_LANES), lambda _, builder, __, values: call(builder, name, VECTOR, *values)


@primitive
def larger(_: Any, first: Any, second: Any) -> Any:
    """Return the larger value in each lane."""
    return _LANES(_LANES, _LANES), lambda _, builder, __, values: _larger(builder, *values)


@primitive
def exceeds(_: Any, first: Any, second: Any) -> Any:
    """Return 1 in each lane where the first value is the larger, and else 0."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered(">", *values), VECTOR)

    return _LANES(_LANES, _LANES), generate


@primitive
def total(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes, in a fixed order."""
    return types.float64(_LANES), lambda _, b, __, values: _across(b, values[0], b.fadd)


@primitive
def largest(_: Any, lanes: Any) -> Any:
    """Return the largest of the lanes."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _across(builder, values[0], lambda a, b: _larger(builder, a, b))

    return types.float64(_LANES), generate
