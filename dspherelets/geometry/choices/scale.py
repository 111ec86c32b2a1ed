"""Choose the level at which pieces stop following the manifold and start to follow the noise.

The least held-out error is the wrong rule: once cells are as small as the noise, pieces pass
close to any noisy row, held out or not. Such cells give themselves away by their *thickness*,
the variance across the piece over the variance along it, per coordinate. So levels are compared
by held-out error with a charge for thickness, and thick levels are ruled out.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.choices.noise import Floor, find_floor
from dspherelets.geometry.choices.residuals import NodeErrors, Residuals, divide
from dspherelets.geometry.choices.verdict import Verdict
from dspherelets.geometry.tree.cuts import by_level, by_tolerance

#: Cells of pure noise have a thickness of 0.2 or more. From here on, a level is ruled out.
THICK = 0.15
#: What a level that thick adds to a projection's squared distance from the clean point, in units
#: of the noise's variance. Fitted to simulated spirals, rolls and tori.
CHARGE = 0.6
#: A level is also ruled out at this many times √(p − d) the thickness of the thinnest.
THICKENING = 5.0
#: Some level must be thinner than this. A roll or a torus seen whole is not.
THIN = 0.1
#: A coarser level is preferred while its estimated distance to the manifold is within this factor.
SLACK = 1.01
#: The error has stalled if, within this factor of its floor, the pieces grew by the next one.
STALL, STALL_GROWTH = 1.2, 2.5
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


def recommend(nodes: NodeErrors, coefficients: int | None = None) -> Recommendation:
    """Judge a tree whose pieces spend `coefficients` in each normal coordinate (d + 2: spheres)."""
    left = Residuals(nodes, coefficients or nodes.manifold_dim + 2)
    rounding = (ROUNDING**2 * 4 * nodes.variance[0]) + (
        ROUNDING_OF_SQUARES * 4 * nodes.variance * (nodes.n_features > nodes.manifold_dim + 1)
    )
    error = left.new_row_error()
    if (exact := error <= left.mean(rounding)).any():
        level = int(exact.argmax())
        rough = (nodes.train_mse > rounding) & (nodes.level < level)
        return Recommendation(level, 0.0, "exact", by_tolerance(nodes.parent, rough * 1.0, 0))

    floor = find_floor(left)
    cost = _cost(left, floor)
    risk = left.mean(cost)
    level = int(np.argmax(risk <= risk.min() + (SLACK - 1) * abs(risk.min())))
    verdict = _verdict(left, floor)
    if verdict == "no-manifold" and left.level_thickness[0] >= 0.25:
        return Recommendation(0, np.nan, verdict, by_level(nodes.parent, nodes.level, 0))
    noise = np.sqrt(floor.variance * left.normals / (nodes.n_features - nodes.manifold_dim))
    return Recommendation(level, noise if floor.reached else np.nan, verdict, _prune(left, cost))


def _cost(left: Residuals, floor: Floor) -> Floats:
    """Estimate the squared distance from a projected row to its noise-free row, in each node."""
    nodes, noise = left.nodes, floor.variance
    thickness = divide(noise, left.along)
    follows = np.where(floor.sliced, 1, np.minimum(thickness / 0.1, 1) ** 2)
    misfit = left.across - noise + 2 * follows * np.maximum(noise - left.across, 0)
    wrapped = np.minimum(nodes.curvature**2 * nodes.variance, 1)
    along = nodes.manifold_dim + 1.4 * wrapped * np.minimum(thickness / 0.2, 1) ** 2
    return left.normals * (misfit + noise * left.coefficients / nodes.rows) + noise * along


def _prune(left: Residuals, cost: Floats) -> Ints:
    """Return the cut of least cost."""
    least = cost.copy()
    for level in reversed(left.levels):
        least[level] = np.minimum(cost, left.children_mean(least))[level]
    return by_tolerance(left.nodes.parent, 1.0 * (least < cost), 0)


def _verdict(left: Residuals, floor: Floor) -> Verdict:
    if floor.reached:
        return "noise-reached"
    nodes = left.nodes
    could_split = (nodes.level == nodes.max_depth) & (nodes.rows >= 2 * nodes.min_samples_leaf)
    stopped = nodes.weight[could_split].sum() > nodes.weight[0] * 0.75
    if left.level_thickness.min() >= 0.125 and left.pieces[-1] >= (256 if stopped else 16):
        return "no-manifold"
    return "too-shallow" if stopped else "too-few-rows"


class Scale(NamedTuple):
    """The recommended level, and the noise's standard deviation per coordinate.

    When the tree did not reach the noise, the level is the last one and the noise is NaN.
    """

    level: int
    noise: float
    reached_noise: bool


def choose_scale(
    *,
    train_mse: Floats,
    test_mse: Floats,
    diameter: Floats,
    pieces: Ints,
    n_rows: int,
    manifold_dim: int,
    n_features: int,
) -> Scale:
    """Recommend the level whose projections should lie closest to the noise-free manifold.

    The arrays are by level. `test_mse` may be NaN, and `n_rows` counts the training rows.
    """
    d, normals = manifold_dim, n_features - manifold_dim
    too_shallow = Scale(len(train_mse) - 1, np.nan, False)
    # In each normal coordinate a piece spends d + 2 rows: on its place, tilt and curvature.
    unspent = 1 - pieces * (d + 2) / n_rows
    # Generalised cross-validation steadies a small holdout, and stands in for a missing one.
    predicted = _ratio(_ratio(train_mse, unspent), unspent)
    error = np.where(np.isnan(test_mse), predicted, (predicted + test_mse) / 2)
    exact = error <= (ROUNDING * diameter[0]) ** 2
    if normals > 1:
        exact |= error <= ROUNDING_OF_SQUARES * diameter**2
    if exact.any():
        return Scale(int(exact.argmax()), 0.0, True)

    along = (diameter**2 / 4 - train_mse) / d
    thickness = _ratio(predicted / normals, along)
    if thickness.min() >= THIN:
        return too_shallow

    limit = _thickness_limit(thickness, normals)
    usable = np.flatnonzero(thickness < limit)
    floor = error[usable].min()
    # The distance to the clean point: what the piece misses, and the noise along the piece.
    charge = CHARGE * (thickness[usable] / THICK) ** 3
    risk = error[usable] - floor + (d + charge) * floor / normals
    level = int(usable[np.argmax(risk <= SLACK * risk.min())])

    stalled = pieces[-1] >= STALL_GROWTH * pieces[np.argmax(error <= STALL * error[level])]
    if level == too_shallow.level or not (stalled or limit <= thickness[-1] < np.inf):
        return too_shallow
    variance = (train_mse[usable] / unspent[usable]).min() / normals
    return Scale(level, float(np.sqrt(variance)), True)


def _thickness_limit(thickness: Floats, normals: int) -> float:
    """Return the thickness from which levels are ruled out.

    Cells are thinnest where curvature and noise add equal errors. Curvature's then falls as α⁴, so
    it is gone once the thickness has grown by a few times √normals. Any later gain comes from
    splits that slice the noise, as a cube's do. Only the finest structure counts, so the thinnest
    level is sought from the last clear fall in thickness onwards.
    """
    fell = np.append(True, thickness[1:] < 0.8 * thickness[:-1])
    thinnest = thickness[np.flatnonzero(fell)[-1] :].min()
    return min(THICK, THICKENING * np.sqrt(normals) * thinnest)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """Divide, with infinity where nothing is left to divide by."""
    return np.divide(top, bottom, out=np.full(len(top), np.inf), where=bottom > 0)
