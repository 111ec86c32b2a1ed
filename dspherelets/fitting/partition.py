"""From the survey to the tree: all that a fit takes from its sample."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array, Floats, Spread
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import SettingError
from dspherelets.fitting.cautions import (
    warn_of_heavy_rows,
    warn_of_repeated_rows,
    warn_of_unlike_scales,
)
from dspherelets.fitting.holding_out import survey_and_hold_out
from dspherelets.fitting.in_memory import fit_blocks
from dspherelets.fitting.node_values import nodes_of
from dspherelets.fitting.passes import Screening
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.sizing import Sizes, Trial, choose_sizes
from dspherelets.fitting.stages import Start
from dspherelets.fitting.stray_rows import Strays
from dspherelets.fitting.survey import Surveyed, shown_sample_size
from dspherelets.geometry.cells.moments import Anchors, place_anchors, sketch_rank
from dspherelets.geometry.choices.judging import judge, unfinished_leaves
from dspherelets.geometry.density.filler import Fillers, fit_fillers
from dspherelets.geometry.kernels.groups import group_rows
from dspherelets.geometry.pieces.family import GroupedRows
from dspherelets.geometry.pieces.registry import FAMILIES
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.growth import SplitRule, extend_tree, grow_tree
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.splits import HYPERPLANE_SPLITS
from dspherelets.notices import warn
from dspherelets.store.fits.parts import KeptRows
from dspherelets.store.fits.record import Counts

logger = logging.getLogger(__name__)

_DIMENSION_SAMPLE = 2**16
_KEPT_FILLS_BYTES = 2**25


class Overview(NamedTuple):
    """What the survey leaves for all trials alike."""

    counts: Counts
    screening: Screening
    shown: KeptRows  # a few of the sample's rows, with their gaps filled
    held_out: KeptRows  # with their gaps
    dropped: KeptRows  # rows that were left out for their gaps
    strays: Strays
    fillers: Fillers | None = None  # if the rows that the tree was grown on had gaps

    def counted(self, training: int, held_out: int) -> "Overview":
        """Take the rows that a pass found inside the fence, and warn of the others."""
        counts, training, held_out = self.counts, int(training), int(held_out)
        if stray := counts.used - training - held_out:
            warn(self.strays.warning(stray, counts.total))
        counts = counts._replace(training=training, held_out=held_out, stray=stray)
        return self._replace(counts=counts)


class Partition(NamedTuple):
    """One trial's tree, and what its sums are taken against."""

    manifold_dim: int
    sizes: Sizes
    tree: Tree
    anchors: Anchors
    dimension_range: Sequence[int] | None = None  # what the estimate allows, if d was estimated
    rule: SplitRule | None = None  # by which the tree can go on, if it can


def survey_and_grow(scan: Scan, trials: Sequence[Trial]) -> tuple[Overview, list[Partition]]:
    """Run the survey, and grow each trial's tree on its sample."""
    settings = trials[0].settings
    # A smaller sample is part of a larger one, so the largest survey serves every trial.
    quota = max(trial.sizes.quota for trial in trials)
    surveyed, holdout = survey_and_hold_out(scan, settings, trials[0].holdout, quota)
    counts, features = surveyed.counts, surveyed.features
    p, training = len(features.scale), round(counts.training * (1 - surveyed.strays.share))
    for trial in trials:
        trial.settings.check_shape(training, p, "rows left for training")
    warn_of_heavy_rows(surveyed)
    warn_of_repeated_rows(surveyed)

    screening = Screening(features, holdout, counts.complete < counts.total, surveyed.strays.fence)
    fillers = None
    if settings.missing == "fill" and counts.complete + counts.blank < counts.total:
        surveyed, screening, fillers = _with_filler(scan, trials, surveyed, screening)
    partitions = [_partition(scan, trial.settings, surveyed) for trial in trials]
    positions, shown = surveyed.training(size := shown_sample_size(p)).rows(size)
    warn_of_unlike_scales(shown)
    kept = KeptRows(positions, shown, np.ones(len(shown)))
    held_out, dropped = (
        KeptRows(rows.positions, features.prepare(rows.values), rows.weights)
        for rows in (surveyed.held_sample, surveyed.dropped)
    )
    overview = Overview(counts, screening, kept, held_out, dropped, surveyed.strays, fillers)
    return overview, partitions


def _with_filler(
    scan: Scan, trials: Sequence[Trial], surveyed: Surveyed, screening: Screening
) -> tuple[Surveyed, Screening, Fillers]:
    """Learn from the sample how to fill gaps, and fill its own."""
    sample, counts = surveyed.sample, surveyed.counts
    X, d = surveyed.features.prepare(sample.values), max(trial.manifold_dim for trial in trials)
    weights = sample.weights / sample.weights.mean()
    seed, known = trials[0].settings.random_state, scan.source.layout.n_added
    shown = surveyed.training(shown_sample_size(X.shape[1])).sample
    fillers = fit_fillers(
        X, d, seed, scan.spread, weights, sample.positions, known, surveyed.in_blocks
    )._replace(rows=surveyed.features.prepare(shown.values), position=shown.positions)
    filler = fillers.likeliest
    [filled] = scan.spread(lambda part: (filler.fill(part, plausibly=True),), X)
    # The rows that were not sampled are empty, stray or of no weight, and may be all gaps.
    counted = counts.training + counts.held_out
    gaps = np.isnan(X).mean() * counted + surveyed.strays.share * counted + counts.total - counted
    few = gaps * X[0].nbytes <= _KEPT_FILLS_BYTES
    screening = screening._replace(filler=filler, keeps_fills=few)
    return surveyed._replace(filled=filled), screening, fillers


def _partition(scan: Scan, settings: Settings, surveyed: Surveyed) -> Partition:
    p = len(surveyed.features.scale)
    d, allowed = settings.manifold_dim, None
    if d == "auto":
        d, allowed = _estimated_dim(surveyed)
    settings.check_kinds(d, p)
    sizes = choose_sizes(settings, surveyed.fitted_rows, surveyed.counts.total, p, d)
    if isinstance(settings.levels, list) and max(settings.levels, default=0) > sizes.max_depth:
        raise SettingError(
            f"`levels` asks for level {settings.levels[-1]}, but the default depth for this input "
            f"is {sizes.max_depth}. Raise `max_depth`."
        )
    sample, spread, rule = surveyed.rows(sizes.sample)[1], scan.spread, None
    sizes, seed = sizes._replace(sample=len(sample)), settings.random_state
    # Splits that have seen held-out rows would flatter the test, so those rows come in last.
    trained = surveyed if surveyed.in_blocks is None else surveyed.training(sizes.sample)
    training = sample if trained is surveyed else trained.rows(sizes.sample)[1]
    tree = grow_tree(training, settings.split, sizes.trunk_depth, sizes.smallest, seed, spread)
    if settings.split in HYPERPLANE_SPLITS:
        rule = SplitRule.of(settings.split, sizes.smallest, sample)
    if rule and sizes.is_whole and sizes.max_depth > sizes.trunk_depth:
        # The sample has every row, so the trunk can go as deep as branches would.
        unfinished = np.ones(len(tree.parent), bool)
        if settings.max_depth is None:
            unfinished = _unfinished(tree, training, trained.sample.weights, d, sizes, spread)
        depth = sizes.max_depth if unfinished.any() else sizes.trunk_depth
        sizes = sizes._replace(max_depth=depth, trunk_depth=depth)
        grown = extend_tree(
            tree, training, rule, lambda a, j, _: unfinished[a] & (j < depth), spread
        )
        tree = grown.tree
    elif rule and sizes.max_depth > sizes.trunk_depth:
        heavy, depth = sizes.heavy * len(sample) / surveyed.counts.used, sizes.max_depth
        tree = extend_tree(tree, sample, rule, lambda _, j, n: (n > heavy) & (j < depth), spread)[0]
    if rule and trained is not surveyed:
        spent = np.bincount(tree.route(training), minlength=len(tree.parent)) < 2 * sizes.smallest
        depth = sizes.trunk_depth
        tree = extend_tree(tree, sample, rule, lambda a, j, _: spent[a] & (j < depth), spread)[0]
    del trained, training
    anchors = place_anchors(tree, sample, sketch_rank(p, d, len(tree.leaves())), spread)
    return Partition(d, sizes, tree, anchors, allowed, rule)


def _unfinished(
    tree: Tree, X: Array, weights: Floats, d: int, sizes: Sizes, spread: Spread
) -> Array:
    """Fit the sample, and mark the leaves whose error is above any floor."""
    leaf = tree.route(X)
    if np.bincount(leaf).max() < 2 * sizes.smallest:
        return np.zeros(len(tree.parent), bool)
    rows = GroupedRows(X, read_only(weights), group_rows(leaf, np.zeros(len(X), np.int8)))
    anchors = place_anchors(tree, X, sketch_rank(X.shape[1], d, len(tree.leaves())), spread)
    nodes = nodes_of(fit_blocks(Start(tree, anchors, d), lambda: [rows], FAMILIES[:1], 1, spread))
    found = judge(nodes, defaults.KIND, sizes.trunk_depth, sizes.min_samples_leaf)
    return unfinished_leaves(nodes, defaults.KIND, found, sizes.smallest)


def _estimated_dim(surveyed: Surveyed) -> tuple[int, tuple[int, int]]:
    from dspherelets.geometry.choices.dimension import estimate_dimension

    found = estimate_dimension(surveyed.rows(_DIMENSION_SAMPLE)[1])
    if found.clear:
        logger.info("Estimated dimension %d: %s", found.manifold_dim, found.reason)
    else:
        low, high = found.range
        among = f" of {low} to {high}" if low < high else ""
        warn(
            f"No clear dimension; going on with {found.manifold_dim}{among}: {found.reason}. "
            "A study compares several values of `manifold_dim` by their test error."
        )
    return found.manifold_dim, found.range
