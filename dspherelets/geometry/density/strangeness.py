"""The ways in which a row can be strange: a low density, and a long way to the fitted rows.

The density notices a small step in a direction that hardly varies. With many features ordinary rows
take such steps too, as in the corners of an image, and those drown a row that is far from all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.nearest import Neighbors
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.density.unseen import by_fold

# The features at which distance counts as much as density, and how much more it may ever count.
_EVEN_FEATURES, _MOST_ODDS = 16, 4.0
_SCAN_FEATURES = 3


def odds_of_distance(n_features: int) -> float:
    """Return how many false alarms go to distance for each that goes to density."""
    return 0.0 if n_features <= _SCAN_FEATURES else min(n_features / _EVEN_FEATURES, _MOST_ODDS)


def blurred(cells: Covariances, level: int) -> Mixture:
    """Return cells so thick in every direction that their density measures the way to them."""
    top = cells.down_to(level)
    leaves = top.tree.leaves()
    # The median, since a region has a few far leaves that are much larger than its own.
    floor = np.median(top.variance[leaves]) / cells.mean.shape[1]
    return top.mixture(Smoothing(level, parent=0.0, floor=floor, rest=0.0))


class Strangeness(NamedTuple):
    """Gives scores (n, ways) that grow with strangeness: the density's, and then the distances."""

    mixtures: Sequence[Mixture | Rescaled]  # one for each fold
    neighbors: Sequence[Neighbors] = ()  # the same, or none
    blurred: Mixture | None = None  # stands for all the rows, where `neighbors` has only some

    def __call__(self, X: Array, fold: Ints) -> Floats:
        scores = [-by_fold([mixture.typicality for mixture in self.mixtures], X, fold)]
        if self.neighbors:
            scores.append(by_fold([kept.distance for kept in self.neighbors], X, fold))
        if self.blurred is not None:
            scores.append(-self.blurred.typicality(X))
        return np.column_stack(scores)
