"""The passes of sums: each block is grouped by every trial's tree, and added to its sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.engine.blocks import Rows
from dspherelets.geometry.cells.frames import Cells
from dspherelets.geometry.cells.moments import Anchors, MomentSums, add_moments
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.kernels.groups import LEFT_OUT, TRAINING, Groups, group_rows
from dspherelets.geometry.pieces.family import Arrays, Family, GroupedRows, measure_by_projecting
from dspherelets.geometry.pieces.scores import ErrorSums
from dspherelets.geometry.rows.features import Features, complete_rows, read_only
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.tree.routing import Tree


class Screening(NamedTuple):
    """What the survey has settled about each row: its fitted coordinates, and its role."""

    features: Features
    holdout: Holdout
    has_gaps: bool
    fence: Fence
    filler: Mixture | Rescaled | None = None  # without one, rows with gaps are left out
    keeps_fills: bool = False  # whether all the filled values are few enough to stay in memory

    def prepare(self, rows: Rows, fills: Floats | None = None) -> tuple[Array, Array | None]:
        """Return the fitted coordinates, and which of them were observed if any are filled.

        `fills` are the values that an earlier call put in the gaps. Stray rows are not filled.
        """
        X = self.features.prepare(rows.values)
        if self.filler is None:
            return X, None
        observed = np.isfinite(X)
        if self.fence.active:
            observed[self.fence.outside(rows.values)] = False
        X = np.where(observed, X, np.nan)
        if fills is None:
            X = self.filler.fill(X, plausibly=True)
        else:
            X[~observed] = fills
        return read_only(X), observed

    def roles(self, rows: Rows, X: Array) -> Array:
        """Return TRAINING, a held-out batch or LEFT_OUT for each row, given what `prepare` gave."""
        role = self.holdout.roles(rows.positions, rows.values)
        if self.has_gaps:
            role[~complete_rows(X)] = LEFT_OUT
        if self.fence.active:
            role[self.fence.outside(rows.values)] = LEFT_OUT
        if rows.weights is not None:
            role[~(np.isfinite(rows.weights) & (rows.weights > 0))] = LEFT_OUT
        return role


class BlockIndex(NamedTuple):
    """What one pass can leave of a block for the next."""

    groups: list[Groups]  # for each tree
    fills: Floats | None


@dataclass(frozen=True, eq=False)
class Grouper:
    """Indexes a block: its rows by role and by their leaf in each tree."""

    screening: Screening
    trees: Sequence[Tree]

    def __call__(self, rows: Rows) -> BlockIndex | None:
        # Filling costs far more than grouping, so an index without the fills would only add to it.
        if self.screening.filler is not None and not self.screening.keeps_fills:
            return None
        X, observed = self.screening.prepare(rows)
        return BlockIndex(self._groups(rows, X), None if observed is None else X[~observed])

    def grouped(self, rows: Rows) -> list[GroupedRows]:
        """Return the block as each tree's sums take it, from its index if it has one."""
        X, observed = self.screening.prepare(rows, rows.index and rows.index.fills)
        weights = read_only(np.empty(0) if rows.weights is None else rows.weights)
        by_tree = rows.index.groups if rows.index else self._groups(rows, X)
        return [GroupedRows(X, weights, groups, observed) for groups in by_tree]

    def _groups(self, rows: Rows, X: Array) -> list[Groups]:
        role = self.screening.roles(rows, X)
        return [group_rows(tree.route(X), role) for tree in self.trees]


class Summing(Protocol):
    """One set of sums over grouped rows. It is a `Fold` whose `add` works in place."""

    def start(self) -> Any: ...
    def add(self, sums: Any, rows: GroupedRows) -> None: ...
    def merge(self, first: Any, second: Any) -> Any: ...


class SumsPass(NamedTuple):
    """One pass that takes several sets of sums, each with the number of the tree that it is for."""

    grouper: Grouper
    parts: Sequence[tuple[int, Summing]]

    def start(self) -> list[Any]:
        return [part.start() for _, part in self.parts]

    def add(self, sums: list[Any], rows: Rows) -> list[Any]:
        grouped = self.grouper.grouped(rows)
        for (tree, part), own in zip(self.parts, sums, strict=True):
            part.add(own, grouped[tree])
        return sums

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        each = zip(self.parts, first, second, strict=True)
        return [part.merge(a, b) for (_, part), a, b in each]


class OverAllRows(NamedTuple):
    """Takes some sums as if no row were held out."""

    part: Summing

    def start(self) -> Any:
        return self.part.start()

    def add(self, sums: Any, rows: GroupedRows) -> None:
        groups = rows.groups._replace(role=np.full_like(rows.groups.role, TRAINING))
        self.part.add(sums, rows._replace(groups=groups))

    def merge(self, first: Any, second: Any) -> Any:
        return self.part.merge(first, second)


class MomentSumming(NamedTuple):
    """Sums each leaf's weight, mean and scatter."""

    anchors: Anchors

    def start(self) -> MomentSums:
        return MomentSums.zeros(self.anchors)

    def add(self, sums: MomentSums, rows: GroupedRows) -> None:
        add_moments(rows.X, rows.weights, rows.groups, self.anchors, sums)

    def merge(self, first: MomentSums, second: MomentSums) -> MomentSums:
        return MomentSums(first.products + second.products, first.rows + second.rows)


class FamilySumming(NamedTuple):
    """Sums, inside each node's frame, what determines a family's pieces."""

    family: Family
    cells: Cells

    def start(self) -> Floats:
        nodes, q, p = self.cells.frames.basis.shape
        return np.zeros((nodes, *self.family.sums_shape(q - 1, p)))

    def add(self, sums: Floats, rows: GroupedRows) -> None:
        self.family.add(sums, rows, self.cells)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second


class ErrorSumming(NamedTuple):
    """Measures a family's candidates in each node against its rows."""

    family: Family
    cells: Cells
    candidates: Arrays
    batches: int

    def start(self) -> ErrorSums:
        return self.family.no_errors(len(self.cells.weight), self.batches)

    def add(self, sums: ErrorSums, rows: GroupedRows) -> None:
        if rows.observed is None:
            self.family.measure(sums, rows, self.cells, self.candidates)
        else:
            measure_by_projecting(self.family, sums, rows, self.cells.frames, self.candidates)

    def merge(self, first: ErrorSums, second: ErrorSums) -> ErrorSums:
        return first.merge(second)
