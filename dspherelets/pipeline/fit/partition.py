"""From the survey to the tree: all that a fit takes from its sample."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import SettingError
from dspherelets.geometry.cells.moments import Anchors, place_anchors, sketch_rank
from dspherelets.geometry.tree.growth import grow_tree
from dspherelets.geometry.tree.routing import Tree
from dspherelets.notices import warn
from dspherelets.pipeline.fit.passes import Screening
from dspherelets.pipeline.fit.settings import Settings
from dspherelets.pipeline.fit.sizing import Sizes, choose_sizes, largest_sizes
from dspherelets.pipeline.fit.survey import Counts, Surveyed, run_survey

logger = logging.getLogger(__name__)

_DIMENSION_SAMPLE = 2**16
_MOST_UNLIKE = 10_000
_SHOWN_ROWS, _SHOWN_VALUES = 4096, 2**21


class Overview(NamedTuple):
    """What the survey leaves for all trials alike."""

    counts: Counts
    screening: Screening
    shown_positions: Ints  # a few of the sample's rows, which the result keeps
    shown_rows: Array


class Partition(NamedTuple):
    """One trial's tree, and what its sums are taken against."""

    manifold_dim: int
    sizes: Sizes
    tree: Tree
    anchors: Anchors


def survey_and_grow(scan: Scan, trials: Sequence[Settings]) -> tuple[Overview, list[Partition]]:
    """Run the survey, and grow each trial's tree on its sample."""
    settings, holdout = trials[0], trials[0].holdout_rule(scan.source.layout)
    # A smaller sample is part of a larger one, so the largest survey serves every trial.
    quota = max(largest_sizes(trial, scan.source).quota for trial in trials)
    surveyed = run_survey(
        scan, holdout, quota, missing=settings.missing, standardize=settings.standardize
    )
    counts, features = surveyed.counts, surveyed.features
    partitions = [_partition(scan, trial, surveyed) for trial in trials]
    shown = surveyed.rows(min(_SHOWN_ROWS, _SHOWN_VALUES // len(features.scale)))
    _warn_of_unlike_scales(shown[1])
    screening = Screening(features, holdout, counts.complete < counts.total)
    return Overview(counts, screening, *shown), partitions


def _partition(scan: Scan, settings: Settings, surveyed: Surveyed) -> Partition:
    counts, p = surveyed.counts, len(surveyed.features.scale)
    settings.check_shape(counts.training, p, "rows left for training")
    d = _estimated_dim(surveyed) if settings.manifold_dim == "auto" else settings.manifold_dim
    settings.check_kinds(d, p)
    sizes = choose_sizes(settings, counts.training, counts.total, p, d)
    if isinstance(settings.levels, list) and max(settings.levels, default=0) > sizes.max_depth:
        raise SettingError(
            f"`levels` asks for level {settings.levels[-1]}, but the default depth for this input "
            f"is {sizes.max_depth}. Raise `max_depth`."
        )
    sample = surveyed.rows(sizes.sample)[1]
    tree = grow_tree(
        sample, settings.split, sizes.max_depth, sizes.smallest, settings.random_state, scan.spread
    )
    anchors = place_anchors(tree, sample, sketch_rank(p, d, len(tree.leaves())), scan.spread)
    return Partition(d, sizes, tree, anchors)


def _warn_of_unlike_scales(sample: Array) -> None:
    ranges = np.ptp(sample, axis=0)
    widest = ranges.max()
    if widest > _MOST_UNLIKE * np.partition(ranges, -2)[-2] > 0:
        warn(
            f"One feature spans {widest:.3g}, over {_MOST_UNLIKE} times as much as any other. It "
            "drowns the rest, and their errors may be lost to rounding. "
            "Consider `standardize=True`."
        )


def _estimated_dim(surveyed: Surveyed) -> int:
    from dspherelets.geometry.choices.dimension import estimate_dimension

    found = estimate_dimension(surveyed.rows(_DIMENSION_SAMPLE)[1])
    if found.clear:
        logger.info("Estimated dimension %d: %s", found.manifold_dim, found.reason)
    else:
        warn(f"No clear dimension; going on with {found.manifold_dim}: {found.reason}")
    return found.manifold_dim
