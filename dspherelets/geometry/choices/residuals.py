"""What a tree's pieces leave unexplained, as variances in one coordinate, by node and by level."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.tree.cuts import count_children

#: A cell is thin if its variance across the piece, over that along it, is below this. Cells that
#: are no wider than their noise have 0.14 or more.
THIN = 0.12
# A direction with less than this share of the leading variance is constant, and has no noise.
_NULL = 1e-14


class NodeErrors(NamedTuple):
    """The arrays of the group `nodes` for one kind of piece, and the sizes of the fit."""

    parent: Ints
    level: Ints
    rows: Ints  # training rows
    weight: Floats
    test_weight: Floats
    train_mse: Floats
    test_mse: Floats  # NaN where no row was held out
    variance: Floats  # diameter² / 4
    spectrum: Floats  # (nodes, leading eigenvalues)
    curvature: Floats  # of a sphere; 0 for a piece that cannot close around its cell
    manifold_dim: int
    n_features: int
    max_depth: int
    min_samples_leaf: int


class Residuals:
    """Each node's variance `across` its piece and `along` it, and their means over each level."""

    def __init__(self, nodes: NodeErrors, coefficients: int) -> None:
        self.nodes, self.coefficients = nodes, coefficients
        d, spectrum = nodes.manifold_dim, nodes.spectrum[0]
        rank = int(np.count_nonzero(spectrum > _NULL * spectrum[0]))
        self.normals = max((rank if rank < len(spectrum) else nodes.n_features) - d, 1)
        self.is_leaf = count_children(nodes.parent) == 0
        self.levels = [np.flatnonzero(nodes.level == j) for j in range(nodes.level.max() + 1)]

        #: The rows that a piece has not spent on its coefficients, in each normal coordinate.
        self.spare = nodes.rows - coefficients
        self.across = nodes.train_mse * nodes.rows / (np.maximum(self.spare, 1) * self.normals)
        for level in self.levels[1:]:  # A piece that passes through all its rows shows nothing.
            blind = level[self.spare[level] <= 0]
            self.across[blind] = self.across[nodes.parent[blind]]
        self.along = np.maximum(nodes.variance - nodes.train_mse, 0) / d
        self.thickness = divide(self.across, self.along)

        self.pieces = self.total(np.ones(len(nodes.parent)))
        #: The levels whose cells have too many rows to be thin by chance.
        self.is_filled = nodes.rows[0] > 4 * coefficients * self.pieces
        self.level_across = self.mean(self.across)
        self.level_thickness = divide(self.level_across, self.mean(self.along))

    def total(self, values: Array) -> Floats:
        """Sum over each level, with the leaves above it."""
        own = np.bincount(self.nodes.level, values)
        ended = np.bincount(self.nodes.level, np.where(self.is_leaf, values, 0))
        return own + np.append(0, np.cumsum(ended)[:-1])

    def mean(self, values: Array) -> Floats:
        """Average over the training rows at each level."""
        return self.total(values * self.nodes.weight) / self.nodes.weight[0]

    def children_mean(self, values: Floats) -> Floats:
        """Average over each node's children. A leaf keeps its own value."""
        parent, weight = self.nodes.parent, self.nodes.weight
        sums = np.bincount(parent[1:], (values * weight)[1:], len(parent))
        return np.where(self.is_leaf, values, sums / weight)

    def mean_upwards(self, values: Floats) -> Floats:
        """Average the leaves' values over each node."""
        sums = np.where(self.is_leaf, values * self.nodes.weight, 0)
        for level in self.levels[:0:-1]:
            np.add.at(sums, self.nodes.parent[level], sums[level])
        return sums / self.nodes.weight

    def inherit(self, values: Floats, marked: Array) -> Floats:
        """Give each node the value of the last marked node on its path from the root, or NaN."""
        found = np.where(marked, values, np.nan)
        for level in self.levels[1:]:
            found[level] = np.where(marked[level], values[level], found[self.nodes.parent[level]])
        return found

    def is_thin(self, margin: float) -> Array:
        """Mark the cells that are thin by a margin, in units of 1 / √rows."""
        doubt = 1 + margin / np.sqrt(np.maximum(self.spare, 1))
        return (self.thickness * doubt < THIN) & (self.spare > 2 * self.coefficients)

    def has_thin_cells(self) -> bool:
        """Say whether more rows lie in a thin cell, at any level, than chance puts there."""
        return bool(self.mean(np.isfinite(self.inherit(self.across, self.is_thin(4))))[-1] > 0.1)

    def is_stopped(self) -> bool:
        """Say whether `max_depth` ends the tree, while most cells have the rows to go on."""
        nodes = self.nodes
        could_split = (nodes.level == nodes.max_depth) & (nodes.rows >= 2 * nodes.min_samples_leaf)
        return bool(self.mean(could_split)[-1] > 0.75)

    def new_row_error(self) -> Floats:
        """Return the MSE to expect of new rows at each level."""
        nodes = self.nodes
        unspent = 1 - self.pieces * self.coefficients / nodes.rows[0]
        # Generalised cross-validation steadies a small holdout, and stands in for a missing one.
        predicted = divide(divide(self.mean(nodes.train_mse), unspent), unspent)
        if nodes.test_weight[0] == 0:
            return predicted
        held_out = self.total(np.nan_to_num(nodes.test_mse) * nodes.test_weight)
        return (predicted + held_out / nodes.test_weight[0]) / 2

    def new_row_scatter(self) -> Array:
        """Return the variance of the change in that MSE from each level to the next."""
        nodes = self.nodes
        share = np.nan_to_num(nodes.test_mse) * nodes.test_weight / (nodes.test_weight[0] or 1) / 2
        change = np.bincount(nodes.parent[1:], share[1:], len(share)) - share
        return np.bincount(nodes.level, np.where(self.is_leaf, 0, change) ** 2)


def divide(top: Array | float, bottom: Array) -> Floats:
    """Divide, with infinity where nothing is left to divide by."""
    return np.divide(top, bottom, out=np.full(len(bottom), np.inf), where=bottom > 0)
