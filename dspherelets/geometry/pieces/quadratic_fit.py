"""From a node's sums to its patch: least squares, with the curvature shrunk by its evidence."""

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.geometry.pieces.quadratic_rows import Patches
from dspherelets.geometry.pieces.quadratic_sums import multiplied_axes

# An axis with less than this share of a cell's variance is rounding.
_FLAT = 1e-14
# The least ridge, in a cell of size 1. It keeps undetermined curvatures at zero.
_RIDGE = 1e-12
_UPDATES = 20
# In units of √(E t⁴ / E t²). A triangle's corners lie at 1.83, so a clean cell is covered.
_EXTENT = 2.0


def fit_patches(sums: Floats, d: int, axes: int, p: int, rounding: Floats) -> Patches:
    """Return the patch of each node. `rounding` is the size of the rounding error in its rows."""
    a, b = np.triu_indices(multiplied_axes(d, p))
    tangential = np.flatnonzero(b < d)
    a, b = a[tangential], b[tangential]
    weight = _or_one(sums[:, 0, 0])
    rows = weight**2 / _or_one(sums[:, -1, -1])  # Kish's count, for unequal weights
    along = np.arange(1, 1 + d)
    size = np.sqrt(_or_one(sums[:, along, along].sum(axis=1) / weight))

    # In these units the cell has size 1, and the ridge does not depend on the frame's turn.
    kept = np.concatenate([np.arange(1 + axes), 1 + axes + tangential])
    stretch = np.where(a == b, 1.0, np.sqrt(2))
    unit = np.column_stack([size**0, *[1 / size] * axes, stretch / size[:, None] ** 2])
    means = sums[:, kept[:, None], kept] / weight[:, None, None] * unit[:, :, None] * unit[:, None]
    variance = np.diagonal(means, axis1=1, axis2=2)
    seen = variance > _FLAT + (rounding / size)[:, None] ** 2
    seen[:, 0], seen[:, 1 + axes :] = True, seen[:, 1 + a] & seen[:, 1 + b]
    fourth = variance[:, 1 + axes + np.flatnonzero(a == b)]
    extent = _EXTENT * np.sqrt(fourth / _or_one(variance[:, along])) * seen[:, along]
    means = means * (seen[:, :, None] & seen[:, None])

    # The plane is not shrunk, so take it out of the heights and of the products first.
    plane, r = 1 + d, axes - d
    gram = means[:, :plane, :plane] + np.eye(plane) * ~seen[:, :plane, None]
    tilt = np.linalg.solve(gram * (1 + _RIDGE * np.eye(plane)), means[:, :plane, plane:])
    rest = means[:, plane:, plane:] - means[:, plane:, :plane] @ tilt
    heights = np.diagonal(rest[:, :r, :r], axis1=1, axis2=2)
    bend = _ridge(rest[:, r:, r:], rest[:, r:, :r], heights, rows - plane)
    linear = tilt[:, :, :r] - tilt[:, :, r:] @ bend

    hessian = np.zeros((len(sums), r, d, d))
    entries = bend.swapaxes(1, 2) * (2 / stretch) / size[:, None, None]
    hessian[:, :, a, b] = hessian[:, :, b, a] = entries
    slope = np.ascontiguousarray(linear[:, 1:].swapaxes(1, 2))
    return Patches(linear[:, 0] * size[:, None], slope, hessian, extent * size[:, None])


def _ridge(gram: Floats, mixed: Floats, variance: Floats, rows: Floats) -> Floats:
    """Return the coefficients (nodes, products, heights) of a ridge regression of each height.

    The ridge is the ratio of the noise's variance to the coefficients', both estimated from the
    cell itself (MacKay's updates). It vanishes on clean rows, and grows without bound where the
    rows show no curvature.
    """
    values, vectors = np.linalg.eigh(gram)
    values, along = np.maximum(values, 0.0)[:, :, None], vectors.swapaxes(1, 2) @ mixed
    rows = np.maximum(rows, 0.0)[:, None]
    ridge = np.broadcast_to(values.mean(axis=1) / (1 + rows), variance.shape) + _RIDGE
    for _ in range(_UPDATES):
        damped = values + ridge[:, None]
        squares = (along / damped) ** 2
        spent = np.sum(values / damped, axis=1)
        left = np.maximum(variance - np.sum(squares * (damped + ridge[:, None]), axis=1), 0.0)
        evidence = squares.sum(axis=1) * np.maximum(rows - spent, 0.0)
        noise = left * spent
        bounded = evidence > _RIDGE * noise
        ridge = _RIDGE + np.where(bounded, noise / _or_one(evidence), 1 / _RIDGE)
    return vectors @ (along / (values + ridge[:, None]))


def _or_one(values: Floats) -> Floats:
    return np.where(values > 0, values, 1.0)
