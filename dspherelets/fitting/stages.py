"""Fits from start to end, as stages whose results are checkpoints.

Several trials share each pass over the input. They may differ in dimension and split only, and a
plain fit is one trial.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

from dspherelets.arrays import Floats
from dspherelets.engine.scan import Scan
from dspherelets.fitting.partition import Overview, Partition, survey_and_grow
from dspherelets.fitting.passes import (
    ErrorSumming,
    FamilySumming,
    Grouper,
    MomentSumming,
    Summing,
    SumsPass,
)
from dspherelets.fitting.settings import Settings
from dspherelets.geometry.cells.frames import Cells, solve_cells
from dspherelets.geometry.cells.moments import LeafMoments, MomentSums
from dspherelets.geometry.pieces.family import Arrays, Family
from dspherelets.geometry.pieces.scores import ErrorSums, Measured

# The plan leaves room to keep one tree's grouping of the rows, and this much besides.
_KEPT_GROUPS_BYTES = 2**25


class FittedFamily(NamedTuple):
    """One family's stored variables, and the sums that they come from."""

    family: Family
    pieces: Arrays
    sums: Floats
    errors: ErrorSums


class Fitted(NamedTuple):
    """A whole fit, as arrays."""

    overview: Overview
    partition: Partition
    moments: LeafMoments
    cells: Cells
    families: list[FittedFamily]
    measured: Measured  # of all the families' kinds


def passes_for(settings: Settings, n_features: int, manifold_dim: int) -> list[str]:
    """Return the passes of a fit. Where frames span R^p, the moments may hold the curvature too."""
    spared = n_features == manifold_dim + 1 and all(
        family.has_sums_in_moments for family in settings.families
    )
    return ["survey", "moments", *([] if spared else ["curvature"]), "errors"]


def fit_trials(scan: Scan, trials: Sequence[Settings]) -> list[Fitted]:
    """Run the passes, or what an earlier run left of them."""
    stage, spread, families = scan.checkpoints.stage, scan.spread, trials[0].families
    overview, partitions = stage("tree", partial(survey_and_grow, scan, trials))
    screening = overview.screening
    run = pass_runner(scan, Grouper(screening, [partition.tree for partition in partitions]))
    p, least = len(screening.features.scale), min(part.manifold_dim for part in partitions)

    @cache
    def moment_sums() -> list[MomentSums]:
        parts = [[MomentSumming(partition.anchors)] for partition in partitions]
        return [sums for [sums] in run("moments", parts)]

    def solve_frames(partition: Partition, sums: MomentSums) -> tuple[LeafMoments, Cells]:
        moments, d = LeafMoments.of(partition.anchors, sums, spread), partition.manifold_dim
        further = max(family.further_axes(d, p) for family in families)
        return moments, solve_cells(partition.tree, moments, d, spread, further)

    solved = stage("frames", lambda: list(map(solve_frames, partitions, moment_sums())))
    moments, cells = zip(*solved, strict=True)
    overview = overview.counted(*cells[0].rows[0])

    def solve_families() -> list[list[tuple[Floats, Arrays]]]:
        if "curvature" in passes_for(trials[0], p, least):
            moment_sums.cache_clear()  # They are large, and have served.
            sums = run("curvature", [[FamilySumming(f, own) for f in families] for own in cells])
        else:
            sums = [
                [f.sums_from_moments(part.tree, part.anchors, summed, own) for f in families]
                for part, summed, own in zip(partitions, moment_sums(), cells, strict=True)
            ]
        return [
            [(s, f.solve(s, own, spread)) for f, s in zip(families, trial, strict=True)]
            for trial, own in zip(sums, cells, strict=True)
        ]

    found = stage("spheres", solve_families)
    batches = screening.holdout.batches
    measuring = [
        [
            ErrorSumming(f, own, pieces, batches)
            for f, (_, pieces) in zip(families, trial, strict=True)
        ]
        for trial, own in zip(found, cells, strict=True)
    ]
    errors = run("errors", measuring)
    with scan.checkpoints.clock("pieces"):
        settled = map(partial(settle, families), cells, found, errors)
        each = zip(partitions, moments, cells, settled, strict=True)
        return [Fitted(overview, *arrays, *pieces) for *arrays, pieces in each]  # type: ignore[arg-type,call-arg]


def settle(
    families: Sequence[Family],
    cells: Cells,
    solved: Sequence[tuple[Floats, Arrays]],
    errors: Sequence[ErrorSums],
) -> tuple[list[FittedFamily], Measured]:
    """Return each family's final pieces, given its sums, candidates and errors."""
    fitted, measured = [], []
    for family, (sums, candidates), own in zip(families, solved, errors, strict=True):
        pieces, by_kind = family.settle(candidates, own, cells)
        fitted.append(FittedFamily(family, pieces, sums, own))
        measured.append(by_kind)
    return fitted, reduce(Measured.beside, measured)


def pass_runner(
    scan: Scan, grouper: Grouper
) -> Callable[[str, Sequence[Sequence[Summing]]], list[list[Any]]]:
    """Return what runs a named pass that takes, for each of the grouper's trees, several sums."""
    if 4 * (len(grouper.trees) - 1) * scan.source.layout.n_rows <= _KEPT_GROUPS_BYTES:
        scan = scan.indexed(grouper)

    def run(name: str, by_tree: Sequence[Sequence[Summing]]) -> list[list[Any]]:
        parts = [(tree, part) for tree, own in enumerate(by_tree) for part in own]
        sums = iter(scan.reduce(name, SumsPass(grouper, parts)))
        return [[next(sums) for _ in own] for own in by_tree]

    return run
