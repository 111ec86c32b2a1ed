"""The sums that determine each node's quadratic patch, and their change from frame to frame.

A frame here has d tangent axes and r normal ones. A node's sums are Σ w u uᵀ over its training
rows, with u = (1, y, products y_a y_b with a ≤ b, √w) in its frame. The products are those of
the tangent axes. Where p = d + 1 they are those of all axes: the sums then turn exactly into any
other frame, so only leaves are summed, and their ancestors follow.
"""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.kernels.groups import TILE, TRAINING, Groups, gather_weights
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.kernels.simd import LANES, load, root, store
from dspherelets.geometry.pieces.quadratic_frames import WidePath, in_wide_frames


def multiplied_axes(d: int, p: int) -> int:
    """Return how many of a frame's axes are multiplied with each other."""
    return p if p == d + 1 else d


def term_count(d: int, axes: int, p: int) -> int:
    """Return the length of u."""
    multiplied = multiplied_axes(d, p)
    return 2 + axes + multiplied * (multiplied + 1) // 2


@summing_kernel
def add_sums(
    X: Array, weights: Floats, groups: Groups, path: WidePath, multiplied: int, sums: Floats
) -> None:
    """Add a block's training rows to the `sums` of the nodes that the path holds."""
    size = sums.shape[1]
    w, buffer, product = np.empty(TILE), np.empty(size * TILE), np.empty((size, size))
    for tile in range(len(groups.leaf)):
        if groups.role[tile] != TRAINING:
            continue
        y = in_wide_frames(X, groups, tile, path)
        _, axes, n = y.shape
        terms = buffer[: size * n].reshape(size, n)
        gather_weights(weights, groups, tile, w)
        for i in range(0, n, LANES):
            store(terms, i, root(load(w, i)))
            store(terms, (size - 1) * n + i, load(w, i))
        for level in range(len(y)):
            start, term = level * axes * n, 1 + axes
            for a in range(axes):
                for i in range(0, n, LANES):
                    store(terms, (1 + a) * n + i, load(terms, i) * load(y, start + a * n + i))
            for a in range(multiplied):
                for b in range(a, multiplied):
                    for i in range(0, n, LANES):
                        both = load(terms, (1 + a) * n + i) * load(y, start + b * n + i)
                        store(terms, term * n + i, both)
                    term += 1
            np.dot(terms, terms.T, product)
            own = sums[path.own.nodes[level]]
            for a in range(size):
                for b in range(size):
                    own[a, b] += product[a, b]


def with_ancestors(sums: Floats, frames: Frames, d: int) -> Floats:
    """Return every node's sums, from what `add_sums` has left."""
    parent, mean, basis = frames
    if mean.shape[1] > d + 1:
        return sums
    sums, stop = sums.copy(), len(parent)
    while stop > 1:
        # No node of this run is the parent of another.
        nodes = slice(parent[stop - 1] + 1, stop)
        above: Ints = parent[nodes]
        lifted = turned(sums[nodes], mean[nodes] - mean[above], basis[nodes], basis[above], d)
        np.add.at(sums, above, lifted)
        stop = nodes.start
    return sums


def turned(sums: Floats, shift: Floats, old: Floats, new: Floats, d: int) -> Floats:
    """Return sums in `old` axes as sums in `new` ones, whose origin lies `shift` behind.

    This is exact where p = d + 1. Otherwise it leaves out what the old axes do not span, and the
    products with old normal coordinates, both of which are small if the frames are alike.
    """
    nodes, axes, p = old.shape
    rotation, offset = new @ old.swapaxes(1, 2), (new @ shift[:, :, None])[..., 0]
    a, b = np.triu_indices(multiplied_axes(d, p))
    linear, products = slice(1, 1 + axes), slice(1 + axes, -1)
    lift = np.zeros((nodes, *sums.shape[1:]))
    lift[:, 0, 0] = lift[:, -1, -1] = 1.0
    lift[:, linear, 0], lift[:, linear, linear] = offset, rotation
    first, second = rotation[:, a], rotation[:, b]
    lift[:, products, 0] = offset[:, a] * offset[:, b]
    lift[:, products, linear] = offset[:, a, None] * second + offset[:, b, None] * first
    mixed = first[..., a] * second[..., b] + first[..., b] * second[..., a]
    lift[:, products, products] = mixed / (1 + (a == b))
    return lift @ sums @ lift.swapaxes(1, 2)
