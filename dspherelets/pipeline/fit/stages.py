"""A fit from start to end, as stages whose results are checkpoints."""

import logging
from functools import cache
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import SettingError
from dspherelets.geometry.cells.frames import Cells, solve_cells
from dspherelets.geometry.cells.moments import Anchors, Moments, place_anchors, sketch_rank
from dspherelets.geometry.pieces.curvature import curvature_from_moments, solve_spheres
from dspherelets.geometry.pieces.measure import Measured, choose_pieces
from dspherelets.geometry.pieces.spheres import Pieces
from dspherelets.geometry.rows.features import Features
from dspherelets.geometry.tree.growth import grow_tree
from dspherelets.geometry.tree.routing import Tree
from dspherelets.pipeline.fit.passes import CurvaturePass, ErrorsPass, Grouper, MomentsPass
from dspherelets.pipeline.fit.settings import Settings
from dspherelets.pipeline.fit.sizing import Sizes, choose_sizes, largest_sizes
from dspherelets.pipeline.fit.survey import Counts, Surveyed, run_survey

logger = logging.getLogger(__name__)

PASSES = ("survey", "moments", "curvature", "errors")
_DIMENSION_SAMPLE = 2**16
_MOST_UNLIKE = 10_000
_SHOWN_ROWS, _SHOWN_VALUES = 4096, 2**21


class Partition(NamedTuple):
    """All that comes from the sample."""

    counts: Counts
    features: Features
    manifold_dim: int
    sizes: Sizes
    tree: Tree
    anchors: Anchors
    shown_positions: Ints  # a few of the sample's rows, which the result keeps for figures
    shown_rows: Array

    def grouper(self, scan: Scan, settings: Settings) -> Grouper:
        """Return what groups a block's rows for the passes of sums."""
        has_gaps = self.counts.complete < self.counts.total
        holdout = settings.holdout_rule(scan.source.layout)
        return Grouper(self.tree, self.features, holdout, has_gaps)


class Fitted(NamedTuple):
    """A whole fit, as arrays."""

    partition: Partition
    cells: Cells
    measured: Measured


def passes_for(n_features: int, manifold_dim: int) -> list[str]:
    """Return the passes of a fit. Where frames span R^p, the moments hold the curvature too."""
    return [name for name in PASSES if name != "curvature" or n_features > manifold_dim + 1]


def survey_for(scan: Scan, settings: Settings) -> Surveyed:
    """Run the survey that a fit with these settings needs."""
    return run_survey(
        scan,
        settings.holdout_rule(scan.source.layout),
        largest_sizes(settings, scan.source).quota,
        missing=settings.missing,
        standardize=settings.standardize,
    )


def make_partition(scan: Scan, settings: Settings, surveyed: Surveyed) -> Partition:
    """Settle the dimension and the sizes, and grow the tree on the sample."""
    counts, p = surveyed.counts, len(surveyed.features.scale)
    settings.check_shape(counts.training, p, "rows left for training")
    d = _estimated_dim(surveyed) if settings.manifold_dim == "auto" else settings.manifold_dim
    sizes = choose_sizes(settings, counts.training, counts.total, p, d)
    if isinstance(settings.levels, list) and max(settings.levels, default=0) > sizes.max_depth:
        raise SettingError(
            f"levels asks for level {settings.levels[-1]}, but the default depth for this input "
            f"is {sizes.max_depth}. Raise max_depth."
        )
    sample = surveyed.rows(sizes.sample)[1]
    _warn_of_unlike_scales(sample)
    tree = grow_tree(
        sample, settings.split, sizes.max_depth, sizes.smallest, settings.random_state, scan.spread
    )
    anchors = place_anchors(tree, sample, sketch_rank(p, d, len(tree.leaves())), scan.spread)
    shown = surveyed.rows(min(_SHOWN_ROWS, _SHOWN_VALUES // p))
    return Partition(counts, surveyed.features, d, sizes, tree, anchors, *shown)


def _warn_of_unlike_scales(sample: Array) -> None:
    ranges = np.ptp(sample[:: -(-len(sample) // _SHOWN_ROWS)], axis=0)
    widest = ranges.max()
    if widest > _MOST_UNLIKE * np.partition(ranges, -2)[-2] > 0:
        logger.warning(
            "One feature spans %.3g, over %d times as much as any other. It drowns the rest, "
            "and their errors may be lost to rounding. Consider --standardize.",
            *(widest, _MOST_UNLIKE),
        )


def _estimated_dim(surveyed: Surveyed) -> int:
    from dspherelets.geometry.choices.dimension import estimate_dimension

    found = estimate_dimension(surveyed.rows(_DIMENSION_SAMPLE)[1])
    level = logging.INFO if found.clear else logging.WARNING
    verdict = "Estimated dimension" if found.clear else "No clear dimension; going on with"
    logger.log(level, "%s %d: %s", verdict, found.manifold_dim, found.reason)
    return found.manifold_dim


def fit_arrays(scan: Scan, settings: Settings) -> Fitted:
    """Run the passes, or what an earlier run left of them."""
    stage = scan.checkpoints.stage
    partition = stage(
        "tree", Partition, lambda: make_partition(scan, settings, survey_for(scan, settings))
    )
    features, tree, anchors = partition.features, partition.tree, partition.anchors
    grouper = partition.grouper(scan, settings)
    grouped = scan.indexed(grouper)

    @cache
    def moments() -> Moments:
        return grouped.reduce("moments", MomentsPass(features, anchors))

    d = partition.manifold_dim
    cells = stage("frames", Cells, lambda: solve_cells(tree, anchors, moments(), d, scan.spread))

    def spheres() -> Pieces:
        if "curvature" in passes_for(len(features.scale), d):
            moments.cache_clear()  # They are large, and have served.
            gram = grouped.reduce("curvature", CurvaturePass(features, cells.frames, tree.depth))
        else:
            gram = curvature_from_moments(tree, anchors, moments(), cells.frames)
        return solve_spheres(gram, cells.frames, scan.spread)

    candidates = stage("spheres", Pieces, spheres)

    def pieces() -> Measured:
        fold = ErrorsPass(features, cells.frames, tree.depth, candidates, grouper.holdout.batches)
        return choose_pieces(candidates, grouped.reduce("errors", fold))

    return Fitted(partition, cells, stage("pieces", Measured, pieces))
