"""Values carried down and up a tree, which is given by `parent` in breadth-first order."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel

_ADD, _LEAST, _MOST = range(3)
_WAYS: dict[np.ufunc, int] = {
    np.add: _ADD,
    np.fmin: _LEAST,
    np.logical_and: _LEAST,
    np.fmax: _MOST,
    np.logical_or: _MOST,
}


def along_paths(parent: Ints, values: Array, combine: np.ufunc) -> Array:
    """Return, for each node, `values` combined over the path from the root to that node.

    >>> along_paths(np.array([-1, 0, 0, 2]), np.array([1, 2, 3, 4]), np.add)
    array([1, 3, 4, 8])
    """
    return _carried(parent, values, combine, upwards=False)


def over_subtrees(parent: Ints, values: Array, combine: np.ufunc = np.add) -> Array:
    """Return, for each node, `values` combined over that node and all below it.

    >>> over_subtrees(np.array([-1, 0, 0, 2]), np.array([1, 2, 3, 4]))
    array([10,  2,  7,  4])
    """
    return _carried(parent, values, combine, upwards=True)


def _carried(parent: Ints, values: Array, combine: np.ufunc, upwards: bool) -> Array:
    # Counts and node numbers are exact as floats, so one compiled loop serves all types.
    columns = np.array(values.T, float, order="C")
    for column in columns.reshape(-1, len(parent)):
        _carry(parent, column, _WAYS[combine], upwards)
    return columns.T.astype(values.dtype, order="C", copy=False)


@kernel
def _carry(parent: Ints, values: Floats, way: int, upwards: bool) -> None:
    for step in range(1, len(parent)):
        node = np.uint64(len(parent) - step if upwards else step)
        above = np.uint64(parent[node])
        source, target = (node, above) if upwards else (above, node)
        own, other = values[target], values[source]
        yields = (other < own if way == _LEAST else other > own) | (own != own)
        values[target] = own + other if way == _ADD else other if yields else own


def count_children(parent: Ints) -> Ints:
    """Return the number of children of each node."""
    return np.bincount(parent[1:], minlength=len(parent))


def level_slices(parent: Ints) -> list[slice]:
    """Return the nodes of each level."""
    levels = [slice(0, 1)]
    while (start := levels[-1].stop) < len(parent):
        levels.append(slice(start, int(parent.searchsorted(start))))
    return levels
