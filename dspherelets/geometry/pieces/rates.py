"""How fast the error falls: against the size of the cells, and against their number."""

import numpy as np
from numpy.typing import ArrayLike

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.tree.cuts import along_paths, count_children


def slope(diameter: ArrayLike, mse: ArrayLike) -> float:
    """Return the least-squares slope of log MSE against log diameter.

    Levels where either is zero or missing are left out. The slope is NaN unless two different
    diameters remain.

    >>> round(slope([1, 0.5, 0.25], [16, 1, 1 / 16]), 6)
    4.0
    """
    levels = np.array([diameter, mse], dtype=np.float64)
    x, y = np.log(levels[:, (np.isfinite(levels) & (levels > 0)).all(axis=0)])
    if len(np.unique(x)) < 2:
        return np.nan
    x -= x.mean()
    return float(x @ y / (x @ x))


def covering_numbers(parent: Ints, max_error: Floats, epsilons: ArrayLike) -> Floats:
    """Return, for each ε, the fewest pieces of a cut that leaves no row further away than ε.

    The number is infinite where no cut of the tree comes that close.

    >>> covering_numbers(np.array([-1, 0, 0]), np.array([4.0, 1.0, 2.0]), [5, 2, 1])
    array([ 1.,  2., inf])
    """
    epsilons = np.asarray(epsilons, dtype=np.float64)
    closest = along_paths(parent, max_error, np.fmin)
    # The best cut holds the first node within ε on each path: those at or below it, less those
    # whose parent is too.
    within = np.searchsorted(np.sort(closest), epsilons, side="right")
    below = np.searchsorted(np.sort(closest[parent[1:]]), epsilons, side="right")
    reachable = epsilons >= closest[count_children(parent) == 0].max()
    return np.where(reachable, within - below, np.inf)
