"""Several fits with one holdout, side by side, so that each pass over the input serves them all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dspherelets.engine.blocks import Rows
from dspherelets.engine.plan import Demand
from dspherelets.engine.scan import Scan
from dspherelets.engine.tasks import Fold
from dspherelets.geometry.cells.frames import solve_cells
from dspherelets.geometry.kernels.groups import Groups
from dspherelets.geometry.pieces.curvature import curvature_from_moments, solve_spheres
from dspherelets.geometry.pieces.measure import choose_pieces
from dspherelets.io.inputs import Source
from dspherelets.pipeline.fit import sizing
from dspherelets.pipeline.fit.passes import CurvaturePass, ErrorsPass, Grouper, MomentsPass
from dspherelets.pipeline.fit.settings import Settings
from dspherelets.pipeline.fit.stages import Fitted, make_partition, passes_for, survey_for

# The plan leaves room to keep one tree's grouping of the rows, and this much besides.
_KEPT_GROUPS_BYTES = 2**25


def _group(groupers: Sequence[Grouper], rows: Rows) -> list[Groups]:
    return [grouper(rows) for grouper in groupers]


class _Together(NamedTuple):
    """One pass that does the work of several, each on the rows grouped by its own tree."""

    groupers: Sequence[Grouper]
    passes: Sequence[Fold[Any]]

    def start(self) -> tuple[Any, ...]:
        return tuple(one.start() for one in self.passes)

    def add(self, sums: tuple[Any, ...], rows: Rows) -> tuple[Any, ...]:
        each = zip(self.passes, rows.index or _group(self.groupers, rows), sums, strict=True)
        return tuple(one.add(own, replace(rows, index=groups)) for one, groups, own in each)

    def merge(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(one.merge(a, b) for one, a, b in zip(self.passes, first, second, strict=True))


def fit_together(scan: Scan, trials: Sequence[Settings]) -> list[Fitted]:
    """Return what `fit_arrays` gives for each of these settings, in the passes of one.

    They may differ in dimension and split only.
    """
    # A smaller sample is part of a larger one, so the largest survey serves every trial.
    largest = max(trials, key=lambda trial: sizing.largest_sizes(trial, scan.source).quota)
    surveyed = survey_for(scan, largest)
    parts = [make_partition(scan, trial, surveyed) for trial in trials]
    features, groupers = surveyed.features, [part.grouper(scan, largest) for part in parts]
    del surveyed
    if 4 * (len(trials) - 1) * scan.source.layout.n_rows <= _KEPT_GROUPS_BYTES:
        scan = scan.indexed(partial(_group, groupers))

    def run(name: str, passes: Sequence[Fold[Any]]) -> tuple[Any, ...]:
        return scan.reduce(name, _Together(groupers, passes))

    sums = run("moments", [MomentsPass(features, part.anchors) for part in parts])
    cells = [
        solve_cells(part.tree, part.anchors, moments, part.manifold_dim, scan.spread)
        for part, moments in zip(parts, sums, strict=True)
    ]
    paths = [(cell.frames, part.tree.depth) for part, cell in zip(parts, cells, strict=True)]
    if "curvature" in passes_for(len(features.scale), min(part.manifold_dim for part in parts)):
        sums = run("curvature", [CurvaturePass(features, *path) for path in paths])
    else:
        sums = tuple(
            curvature_from_moments(part.tree, part.anchors, moments, cell.frames)
            for part, moments, cell in zip(parts, sums, cells, strict=True)
        )
    batches = groupers[0].holdout.batches
    errors = [
        ErrorsPass(features, frames, depth, solve_spheres(gram, frames, scan.spread), batches)
        for (frames, depth), gram in zip(paths, sums, strict=True)
    ]
    measured = map(choose_pieces, [one.spheres for one in errors], run("errors", errors))
    return list(map(Fitted, parts, cells, measured))


def joint_demand(trials: Sequence[Settings], source: Source) -> Demand:
    """Return the memory that `fit_together` needs."""
    demands = [sizing.fit_demand(trial, source) for trial in trials]
    largest = max(demands, key=lambda demand: demand.sums)
    return largest._replace(
        row=largest.row + 4 * len(trials),
        sums=sum(demand.sums for demand in demands),
        model=sum(demand.model for demand in demands),
        driver=sum(demand.driver for demand in demands),
        remedy=", or ".join(filter(None, [largest.remedy, "compare fewer settings at once"])),
    )
