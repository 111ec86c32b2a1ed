"""How large a fit's tree and sample are, and the memory that follows from that."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dspherelets.engine.plan import Demand
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.survey import held_sample_size
from dspherelets.geometry.cells.moments import sketch_rank
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.rows.sampling import Quota
from dspherelets.geometry.tree.growth import split_bytes
from dspherelets.model.holdouts import holdout_rule
from dspherelets.sources import Source

_DEEPEST_DEFAULT = 12
_LARGEST_DEFAULT_SKETCH = 2**25  # numbers
_SAMPLE_PER_LEAF = 64
_USUAL_SAMPLE = 2**16
_ASSURED_VALUES, _USUAL_VALUES = 2**24, 3 * 2**24  # what the sample of wide rows is cut to
_DIMENSION_PLANNED_FOR_AUTO = 8


class Sizes(NamedTuple):
    """These depend on the settings and the input's shape alone, never on memory or workers."""

    max_depth: int
    min_samples_leaf: int
    quota: Quota
    sample: int  # rows that the tree is grown on
    smallest: int  # the fewest of those in a leaf


def choose_sizes(
    settings: Settings, n_rows: int, total: int, n_features: int, manifold_dim: int
) -> Sizes:
    """Fill in the defaults for `n_rows` training rows, among `total` in the input."""
    d = manifold_dim
    # A sphere spends d + 2 rows; a leaf should have several times that unless rows are scarce.
    leaf = settings.min_samples_leaf or min(max(n_rows // 16, d + 3), 4 * (d + 2))
    depth = settings.max_depth
    if depth is None:
        leaves = min(n_rows / leaf, _LARGEST_DEFAULT_SKETCH / (n_features * (d + 18)))
        depth = min(int(math.log2(max(leaves, 1))), _DEEPEST_DEFAULT)
    by_leaves = _SAMPLE_PER_LEAF * 2**depth
    quota = Quota(
        least=max(by_leaves, min(_USUAL_SAMPLE, _ASSURED_VALUES // n_features)),
        most=max(by_leaves, min(_USUAL_SAMPLE, _USUAL_VALUES // n_features)),
    )
    sample = quota.size(n_rows, total)
    # A leaf with this many sample rows all but surely has `leaf` rows in all.
    expected = leaf * sample / max(n_rows, 1)
    smallest = min(leaf, math.ceil(expected + 4 * math.sqrt(expected) + 8))
    return Sizes(depth, leaf, quota, sample, smallest)


class Trial(NamedTuple):
    """One fit's settings, and all that follows from them and the input's shape."""

    settings: Settings
    holdout: Holdout
    n_rows: int
    n_features: int
    value_bytes: int
    scaled: bool  # whether fitted coordinates are a copy of the rows
    manifold_dim: int  # the one to plan for
    sizes: Sizes  # which no outcome of the survey exceeds

    @classmethod
    def of(cls, settings: Settings, source: Source) -> "Trial":
        """Check the settings against an input."""
        n, p, d = source.layout.n_rows, source.layout.n_features, settings.manifold_dim
        settings.check_shape(n, p)
        return cls(
            settings,
            holdout_rule(vars(settings), source.layout),
            n,
            p,
            source.dtype.itemsize,
            scaled=settings.standardize or source.feature_weights is not None,
            manifold_dim=min(_DIMENSION_PLANNED_FOR_AUTO, p - 1) if d == "auto" else d,
            sizes=choose_sizes(settings, n, n, p, settings.least_dim),
        )


def most_leaves(settings: Settings, sizes: Sizes) -> int:
    """Return the most leaves that the tree can have."""
    leaves = max(sizes.sample // sizes.smallest, 1)
    return leaves if settings.split == "cover-tree" else min(leaves, 2**sizes.max_depth)


def model_bytes(trial: Trial) -> int:
    """Return about the largest size of the stored tables."""
    settings, d, p = trial.settings, trial.manifold_dim, trial.n_features
    leaves = most_leaves(settings, trial.sizes)
    axes = d + 1 + _further_axes(settings, d, p)
    node = (axes + 5) * p + 7 * d + 40 + 2 * _family_sums(settings, d, p)
    return 8 * leaves * (2 * node + (sketch_rank(p, d, leaves) or p // 2 + 2) * p)


def _further_axes(settings: Settings, d: int, p: int) -> int:
    return max(family.further_axes(d, p) for family in settings.families)


def _family_sums(settings: Settings, d: int, p: int) -> int:
    return sum(math.prod(family.sums_shape(d, p)) for family in settings.families)


def fit_demand(trials: Sequence[Trial], output_row: int = 0) -> Demand:
    """Return the memory that fits need which share their passes."""
    demands = [_one_demand(trial) for trial in trials]
    largest = max(demands, key=lambda demand: demand.sums)
    remedies = [largest.remedy, "compare fewer settings at once" * (len(trials) > 1)]
    return largest._replace(
        row=largest.row + 4 * (len(trials) - 1),
        output_row=output_row,
        sample=max(demand.sample for demand in demands),
        sums=sum(demand.sums for demand in demands),
        model=sum(demand.model for demand in demands),
        driver=sum(demand.driver for demand in demands),
        remedy=", or ".join(filter(None, remedies)),
    )


def _one_demand(trial: Trial) -> Demand:
    settings, holdout, n, p, item, scaled, d, sizes = trial
    leaves = most_leaves(settings, sizes)
    rank = sketch_rank(p, d, leaves)
    roles = 1 + holdout.batches

    held, sampled_row = held_sample_size(n, p), p * item + 24
    sample = (sizes.sample + held) * sampled_row
    assured = min((sizes.quota.least + held) * sampled_row, sample)
    moments = 8 * leaves * ((rank or p) + 1) * (p + 2)
    by_node = (
        16 * leaves * max(_family_sums(settings, d, p), (6 * roles + 42) * len(settings.families))
    )
    frames = 16 * leaves * (d + 3 + _further_axes(settings, d, p)) * p
    filled = settings.missing == "fill"
    prepared = 8 * p * (3 * scaled + 4 * filled)
    split = split_bytes(settings.split, p)
    growing = sample + sizes.sample * (8 * p * (1 + scaled + 2 * filled) + 64 + split.growing)
    sums = max(assured, moments, by_node)
    # Room for three sums is added for the driver, and is free while the tree grows.
    return Demand(
        row=40 + p + prepared + split.routing,
        sums=sums,
        sample=sample,
        model=frames + 8 * leaves * rank * p + sizes.sample * split.kept,
        driver=max(growing - 3 * sums, 2 * moments, model_bytes(trial) + 2 * frames),
        together=128 * leaves,
        remedy=f"lower `max_depth` from {sizes.max_depth}" if sizes.max_depth else "",
    )
