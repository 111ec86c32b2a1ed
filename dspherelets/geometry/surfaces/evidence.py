"""What each cell can tell of a surface, and the cuts that follow from that.

Position, direction and curvature are each measured at a cut of their own.
Smaller cells follow the manifold better and average less noise. Each derivative amplifies the
noise, so it asks more of a split: a cell is divided only if its rows become more likely by a
price for each added coefficient. Every cell is judged by its own error, so no level of noise has
to be known, and it may differ from place to place.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.tree.cuts import by_tolerance
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.walks import along_paths, count_children, level_slices

#: Twice the log-likelihood that a coefficient must gain. Chosen on simulated surfaces.
POSITION, DIRECTION, CURVATURE = 2.0, 4.0, 16.0
# Cells of pure noise have a thickness of 0.2 or more.
_THICK = 0.15
# A cell with less than this share of its greatest variance along another tangent is a line.
_NARROW = 0.02
#: Below this share, a normal is doubted.
ELONGATED = 0.08
# The root-mean-square angle, in radians, through which one curvature can stand for a patch's.
_TURN = 0.25
_ROWS_PER_COEFFICIENT = 16


class Evidence(NamedTuple):
    """What the fit measured in each node, for one kind of piece."""

    rows: Floats  # (nodes,) distinct training rows
    spectrum: Floats  # (nodes, d) variance along each tangent axis
    depth: Floats  # (nodes,) variance across the cell's plane
    error: Floats  # (nodes,) variance about the piece, for each normal coordinate
    noise: Floats  # (nodes,) the part of it that no smaller cells explain
    source: Ints  # (nodes,) whose piece stands for the node: its own, unless the cell is a line
    divisible: Array  # (nodes,) whether it has children that are more than copies of a few rows
    coefficients: int

    @classmethod
    def of(
        cls,
        tree: Tree,
        rows: Ints,
        copies: Floats,
        spectrum: Floats,
        mse: Floats,
        normals: int,
        coefficients: int,
    ) -> "Evidence":
        """Return the evidence in training errors, kept above rounding and so above zero.

        `spectrum` has d + 1 variances, and each row of a node stands there `copies` times.
        """
        distinct, variance = rows / copies, spectrum[:, :-1].sum(axis=1)
        size = variance[0] or 1.0
        spectrum = spectrum + 1e-30 * size
        along = spectrum[:, :-1] + 1e-12 * variance[:, None]
        error = mse / normals * distinct / np.maximum(distinct - coefficients, 1) + 1e-28 * size

        own = np.arange(len(rows))
        is_wide = along[:, -1] >= _NARROW * along[:, 0]
        source = along_paths(tree.parent, np.where(is_wide, own, -1), np.fmax)
        source = np.where((source < 0) | (normals > 1), own, source)

        too_few = distinct < np.minimum(2 * coefficients, 0.75 * rows)
        spoiled = np.bincount(tree.parent[1:], too_few[1:], len(rows))
        divisible = (count_children(tree.parent) > 0) & (spoiled == 0)
        error = error[source]
        found = cls(distinct, along, spectrum[:, -1], error, error, source, divisible, coefficients)
        return found._replace(noise=_least_error(tree, found))

    @property
    def borrows(self) -> Array:
        """Which cells are lines. A line lies in many surfaces, so an ancestor's piece decides."""
        return self.source != np.arange(len(self.source))

    @property
    def thickness(self) -> Floats:
        """The variance across each piece, over the least along it."""
        thickness = np.where(self.rows > self.coefficients, self.error / self.spectrum[:, -1], 1.0)
        return thickness[self.source]

    @property
    def thin(self) -> Array:
        """Which cells are clearly wider than their noise."""
        return self.thickness < _THICK

    @property
    def doubt(self) -> Floats:
        """The predicted squared error of each piece's normals, by a rule chosen on meshes."""
        thickness = np.minimum(self.error / self.spectrum[:, -1], 1.0)
        rows = np.maximum(self.rows, 1)
        misfit = rows * np.maximum(1 - self.noise / self.error, 0)  # in rows' worth of noise
        share = 1.5 / rows + 0.2 + 0.5 * misfit / (misfit + 10)
        narrow = np.maximum(1 - self.spectrum[:, -1] / (ELONGATED * self.spectrum[:, 0]), 0)
        unfounded = narrow**2 + (self.rows < self.coefficients + 2)
        return np.asarray(thickness * (1 + 3 * thickness) * share + unfounded)


def _earned_error(tree: Tree, evidence: Evidence) -> Floats:
    """Return the errors, with no gain in thick cells, which are only slices of the noise."""
    thickness, error, levels = evidence.thickness, evidence.error.copy(), level_slices(tree.parent)
    # Where no level is thin, the thinnest sets the standard.
    typical = min(np.median(thickness[nodes]) for nodes in levels)
    thick = thickness >= max(_THICK, 1.5 * typical)
    for nodes in levels[1:]:
        inherited = np.maximum(error[nodes], error[tree.parent[nodes]])
        error[nodes] = np.where(thick[nodes], inherited, error[nodes])
    return error


def _least_error(tree: Tree, evidence: Evidence) -> Floats:
    """Return the least mean error of any cut below each node."""
    rows, thick = np.maximum(evidence.rows, 1), ~evidence.thin
    least = evidence.error.copy()
    for nodes in level_slices(tree.parent)[:0:-1]:
        above, child_of = np.unique(tree.parent[nodes], return_inverse=True)
        is_slice = thick[nodes] & (least[nodes] == evidence.error[nodes])
        error = np.maximum(least[nodes], is_slice * evidence.error[tree.parent[nodes]])
        below = np.bincount(child_of, rows[nodes] * error) / np.bincount(child_of, rows[nodes])
        least[above] = np.minimum(least[above], np.where(evidence.divisible[above], below, np.inf))
    return least


def choose_cut(tree: Tree, evidence: Evidence, price: float, turn: Floats | None = None) -> Ints:
    """Return the cut of the greatest likelihood, less `price` for each coefficient.

    Given the angle by which each piece `turn`s, those that turn far are split even if they fit.
    """
    log_error = np.log(_earned_error(tree, evidence))
    cost = np.full(len(log_error), price * evidence.coefficients)  # beyond rows × log_error
    gain = np.zeros(len(cost))
    for nodes in level_slices(tree.parent)[:0:-1]:
        above, child_of = np.unique(tree.parent[nodes], return_inverse=True)
        change = evidence.rows[nodes] * (log_error[nodes] - log_error[tree.parent[nodes]])
        saved = cost[above] - np.bincount(child_of, cost[nodes] + change)
        gain[above] = np.maximum(saved, 0.0) * evidence.divisible[above]
        cost[above] -= gain[above]
    if turn is not None:
        weak = ~evidence.thin | (evidence.rows < _ROWS_PER_COEFFICIENT * evidence.coefficients)
        weak_children = np.bincount(tree.parent[1:], weak[1:], len(gain))
        gain += (turn > _TURN) & (weak_children == 0)
    return by_tolerance(tree.parent, gain, 0.0)
