"""From the leaves' moments to every node's mean and leading directions."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.moments import NULL_VARIANCE, LeafMoments
from dspherelets.geometry.kernels.eigen import leading_eigenpairs
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.walks import over_subtrees

_EXTRA_EIGENVALUES = 9


class Frames(NamedTuple):
    """Each node's local coordinates: y = basis · (row − mean)."""

    parent: Ints  # (nodes,)
    mean: Floats  # (nodes, p)
    basis: Floats  # (nodes, d + 1, p)


class Cells(NamedTuple):
    """What a fit of pieces needs to know of each node."""

    frames: Frames
    rows: Ints  # (nodes, 2) training and held-out rows
    weight: Floats  # (nodes,)
    variance: Floats  # (nodes,) mean squared distance from the mean
    spectrum: Floats  # (nodes, min(p, d + 10)) leading eigenvalues of the covariance
    further_axes: Floats  # (nodes, count, p) the eigenvectors that follow the frame's


def solve_cells(
    tree: Tree, moments: LeafMoments, manifold_dim: int, spread: Spread, further_axes: int = 0
) -> Cells:
    """Solve for each node's frame, and for as many of `further_axes` as the moments hold."""
    q = manifold_dim + 1
    nodes = merge_upwards(tree, moments)
    spectrum, axes = principal_axes(tree, moments, nodes, q + further_axes, spread)
    axes = _canonical(axes, spectrum[:, : axes.shape[1]])
    frames = Frames(tree.parent, nodes.mean, np.ascontiguousarray(axes[:, :q]))
    variance, leading = nodes.squares / nodes.weight, spectrum[:, : q + _EXTRA_EIGENVALUES]
    return Cells(frames, nodes.rows, nodes.weight, variance, leading, axes[:, q:].copy())


def merge_upwards(tree: Tree, moments: LeafMoments) -> LeafMoments:
    """Return the moments of every node, without sketches, which would fill memory."""
    count, leaves = len(tree.parent), tree.leaves()

    def at_leaves(values: Array) -> Array:
        out = np.zeros((count, *values.shape[1:]), values.dtype)
        out[leaves] = values
        return out

    rows, weight = (
        over_subtrees(tree.parent, at_leaves(sums)) for sums in (moments.rows, moments.weight)
    )
    mean, scatter = at_leaves(moments.mean), at_leaves(moments.scatter)
    _merge_means(tree.parent, weight, mean)
    pull = _pull(tree, weight, mean)
    _merge_scatters(tree.parent, pull, scatter)
    between = np.bincount(tree.parent[1:], np.sum(pull[1:] ** 2, axis=1), count)
    squares = np.maximum(over_subtrees(tree.parent, at_leaves(moments.squares) + between), 0.0)
    return LeafMoments(rows, weight, mean, squares, scatter, np.empty((count, 0, mean.shape[1])))


def principal_axes(
    tree: Tree, leaves: LeafMoments, nodes: LeafMoments, count: int, spread: Spread
) -> tuple[Floats, Floats]:
    """Return each node's variances along its axes, largest first, and at most `count` axes."""
    if leaves.factor.shape[1]:
        pull = _pull(tree, nodes.weight, nodes.mean)
        values, axes = _sketched_spectra(tree, leaves, pull, count, spread)
    else:
        values, axes = spread(lambda part: leading_eigenpairs(part, count), nodes.scatter)
    return np.maximum(values, 0.0) / nodes.weight[:, None], axes


def _pull(tree: Tree, weight: Floats, mean: Floats) -> Floats:
    """Return the vector whose outer product a child adds to its parent's scatter, with its own."""
    return np.sqrt(weight)[:, None] * (mean - mean[np.maximum(tree.parent, 0)])


@summing_kernel
def _merge_means(parent: Ints, weight: Floats, mean: Floats) -> None:
    merged = np.zeros(len(parent))
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        merged[above] += weight[node]
        if not merged[above]:
            continue
        for k in range(mean.shape[1]):
            mean[above, k] += (mean[node, k] - mean[above, k]) * (weight[node] / merged[above])


@summing_kernel
def _merge_scatters(parent: Ints, pull: Floats, scatter: Floats) -> None:
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        for j in range(scatter.shape[1]):
            for k in range(scatter.shape[2]):
                scatter[above, j, k] += scatter[node, j, k] + pull[node, j] * pull[node, k]


def _sketched_spectra(
    tree: Tree, moments: LeafMoments, pull: Floats, count: int, spread: Spread
) -> tuple[Floats, ...]:
    """Carry a factor F, with scatter ≈ FᵀF, up the tree, and cut it back to rank each time."""
    rank, p = moments.factor.shape[1:]
    first, number = tree.children()
    values, axes = np.empty((len(pull), rank)), np.empty((len(pull), min(count, rank), p))
    factors = dict(zip(tree.leaves(), moments.factor, strict=True))

    def solve(nodes: Ints) -> tuple[()]:
        for node in nodes:
            if children := range(first[node], first[node] + number[node]):
                factors[node] = np.vstack([*map(factors.pop, children), pull[children]])
            factor = factors[node]
            spectrum, rotation = leading_eigenpairs(factor @ factor.T, rank)
            values[node], factors[node] = spectrum[:rank], rotation @ factor
            axes[node] = np.linalg.qr(factors[node][:count].T)[0].T
        return ()

    for level in range(tree.depth, -1, -1):
        spread(solve, np.flatnonzero(tree.level == level))
    return values, axes


def _canonical(basis: Floats, spectrum: Floats) -> Floats:
    """Fix what the data leaves open, and rounding would decide: null directions and signs."""
    null = spectrum <= NULL_VARIANCE * spectrum[:, :1]
    if (deficient := null.any(axis=1)).any():
        generic = np.random.default_rng(0).normal(size=basis.shape[1:])
        filled = np.where(null[deficient, :, None], generic, basis[deficient])
        basis[deficient] = np.linalg.qr(filled.swapaxes(1, 2))[0].swapaxes(1, 2)
    basis *= np.where(basis @ np.cos(np.arange(basis.shape[2])) < 0, -1.0, 1.0)[:, :, None]
    return basis
