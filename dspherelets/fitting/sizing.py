"""How large a fit's tree and sample are, and the memory that follows from that."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dspherelets.engine.plan import Demand
from dspherelets.fitting.branches.sizes import BranchSizes, branch_rows
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.survey import held_sample_size
from dspherelets.geometry.cells.moments import sketch_rank
from dspherelets.geometry.density.filler import filling_bytes
from dspherelets.geometry.pieces.levels import MAX_DEPTH
from dspherelets.geometry.rows.holdout import BATCHES, Holdout
from dspherelets.geometry.rows.sampling import Quota
from dspherelets.geometry.tree.growth import split_bytes
from dspherelets.geometry.tree.splits import HYPERPLANE_SPLITS
from dspherelets.model.density_outputs import memory_for
from dspherelets.model.holdouts import holdout_rule
from dspherelets.sources import Source

_TRUNK_DEPTH = 12
# Below that depth the trunk splits only cells that are too heavy for a task, into so many leaves.
# Every worker holds several copies of their sums, so rows of more than 8 features get fewer.
_MOST_TRUNK_LEAVES, _MOST_TRUNK_VALUES = 2**16, 2**19
# Such a cell's rows are estimated from the sample, so it is split at this share of the limit.
_HEAVY = 0.7
_LARGEST_DEFAULT_SKETCH = 2**25  # numbers
_SAMPLE_PER_LEAF = 64
_USUAL_SAMPLE = 2**16
_ASSURED_VALUES, _USUAL_VALUES = 2**24, 3 * 2**24  # what the sample of wide rows is cut to
_DIMENSION_PLANNED_FOR_AUTO = 8


class Sizes(NamedTuple):
    """These depend on the settings and the input's shape alone, never on memory or workers."""

    max_depth: int
    trunk_depth: int
    min_samples_leaf: int
    quota: Quota
    sample: int  # rows that the trunk is grown on
    smallest: int = 0  # the fewest of those in a leaf
    is_whole: bool = False  # whether those are all the rows, and a trunk of them all would fit
    branch_rows: int = 0  # the most in a branch that is more than one leaf of the trunk
    heaviest: int = 0  # the most rows to expect in one leaf of the trunk

    @property
    def heavy(self) -> float:
        """The estimated rows above which a cell is split, even below `trunk_depth`."""
        return _HEAVY * self.heaviest

    @property
    def may_branch(self) -> bool:
        """Whether branches grow where the trunk's leaves are not finished."""
        return self.max_depth > self.trunk_depth and not self.is_whole


def choose_sizes(
    settings: Settings, n_rows: int, total: int, n_features: int, manifold_dim: int
) -> Sizes:
    """Fill in the defaults for `n_rows` training rows, among `total` in the input."""
    d, asked = manifold_dim, settings.max_depth
    # A sphere spends d + 2 rows; a leaf should have several times that unless rows are scarce.
    leaf = settings.min_samples_leaf or min(max(n_rows // 16, d + 3), 4 * (d + 2))
    affordable = _LARGEST_DEFAULT_SKETCH / (n_features * (d + 18))
    usual = min(int(math.log2(max(min(n_rows / leaf, affordable), 1))), _TRUNK_DEPTH)
    can_branch = settings.split in HYPERPLANE_SPLITS
    depth = usual if asked is None or (can_branch and asked > _TRUNK_DEPTH) else asked
    max_depth = asked if asked is not None else MAX_DEPTH if can_branch else usual

    rows = branch_rows(n_features)
    leaves = min(affordable, _MOST_TRUNK_LEAVES, max(_MOST_TRUNK_VALUES / n_features, 2**usual))
    heaviest = max(rows, int(4 * n_rows / leaves))
    by_leaves = _SAMPLE_PER_LEAF * max(2**depth, n_rows // heaviest * (max_depth > depth))
    quota = Quota(
        least=max(by_leaves, min(_USUAL_SAMPLE, _ASSURED_VALUES // n_features)),
        most=max(by_leaves, min(_USUAL_SAMPLE, _USUAL_VALUES // n_features)),
    )
    sample = quota.size(n_rows, total)
    # A leaf with this many sample rows all but surely has `leaf` rows in all.
    expected = leaf * sample / max(n_rows, 1)
    smallest = min(leaf, math.ceil(expected + 4 * math.sqrt(expected) + 8))
    is_whole = sample == n_rows and n_rows / leaf <= 2 * affordable
    return Sizes(max_depth, depth, leaf, quota, sample, smallest, is_whole, rows, heaviest)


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

    @property
    def likely_depth(self) -> int:
        """About the last level, if no floor is reached. Uneven splits add a few."""
        sizes = self.sizes
        full = round(1.15 * math.log2(max(self.n_rows / sizes.min_samples_leaf, 1)))
        return sizes.max_depth if self.settings.max_depth else min(full, sizes.max_depth)

    @property
    def largest_branches(self) -> BranchSizes | None:
        """The sizes to plan branches for, if there can be any."""
        d, sizes = self.manifold_dim, self.sizes
        rank = sketch_rank(self.n_features, d, most_leaves(self))
        return self.branch_sizes(sizes, d, rank) if sizes.may_branch else None

    def branch_sizes(self, sizes: Sizes, manifold_dim: int, rank: int) -> BranchSizes:
        """Return the limits of the branches below a trunk of these sizes."""
        n, p, trunk = (
            self.n_rows,
            self.n_features,
            trunk_bytes(self._replace(manifold_dim=manifold_dim)),
        )
        limits = sizes.min_samples_leaf, sizes.heaviest, n * p * self.value_bytes, trunk
        return BranchSizes.of(self.settings, (n, p, manifold_dim), rank, *limits)


def most_leaves(trial: Trial) -> int:
    """Return the most leaves that the trunk can have."""
    sizes = trial.sizes
    leaves = max(sizes.sample // sizes.smallest, 1)
    if trial.settings.split == "cover-tree":
        return leaves
    if sizes.is_whole:
        return min(leaves, 2**sizes.max_depth)
    return min(
        leaves, 2**sizes.trunk_depth + int(2 * trial.n_rows / sizes.heavy) * sizes.may_branch
    )


def model_bytes(trial: Trial) -> int:
    """Return about the largest size of the stored model."""
    branches = trial.largest_branches
    return trunk_bytes(trial) + (branches.stored_bytes(trial.n_rows) if branches else 0)


def trunk_bytes(trial: Trial) -> int:
    """Return about the largest size of the stored trunk."""
    settings, d, p, leaves = (
        trial.settings,
        trial.manifold_dim,
        trial.n_features,
        most_leaves(trial),
    )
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
        branch=max(demand.branch for demand in demands),
        sample=max(demand.sample for demand in demands),
        sums=sum(demand.sums for demand in demands),
        model=sum(demand.model for demand in demands),
        driver=sum(demand.driver for demand in demands),
        remedy=", or ".join(filter(None, remedies)),
    )


def _one_demand(trial: Trial) -> Demand:
    settings, holdout, n, p, item, scaled, d, sizes = trial
    leaves, branches = most_leaves(trial), trial.largest_branches
    rank = sketch_rank(p, d, leaves)
    # The survey may choose blocks, and their tree is fitted twice.
    batches = holdout.batches if holdout.settled else BATCHES
    roles, fits = 1 + batches, 1 + (batches > 1)

    held, sampled_row = held_sample_size(n, p), p * item + 24
    sample = (sizes.sample + held) * sampled_row
    assured = min((sizes.quota.least + held) * sampled_row, sample)
    moments = 8 * fits * leaves * ((rank or p) + 1) * (p + 2)
    by_node = (
        16 * leaves * max(_family_sums(settings, d, p), (6 * roles + 42) * len(settings.families))
    )
    frames = 16 * fits * leaves * (d + 3 + _further_axes(settings, d, p)) * p
    filled = settings.missing == "fill"
    prepared = 8 * p * (3 * scaled + 4 * filled)
    split = split_bytes(settings.split, p)
    growing = sample + sizes.sample * (8 * p * (1 + scaled + 2 * filled) + 64 + split.growing)
    if filled:
        learning = sizes.sample * 8 * p * scaled + filling_bytes(sizes.sample, p)
        growing = max(growing, sample + learning)
    answering = memory_for(settings.outputs or (), 2 * fits * leaves, p, rank or p)
    sums = max(assured, moments, fits * by_node)
    # Room for three sums is added for the driver, and is free while the tree grows.
    return Demand(
        row=40 + p + prepared + split.routing,
        sums=sums,
        sample=sample,
        model=frames + 8 * leaves * rank * p + sizes.sample * split.kept + answering,
        driver=max(growing - 3 * sums, 2 * moments, trunk_bytes(trial) + 2 * frames),
        together=128 * leaves,
        branch=branches.task_bytes(n, p, item, batches) if branches else 0,
        remedy=f"lower `max_depth` from {trial.likely_depth}" if sizes.max_depth else "",
    )
