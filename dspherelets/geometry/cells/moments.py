"""Each leaf's weight, mean and scatter, summed about a local origin.

Narrow data keeps the whole scatter matrix. Wide data keeps its product with a few directions,
taken from the sample: a Nyström sketch.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.kernels.eigen import leading_eigenpairs
from dspherelets.geometry.kernels.groups import TILE, TRAINING, Groups, gather, gather_weights
from dspherelets.geometry.kernels.jit import kernel, summing_kernel, unless_three
from dspherelets.geometry.kernels.products import STRIP, multiply, multiply_transposed
from dspherelets.geometry.kernels.simd import borrowed
from dspherelets.geometry.kernels.subspace import add_to, leading_subspace, mean_of, orthonormalize
from dspherelets.geometry.tree.routing import LeafRows, Tree

#: Directions with less than this share of the leading variance are set by rounding alone.
NULL_VARIANCE = 1e-15
# Probes that all leaves take from the whole sample, since their sketches also serve the ancestors.
_SHARED_PROBES = 8
_SHARED_VALUES = 2**23  # of the sample, which suffice to find them


def sketch_rank(n_features: int, manifold_dim: int, leaves: int) -> int:
    """Return the rank of the sketch, or 0 where whole scatter matrices are cheap enough."""
    rank = manifold_dim + 17
    affordable = n_features <= 512 and leaves * n_features**2 <= 2**22
    return 0 if n_features <= 2 * rank or affordable else rank


class Anchors(NamedTuple):
    """What each leaf's sums are taken against."""

    slot: Ints  # (nodes,) a leaf's place in the other arrays, -1 for other nodes
    origin: Floats  # (leaves, p)
    probes: Floats  # (leaves, rank, p); rank 0 for whole scatter matrices


class MomentSums(NamedTuple):
    """Sums over a leaf's training rows, which add up since the origins are fixed."""

    # Σ w (probes · t, 1, ‖t‖²) (t, 1, ‖t‖²)ᵀ with t = row − origin; just t without probes.
    products: Floats  # (leaves, (rank or p) + 2, p + 2)
    rows: Ints  # (leaves, 2) training and held-out rows

    @classmethod
    def zeros(cls, anchors: Anchors) -> "MomentSums":
        """Return the sums over no rows."""
        leaves, rank, p = anchors.probes.shape
        return cls(np.zeros((leaves, (rank or p) + 2, p + 2)), np.zeros((leaves, 2), np.int64))

    @property
    def shift(self) -> Floats:
        """From each leaf's origin to the mean of its rows, and 0 where it has none."""
        weight = self.products[:, -2, -2]
        return self.products[:, -2, :-2] / np.where(weight > 0, weight, 1.0)[:, None]


class LeafMoments(NamedTuple):
    """Each leaf's training rows, summed about their own mean. A result keeps these."""

    rows: Ints  # (leaves, 2) training and held-out rows
    weight: Floats  # (leaves,)
    mean: Floats  # (leaves, p)
    squares: Floats  # (leaves,) Σ w ‖row − mean‖²
    scatter: Floats  # (leaves, p, p), or (leaves, 0, 0) if it is sketched
    factor: Floats  # (leaves, rank, p) with scatter ≈ factorᵀ factor; rank 0 unless sketched

    @classmethod
    def of(cls, anchors: Anchors, sums: MomentSums, spread: Spread) -> "LeafMoments":
        """Move the sums from the anchors to the means. An empty leaf keeps its anchor."""
        (leaves, rank, p), products = anchors.probes.shape, sums.products
        weight, shift = products[:, -2, p].copy(), sums.shift
        squares = products[:, -2, p + 1] - weight * np.sum(shift**2, axis=1)
        common = sums.rows, weight, anchors.origin + shift, squares

        def centered(slots: Any) -> Floats:
            own = products[slots, :-2]
            return own[..., :p] - own[..., p, None] * shift[slots, None, :]

        def factors(slots: Ints) -> tuple[Floats]:
            return (np.array([_nystrom_factor(centered(k), anchors.probes[k]) for k in slots]),)

        if rank:
            return cls(*common, np.empty((leaves, 0, 0)), *spread(factors, np.arange(leaves)))
        return cls(*common, centered(slice(None)), np.empty((leaves, 0, p)))

    def anchors(self, tree: Tree) -> Anchors:
        """Return anchors for further rows: the means, and the directions of the sketches."""
        return Anchors(_slots(tree), self.mean, np.linalg.qr(self.factor.mT)[0].mT.copy())

    def merge(self, other: "LeafMoments") -> "LeafMoments":
        """Return the moments of both sets of rows. A sketch keeps its leading directions."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.where(weight > 0, weight, 1.0)
        pull = (np.sqrt(self.weight * share)[:, None] * gap)[:, None]
        squares = self.squares + other.squares + np.sum(pull**2, axis=(1, 2))
        common = self.rows + other.rows, weight, self.mean + share[:, None] * gap, squares
        if rank := self.factor.shape[1]:
            both = np.concatenate([self.factor, other.factor, pull], axis=1)
            return LeafMoments(*common, self.scatter, leading_factor(both, rank))
        return LeafMoments(*common, self.scatter + other.scatter + pull.mT @ pull, self.factor)


def _slots(tree: Tree) -> Ints:
    slot, leaves = np.full(len(tree.parent), -1), tree.leaves()
    slot[leaves] = np.arange(len(leaves))
    return slot


def leading_factor(factor: Floats, rank: int) -> Floats:
    """Return the `rank` orthogonal rows F, longest first, with FᵀF closest to factorᵀ factor."""
    return leading_eigenpairs(factor @ factor.mT, rank)[1] @ factor


def _nystrom_factor(sketch: Floats, probes: Floats) -> Floats:
    values, vectors = leading_eigenpairs(sketch @ probes.T, len(probes))
    seen = values > len(probes) * NULL_VARIANCE * max(values[0], 0.0)
    scale = np.where(seen, 1 / np.sqrt(np.where(seen, values, 1.0)), 0.0)
    return (scale[:, None] * vectors) @ sketch


def place_anchors(
    tree: Tree, sample: Array, rank: int, spread: Spread, by_leaf: LeafRows | None = None
) -> Anchors:
    """Anchor each leaf at the mean, and along the main directions, of its sample rows."""
    (order, cells), p = by_leaf or tree.rows_by_leaf(sample), sample.shape[1]

    def anchor(rows: Ints, count: int, shared: Floats | None, cells: Ints) -> tuple[Floats, Floats]:
        origin, probes = np.zeros((len(cells), p)), np.zeros((len(cells), count, p))
        _anchor(sample, rows, cells, shared, origin, probes)
        return origin, probes

    shared = np.empty((0, p)) if rank else None
    if rank and len(cells) > 1:
        some = np.arange(0, len(sample), -(-sample.size // _SHARED_VALUES))
        shared = anchor(some, _SHARED_PROBES, shared, np.array([[0, len(some)]]))[1][0]
    return Anchors(_slots(tree), *spread(partial(anchor, order, rank, shared), cells))


@kernel
def _anchor(
    sample: Array, order: Ints, cells: Ints, shared: Floats | None, origin: Floats, probes: Floats
) -> None:
    sample, order, origin = borrowed((sample, order, origin))
    for cell in range(len(cells)):
        rows = order[cells[cell, 0] : cells[cell, 1]]
        mean_of(sample, rows, origin[cell])
        if shared is not None:
            own = leading_subspace(sample, rows, origin[cell], probes.shape[1] - len(shared), 1)
            add_to(probes[cell, : len(own)], own)
            add_to(probes[cell, len(own) :], shared)
            orthonormalize(probes[cell])


def add_moments(
    X: Array, weights: Floats, groups: Groups, anchors: Anchors, sums: MomentSums
) -> None:
    """Add a block's rows to `sums`."""
    sketches = anchors.probes if anchors.probes.shape[1] else None
    _add_moments(X, unless_three(X.shape[1]), weights, groups, anchors, sketches, sums)


@summing_kernel
def _add_moments(
    X: Array,
    width: int | None,
    weights: Floats,
    groups: Groups,
    anchors: Anchors,
    sketches: Floats | None,
    sums: MomentSums,
) -> None:
    _, rank, p = anchors.probes.shape
    buffer, w = np.empty((TILE, p + 2)), np.empty(TILE)
    probes, sketched = np.zeros((rank + 2, p + 2)), np.empty(TILE * (rank + 2))
    probes[rank, p] = probes[rank + 1, p + 1] = 1.0
    product, strip = np.empty(sums.products.shape[1:]), np.empty((p + 2, STRIP))
    X, weights, groups, anchors, sums = borrowed((X, weights, groups, anchors, sums))
    for tile in range(len(groups.leaf)):
        slot, n = anchors.slot[groups.leaf[tile]], groups.start[tile + 1] - groups.start[tile]
        sums.rows[slot, min(groups.role[tile], 1)] += n
        if groups.role[tile] != TRAINING:
            continue
        rows = gather(X, width, groups, tile, anchors.origin[slot], buffer)[:n]
        if len(weights):
            gather_weights(weights, groups, tile, w)
            for i in range(n):
                scale = np.sqrt(w[i])
                for k in range(p + 2):
                    rows[i, k] *= scale
        if sketches is not None:
            for j in range(rank):
                probe, own = probes[j], sketches[slot, j]
                for k in range(p):
                    probe[k] = own[k]
            left = sketched[: (rank + 2) * n].reshape(rank + 2, n)
            multiply(multiply_transposed(probes, rows, strip, left), rows, product)
        else:
            multiply(rows.T, rows, product)
        add_to(sums.products[slot], product)
