"""The cells of a cut that lie nearest to a row, by a beam search from the root."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel, summing_kernel
from dspherelets.geometry.tree.routing import Tree

#: Pieces are unbounded, so only a few cells may compete: a far one's extension passes anywhere.
NEIGHBORS = 8
#: A coarse cell's mean says little of its edges, so the search carries more than it returns.
_BEAM = 16


def nearby_nodes(tree: Tree, mean: Floats, cover: Ints, X: Array, node: Ints) -> Ints:
    """Return, in shape (NEIGHBORS, n), the nodes of a cut whose means are nearest to each row.

    `cover` is the cut's `covering`. Places that stay empty, and rows whose `node` is -1, get -1.
    """
    first, count = tree.children()
    found = np.full((NEIGHBORS, len(X)), -1)
    _search(X, node, mean, first, np.where(cover < 0, count, 0), tree.depth, found)
    return found


@kernel
def _search(
    X: Array, node: Ints, mean: Floats, first: Ints, count: Ints, depth: int, found: Ints
) -> None:
    beam, distance = np.empty((2, _BEAM + 1), np.int64), np.empty((2, _BEAM + 1))
    for i in range(len(X)):
        if node[i] < 0:
            continue
        beam[0, 0], distance[0, 0], size = 0, 0.0, 1
        for level in range(depth):
            old, new, held, size = level % 2, 1 - level % 2, size, 0
            for k in range(held):
                at = beam[old, k]
                for child in range(first[at], first[at] + max(count[at], 1)):
                    square = _square(X[i], mean[child]) if count[at] else distance[old, k]
                    place, size = size, min(size + 1, _BEAM)
                    while place and distance[new, place - 1] > square:
                        beam[new, place] = beam[new, place - 1]
                        distance[new, place] = distance[new, place - 1]
                        place -= 1
                    beam[new, place], distance[new, place] = child if count[at] else at, square
        for k in range(min(size, NEIGHBORS)):
            found[k, i] = beam[depth % 2, k]


@summing_kernel
def _square(row: Array, point: Floats) -> float:
    square = 0.0
    for k in range(len(row)):
        square += (row[k] - point[k]) ** 2
    return square
