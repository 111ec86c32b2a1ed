"""What a tree's pieces leave unexplained, and how much of that is noise rather than misfit.

Only thin cells can measure noise, since the piece of a thick one follows it. Three things show
that their error is noise: splits stop lowering it, the finer cells are all thick, or it is as low
as the flat tail of the data's spectrum.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.tree.walks import along_paths, count_children, level_slices, over_subtrees

#: A cell is thin if its variance across the piece, over that along it, is below this. Cells that
#: are no wider than their noise have 0.14 or more.
THIN = 0.12
# A direction with less than this share of the leading variance is constant, and has no noise.
_NULL = 1e-14

#: A variance is at a floor if it is within this factor of it.
NEAR = 1.35
#: A split has stalled if it gains less than this share of one coordinate's variance.
STALL = 0.2
#: With fewer pieces, a shape's own folds can pass for noise: a torus is then a noisy sphere.
FEW_PIECES = 32
#: Cells have turned thick at this thickness, if it is also this many times their least.
KNEE, RISE = 0.19, 1.4
#: Stalled splits on the average row's path: enough to measure by, and enough to trust alone.
SOME_STALLS, MANY_STALLS = 0.25, 2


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
        self._starts = np.array([level.start for level in level_slices(nodes.parent)])

        #: The rows that a piece has not spent on its coefficients, in each normal coordinate.
        self.spare = nodes.rows - coefficients
        self.across = nodes.train_mse * nodes.rows / (np.maximum(self.spare, 1) * self.normals)
        if (self.spare <= 0).any():  # A piece that passes through all its rows shows nothing.
            self.across = self.inherit(self.across, (self.spare > 0) | (nodes.level == 0))
        self.along = np.maximum(nodes.variance - nodes.train_mse, 0) / d
        self.thickness = divide(self.across, self.along)

        self.pieces = self.total(np.ones(len(nodes.parent)))
        #: The levels whose cells have too many rows to be thin by chance.
        self.is_filled = nodes.rows[0] > 4 * coefficients * self.pieces
        self.level_across = self.mean(self.across)
        self.level_thickness = divide(self.level_across, self.mean(self.along))

    def total(self, values: Array) -> Floats:
        """Sum over each level, with the leaves above it."""
        own = np.add.reduceat(values, self._starts)
        ended = np.add.reduceat(np.where(self.is_leaf, values, 0), self._starts)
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
        return over_subtrees(self.nodes.parent, sums) / self.nodes.weight

    def inherit(self, values: Floats, marked: Array) -> Floats:
        """Give each node the value of the last marked node on its path from the root, or NaN."""
        last = along_paths(self.nodes.parent, marked * np.arange(1, len(marked) + 1), np.fmax)
        return np.append(np.nan, values)[last]

    def is_thin(self, margin: float) -> Array:
        """Mark the cells that are thin by a margin, in units of 1 / √rows."""
        doubt = 1 + margin / np.sqrt(np.maximum(self.spare, 1))
        return (self.thickness * doubt < THIN) & (self.spare > 2 * self.coefficients)

    @cached_property
    def has_thin_cells(self) -> bool:
        """Whether more rows lie in a thin cell, at any level, than chance puts there."""
        return bool(self.mean(np.isfinite(self.inherit(self.across, self.is_thin(4))))[-1] > 0.1)

    def is_stopped(self) -> bool:
        """Say whether `max_depth` ends the tree, while most cells have the rows to go on."""
        nodes = self.nodes
        could_split = (nodes.level >= nodes.max_depth) & (nodes.rows >= 2 * nodes.min_samples_leaf)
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


class Floor(NamedTuple):
    """The variance in each coordinate that may be noise, and whether the error has reached it."""

    variance: Floats  # by node
    sliced: Array  # by node: a split above it ran through the noise
    reached: bool


def find_floor(left: Residuals) -> Floor:
    """Return the floor that the cells show. It is 0 where they show none."""
    nodes, across, few = left.nodes, left.across, left.pieces[-1] < FEW_PIECES
    between = nodes.variance - left.children_mean(nodes.variance)
    gain = left.normals * (across - left.children_mean(across))
    thin, lengthwise = left.is_thin(1), between > 0.3 * left.along
    sliced = _sliced(left, thin & ~lengthwise & (gain > 0.2 * between))
    unsliced = left.mean(left.inherit(across, ~sliced))
    knee = _at_knee(left, unsliced)
    no_floor = Floor(np.zeros(len(across)), np.zeros_like(sliced), False)

    finest = left.inherit(across, thin & ~sliced)
    seen = left.is_leaf & np.isfinite(finest)
    if not (seen.any() and left.has_thin_cells):
        if few or knee == np.inf:
            return no_floor
        return no_floor._replace(variance=np.full(len(across), knee))

    typical = _median(finest[seen], nodes.weight[seen])
    below = left.mean_upwards(np.where(seen, finest, typical))
    stalled = thin & ~sliced & lengthwise & (gain < STALL * across) & (across < NEAR * below)
    stalled &= nodes.rows > 8 * left.coefficients  # Smaller cells stall by chance.
    stalls = nodes.weight[stalled].sum() / nodes.weight[0]
    tail, is_flat = _spectrum_tail(left)
    if stalls >= SOME_STALLS:
        variance = _where_stalled(left, stalled)
    else:
        variance = np.full(len(across), min(typical, tail))
    # A brief stall can be a fold that one split fails to open, which leaves misfit in the floor.
    least_thin = unsliced[left.is_filled & (left.level_thickness < THIN)].min(initial=np.inf)
    if (ceiling := min(NEAR * least_thin, knee if stalls < MANY_STALLS else np.inf)) < variance[0]:
        variance *= ceiling / variance[0]

    noise, error = variance[0], left.level_across
    near = error <= NEAR * noise
    white = is_flat and tail < NEAR * noise and left.normals * (error.min() - tail) <= noise
    lasts = left.pieces[-1] >= 2.5 * left.pieces[near.argmax()]
    cut_short = few and left.is_stopped()
    # An error that sinks below the floor confirms it, the more so if the cells have turned thick.
    sinks = error[-1] < noise / NEAR and left.level_thickness[-1] > THIN / 2 and not cut_short
    evidence = stalls + sinks * (1 if knee < np.inf else 0.25)
    if near.any() and (white or (lasts and evidence >= (1.5 if few else 0.5))):
        return Floor(variance, sliced, True)
    if cut_short or (knee == np.inf and stalls < SOME_STALLS):
        return no_floor
    return no_floor._replace(variance=np.minimum(variance, error.min()) if few else variance)


def _where_stalled(left: Residuals, stalled: Array) -> Floats:
    """Return each node's floor. It may vary along the manifold, but a small change is chance."""
    typical = _median(left.across[stalled], left.nodes.weight[stalled])
    own = left.inherit(left.across, stalled)
    differs = (own > NEAR * typical) | (own < typical / NEAR)
    return left.mean_upwards(np.where(differs, own, typical))


def _at_knee(left: Residuals, error: Floats) -> float:
    """Return the error of the last level before the cells turn thick for good, or infinity.

    It is near the noise: coarser pieces still miss the manifold, and finer ones follow the noise.
    """
    thickness, filled = left.level_thickness, left.is_filled
    # In the plane, even cells of pure noise stay under the usual knee.
    knee = THIN if left.nodes.manifold_dim + left.normals == 2 else KNEE
    if not (filled & (thickness < knee)).any():
        return np.inf
    limit = max(knee, RISE * thickness[filled].min())
    last = np.flatnonzero(filled & (thickness < limit))[-1]
    finer = thickness[last + 1 :]
    return float(error[last]) if (finer >= limit).any() and finer.min() > THIN else np.inf


def _sliced(left: Residuals, slices: Array) -> Array:
    """Mark the nodes whose error is low only because a split above them ran through the noise.

    Such `slices` cut a thin cell across its piece, as a cube's splits can. They leave over a sixth
    of the noise, so an error that falls further was misfit.
    """
    sliced = np.zeros(len(slices), bool)
    _mark_sliced(left.nodes.parent, slices, left.across.copy(), sliced)
    return sliced


@kernel
def _mark_sliced(parent: Ints, slices: Array, error: Floats, sliced: Array) -> None:
    for node in range(1, len(parent)):
        above = parent[node]
        if (slices[above] | sliced[above]) & (error[node] > error[above] / 6):
            sliced[node], error[node] = True, error[above]


def _spectrum_tail(left: Residuals) -> tuple[float, bool]:
    """Return the mean of the data's least eigenvalues, and whether they are alike.

    Noise that is equal in all features is at most this, however much the pieces miss.
    """
    nodes = left.nodes
    p = nodes.manifold_dim + left.normals
    spectrum = nodes.spectrum[0, : max(p - 3, 0)]
    if len(spectrum) <= nodes.manifold_dim + 1:
        return np.inf, False
    size = p - np.arange(len(spectrum))
    tail = np.maximum(nodes.variance[0] - np.cumsum(spectrum) + spectrum, 0) / size
    # The largest eigenvalue that white noise gives in a sample (Marchenko and Pastur, 1967).
    excess = divide(spectrum, tail * (1 + np.sqrt(size / nodes.rows[0])) ** 2)
    first = np.argmax(excess <= max(1.02, excess.min()))
    return float(tail[first]), bool(excess[first] < NEAR)


def _median(values: Floats, weight: Floats) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() / 2)]])
