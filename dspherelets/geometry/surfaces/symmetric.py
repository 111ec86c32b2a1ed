"""Vectors of length 3 and symmetric 3 × 3 matrices in kernels, for several rows at once.

A vector is a tuple of three lanes or numbers, and a matrix the tuple (xx, yy, zz, xy, xz, yz).
Nothing here branches, so each lane's result is its own.
"""

from typing import Any

from dspherelets.geometry.kernels.jit import inlined_summing
from dspherelets.geometry.kernels.simd import larger, root, splat

Vector = tuple[Any, Any, Any]
Matrix = tuple[Any, Any, Any, Any, Any, Any]

TINY = 1e-100
# An eigenvalue of 0.8 times the greatest falls to a thousandth of it.
_SQUARINGS = 5


@inlined_summing
def dot(a: Vector, b: Vector) -> Any:
    """Return a · b."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined_summing
def plus(a: Vector, weight: Any, b: Vector) -> Vector:
    """Return a + weight × b."""
    return a[0] + weight * b[0], a[1] + weight * b[1], a[2] + weight * b[2]


@inlined_summing
def zeros() -> Matrix:
    """Return the matrix of zeros."""
    zero = splat(0.0)
    return zero, zero, zero, zero, zero, zero


@inlined_summing
def plus_outer(m: Matrix, weight: Any, v: Vector) -> Matrix:
    """Return m + weight × v vᵀ."""
    x, y, z = weight * v[0], weight * v[1], weight * v[2]
    return (
        m[0] + x * v[0],
        m[1] + y * v[1],
        m[2] + z * v[2],
        m[3] + x * v[1],
        m[4] + x * v[2],
        m[5] + y * v[2],
    )


@inlined_summing
def plus_matrix(m: Matrix, weight: Any, other: Matrix) -> Matrix:
    """Return m + weight × other."""
    xx, yy, zz = plus(m[:3], weight, other[:3])
    xy, xz, yz = plus(m[3:], weight, other[3:])
    return xx, yy, zz, xy, xz, yz


@inlined_summing
def times(m: Matrix, v: Vector) -> Vector:
    """Return m v."""
    xx, yy, zz, xy, xz, yz = m
    return dot((xx, xy, xz), v), dot((xy, yy, yz), v), dot((xz, yz, zz), v)


@inlined_summing
def trace(m: Matrix) -> Any:
    """Return the sum of the eigenvalues."""
    return m[0] + m[1] + m[2]


@inlined_summing
def inner(a: Matrix, b: Matrix) -> Any:
    """Return the trace of a b."""
    return dot(a[:3], b[:3]) + 2.0 * dot(a[3:], b[3:])


@inlined_summing
def normalized(m: Matrix) -> Matrix:
    """Return the multiple whose trace is 1."""
    factor = 1.0 / larger(trace(m), splat(TINY))
    return m[0] * factor, m[1] * factor, m[2] * factor, m[3] * factor, m[4] * factor, m[5] * factor


@inlined_summing
def leading_axis(m: Matrix) -> Matrix:
    """Return v vᵀ for the unit eigenvector v of the greatest eigenvalue. It has no sign."""
    m = normalized(m)
    for _ in range(_SQUARINGS):
        xx, yy, zz, xy, xz, yz = m
        x, y, z = (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
        m = dot(x, x), dot(y, y), dot(z, z), dot(x, y), dot(x, z), dot(y, z)
    return normalized(m)


@inlined_summing
def flattest_axis(m: Matrix) -> tuple[Matrix, Vector]:
    """Return v vᵀ for the least eigenvalue, and the eigenvalues' shares, greatest first."""
    xx, yy, zz, xy, xz, yz = m = normalized(m)
    # The adjugate has the same eigenvectors, in the opposite order.
    adjugate = (
        yy * zz - yz * yz,
        xx * zz - xz * xz,
        xx * yy - xy * xy,
        xz * yz - xy * zz,
        xy * yz - xz * yy,
        xy * xz - xx * yz,
    )
    axis = leading_axis(adjugate)
    least = larger(inner(m, axis), splat(0.0))
    half = 0.5 * (1.0 - least)
    gap = root(larger(half * half - inner(adjugate, axis), splat(0.0)))
    return axis, (half + gap, larger(half - gap, least), least)
