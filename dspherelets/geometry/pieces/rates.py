"""How fast the error falls: against the size of the cells, and against their number."""

import numpy as np
from numpy.typing import ArrayLike

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.tree.walks import along_paths, count_children


def slope(diameter: ArrayLike, mse: ArrayLike) -> float:
    """Return the least-squares slope of log MSE against log diameter.

    Levels where either is zero or missing are left out. The slope is NaN unless two different
    diameters remain.

    >>> round(slope([1, 0.5, 0.25], [16, 1, 1 / 16]), 6)
    4.0
    """
    x, y = _centred_logs(diameter, mse)
    return float(x @ y / (x @ x)) if len(np.unique(x)) > 1 else np.nan


def slope_interval(diameter: ArrayLike, mse: ArrayLike) -> tuple[float, float]:
    """Return the slope's 95% interval, from the scatter of three or more levels about the line.

    >>> np.round(slope_interval([1, 0.5, 0.25, 0.125], [16, 1.1, 1 / 16, 1 / 250]), 1)
    array([3.9, 4.2])
    """
    from scipy.special import stdtrit

    (x, y), found = _centred_logs(diameter, mse), slope(diameter, mse)
    if (spare := len(x) - 2) < 1 or np.isnan(found):
        return np.nan, np.nan
    margin = stdtrit(spare, 0.975) * np.sqrt(np.sum((y - found * x) ** 2) / spare / (x @ x))
    return float(found - margin), float(found + margin)


def _centred_logs(diameter: ArrayLike, mse: ArrayLike) -> Floats:
    levels = np.array([diameter, mse], dtype=np.float64)
    logs = np.log(levels[:, (np.isfinite(levels) & (levels > 0)).all(axis=0)])
    return logs - logs.mean(axis=1, keepdims=True) if logs.size else logs


def covering_numbers(parent: Ints, max_error: Floats, epsilons: ArrayLike) -> Floats:
    """Return, for each ε, the fewest pieces of a cut that leaves no row further away than ε.

    The number is infinite where no cut of the tree comes that close.

    >>> covering_numbers(np.array([-1, 0, 0]), np.array([4.0, 1.0, 2.0]), [5, 2, 1])
    array([ 1.,  2., inf])
    """
    epsilons = np.asarray(epsilons, dtype=np.float64)
    reachable = epsilons >= least_bound(parent, max_error)
    return np.where(reachable, first_within(parent, max_error, epsilons), np.inf)


def least_bound(parent: Ints, error: Floats) -> float:
    """Return the lowest bound on the nodes' errors that any cut meets."""
    return float(along_paths(parent, error, np.fmin)[count_children(parent) == 0].max())


def first_within(
    parent: Ints, error: Floats, epsilons: Floats, counted: Array | slice = slice(None)
) -> Ints:
    """Return how many of the `counted` nodes are the first on their path within each ε."""
    closest = along_paths(parent, error, np.fmin)
    above = np.append(np.inf, closest[parent[1:]])
    # They are the nodes at or below such a first one, less those whose parent is too.
    within, below = (np.sort(values[counted]) for values in (closest, above))
    below = below[np.isfinite(below)]
    return np.searchsorted(within, epsilons, "right") - np.searchsorted(below, epsilons, "right")
