"""The cuts at which position, direction and curvature are best measured.

Smaller cells follow the manifold better and average less noise. Each derivative amplifies the
noise, so it asks more of a split: a cell is divided only if its rows become more likely by a
price for each added coefficient. Every cell is judged by its own error, so no level of noise has
to be known, and it may differ from place to place.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.tree.cuts import by_tolerance
from dspherelets.geometry.tree.routing import Tree

#: Twice the log-likelihood that a coefficient must gain. Chosen on simulated surfaces.
POSITION, DIRECTION, CURVATURE = 2.0, 4.0, 16.0
# Cells of pure noise have a thickness of 0.2 or more.
_THICK = 0.15
# The root-mean-square angle, in radians, through which one curvature can stand for a patch's.
_TURN = 0.25
_ROWS_PER_COEFFICIENT = 16


class Evidence(NamedTuple):
    """What the fit measured in each node, for one kind of piece."""

    rows: Ints  # (nodes,) training rows
    spectrum: Floats  # (nodes, d) variance along each tangent axis
    error: Floats  # (nodes,) variance about the piece, for each normal coordinate
    coefficients: int

    @classmethod
    def of(
        cls, rows: Ints, spectrum: Floats, mse: Floats, normals: int, coefficients: int
    ) -> "Evidence":
        """Return the evidence in training errors, kept above rounding and so above zero."""
        variance = spectrum.sum(axis=1)
        size = variance[0] or 1.0
        error = mse / normals * rows / np.maximum(rows - coefficients, 1)
        spectrum = spectrum + 1e-12 * variance[:, None] + 1e-30 * size
        return cls(rows, spectrum, error + 1e-28 * size, coefficients)

    @property
    def thickness(self) -> Floats:
        """The variance across each piece, over the least along it."""
        return np.where(self.rows > self.coefficients, self.error / self.spectrum[:, -1], 1.0)

    @property
    def thin(self) -> np.ndarray:
        """Which cells are clearly wider than their noise."""
        return self.thickness < _THICK


def choose_cut(tree: Tree, evidence: Evidence, price: float, turn: Floats | None = None) -> Ints:
    """Return the cut of the greatest likelihood, less `price` for each coefficient.

    Given the angle by which each piece `turn`s, those that turn far are split even if they fit.
    """
    levels = [np.flatnonzero(tree.level == level) for level in range(1, tree.depth + 1)]
    # A thick cell has a small error because it is a slice of the noise, so it earns nothing.
    # Where no level is thin, the thinnest sets the standard.
    thickness, error = evidence.thickness, evidence.error.copy()
    typical = min(np.median(thickness[nodes]) for nodes in [np.zeros(1, int), *levels])
    thick = thickness >= max(_THICK, 1.5 * typical)
    for nodes in levels:
        inherited = np.maximum(error[nodes], error[tree.parent[nodes]])
        error[nodes] = np.where(thick[nodes], inherited, error[nodes])

    cost = evidence.rows * np.log(error) + price * evidence.coefficients
    gain = np.zeros(len(cost))
    for nodes in reversed(levels):
        above, child_of = np.unique(tree.parent[nodes], return_inverse=True)
        gain[above] = np.maximum(cost[above] - np.bincount(child_of, cost[nodes]), 0.0)
        cost[above] -= gain[above]
    if turn is not None:
        weak = ~evidence.thin | (evidence.rows < _ROWS_PER_COEFFICIENT * evidence.coefficients)
        weak_children = np.bincount(tree.parent[1:], weak[1:], len(gain))
        gain += (turn > _TURN) & (weak_children == 0)
    return by_tolerance(tree.parent, gain, 0.0)
