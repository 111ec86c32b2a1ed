"""The sums inside each node's frame that determine its spheres."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.moments import Anchors, MomentSums
from dspherelets.geometry.cells.paths import Path, add_gram, in_frames, symmetric
from dspherelets.geometry.kernels.groups import TILE, TRAINING, Groups, gather_weights
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.kernels.products import multiply
from dspherelets.geometry.kernels.simd import LANES, load, root, splat, store
from dspherelets.geometry.pieces.spheres import Pieces, fit_spheres, planes, side_by_side
from dspherelets.geometry.tree.routing import Tree


@summing_kernel
def add_curvature(
    X: Array, weights: Floats, groups: Groups, frames: Frames, path: Path, gram: Floats
) -> None:
    """Add Σ w u uᵀ, with u = (1, y, ‖y‖²), to `gram` for every node on each training row's path."""
    q = frames.basis.shape[1]
    w, terms = np.empty(TILE), np.empty((q + 2, TILE))
    for tile in range(len(groups.leaf)):
        if groups.role[tile] != TRAINING:
            continue
        y = in_frames(X, groups, tile, frames, path)
        n = y.shape[2]
        gather_weights(weights, groups, tile, w)
        for i in range(0, n, LANES):
            store(terms, i, root(load(w, i)))
        for level in range(len(y)):
            for i in range(0, n, LANES):
                scale, square = load(terms, i), splat(0.0)
                for j in range(q):
                    along = load(y, (level * q + j) * n + i)
                    store(terms, (j + 1) * TILE + i, scale * along)
                    square += scale * along * along
                store(terms, (q + 1) * TILE + i, square)
            add_gram(terms, n, gram, path.nodes[level])


def curvature_from_moments(
    tree: Tree, anchors: Anchors, moments: MomentSums, frames: Frames
) -> Floats:
    """Return the sums of `add_curvature` without a pass, for frames that span R^p.

    Then u is a linear function of the (t, 1, ‖t‖²) whose products each leaf has summed.
    """
    nodes, q, _ = frames.basis.shape
    gram = np.zeros((nodes, q + 2, q + 2))
    _carry_up(tree.leaves(), anchors.origin, moments.products, frames, gram)
    return gram


@summing_kernel
def _carry_up(leaves: Ints, origin: Floats, products: Floats, frames: Frames, gram: Floats) -> None:
    p = origin.shape[1]
    lift, half = np.zeros((p + 2, p + 2)), np.empty((p + 2, p + 2))
    lift[0, p] = lift[p + 1, p + 1] = 1.0
    for slot, node in enumerate(leaves):
        while node >= 0:
            lift[1:, p] = 0.0
            for k in range(p):
                gap = origin[slot, k] - frames.mean[node, k]
                lift[p + 1, k] = 2 * gap
                lift[p + 1, p] += gap * gap
                for j in range(p):
                    lift[j + 1, k] = frames.basis[node, j, k]
                    lift[j + 1, p] += frames.basis[node, j, k] * gap
            multiply(lift, products[slot], half)
            for a in range(p + 2):
                for b in range(a + 1):
                    for k in range(p + 2):
                        gram[node, a, b] += half[a, k] * lift[b, k]
            node = frames.parent[node]


def solve_spheres(gram: Floats, frames: Frames, spread: Spread) -> Pieces:
    """Return each node's candidates, (nodes, 3): the plane, the published sphere and Taubin's."""
    rounding = np.finfo(float).eps * np.linalg.norm(frames.mean, axis=1)

    def solve(nodes: Array) -> Pieces:
        spheres = fit_spheres(symmetric(gram[nodes]), rounding[nodes])
        return side_by_side(planes(len(nodes), frames.basis.shape[1]), *spheres)

    return Pieces(*spread(solve, np.arange(len(gram))))
