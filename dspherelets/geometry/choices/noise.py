"""Find the floor under a tree's error, and tell it from misfit that finer pieces would remove."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.choices.residuals import Residuals

#: Below this thickness, a cell's piece cannot follow the noise.
THIN = 0.1
#: Cells of pure noise have a thickness of 0.15 or more.
THICK = 0.15
#: The error is compared between levels whose numbers of pieces differ by this factor.
GROWTH = 2.5


class Floor(NamedTuple):
    """The most variance per coordinate that may be noise, and whether it is known to be."""

    variance: float
    reached: bool
    sliced: Array  # by node: a split above it ran through the noise


def find_floor(left: Residuals) -> Floor:
    """Return the floor that the thin cells show."""
    sliced = _sliced(left)
    variance = _least_in_thin_cells(left, sliced)
    if not np.isfinite(variance):
        return Floor(0.0, False, sliced)
    fall = _least_fall(left, variance)
    if fall * left.normals > 0.5:
        variance = min(variance, _white_ceiling(left))
    stalled = fall <= min(0.35, 3 / left.normals)
    return Floor(variance, stalled or _ends_thick(left, variance), sliced)


def _sliced(left: Residuals) -> Array:
    nodes, across = left.nodes, left.across
    between = nodes.variance - left.children_mean(nodes.variance)
    with np.errstate(invalid="ignore"):
        gain = left.normals * (across - left.children_mean(across))
    slices = (left.thickness < THIN) & (between < 0.3 * left.along) & (gain > 0.2 * between)
    sliced, before = np.zeros(len(across), bool), across.copy()
    for level in left.levels[1:]:
        parent = nodes.parent[level]
        sliced[level] = (slices | sliced)[parent] & (across[level] > before[parent] / 6)
        before[level] = np.where(sliced[level], before[parent], across[level])
    return sliced


def _least_in_thin_cells(left: Residuals, sliced: Array) -> float:
    usable = (left.thickness < THIN) & (left.spare > left.coefficients) & ~sliced
    least = np.where(usable, left.across, np.inf)
    bound = least * (1 + 2 * np.sqrt(2 / np.maximum(left.spare, 1)))
    for level in left.levels[1:]:
        worse = level[bound[left.nodes.parent[level]] < bound[level]]
        bound[worse], least[worse] = (x[left.nodes.parent[worse]] for x in (bound, least))
    seen = left.is_leaf & np.isfinite(least)
    return _median(least[seen], left.nodes.weight[seen]) if seen.any() else np.inf


def _median(values: Floats, weight: Floats) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() / 2)]])


def _least_fall(left: Residuals, variance: float) -> float:
    error, finer = left.level_across, np.searchsorted(left.pieces, GROWTH * left.pieces)
    coarse = np.flatnonzero((finer < len(error)) & (error < 2 * variance))
    coarse = coarse[left.level_thickness[coarse] < THICK]
    return float(np.min(1 - error[finer[coarse]] / error[coarse], initial=np.inf))


def _white_ceiling(left: Residuals) -> float:
    nodes = left.nodes
    p = nodes.manifold_dim + left.normals
    leading = nodes.spectrum[0, : nodes.manifold_dim + left.normals // 2]
    rest = max(nodes.variance[0] - leading.sum(), 0) / (p - len(leading))
    return rest / max(1 - np.sqrt(len(leading) / nodes.rows[0]), 0.1)


def _ends_thick(left: Residuals, variance: float) -> bool:
    thin = np.flatnonzero(left.level_thickness < THICK)
    under = np.flatnonzero(left.level_across <= 1.2 * variance)
    if not len(thin) or not len(under):
        return False
    return bool(
        left.level_thickness[-1] >= THICK and left.pieces[-1] >= 4 * GROWTH * left.pieces[under[0]]
    )
