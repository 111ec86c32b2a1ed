"""From the leaves' moments to every node's mean and leading directions."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints, Spread
from dspherelets.geometry.cells.moments import NULL_VARIANCE, LeafMoments, leading_eigenpairs
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.tree.routing import Tree

_EXTRA_EIGENVALUES = 9


class Frames(NamedTuple):
    """Each node's local coordinates: y = basis · (row − mean)."""

    parent: Ints  # (nodes,)
    mean: Floats  # (nodes, p)
    basis: Floats  # (nodes, d + 1, p)


class NodeMoments(NamedTuple):
    """The moments of every node, with each covariance as its eigenpairs."""

    rows: Ints  # (nodes, 2) training and held-out rows
    weight: Floats  # (nodes,)
    mean: Floats  # (nodes, p)
    variance: Floats  # (nodes,) mean squared distance from the mean
    spectrum: Floats  # (nodes, p or the sketch's rank) eigenvalues, largest first
    axes: Floats  # (nodes, count, p) the first eigenvectors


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
    rows, weight, mean, variance, spectrum, axes = merge_upwards(
        tree, moments, q + further_axes, spread
    )
    axes = _canonical(axes, spectrum[:, : axes.shape[1]])
    frames = Frames(tree.parent, mean, np.ascontiguousarray(axes[:, :q]))
    further = axes[:, q:].copy()
    return Cells(frames, rows, weight, variance, spectrum[:, : q + _EXTRA_EIGENVALUES], further)


def merge_upwards(tree: Tree, moments: LeafMoments, count: int, spread: Spread) -> NodeMoments:
    """Return every node's moments, with at most `count` eigenvectors."""
    nodes, leaves, p = len(tree.parent), tree.leaves(), moments.mean.shape[1]
    rows, weight, mean = np.zeros((nodes, 2), np.int64), np.zeros(nodes), np.zeros((nodes, p))
    rows[leaves], weight[leaves], mean[leaves] = moments.rows, moments.weight, moments.mean
    rows, weight = tree.sum_upwards(rows), tree.sum_upwards(weight)
    _merge_means(tree.parent, weight, mean)
    # A child adds to its parent's scatter its own, and the outer product of this vector.
    pull = np.sqrt(weight)[:, None] * (mean - mean[np.maximum(tree.parent, 0)])
    squares = np.bincount(tree.parent[1:], np.sum(pull[1:] ** 2, axis=1), nodes).astype(float)
    squares[leaves] = moments.squares

    solve = _sketched_spectra if moments.factor.shape[1] else _exact_spectra
    values, axes = solve(tree, moments, pull, count, spread)
    variance = np.maximum(tree.sum_upwards(squares), 0.0) / weight
    spectrum = np.maximum(values, 0.0) / weight[:, None]
    return NodeMoments(rows, weight, mean, variance, spectrum, axes)


@summing_kernel
def _merge_means(parent: Ints, weight: Floats, mean: Floats) -> None:
    merged = np.zeros(len(parent))
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        merged[above] += weight[node]
        for k in range(mean.shape[1]):
            mean[above, k] += (mean[node, k] - mean[above, k]) * (weight[node] / merged[above])


def _exact_spectra(
    tree: Tree, moments: LeafMoments, pull: Floats, count: int, spread: Spread
) -> tuple[Floats, ...]:
    scatter = np.zeros((len(pull), *moments.scatter.shape[1:]))
    scatter[tree.leaves()] = moments.scatter
    _merge_scatters(tree.parent, pull, scatter)
    return spread(lambda part: leading_eigenpairs(part, count), scatter)


@summing_kernel
def _merge_scatters(parent: Ints, pull: Floats, scatter: Floats) -> None:
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        for j in range(pull.shape[1]):
            for k in range(pull.shape[1]):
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
