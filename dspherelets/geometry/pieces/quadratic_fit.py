"""Each node's sums, and its patch: least squares, with the curvature shrunk by its evidence.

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
from dspherelets.geometry.pieces.quadratic_rows import Patches, WidePath, in_wide_frames
from dspherelets.geometry.pieces.scores import or_one

# An axis with less than this share of a cell's variance is rounding.
_FLAT = 1e-14
# The least ridge, in a cell of size 1. It keeps undetermined curvatures at zero.
_RIDGE = 1e-12
_UPDATES = 20
# In units of √(E t⁴ / E t²). A triangle's corners lie at 1.83, so a clean cell is covered.
_EXTENT = 2.0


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


def fit_patches(sums: Floats, d: int, axes: int, p: int, rounding: Floats) -> Patches:
    """Return the patch of each node. `rounding` is the size of the rounding error in its rows."""
    a, b = np.triu_indices(multiplied_axes(d, p))
    tangential = np.flatnonzero(b < d)
    a, b = a[tangential], b[tangential]
    weight = or_one(sums[:, 0, 0])
    rows = weight**2 / or_one(sums[:, -1, -1])  # Kish's count, for unequal weights
    along = np.arange(1, 1 + d)
    size = np.sqrt(or_one(sums[:, along, along].sum(axis=1) / weight))

    # In these units the cell has size 1, and the ridge does not depend on the frame's turn.
    kept = np.concatenate([np.arange(1 + axes), 1 + axes + tangential])
    stretch = np.where(a == b, 1.0, np.sqrt(2))
    unit = np.column_stack([size**0, *[1 / size] * axes, stretch / size[:, None] ** 2])
    means = sums[:, kept[:, None], kept] / weight[:, None, None] * unit[:, :, None] * unit[:, None]
    variance = np.diagonal(means, axis1=1, axis2=2)
    seen = variance > _FLAT + (rounding / size)[:, None] ** 2
    seen[:, 0], seen[:, 1 + axes :] = sums[:, 0, 0] > 0, seen[:, 1 + a] & seen[:, 1 + b]
    fourth = variance[:, 1 + axes + np.flatnonzero(a == b)]
    extent = _EXTENT * np.sqrt(fourth / or_one(variance[:, along])) * seen[:, along]
    means = means * (seen[:, :, None] & seen[:, None])

    # The plane is not shrunk, so take it out of the heights and of the products first.
    plane, r = 1 + d, axes - d
    gram = means[:, :plane, :plane] + np.eye(plane) * ~seen[:, :plane, None]
    tilt = np.linalg.solve(gram * (1 + _RIDGE * np.eye(plane)), means[:, :plane, plane:])
    rest = means[:, plane:, plane:] - means[:, plane:, :plane] @ tilt
    heights = np.diagonal(rest[:, :r, :r], axis1=1, axis2=2)
    bend = _ridge(rest[:, r:, r:], rest[:, r:, :r], heights, rows - plane)
    linear = tilt[:, :, :r] - tilt[:, :, r:] @ bend

    hessian = np.zeros((len(sums), r, d, d))
    entries = bend.swapaxes(1, 2) * (2 / stretch) / size[:, None, None]
    hessian[:, :, a, b] = hessian[:, :, b, a] = entries
    slope = np.ascontiguousarray(linear[:, 1:].swapaxes(1, 2))
    return Patches(linear[:, 0] * size[:, None], slope, hessian, extent * size[:, None])


def _ridge(gram: Floats, mixed: Floats, variance: Floats, rows: Floats) -> Floats:
    """Return the coefficients (nodes, products, heights) of a ridge regression of each height.

    The ridge is the ratio of the noise's variance to the coefficients', both estimated from the
    cell itself (MacKay's updates). It vanishes on clean rows, and grows without bound where the
    rows show no curvature.
    """
    values, vectors = np.linalg.eigh(gram)
    values, along = np.maximum(values, 0.0)[:, :, None], vectors.swapaxes(1, 2) @ mixed
    rows = np.maximum(rows, 0.0)[:, None]
    ridge = np.broadcast_to(values.mean(axis=1) / (1 + rows), variance.shape) + _RIDGE
    for _ in range(_UPDATES):
        damped = values + ridge[:, None]
        squares = (along / damped) ** 2
        spent = np.sum(values / damped, axis=1)
        left = np.maximum(variance - np.sum(squares * (damped + ridge[:, None]), axis=1), 0.0)
        evidence = squares.sum(axis=1) * np.maximum(rows - spent, 0.0)
        noise = left * spent
        bounded = evidence > _RIDGE * noise
        ridge = _RIDGE + np.where(bounded, noise / or_one(evidence), 1 / _RIDGE)
    return vectors @ (along / (values + ridge[:, None]))
