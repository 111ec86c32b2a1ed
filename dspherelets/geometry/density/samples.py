"""Covariances from rows that are in memory, as a fit would find them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.moments import LeafMoments, leading_factor
from dspherelets.geometry.density.conditioning import ExtraOutputs, RowsWithGaps, condition
from dspherelets.geometry.density.covariances import Covariances
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.kernels.subspace import leading_subspace
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.growth import grow_tree
from dspherelets.geometry.tree.routing import Tree

_FEW_ROWS = 256
_UNLIKELY = 0.02  # a responsibility that is not worth a copy of the row


def serial(function: Callable[[Array], tuple[Array, ...]], items: Array) -> tuple[Array, ...]:
    """The `Spread` of one thread."""
    return tuple(function(items))


def grow(X: Array, depth: int, smallest: int, spread: Spread) -> tuple[Tree, Ints]:
    """Return a tree on complete rows, and each row's place among its leaves."""
    X = read_only(X)
    tree = grow_tree(X, "two-means", depth, smallest, 0, spread)
    return tree, np.searchsorted(tree.leaves(), tree.route(X))


def covariances_of(
    X: Array,
    depth: int,
    smallest: int,
    rank: int,
    weights: Floats | None = None,
    spread: Spread = serial,
) -> Covariances:
    """Grow a tree on complete rows, and return its nodes' moments."""
    tree, slot = grow(X, depth, smallest, spread)
    weights = np.ones(len(X)) if weights is None else weights
    return Covariances.of(tree, moments_of(X, slot, len(tree.leaves()), rank, weights), spread)


def moments_of(X: Array, slot: Ints, slots: int, rank: int, weights: Floats) -> LeafMoments:
    """Return the moments of the rows in each slot, sketched unless `rank` is 0."""
    size, p = np.bincount(slot, minlength=slots), X.shape[1]
    mean, squares = np.tile(X[0].astype(float), (slots, 1)), np.zeros(slots)
    scatter = np.zeros((slots, *((0, 0) if rank else (p, p))))
    factor = np.zeros((slots, rank, p))
    for k, at in enumerate(np.split(np.argsort(slot, kind="stable"), np.cumsum(size)[:-1])):
        if not len(at):
            continue
        offsets, w = X[at] - X[at[0]].astype(float), weights[at]
        shift = w @ offsets / w.sum()
        offsets = np.sqrt(w)[:, None] * (offsets - shift)
        mean[k], squares[k] = X[at[0]] + shift, np.vdot(offsets, offsets)
        if not rank:
            scatter[k] = offsets.T @ offsets
            continue
        if len(at) > _FEW_ROWS:
            basis = leading_subspace(offsets, np.arange(len(at)), np.zeros(p), min(rank + 8, p), 1)
            offsets = np.linalg.qr(offsets @ basis.T)[0].T @ offsets
        factor[k, : len(offsets)] = leading_factor(offsets, rank)
    rows = np.column_stack([size, np.zeros_like(size)])
    weight: Array = np.bincount(slot, weights, slots)
    return LeafMoments(rows, weight, mean, squares, scatter, factor)


class Completed(NamedTuple):
    """Rows with gaps as a mixture sees them: once for each component that they may come from."""

    mixture: Mixture
    X: Array  # (n, p) with the gaps
    weights: Floats  # (n,)
    row: Ints  # (pairs,)
    node: Ints  # (pairs,)
    share: Floats  # (pairs,)
    values: Floats  # (pairs, p)

    @classmethod
    def of(cls, mixture: Mixture, X: Array, weights: Floats, spread: Spread) -> "Completed":
        """Complete rows that each have an observed feature."""

        def pairs(start: int) -> tuple[Array, ...]:
            [found] = mixture.posteriors(X[start : start + mixture.batch])
            likely = found.share > _UNLIKELY
            row, node, share = found.row[likely], found.node[likely], found.share[likely]
            found = found._replace(row=row, node=node, share=share / np.bincount(row, share)[row])
            values = found.rows.values[row] + mixture.expect(found).expected
            return start + found.place[row], node, found.share, values[:, : X.shape[1]]

        def batches(starts: Array) -> tuple[Array, ...]:
            return tuple(map(np.concatenate, zip(*map(pairs, starts), strict=True)))

        # Threads take whole batches, so that the order of the pairs does not depend on them.
        return cls(mixture, X, weights, *spread(batches, np.arange(0, len(X), mixture.batch)))

    def drawn(self) -> Floats:
        """Return each row as one of its components sees it, chosen by their shares."""
        order = np.argsort(self.row, kind="stable")
        chance = np.arange(len(self.X)) + np.random.default_rng(0).random(len(self.X))
        chosen = np.searchsorted(np.cumsum(self.share[order]), chance)
        return self.values[order[np.minimum(chosen, len(order) - 1)]]

    def only(self, chosen: Array) -> "Completed":
        """Return the rows in a mask."""
        kept, place = chosen[self.row], np.cumsum(chosen) - 1
        pairs = place[self.row[kept]], self.node[kept], self.share[kept], self.values[kept]
        return Completed(self.mixture, self.X[chosen], self.weights[chosen], *pairs)

    def regrown(self, depth: int, smallest: int, rank: int, spread: Spread) -> Covariances:
        """Return the expected moments in a new tree, grown on the filled rows."""
        tree = grow(self.drawn(), depth, smallest, spread)[0]
        slot = np.searchsorted(tree.leaves(), tree.route(read_only(self.values)))
        return self.covariances(tree, slot, rank, spread)

    def covariances(self, tree: Tree, slot: Ints, rank: int, spread: Spread) -> Covariances:
        """Return the expected moments, given each pair's place among the tree's leaves.

        What is unsure about the gaps counts too. Without it, filled rows look thinner each round.
        """
        slots, weight = len(tree.leaves()), self.share * self.weights[self.row]
        moments = moments_of(self.values, slot, slots, rank, weight)
        model, size = self.mixture.gaussians, self.mixture.batch
        for at in (slice(start, start + size) for start in range(0, len(slot), size)):
            rows, node = RowsWithGaps.of(self.X[self.row[at]]), self.node[at]
            if rank:
                unsure = weight[at] * rows.gaps[rows.pattern] * model.rest[node]
                moments.squares[:] += np.bincount(slot[at], unsure, slots)
            elif rows.gaps.any():
                wanted = ExtraOutputs(doubt=moments.scatter, target=slot[at], weight=weight[at])
                condition(model, rows, np.arange(len(node)), node, wanted)
        counts: Array = np.bincount(slot, self.share, slots)[:, None] * [1, 0]
        moments = moments._replace(rows=counts, weight=np.maximum(moments.weight, 1e-100))
        return Covariances.of(tree, moments, spread)


def em_step(
    cells: Covariances, mixture: Mixture, X: Array, weights: Floats, spread: Spread
) -> Covariances:
    """Return the rows' expected moments in the cells that the mixture was made of."""
    rows = Completed.of(mixture, X, weights, spread)
    slot = np.searchsorted(cells.tree.leaves(), rows.node)
    return rows.covariances(cells.tree, slot, cells.rank, spread)
