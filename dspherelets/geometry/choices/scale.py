"""Choose the level, and the cut, at which pieces follow the manifold and not yet the noise.

The least held-out error is the wrong rule: once cells are as small as the noise, pieces pass
close to any noisy row, held out or not. So each node is charged the distance that its projections
should have from the noise-free rows, given the floor that `noise` finds.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.choices.residuals import (
    FEW_PIECES,
    NEAR,
    Floor,
    NodeErrors,
    Residuals,
    divide,
    find_floor,
)
from dspherelets.geometry.choices.verdict import Verdict
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.tree.cuts import by_level, by_tolerance

#: The thickness of cells of Gaussian noise, whose pieces follow nothing else.
NOISY = 0.2
#: What a sphere that closes around the noise adds to the distance, in units of its variance.
SIDEWAYS = 1.25
#: The share of misfit that noise hides, per unit of thickness. By Stein's lemma it is 10 under a
#: line and 28 under a circle.
HIDDEN = 20
#: Fewer pieces are preferred while their cost is within this factor.
SLACK = 1.01
#: Distances below this share of the data's diameter are rounding.
ROUNDING = 1e-14
#: The same for a cell's squared diameter, where the error includes a difference of squares.
ROUNDING_OF_SQUARES = 1e-13


class Recommendation(NamedTuple):
    """The level and the cut whose projections should lie closest to the noise-free rows."""

    level: int
    noise: float  # the standard deviation in each feature; NaN if no floor was reached
    verdict: Verdict
    cut: Ints  # chosen node by node
    cost: Floats  # by node: the mean squared distance to expect from the noise-free rows
    finished: Array  # by node: whether the error is at a floor, so that splitting has no use


def recommend(nodes: NodeErrors, coefficients: int | None = None) -> Recommendation:
    """Judge a tree whose pieces spend `coefficients` in each normal coordinate (d + 2: spheres)."""
    left = Residuals(nodes, coefficients or nodes.manifold_dim + 2)
    error, rounding = left.new_row_error(), _rounding(nodes)
    if (exact := error <= left.mean(rounding)).any():
        level = int(exact.argmax())
        rough = (nodes.train_mse > rounding) & (nodes.level < level)
        cut = by_tolerance(nodes.parent, rough.astype(float), 0)
        return Recommendation(level, 0.0, "exact", cut, nodes.train_mse * rough, ~rough)

    shapeless, floor = _shows_no_manifold(left), find_floor(left)
    if shapeless and not floor.variance[0] and _is_one_blob(left):
        root, below = by_level(nodes.parent, nodes.level, 0), nodes.level > 0
        return Recommendation(0, np.nan, "no-manifold", root, below * nodes.variance[0], below)

    cost = _cost(left, floor)
    risk = np.where(_is_overfitted(left, error), np.inf, left.mean(cost))
    level = first_within_slack(risk)
    noise = float(np.sqrt(floor.variance[0])) if floor.reached else np.nan
    verdict: Verdict = "too-shallow" if left.is_stopped() else "too-few-rows"
    verdict = "noise-reached" if floor.reached else "no-manifold" if shapeless else verdict
    finished = nodes.train_mse <= rounding
    # A floor that is not proven counts too, if finer levels are judged to do harm.
    if floor.reached or level + 2 < len(risk):
        chance = 1 + 4 * np.sqrt(2 / (np.maximum(left.spare, 1) * left.normals))
        finished |= left.across <= NEAR * chance * floor.variance
    return Recommendation(level, noise, verdict, _prune(left, cost), cost, finished)


def first_within_slack(risk: Floats) -> int:
    """Return the first level whose risk is about the least."""
    return int(np.argmax(risk <= risk.min() + (SLACK - 1) * abs(risk.min())))


def _rounding(nodes: NodeErrors) -> Floats:
    """Return the MSE that rounding alone can give each node."""
    of_squares = ROUNDING_OF_SQUARES * (nodes.n_features > nodes.manifold_dim + 1)
    return 4 * (ROUNDING**2 * nodes.variance[0] + of_squares * nodes.variance)


def _is_overfitted(left: Residuals, error: Floats) -> Array:
    """Mark the levels that fit new rows worse than a coarser one, by over a standard error.

    So a single wild piece does not rule out its whole level.
    """
    scatter = left.new_row_scatter()
    best = [error[: level + 1].argmin() for level in range(len(error))]
    doubt = np.sqrt([scatter[first:level].sum() for level, first in enumerate(best)])
    return error - doubt > error[best]


def _shows_no_manifold(left: Residuals) -> bool:
    """Say whether the cells are thick at every level, and too many for that to be mere folds."""
    enough = FEW_PIECES if np.median(left.level_thickness) < NOISY else FEW_PIECES // 4
    if left.is_stopped():  # A deeper tree might yet open the folds.
        enough *= 8
    return left.pieces[-1] >= enough and not left.has_thin_cells


def _is_one_blob(left: Residuals) -> bool:
    """Say whether the rows are as hard to divide into small cells as a round Gaussian is.

    K cells leave it at least K^(−2/p) of its variance, which is Shannon's bound.
    """
    nodes, level = left.nodes, len(left.pieces) // 2
    bound = nodes.variance[0] * left.pieces[level] ** (-2 / (nodes.manifold_dim + left.normals))
    return bool(left.thickness[0] > NOISY and left.mean(nodes.variance)[level] > 0.95 * bound)


def _cost(left: Residuals, floor: Floor) -> Floats:
    """Estimate the mean squared distance from a projection to its noise-free row, by node."""
    nodes, noise, across = left.nodes, floor.variance, left.across
    thickness = divide(noise, left.along)
    thick = np.minimum(thickness / NOISY, 1)
    # An error below the floor is noise that the projection keeps, if the piece can follow it.
    kept = np.maximum(noise - across, 0) * np.where(floor.sliced, 1, thick**2)
    # Noise carries rows into the cell whose piece is nearer, which hides some of the misfit.
    hidden = np.clip(HIDDEN * NOISY * thick * (across - noise), 0, noise / (2 * left.normals))
    normal = across - noise + 2 * kept + hidden + noise * left.coefficients / nodes.rows
    # A sphere that closes around the noise moves rows sideways, at little gain in error.
    closed = np.maximum(nodes.curvature**2 * nodes.variance, np.minimum(2 * thickness, 1) ** 2)
    sideways = SIDEWAYS * np.minimum(closed, 1) * thick * np.minimum(across, noise)
    # Held-out rows show a piece that swings wide between its training rows.
    wide = np.fmax(nodes.test_mse - 3 * left.normals * across, 0)
    wide *= nodes.test_weight / (nodes.weight + nodes.test_weight)
    return left.normals * normal + nodes.manifold_dim * noise + sideways + wide


def _prune(left: Residuals, cost: Floats) -> Ints:
    """Return the cut of least cost."""
    nodes, split = left.nodes, np.zeros(len(cost))
    _mark_splits(nodes.parent, nodes.weight, left.is_leaf, cost, np.zeros(len(cost)), split)
    return by_tolerance(nodes.parent, split, 0)


@kernel
def _mark_splits(
    parent: Ints, weight: Floats, is_leaf: Array, cost: Floats, below: Floats, split: Floats
) -> None:
    for node in range(len(parent) - 1, -1, -1):
        finer = below[node] / weight[node]
        split[node] = pays = ~is_leaf[node] & (finer + (SLACK - 1) * abs(finer) < cost[node])
        below[parent[node]] += (finer if pays else cost[node]) * weight[node]
