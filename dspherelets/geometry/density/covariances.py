"""Every node's covariance, and the smoothing that makes a Gaussian of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Spread
from dspherelets.geometry.cells.frames import merge_upwards, principal_axes
from dspherelets.geometry.cells.moments import LeafMoments, leading_factor
from dspherelets.geometry.density.conditioning import Gaussians, padded
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.walks import level_slices

# Shares of a cell's own variance and of the root's. They keep exact data within float64's reach.
_THINNEST, _SMALLEST = 1e-10, 1e-14
_BATCH_VALUES = 2**17


class Smoothing(NamedTuple):
    """How a level's moments become a mixture. The three pulls are weights, counted in rows."""

    level: int = 0
    parent: float = 4.0  # towards the parent's covariance, scaled to the same trace
    diagonal: float = 0.0  # towards independent features
    sphere: float = 0.0  # towards one variance in all directions
    floor: float = 0.0  # a variance that is added in all directions
    tails: float = 0.0  # see Mixture
    rest: float = 1.0  # the share that a wide cell keeps of its variance outside its directions


class Covariances(NamedTuple):
    """The moments of a tree's nodes, divided by their weights, as smoothing takes them."""

    tree: Tree
    rows: Floats  # (nodes,)
    weight: Floats  # (nodes,)
    mean: Floats  # (nodes, p)
    variance: Floats  # (nodes,) the trace
    matrix: Floats  # (nodes, p, p), or for wide data (nodes, rank, p): F with covariance ≈ FᵀF

    @classmethod
    def of(cls, tree: Tree, moments: LeafMoments, spread: Spread) -> "Covariances":
        """Merge the leaves' moments upwards."""
        nodes = merge_upwards(tree, moments)
        if rank := moments.factor.shape[1]:
            spectrum, axes = principal_axes(tree, moments, nodes, rank, spread)
            lengths = np.sqrt(spectrum * nodes.weight[:, None])
            nodes = nodes._replace(factor=lengths[:, :, None] * axes)
        return cls._of_nodes(tree, nodes)

    @classmethod
    def _of_nodes(cls, tree: Tree, nodes: LeafMoments) -> "Covariances":
        weight = np.maximum(nodes.weight, np.finfo(float).tiny)
        if nodes.factor.shape[1]:
            matrix, variance = nodes.factor / np.sqrt(weight)[:, None, None], nodes.squares / weight
        else:
            matrix = np.divide(nodes.scatter, weight[:, None, None], out=nodes.scatter)
            variance = np.einsum("kjj->k", matrix).clip(0)
        return cls(tree, nodes.rows[:, 0].astype(float), nodes.weight, nodes.mean, variance, matrix)

    def _moments(self) -> LeafMoments:
        weight, none = self.weight[:, None, None], self.matrix[:, :0]
        sums = (none, self.matrix * weight**0.5) if self.wide else (self.matrix * weight, none)
        rows: Array = np.outer(self.rows, [1, 0])
        return LeafMoments(rows, self.weight, self.mean, self.variance * self.weight, *sums)

    @property
    def wide(self) -> bool:
        """Whether only the leading directions are known."""
        return self.matrix.shape[1] < self.matrix.shape[2]

    @property
    def rank(self) -> int:
        """The number of leading directions, or 0 for whole covariances."""
        return self.matrix.shape[1] * self.wide

    def merge(self, other: "Covariances") -> "Covariances":
        """Return the moments of two sets of rows in the same tree, taken together."""
        return self._of_nodes(self.tree, self._moments().merge(other._moments()))

    def down_to(self, level: int) -> "Covariances":
        """Return the nodes of this level and above."""
        stop, tree = int(np.searchsorted(self.tree.level, level, "right")), self.tree
        top = Tree._make([*(field[:stop] for field in tree[:4]), *tree[4:]])
        return Covariances(top, *(field[:stop] for field in self[1:]))

    def only(self, kept: Array) -> "Covariances":
        """Return the nodes in a mask, which has the parent and the siblings of each."""
        top = Tree._make([*(field[kept] for field in self.tree[:4]), *self.tree[4:]])
        top.parent[1:] = (np.cumsum(kept) - 1)[top.parent[1:]]
        return Covariances(top, *(field[kept] for field in self[1:]))

    def mixture(self, smoothing: Smoothing, least: float = 0.0) -> Mixture:
        """Return a level's mixture, with no variance in any direction below `least`."""
        top = self.down_to(smoothing.level)
        solve = _low_rank if self.wide else _precisions
        share = np.maximum(top.weight / top.weight[0], np.finfo(float).tiny)
        model = Gaussians._make([padded(top.mean), *solve(top, smoothing, least), np.log(share)])
        return Mixture(top.tree.parent, model, self.mean.shape[1], smoothing.tails)


def _inherited(cells: Covariances, pull: float) -> tuple[Floats, Floats]:
    """Return each node's trace, and the share of it that has the parent's shape."""
    share = pull / np.maximum(cells.rows + pull, 1e-300)
    # Equal rows have no size of their own, and take a part of the parent's.
    alike = cells.variance <= _SMALLEST * cells.variance[np.maximum(cells.tree.parent, 0)]
    trace = cells.variance.copy()
    if not trace[0]:
        trace[0] = _THINNEST * max(np.sum(cells.mean[0] ** 2), 1.0)
    for node in np.flatnonzero(alike[1:]) + 1:
        trace[node] = trace[cells.tree.parent[node]] / (1 + cells.rows[node]) ** 2
    share = np.where(alike, 1.0, share)
    share[0] = 0.0
    return trace, share


def _batches(nodes: slice, p: int) -> Iterator[slice]:
    """Cut a run of nodes, so that what is made along the way is small beside the result."""
    size = max(_BATCH_VALUES // p**2, 1)
    return (slice(k, min(k + size, nodes.stop)) for k in range(nodes.start, nodes.stop, size))


def _precisions(cells: Covariances, smoothing: Smoothing, least: float) -> tuple[Floats, ...]:
    tree, (count, p) = cells.tree, cells.mean.shape
    trace, share = _inherited(cells, smoothing.parent)
    out, log_det = padded(cells.matrix), np.empty(count)
    matrices = out[:, :, :p]
    if not cells.variance[0]:
        matrices[0] = np.eye(p) * trace[0] / p
    for level in level_slices(tree.parent)[1:]:
        for nodes in _batches(level, p):
            above = tree.parent[nodes]
            scale = share[nodes] * trace[nodes] / trace[above]
            out[nodes] *= (1 - share[nodes])[:, None, None]
            out[nodes] += scale[:, None, None] * out[above]

    root = np.diag(matrices[0])
    # Constant features get one variance in all cells, so that they favour none.
    floor = _SMALLEST * np.where(root > 1e-28 * trace[0], root, trace[0] * 1e2) + smoothing.floor
    for nodes in _batches(slice(0, count), p):
        covariance = _pulled(matrices[nodes], cells.rows[nodes], trace[nodes], smoothing, floor)
        if least:
            values, vectors = np.linalg.eigh(covariance)
            covariance += (vectors * np.maximum(least - values, 0.0)[:, None, :]) @ vectors.mT
        lower = _cholesky(covariance)
        log_det[nodes] = 2 * np.log(np.einsum("kjj->kj", lower)).sum(axis=1)
        inverse = _inverse_of_lower(lower)
        matrices[nodes] = inverse.mT @ inverse
    return out, np.empty((count, 0)), np.ones(count), log_det


def _pulled(
    covariance: Floats, rows: Floats, trace: Floats, smoothing: Smoothing, floor: Floats
) -> Floats:
    """Return covariances after the pulls towards their diagonals and towards spheres."""
    own = np.einsum("kjj->kj", covariance).clip(0)
    pulled = smoothing.diagonal * own + smoothing.sphere * trace[:, None] / own.shape[1]
    rows = rows + smoothing.parent + 1e-9
    whole = rows + smoothing.diagonal + smoothing.sphere
    covariance = covariance * (rows / whole)[:, None, None]
    diagonal = np.einsum("kjj->kj", covariance)
    diagonal += pulled / whole[:, None] + _THINNEST * own + floor
    return covariance


def _inverse_of_lower(lower: Floats) -> Floats:
    """Substitute in all matrices at once. LAPACK's general inverse takes several times as long."""
    inverse = np.zeros_like(lower)
    for j in range(lower.shape[1]):
        inverse[:, j, j] = 1 / lower[:, j, j]
        known = lower[:, j, None, :j] @ inverse[:, :j, :j]
        inverse[:, j, :j] = -known[:, 0] * inverse[:, j, j, None]
    return inverse


def _cholesky(covariance: Floats) -> Array:
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:  # Rounding in the sums can leave a scatter slightly indefinite.
        scale = np.sqrt(np.abs(np.einsum("kjj->kj", covariance)))
        scale = scale[:, :, None] * scale[:, None, :]
        values, vectors = np.linalg.eigh(covariance / scale)
        values = np.maximum(values, _THINNEST * values[:, -1:])
        return np.linalg.cholesky((vectors * values[:, None, :]) @ vectors.swapaxes(1, 2) * scale)


def _low_rank(cells: Covariances, smoothing: Smoothing, least: float) -> tuple[Floats, ...]:
    tree, (_, rank, p) = cells.tree, cells.matrix.shape
    trace, share = _inherited(cells, smoothing.parent)
    factor = cells.matrix * np.sqrt(1 - share)[:, None, None]
    for node in np.flatnonzero(share):
        above = tree.parent[node]
        scale = np.sqrt(share[node] * trace[node] / trace[above])
        both = np.vstack([factor[node], scale * factor[above]])
        factor[node] = leading_factor(both, rank)

    values = np.einsum("krj,krj->kr", factor, factor)
    rest = (trace - values.sum(axis=1)).clip(0) / (p - rank)
    # Of n rows, the leading directions hold more than they will of new ones.
    rest /= np.maximum(1 - rank / np.maximum(cells.rows, 1), 0.25) ** 2
    pull = smoothing.sphere / (cells.rows + smoothing.parent + smoothing.sphere + 1e-9)
    added = pull * trace / p + _THINNEST * trace + _SMALLEST * trace[0] + smoothing.floor
    rest = np.maximum(smoothing.rest * rest * (1 - pull) + added, least)
    spectrum = np.maximum(values * (1 - pull)[:, None] + added[:, None], rest[:, None])
    factor *= np.sqrt((spectrum - rest[:, None]) / np.where(values > 0, values, 1.0))[:, :, None]
    log_det = np.log(spectrum).sum(axis=1) + (p - rank) * np.log(rest)
    return padded(factor), spectrum, rest, log_det
