"""What a family of pieces provides. The passes, tables and outputs know nothing else of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.frames import Cells, Frames
from dspherelets.geometry.cells.moments import Anchors, MomentSums
from dspherelets.geometry.kernels.groups import TRAINING, Groups
from dspherelets.geometry.pieces.scores import FIRST_CANDIDATE, OFF_FRAME, ErrorSums, Measured
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.routing import Tree

#: A family's variables by name, each with a first axis for the nodes.
Arrays = Mapping[str, Array]


class GroupedRows(NamedTuple):
    """A block in fitted coordinates, with its rows grouped by leaf and role."""

    X: Array  # (n, p), read-only
    weights: Floats  # (n,), or empty if all are 1
    groups: Groups
    observed: Array | None = None  # (n, p) bool, if gaps in X have been filled


class Solved(NamedTuple):
    """Candidates, and the sums of some rows in the same cells' frames."""

    cells: Cells
    sums: Floats
    candidates: Arrays


class Family(ABC):
    """Kinds of piece that are fitted from the same sums. It holds no state.

    A fit calls `add` in the curvature pass, `solve`, `measure` in the errors pass, and `settle`.
    `solve` gives one candidate for each kind, and `settle` may still change or exchange them.
    """

    kinds: tuple[str, ...]
    #: Each stored variable's dimensions after `node`, and its meaning. Only a variable whose
    #: first such dimension is `kind` differs between the family's kinds.
    variables: Mapping[str, tuple[str, str]]
    #: Those of the variables that are stored only for the user's convenience.
    derived: tuple[str, ...] = ()
    #: Whether `sums_from_moments` can stand in for the curvature pass where p = d + 1.
    has_sums_in_moments = False

    @abstractmethod
    def coefficients(self, manifold_dim: int) -> int:
        """Return how many numbers a piece spends on each normal coordinate."""

    @abstractmethod
    def sums_shape(self, manifold_dim: int, n_features: int) -> tuple[int, ...]:
        """Return the shape of one node's sums. Those of disjoint sets of rows add up."""

    @abstractmethod
    def add(self, sums: Floats, rows: GroupedRows, cells: Cells) -> None:
        """Add the training rows to the sums of every node on their paths."""

    @abstractmethod
    def solve(self, sums: Floats, cells: Cells, spread: Spread) -> Arrays:
        """Return the candidates."""

    @abstractmethod
    def project(
        self, frames: Frames, pieces: Arrays, X: Array, node: Ints, out: Array, residual: Floats
    ) -> None:
        """Write each row's nearest point on its node's piece, and its distance, unless node < 0.

        Here and below `pieces` are those of one kind, without the dimension `kind`.
        """

    @abstractmethod
    def encode(self, frames: Frames, pieces: Arrays, X: Array, node: Ints, out: Floats) -> None:
        """Write the d coordinates of each row's nearest point, unless node < 0."""

    @abstractmethod
    def decode(self, frames: Frames, pieces: Arrays, t: Array, node: Ints, out: Floats) -> None:
        """Write the point that each row of coordinates stands for, unless node < 0."""

    def encode_levels(
        self, frames: Frames, pieces: Arrays, X: Array, leaf: Ints, out: Array
    ) -> None:
        """Write the coordinates (level, n, d) at every level. Only the first family needs this."""
        raise NotImplementedError

    def refusal(self, manifold_dim: int, n_features: int) -> str:
        """Say why such pieces are too large, with the limit; or return ""."""
        return ""

    def further_axes(self, manifold_dim: int, n_features: int) -> int:
        """Return how many principal axes beyond the frame's it wants in `Cells`."""
        return 0

    def parameters(self, frames: Frames, pieces: Arrays) -> Ints:
        """Return the degrees of freedom (nodes, kind) of all the kinds' pieces."""
        nodes, q, p = frames.basis.shape
        return np.full((nodes, len(self.kinds)), self.coefficients(q - 1) * (p - q + 1))

    def sums_from_moments(
        self, tree: Tree, anchors: Anchors, moments: MomentSums, cells: Cells
    ) -> Floats:
        """Return the sums without a pass. See `has_sums_in_moments`."""
        raise NotImplementedError

    def turn(self, sums: Floats, old: Cells, new: Cells) -> Floats:
        """Return sums that were taken in the `old` cells' frames as if taken in the `new` ones."""
        raise NotImplementedError(f"Pieces of kind {self.kinds[0]} cannot be updated.")

    def pool(
        self, old: ErrorSums, new: ErrorSums, before: Solved, after: Solved, exact: bool
    ) -> ErrorSums:
        """Return an update's errors. The old rows' were measured `before` the pieces moved.

        Both have the old rows' sums. If `exact`, the spectra `after` are those of all the rows.
        """
        return old.merge(new)

    def errors_from(self, terms: Floats, max_error: Floats, batches: int) -> ErrorSums:
        """Return sums that stand for settled pieces' training errors, where no others are kept.

        `terms` (nodes, 2 + kinds) has the weight, and the losses of the frame and of each kind.
        """
        sums = self.no_errors(len(terms), batches)
        sums.totals[:, TRAINING, : terms.shape[1]] = terms
        sums.peaks[:, : len(self.kinds)] = max_error**2
        return sums

    def derive(self, frames: Frames, pieces: Arrays) -> Arrays:
        """Return the variables that are `derived`."""
        return {}

    def no_errors(self, nodes: int, batches: int) -> ErrorSums:
        """Return the sums of errors over no rows."""
        return ErrorSums.zeros(nodes, batches, FIRST_CANDIDATE + len(self.kinds), len(self.kinds))

    def measure(self, sums: ErrorSums, rows: GroupedRows, cells: Cells, candidates: Arrays) -> None:
        """Add the rows' errors in every node on their paths. A kernel would be much faster."""
        measure_by_projecting(self, sums, rows, cells.frames, candidates)

    def settle(self, candidates: Arrays, sums: ErrorSums, cells: Cells) -> tuple[Arrays, Measured]:
        """Return the stored variables but for the `derived` ones, and their errors."""
        own = np.eye(sums.totals.shape[2], len(self.kinds), -FIRST_CANDIDATE)
        recipe = np.tile(own, (len(sums.totals), 1, 1))
        max_error = np.sqrt(sums.peaks[:, : len(self.kinds)])
        return candidates, sums.measured(recipe, max_error, has_plane=False)

    def by_kind(self, name: str) -> bool:
        """Say whether a variable has the dimension `kind`."""
        return self.variables[name][0].startswith("kind")

    def of_kind(self, frames: Frames, arrays: Arrays, place: int) -> "NodePieces":
        """Return the pieces at one place along the dimension `kind`."""
        pieces = {
            name: np.ascontiguousarray(values[:, place]) if self.by_kind(name) else values
            for name, values in arrays.items()
        }
        return NodePieces(self, frames, pieces)


class NodePieces(NamedTuple):
    """One piece in every node. Rows whose node is -1 get NaN."""

    family: Family
    frames: Frames
    arrays: Arrays

    def take(self, nodes: Ints) -> "NodePieces":
        """Return the pieces of some nodes, which are numbered anew and have no parents."""
        frames = Frames(np.full(len(nodes), -1), self.frames.mean[nodes], self.frames.basis[nodes])
        return NodePieces(self.family, frames, {n: own[nodes] for n, own in self.arrays.items()})

    def project(self, X: Array, node: Ints, dtype: Any = np.float64) -> tuple[Array, Floats]:
        """Return each row's nearest point on its node's piece, and its distance."""
        out, residual = np.empty(X.shape, dtype), np.full(len(X), np.nan)
        out[node < 0] = np.nan
        self.family.project(self.frames, self.arrays, X, node, out, residual)
        return out, residual

    def encode(self, X: Array, node: Ints) -> Floats:
        """Return the coordinates (n, d) of each row's nearest point."""
        out = np.full((len(X), self.frames.basis.shape[1] - 1), np.nan)
        self.family.encode(self.frames, self.arrays, X, node, out)
        return out

    def decode(self, t: Array, node: Ints) -> Floats:
        """Return the points (n, p) that coordinates stand for."""
        out = np.full((len(node), self.frames.mean.shape[1]), np.nan)
        self.family.decode(self.frames, self.arrays, np.ascontiguousarray(t, float), node, out)
        return out


def measure_by_projecting(
    family: Family, sums: ErrorSums, rows: GroupedRows, frames: Frames, candidates: Arrays
) -> None:
    """Do the work of `Family.measure` a level at a time, over the observed values only."""
    order, sizes = rows.groups.order, np.diff(rows.groups.start)
    node, role = np.repeat(rows.groups.leaf, sizes), np.repeat(rows.groups.role, sizes)
    kinds = [family.of_kind(frames, candidates, k) for k in range(len(family.kinds))]
    width = FIRST_CANDIDATE + len(kinds)
    while len(node):
        X, w = read_only(rows.X[order]), rows.weights[order] if len(rows.weights) else 1.0
        counted = True if rows.observed is None else rows.observed[order]
        terms = np.ones((len(X), width + 1))  # The last is the plane's error.
        gaps = chain(_off_frame(X, node, frames), (X - one.project(X, node)[0] for one in kinds))
        for k, gap in zip([width, *range(OFF_FRAME, width)], gaps, strict=True):
            terms[:, k] = np.einsum("ij,ij->i", gap, gap * counted)
        np.maximum.at(sums.peaks[:, : len(kinds)], node, terms[:, FIRST_CANDIDATE:width])
        terms *= np.reshape(w, (-1, 1))
        np.add.at(sums.totals[..., :width], (node, role), terms[:, :width])
        terms[:, OFF_FRAME] = terms[:, width]
        tested = terms[role != TRAINING, :width]
        products = np.tril(tested[:, :, None] * tested[:, None, :])
        np.add.at(sums.gram[:, :width, :width], node[role != TRAINING], products)
        order, role, node = order[node > 0], role[node > 0], frames.parent[node[node > 0]]


def _off_frame(X: Array, node: Ints, frames: Frames) -> Iterator[Floats]:
    """Yield the rows' offsets from their planes, and then, in the same array, from their frames."""
    gap = X - frames.mean[node]
    for left, axes in enumerate(frames.basis.swapaxes(0, 1), 1 - frames.basis.shape[1]):
        axis = axes[node]
        gap -= np.einsum("ij,ij->i", gap, axis)[:, None] * axis
        if left >= -1:
            yield gap
