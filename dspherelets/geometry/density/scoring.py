"""How well a node's Gaussian explains a row, for many pairs of the two.

A row without gaps has no system to solve, so a node's complete rows take one matrix product.
"""

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.density.conditioning import (
    LOG_TAU,
    ExtraOutputs,
    Gaussians,
    RowsWithGaps,
    condition,
)
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.kernels.products import STRIP, multiply, multiply_transposed
from dspherelets.geometry.kernels.simd import LANES, aligned, borrowed, load, splat, store, total


def score_pairs(model: Gaussians, rows: RowsWithGaps, row: Ints, node: Ints) -> Floats:
    """Return what `condition` does. Which way a row takes depends on that row alone."""
    if rows.gaps.all():
        return condition(model, rows, row, node, ExtraOutputs())
    if not rows.gaps.any():
        return _of_complete(model, rows, row, node)
    out, has_gaps = np.empty((3, len(row))), rows.gaps[rows.pattern[row]] > 0
    gappy, whole = np.flatnonzero(has_gaps), np.flatnonzero(~has_gaps)
    out[:, gappy] = condition(model, rows, row[gappy], node[gappy], ExtraOutputs())
    out[:, whole] = _of_complete(model, rows, row[whole], node[whole])
    return out


def _of_complete(model: Gaussians, rows: RowsWithGaps, row: Ints, node: Ints) -> Floats:
    width, out = rows.values.shape[1], np.empty((3, len(row)))
    scratch = aligned(STRIP, width), aligned(width, STRIP), aligned(STRIP, width)
    _measure(model, rows.values, rows.features.shape[1], row, node, *scratch, out)
    return out


@kernel
def _measure(
    model: Gaussians,
    values: Floats,
    p: int,
    row: Ints,
    node: Ints,
    t: Floats,
    strip: Floats,
    y: Floats,
    out: Floats,
) -> None:
    model, values, t, strip, y = borrowed((model, values, t, strip, y))
    width, rank, start = values.shape[1], model.spectrum.shape[1], 0
    along = y.reshape(width, STRIP)[:rank]
    while start < len(row):
        k, n = node[start], 0
        while n < STRIP and start + n < len(row) and node[np.uint64(start + n)] == k:
            own = row[np.uint64(start + n)] * width
            for j in range(0, width, LANES):
                store(t, n * width + j, load(values, own + j) - load(model.mean, k * width + j))
            n += 1
        if rank:
            multiply_transposed(model.matrix[k], t[:n], strip, along)
        else:
            multiply(t[:n, :p], model.matrix[k], y[:n])
        peak, scale = model.log_share[k] - (model.log_det[k] + p * LOG_TAU) / 2, 1 / model.rest[k]
        for i in range(n):
            squares, explained = splat(0.0), 0.0
            for j in range(i * width, (i + 1) * width, LANES):
                squares += load(t, j) * (load(t, j) if rank else load(y, j))
            for a in range(rank):
                explained += along[a, i] ** 2 / model.spectrum[k, a]
            at = np.uint64(start + i)
            out[0, at], out[1, at] = peak, 0.0
            out[2, at] = max(total(squares) - explained, 0.0) * scale
        start += n
