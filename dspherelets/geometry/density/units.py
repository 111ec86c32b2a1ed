"""A unit for each feature of wide rows, in which one variance serves outside a cell's directions.

The corners of an image vary far less than its middle, and one variance fits neither.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.cells.moments import leading_factor
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Filled, Mixture
from dspherelets.geometry.tree.cuts import by_level, covering

_PULL = 16.0  # towards equal units, counted in rows


class Rescaled(NamedTuple):
    """A mixture of the rows divided by `unit`, which answers for the rows themselves."""

    mixture: Mixture
    unit: Floats  # (p,) with a mean square of 1

    @classmethod
    def of(cls, cells: Covariances, smoothing: Smoothing, unit: Floats) -> "Rescaled":
        """Return a level's mixture, with what the factors leave out in proportion to unit²."""
        top = cells.down_to(smoothing.level)
        factor = top.matrix / unit
        variance = top.variance + np.sum(factor**2 - top.matrix**2, axis=(1, 2))
        factor = leading_factor(factor, top.rank)
        top = top._replace(mean=top.mean / unit, variance=variance.clip(0), matrix=factor)
        return cls(top.mixture(smoothing), unit)

    def log_density(self, X: Array) -> Floats:
        """See `Mixture.log_density`."""
        stretch = np.sum(np.isfinite(X) * np.log(self.unit), axis=1)
        return self.mixture.log_density(X / self.unit) - stretch

    def typicality(self, X: Array) -> Floats:
        """See `Mixture.typicality`."""
        return self.mixture.typicality(X / self.unit) - np.log(self.unit).sum()

    def fill(self, X: Array, *, plausibly: bool = False) -> Array:
        """See `Mixture.fill`."""
        filled = self.mixture.fill(X / self.unit, plausibly=plausibly)
        return np.where(np.isfinite(X), X, filled * self.unit)

    def fill_deviation(self, X: Array) -> Filled:
        """See `Mixture.fill_deviation`."""
        values, deviation, remoteness = self.mixture.fill_deviation(X / self.unit)
        values = np.where(np.isfinite(X), X, values * self.unit)
        return Filled(values, deviation * self.unit, remoteness)

    def draw(self, n: int, seed: int) -> Floats:
        """See `Mixture.draw`."""
        return self.mixture.draw(n, seed) * self.unit


def units_of(cells: Covariances, level: int, X: Array) -> Floats:
    """Return how far complete rows (n, p) lie outside their cells' directions, by feature."""
    parent, levels, squares = cells.tree.parent, cells.tree.level, np.zeros(X.shape[1])
    node = covering(parent, levels, by_level(parent, levels, level))[cells.tree.route(X)]
    for k in np.unique(node):
        offsets, basis = X[node == k] - cells.mean[k], np.linalg.qr(cells.matrix[k].T).Q
        squares += np.sum((offsets - offsets @ basis @ basis.T) ** 2, axis=0)
    shares = len(X) * squares / (squares.mean() or 1.0) + _PULL
    return np.sqrt(shares / shares.mean())
