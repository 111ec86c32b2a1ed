"""From the leaves' moments to every node's mean and leading directions."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints, Spread
from dspherelets.geometry.cells.moments import Anchors, Moments
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.tree.routing import Tree

# Directions with less than this share of the leading variance are set by rounding alone.
_NULL = 1e-15
_EXTRA_EIGENVALUES = 9


class Frames(NamedTuple):
    """Each node's local coordinates: y = basis · (row − mean)."""

    parent: Ints  # (nodes,)
    mean: Floats  # (nodes, p)
    basis: Floats  # (nodes, d + 1, p)


class Cells(NamedTuple):
    """What the moments say of each node."""

    frames: Frames
    rows: Ints  # (nodes, 2) training and held-out rows
    weight: Floats  # (nodes,)
    variance: Floats  # (nodes,) mean squared distance from the mean
    spectrum: Floats  # (nodes, min(p, d + 10)) leading eigenvalues of the covariance


def solve_cells(
    tree: Tree, anchors: Anchors, moments: Moments, manifold_dim: int, spread: Spread
) -> Cells:
    """Merge the leaves' moments upwards and solve for each node's frame."""
    nodes, leaves, p = len(tree.parent), tree.leaves(), anchors.origin.shape[1]
    q, products = manifold_dim + 1, moments.products
    rows, weight = np.zeros((nodes, 2), np.int64), np.zeros(nodes)
    rows[leaves], weight[leaves] = moments.rows, products[:, -2, p]
    rows, weight = tree.sum_upwards(rows), tree.sum_upwards(weight)

    shift = products[:, -2, :p] / weight[leaves, None]
    mean = np.zeros((nodes, p))
    mean[leaves] = anchors.origin + shift
    _merge_means(tree.parent, weight, mean)
    # A child adds to its parent's scatter its own, and the outer product of this vector.
    pull = np.sqrt(weight)[:, None] * (mean - mean[np.maximum(tree.parent, 0)])
    squares = np.bincount(tree.parent[1:], np.sum(pull[1:] ** 2, axis=1), nodes).astype(float)
    squares[leaves] = products[:, -2, p + 1] - weight[leaves] * np.sum(shift**2, axis=1)

    solve = _sketched_spectra if anchors.probes.shape[1] else _exact_spectra
    values, basis = solve(tree, anchors, products, shift, pull, q, spread)
    spectrum = np.maximum(values[:, : q + _EXTRA_EIGENVALUES], 0.0) / weight[:, None]
    variance = np.maximum(tree.sum_upwards(squares), 0.0) / weight
    frames = Frames(tree.parent, mean, _canonical(basis, spectrum[:, :q]))
    return Cells(frames, rows, weight, variance, spectrum)


@summing_kernel
def _merge_means(parent: Ints, weight: Floats, mean: Floats) -> None:
    merged = np.zeros(len(parent))
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        merged[above] += weight[node]
        for k in range(mean.shape[1]):
            mean[above, k] += (mean[node, k] - mean[above, k]) * (weight[node] / merged[above])


def _exact_spectra(
    tree: Tree, _: Anchors, products: Floats, shift: Floats, pull: Floats, q: int, spread: Spread
) -> tuple[Floats, ...]:
    p = shift.shape[1]
    scatter = np.zeros((len(pull), p, p))
    scatter[tree.leaves()] = products[:, :p, :p] - products[:, :p, p, None] * shift[:, None, :]
    _merge_scatters(tree.parent, pull, scatter)
    return spread(lambda part: _leading(part, q), scatter)


@summing_kernel
def _merge_scatters(parent: Ints, pull: Floats, scatter: Floats) -> None:
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        for j in range(pull.shape[1]):
            for k in range(pull.shape[1]):
                scatter[above, j, k] += scatter[node, j, k] + pull[node, j] * pull[node, k]


def _leading(matrices: Floats, count: int) -> tuple[Floats, Floats]:
    """Return all eigenvalues, largest first, and the first `count` eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrices)
    return values[..., ::-1], np.ascontiguousarray(vectors[..., ::-1][..., :count].swapaxes(-1, -2))


def _sketched_spectra(
    tree: Tree,
    anchors: Anchors,
    products: Floats,
    shift: Floats,
    pull: Floats,
    q: int,
    spread: Spread,
) -> tuple[Floats, ...]:
    """Carry a factor F, with scatter ≈ FᵀF, up the tree, and cut it back to rank each time."""
    rank, p = anchors.probes.shape[1:]
    first, count = tree.children()
    values, basis = np.empty((len(pull), rank)), np.empty((len(pull), q, p))
    factors: dict[int, Floats] = {}

    def solve(nodes: Ints) -> tuple[()]:
        for node in nodes:
            children, slot = range(first[node], first[node] + count[node]), anchors.slot[node]
            if children:
                factor = np.vstack([*map(factors.pop, children), pull[children]])
            else:
                sketch = products[slot, :rank, :p] - np.outer(products[slot, :rank, p], shift[slot])
                factor = _nystrom_factor(sketch, anchors.probes[slot])
            spectrum, rotation = _leading(factor @ factor.T, rank)
            values[node], factors[node] = spectrum[:rank], rotation @ factor
            basis[node] = np.linalg.qr(factors[node][:q].T)[0].T
        return ()

    for level in range(tree.depth, -1, -1):
        spread(solve, np.flatnonzero(tree.level == level))
    return values, basis


def _nystrom_factor(sketch: Floats, probes: Floats) -> Floats:
    values, vectors = _leading(sketch @ probes.T, len(probes))
    seen = values > len(probes) * _NULL * max(values[0], 0.0)
    scale = np.where(seen, 1 / np.sqrt(np.where(seen, values, 1.0)), 0.0)
    return (scale[:, None] * vectors) @ sketch


def _canonical(basis: Floats, spectrum: Floats) -> Floats:
    """Fix what the data leaves open, and rounding would decide: null directions and signs."""
    null = spectrum <= _NULL * spectrum[:, :1]
    if (deficient := null.any(axis=1)).any():
        generic = np.random.default_rng(0).normal(size=basis.shape[1:])
        filled = np.where(null[deficient, :, None], generic, basis[deficient])
        basis[deficient] = np.linalg.qr(filled.swapaxes(1, 2))[0].swapaxes(1, 2)
    basis *= np.where(basis @ np.cos(np.arange(basis.shape[2])) < 0, -1.0, 1.0)[:, :, None]
    return basis
