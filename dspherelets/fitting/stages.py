"""From trees and rows to fitted nodes, in stages whose results are checkpoints.

Fits, studies and updates all go this way. Several trees can share each pass over the rows.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints, Spread
from dspherelets.engine.scan import Scan
from dspherelets.fitting.passes import (
    ErrorSumming,
    FamilySumming,
    Grouper,
    MomentSumming,
    OverAllRows,
    Summing,
    SumsPass,
)
from dspherelets.geometry.cells.frames import Cells, Frames, solve_cells
from dspherelets.geometry.cells.moments import Anchors, LeafMoments, MomentSums
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.family import Arrays, Family, Solved
from dspherelets.geometry.pieces.scores import ErrorSums, Measured, with_training_of
from dspherelets.geometry.tree.routing import Tree
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.fits.parts import FamilySums

# The plan leaves room to keep one tree's grouping of the rows, and this much besides.
_KEPT_GROUPS_BYTES = 2**25
_NO_WEIGHT = 1e-100  # of a cell that has held-out rows only


class Passes(NamedTuple):
    """The rows to fit. `run` is a named pass over them that takes several sums for each tree."""

    run: Callable[[str, Sequence[Sequence[Summing]]], list[list[Any]]]
    batches: int  # of held-out rows
    checkpoints: Checkpoints
    spread: Spread

    @classmethod
    def over(cls, scan: Scan, grouper: Grouper) -> "Passes":
        """Return the passes over an input."""
        if 4 * (len(grouper.trees) - 1) * scan.source.layout.n_rows <= _KEPT_GROUPS_BYTES:
            scan = scan.indexed(grouper)

        def run(name: str, by_tree: Sequence[Sequence[Summing]]) -> list[list[Any]]:
            parts = [(tree, part) for tree, own in enumerate(by_tree) for part in own]
            sums = iter(scan.reduce(name, SumsPass(grouper, parts)))
            return [[next(sums) for _ in own] for own in by_tree]

        return cls(run, grouper.screening.holdout.batches, scan.checkpoints, scan.spread)


class EarlierRows(NamedTuple):
    """What is known of the rows that an update adds to."""

    moments: LeafMoments
    cells: Cells
    sums: Sequence[FamilySums]
    exact: bool  # whether the moments are those of the rows as they were measured


class Start(NamedTuple):
    """A tree to fit."""

    tree: Tree
    anchors: Anchors
    manifold_dim: int
    earlier: EarlierRows | None = None
    without_blocks: bool = False  # whether it is fitted without some rows that it was grown on


class FittedFamily(NamedTuple):
    """One family's stored variables, and the sums that they come from."""

    family: Family
    pieces: Arrays
    sums: FamilySums


class FittedTree(NamedTuple):
    """All that the passes find in one tree's nodes."""

    tree: Tree
    moments: LeafMoments
    cells: Cells
    families: list[FittedFamily]
    measured: Measured  # of all the families' kinds
    tested_moments: LeafMoments | None = None  # without held-out blocks, if `moments` has them


def sums_passes(families: Sequence[Family], n_features: int, manifold_dim: int) -> list[str]:
    """Return the names of the passes. Where frames span R^p, the moments may hold the curvature."""
    spared = n_features == manifold_dim + 1 and all(f.has_sums_in_moments for f in families)
    return ["moments", *([] if spared else ["curvature"]), "errors"]


def cells_of(
    tree: Tree, moments: LeafMoments, manifold_dim: int, families: Sequence[Family], spread: Spread
) -> Cells:
    """Return each node's frame, with the further axes that the families want."""
    further = max(family.further_axes(manifold_dim, moments.mean.shape[1]) for family in families)
    return solve_cells(tree, moments, manifold_dim, spread, further)


def fit_trees(
    passes: Passes,
    starts: Sequence[Start],
    families: Sequence[Family],
    summed: Sequence[MomentSums] | None = None,
) -> list[FittedTree]:
    """Run the passes, or what an earlier run left of them. The first may be `summed` already.

    A model without its held-out blocks would serve them badly. So the same passes then fit each
    tree twice: without them for the held-out errors, and with them for all the rest. `summed`
    then has each tree's sums without them, followed by each tree's with them.
    """
    if passes.batches == 1:
        return _fit_each(passes, starts, families, summed)
    twice = passes._replace(run=partial(_run_twice, passes))
    tested = [start._replace(without_blocks=True) for start in starts]
    fitted = _fit_each(twice, [*tested, *starts], families, summed)
    return list(map(_with_held_out_errors, fitted[len(starts) :], fitted))


def _run_twice(passes: Passes, name: str, parts: Sequence[Sequence[Summing]]) -> list[list[Any]]:
    """Run a pass whose `parts` name every tree twice, the second time over all its rows."""
    trees, each = len(parts) // 2, len(parts[0])
    pairs = zip(parts[:trees], parts[trees:], strict=True)
    sums = passes.run(name, [[*first, *map(OverAllRows, second)] for first, second in pairs])
    return [own[:each] for own in sums] + [own[each:] for own in sums]


def _with_held_out_errors(whole: FittedTree, tested: FittedTree) -> FittedTree:
    """Return the fit of all rows, with the counts and held-out errors of the tested one."""

    def joined(own: FittedFamily, other: FittedFamily) -> FittedFamily:
        training, held_out = own.sums.errors, other.sums.errors
        totals = with_training_of(training.totals, held_out.totals)
        errors = ErrorSums(totals, held_out.gram, training.peaks)
        return own._replace(sums=own.sums._replace(errors=errors))

    return FittedTree(
        whole.tree,
        whole.moments._replace(rows=tested.moments.rows),
        whole.cells._replace(rows=tested.cells.rows),
        list(map(joined, whole.families, tested.families)),
        whole.measured.tested_as(tested.measured),
        tested.moments,
    )


def _fit_each(
    passes: Passes,
    starts: Sequence[Start],
    families: Sequence[Family],
    summed: Sequence[MomentSums] | None,
) -> list[FittedTree]:
    run, batches, checkpoints, spread = passes
    p, least = starts[0].anchors.origin.shape[1], min(start.manifold_dim for start in starts)

    @cache
    def moment_sums() -> Sequence[MomentSums]:
        parts = [[MomentSumming(start.anchors)] for start in starts]
        return summed or [sums for [sums] in run("moments", parts)]

    def solve_frames(start: Start, sums: MomentSums) -> tuple[LeafMoments, Cells]:
        moments = LeafMoments.of(start.anchors, sums, spread)
        moments = start.earlier.moments.merge(moments) if start.earlier else moments
        if start.without_blocks:
            moments = moments._replace(weight=np.maximum(moments.weight, _NO_WEIGHT))
        cells = cells_of(start.tree, moments, start.manifold_dim, families, spread)
        return moments, _as_tested(cells) if start.without_blocks else cells

    framed = checkpoints.stage("frames", lambda: list(map(solve_frames, starts, moment_sums())))
    moments, cells = zip(*framed, strict=True)

    def solve_families() -> list[list[tuple[Floats, Arrays]]]:
        if "curvature" in sums_passes(families, p, least):
            moment_sums.cache_clear()  # They are large, and have served.
            sums = run("curvature", [[FamilySumming(f, own) for f in families] for own in cells])
        else:
            sums = [
                [f.sums_from_moments(start.tree, start.anchors, summed, own) for f in families]
                for start, summed, own in zip(starts, moment_sums(), cells, strict=True)
            ]
        return list(map(partial(_solve, families, spread), starts, cells, sums))

    solved = checkpoints.stage("spheres", solve_families)
    measuring = [
        [ErrorSumming(f, own, one, batches) for f, (_, one) in zip(families, found, strict=True)]
        for found, own in zip(solved, cells, strict=True)
    ]
    errors = run("errors", measuring)
    with checkpoints.clock("pieces"):
        return list(map(partial(_settle, families, spread), starts, moments, cells, solved, errors))


def _tested_by(cells: Cells) -> Ints:
    """Return the node whose piece each node's held-out rows are measured against.

    A cell may owe its rows to held-out blocks. A tree that had not seen them would have stopped
    at the last cell above it that has the training rows for a piece.
    """
    parent, (nodes, q, _) = cells.frames.parent, cells.frames.basis.shape
    fewest = min(cells.rows.sum(axis=1).min(), 4 * (q + 1))
    source = np.where(cells.rows[:, 0] >= fewest, np.arange(nodes), parent.clip(0))
    while (source != source[source]).any():
        source = source[source]
    return source


def _as_tested(cells: Cells) -> Cells:
    source, (parent, mean, basis) = _tested_by(cells), cells.frames
    frames = Frames(parent, mean[source], basis[source])
    return Cells(frames, cells.rows, *(field[source] for field in cells[2:]))


def _solve(
    families: Sequence[Family], spread: Spread, start: Start, cells: Cells, sums: list[Floats]
) -> list[tuple[Floats, Arrays]]:
    """Return each family's sums over all rows, and its candidates."""
    if earlier := start.earlier:
        each = zip(families, earlier.sums, sums, strict=True)
        sums = [f.turn(old.fitting, earlier.cells, cells) + new for f, old, new in each]
    candidates = [f.solve(own, cells, spread) for f, own in zip(families, sums, strict=True)]
    if start.without_blocks:
        source = _tested_by(cells)
        candidates = [{name: values[source] for name, values in own.items()} for own in candidates]
    return list(zip(sums, candidates, strict=True))


def _settle(
    families: Sequence[Family],
    spread: Spread,
    start: Start,
    moments: LeafMoments,
    cells: Cells,
    solved: Sequence[tuple[Floats, Arrays]],
    errors: Sequence[ErrorSums],
) -> FittedTree:
    """Return each family's final pieces, given its sums, candidates and errors."""
    fitted, measured = [], []
    for k, (family, (sums, candidates), own) in enumerate(
        zip(families, solved, errors, strict=True)
    ):
        if earlier := start.earlier:
            old, before = earlier.sums[k], earlier.cells
            was = Solved(before, old.fitting, family.solve(old.fitting, before, spread))
            now = Solved(cells, family.turn(old.fitting, before, cells), candidates)
            own = family.pool(old.errors, own, was, now, earlier.exact)
        if start.without_blocks:  # The training errors decide between the candidates.
            own.totals[:, TRAINING] = own.totals[_tested_by(cells), TRAINING]
        pieces, by_kind = family.settle(candidates, own, cells)
        fitted.append(FittedFamily(family, pieces, FamilySums(sums, own)))
        measured.append(by_kind)
    return FittedTree(start.tree, moments, cells, fitted, reduce(Measured.beside, measured))
