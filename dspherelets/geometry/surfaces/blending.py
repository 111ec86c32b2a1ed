"""The mean of the quadrics near a point, each weighted by a window around its cell.

Rows of one cell are taken together if they follow each other, with one in each lane.
"""

from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.jit import inlined_summing, summing_kernel, unless_three
from dspherelets.geometry.kernels.simd import (
    LANES,
    aligned,
    borrowed,
    exceeds,
    larger,
    largest,
    load,
    root,
    splat,
    store,
)
from dspherelets.geometry.surfaces.quadrics import Quadrics

# A neighbour with e^-7 of the greatest weight changes nothing that the noise does not hide.
_NEGLIGIBLE = 7.0


class Windows(NamedTuple):
    """Each cell's say at a point: a Gaussian along its piece, and another across it."""

    mean: Floats  # (cells, p)
    whiten: Floats  # (cells, d, p)
    across: Floats  # (cells,) the inverse variance of the height
    log_weight: Floats  # (cells,)
    scatter: Floats  # (cells,) the variance of its rows' heights over the piece


class Blend(NamedTuple):
    """Means over the quadrics near each point."""

    normal: Floats  # (n, p) of length 1
    height: Floats  # (n,) of the point over them
    deviation: Floats  # (n,) of rows about that mean, to which disagreement adds
    bend: Floats  # (n or 0, p, p)


class _Room(NamedTuple):
    """Scratch space, with the lanes as a last axis."""

    foot: Floats  # (p,)
    facing: Floats  # (p,)
    say: Floats  # (neighbours,)
    height: Floats  # (neighbours,)
    sign: Floats  # (neighbours,)
    gradient: Floats  # (neighbours, p)
    mirror: Floats  # (p,)
    turned: Floats  # (p,)
    sums: Floats  # (p + 2,) the normal, the height and the deviation
    bend: Floats  # (p, p)


def blend(
    feet: Floats,
    facing: Floats,
    cell: Ints,
    neighbors: Ints,
    quadrics: Quadrics,
    windows: Windows,
    *,
    with_bend: bool,
) -> Blend:
    """Blend the `neighbors` of each foot's cell, each turned to agree with `facing` (n, p)."""
    (n, p), k = feet.shape, neighbors.shape[1]
    shapes = (p,), (p,), (k,), (k,), (k,), (k, p), (p,), (p,), (p + 2,), (p, p)
    room = _Room(*(aligned(*shape, LANES) for shape in shapes))
    out = Blend(np.empty((n, p)), np.empty(n), np.empty(n), np.empty((n * with_bend, p, p)))
    _blend(feet, unless_three(p), facing, cell, neighbors, quadrics, windows, room, out)
    return out


@summing_kernel
def _blend(
    feet: Floats,
    width: int | None,
    facing: Floats,
    cell: Ints,
    neighbors: Ints,
    quadrics: Quadrics,
    windows: Windows,
    room: _Room,
    out: Blend,
) -> None:
    neighbors, quadrics, windows, room = borrowed((neighbors, quadrics, windows, room))
    p, start, sums = 3 if width is None else width, 0, room.sums
    while start < len(feet):
        count, near = 1, neighbors[cell[start]]
        while count < min(LANES, len(feet) - start) and cell[start + count] == cell[start]:
            count += 1
        for lane in range(LANES):
            i = np.uint64(start + min(lane, count - 1))
            for j in range(p):
                room.foot[j, lane], room.facing[j, lane] = feet[i, j], facing[i, j]
        _weigh(width, near, quadrics, windows, room)
        _average(width, near, windows.scatter, room)
        for lane in range(count):
            for j in range(p):
                out.normal[start + lane, j] = sums[j, lane]
            out.height[start + lane], out.deviation[start + lane] = sums[p, lane], sums[p + 1, lane]
        if len(out.bend):
            _average_bends(width, near, quadrics, room)
            for lane in range(count):
                for j in range(p):
                    for b in range(p):
                        out.bend[start + lane, j, b] = room.bend[j, b, lane]
        start += count


@inlined_summing
def _weigh(
    width: int | None, near: Ints, quadrics: Quadrics, windows: Windows, room: _Room
) -> None:
    """Set each neighbour's share as its `say`, and its `height`, `sign` and unit `gradient`."""
    p, (point, normal, bend), zero = 3 if width is None else width, quadrics, splat(0.0)
    most = splat(-np.inf)
    for k in range(len(near)):
        at, along = np.uint64(near[k]), zero
        for a in range(p - 1):
            t = zero
            for j in range(p):
                t += windows.whiten[at, a, j] * (_get(room.foot, j) - windows.mean[at, j])
            along += t * t
        value = square = agreement = zero
        for j in range(p):
            slope = splat(normal[at, j])
            for b in range(p):
                slope += bend[at, j, b] * (_get(room.foot, b) - point[at, b])
            value += 0.5 * (normal[at, j] + slope) * (_get(room.foot, j) - point[at, j])
            square, agreement = square + slope * slope, agreement + slope * _get(room.facing, j)
            _set(room.gradient, k * p + j, slope)
        sign = 1.0 - 2.0 * exceeds(zero, agreement)
        scale = sign / root(square + 1e-30)
        for j in range(k * p, (k + 1) * p):
            _set(room.gradient, j, scale * _get(room.gradient, j))
        height = value * scale
        say = windows.log_weight[at] - 0.5 * (along + windows.across[at] * height * height)
        _set(room.sign, k, sign)
        _set(room.height, k, height)
        _set(room.say, k, say)
        most = larger(say, most)

    whole = zero
    for k in range(len(near)):
        say = _exp_less_one(larger(_get(room.say, k) - most + _NEGLIGIBLE, zero))
        _set(room.say, k, say)
        whole += say
    inverse = 1.0 / whole
    for k in range(len(near)):
        _set(room.say, k, inverse * _get(room.say, k))


@inlined_summing
def _average(width: int | None, near: Ints, scatter: Floats, room: _Room) -> None:
    """Set `sums`. Where the normals cancel, `facing` stands."""
    p, zero = 3 if width is None else width, splat(0.0)
    middle = deviation = square = zero
    for k in range(len(near)):
        middle += _get(room.say, k) * _get(room.height, k)
    for k in range(len(near)):
        off = _get(room.height, k) - middle
        deviation += _get(room.say, k) * root(scatter[np.uint64(near[k])] + off * off)
    for j in range(p):
        mean = zero
        for k in range(len(near)):
            mean += _get(room.say, k) * _get(room.gradient, k * p + j)
        _set(room.sums, j, mean)
        square += mean * mean
    cancelled = 1.0 - exceeds(square, zero)
    for j in range(p):
        unit = _get(room.sums, j) / root(square + cancelled)
        _set(room.sums, j, unit + cancelled * _get(room.facing, j))
    _set(room.sums, p, middle)
    _set(room.sums, p + 1, deviation)


@inlined_summing
def _average_bends(width: int | None, near: Ints, quadrics: Quadrics, room: _Room) -> None:
    """Set `bend`.

    A patch knows its curvature best in its middle. That is carried from there to the foot's
    tangent plane, by the reflection that exchanges the two normals.
    """
    p, (_, normal, bend), zero = 3 if width is None else width, quadrics, splat(0.0)
    for j in range(p * p):
        _set(room.bend, j, zero)
    for k in range(len(near)):
        at, share, sign = np.uint64(near[k]), _get(room.say, k), _get(room.sign, k)
        if largest(share) == 0:
            continue
        square = middle = zero
        for j in range(p):
            mirror = _get(room.facing, j) + sign * normal[at, j]
            _set(room.mirror, j, mirror)
            square += mirror * mirror
        twice = 2.0 / (square + 1e-30)
        for j in range(p):
            turned = zero
            for b in range(p):
                turned += twice * bend[at, j, b] * _get(room.mirror, b)
            _set(room.turned, j, turned)
            middle += twice * turned * _get(room.mirror, j)
        for j in range(p):
            mirror, turned = _get(room.mirror, j), _get(room.turned, j)
            for b in range(p):
                change = (middle * mirror - turned) * _get(room.mirror, b)
                change = change - mirror * _get(room.turned, b)
                summed = _get(room.bend, j * p + b) + share * sign * (bend[at, j, b] + change)
                _set(room.bend, j * p + b, summed)


@inlined_summing
def _exp_less_one(x: Any) -> Any:
    """Return exp(x) − 1 to 11 digits, for x from 0 to 7."""
    small, series = x * (1 / 64), splat(0.0)
    for order in range(7, 0, -1):
        series = (1.0 + series) * small * (1 / order)
    for _ in range(6):
        series = series * (series + 2.0)
    return series


@inlined_summing
def _get(array: Floats, place: int) -> Any:
    return load(array, place * LANES)


@inlined_summing
def _set(array: Floats, place: int, lanes: Any) -> None:
    store(array, place * LANES, lanes)
