"""Add an update's rows to the branches. Cells stay, but rows beyond them get new ones."""

from dataclasses import dataclass

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.fitting.branches.growing import BranchRows, FittedBranch, Grown, Growth, numbered
from dspherelets.fitting.branches.running import BranchWork
from dspherelets.fitting.branches.sizes import BranchSizes, branch_rows
from dspherelets.fitting.node_values import nodes_of
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.stages import FittedTree, Start
from dspherelets.fitting.update.bounds import with_earlier_bounds
from dspherelets.fitting.update.earlier import EarlierBranches, carried, earlier_rows
from dspherelets.fitting.update.merging import pooled_rows
from dspherelets.geometry.branches.frontier import outgrown, split_off
from dspherelets.geometry.branches.roots import choose_roots
from dspherelets.geometry.branches.tables import Grafted
from dspherelets.geometry.cells.moments import MomentSums, place_anchors
from dspherelets.geometry.density.samples import serial
from dspherelets.geometry.pieces.levels import MAX_DEPTH
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.scores import ratio
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.growth import Extended, SplitRule
from dspherelets.geometry.tree.splits import HYPERPLANE_SPLITS
from dspherelets.sources import Source
from dspherelets.store.fits.parts import Fit


def growth_for(old: Fit, source: Source, settings: Settings) -> Growth | None:
    """Return how far new rows may grow the tree, or None if its rule of splits cannot go on."""
    assert old.moments is not None
    if settings.split not in HYPERPLANE_SPLITS:
        return None
    found, n, (_, rank, p) = old.record.findings, source.layout.n_rows, old.moments.factor.shape
    limits = found.min_samples_leaf, branch_rows(p), n * p * source.dtype.itemsize, 0
    sizes = BranchSizes.of(settings, (n, p, found.manifold_dim), rank, *limits)
    asked = settings.max_depth
    return Growth(sizes, MAX_DEPTH if asked is None else asked, stops_at_floor=asked is None)


def plan_merging(
    old: Fit, both: Nodes, new: MomentSums, growth: Growth | None, split: str
) -> BranchWork | None:
    """Return the work below the trunk, given the trunk of `both` and the `new` rows' sums."""
    assert old.moments is not None
    tree, branches = both.tree, old.branches
    if growth:
        mean = old.moments.mean + new.shift  # They were summed about the old means.
        beyond = outgrown(old.moments, mean, new.rows[:, 0], growth.sizes.smallest)
        growth = growth if (beyond & (tree.level[tree.leaves()] < growth.max_depth)).any() else None
    if branches:
        roots, room = branches.roots, branches.pages.room
    elif growth:
        roots = choose_roots(old.trunk, branch_rows(old.moments.mean.shape[1]))
        room = 0, growth.sizes.shown, growth.sizes.held
    else:
        return None
    most, depth = room[0], old.record.findings.max_depth
    if growth:
        added = int((both.stats.rows - old.trunk.stats.rows)[roots].max())
        split_offs = min(added, growth.sizes.grown_on) // growth.sizes.smallest
        most, depth = most + 2 * split_offs + growth.sizes.most_nodes(added), growth.max_depth
    merger = _Merger(EarlierBranches(old, roots), both, growth, split, *room[1:])
    totals = branches.totals if branches else None
    return BranchWork(roots, merger, (most, *room[1:]), depth, totals)


@dataclass(frozen=True)
class _Merger:
    old: EarlierBranches
    both: Nodes
    growth: Growth | None
    split: str
    shown: int
    held: int

    def __call__(self, number: int, rows: BranchRows) -> FittedBranch:
        whole, sample, tested = self.old[number]
        trunk, root = self.old.fit.trunk, self.old.roots[number]
        grown_on = self.growth.sizes.grown_on if self.growth else 0
        own, training, held_out = rows.samples(max(self.shown, grown_on), self.shown, self.held)
        X, count = read_only(own.values), len(trunk.tree.parent)
        if self.growth and len(X):
            (_, fitted, nodes, stopped), place = self._grow(whole, X, rows, self.growth)
        else:
            (fitted, nodes), place, stopped = self._fit(whole, X, rows), whole.number, False

        rng = np.random.default_rng([rows.screening.holdout.seed, number])
        before = trunk.stats.rows[root] - trunk.stats.test_rows[root], trunk.stats.test_rows[root]
        new = fitted.cells.rows[0] - before
        kept = (
            pooled_rows(sample, before[0], training, new[0], self.shown, rng),
            pooled_rows(tested, before[1], held_out, new[1], self.held, rng),
        )
        place = numbered(np.where(place < count, place, -1), count)
        return FittedBranch(fitted, nodes, place, *kept, stopped)

    def _grow(
        self, whole: Grafted, X: Array, rows: BranchRows, growth: Growth
    ) -> tuple[Grown, Ints]:
        """Return a branch with new cells, and its nodes' earlier numbers, or -1."""
        tree, at = whole.tree(), whole.number[0]
        added = self.both.stats.rows[at] - self.old.fit.trunk.stats.rows[at]
        root = int(whole.values["level"][0]), int(added)
        rule = SplitRule.of(self.split, growth.sizes.smallest, X)
        may_split = whole.values["level"] < growth.max_depth
        frontier = split_off(tree, whole.moments(self._sketched), X, rule.smallest, may_split)

        def fit(grown: Extended) -> tuple[FittedTree, Nodes]:
            source = np.append(frontier.source, -1)[grown.earlier]
            return self._fit(carried(whole, grown.tree, source), X, rows)

        grown = growth.grow(frontier.tree, frontier.source < 0, X, rule, root, fit)
        number = np.where(frontier.is_new, -1, whole.number[frontier.source])
        return grown, np.append(number, -1)[grown.extended.earlier]

    @property
    def _sketched(self) -> bool:
        return self.old.fit.moments is not None and bool(self.old.fit.moments.factor.size)

    def _fit(self, whole: Grafted, X: Array, rows: BranchRows) -> tuple[FittedTree, Nodes]:
        before, screening = whole.nodes(self.both.kinds), rows.screening
        filled = screening.filler is not None
        earlier = earlier_rows(whole, before, screening.holdout.batches, self._sketched, filled)
        anchors, empty = earlier.moments.anchors(before.tree), earlier.moments.weight == 0
        if empty.any():
            _, origin, probes = place_anchors(before.tree, X, anchors.probes.shape[1], serial)
            anchors.origin[empty], anchors.probes[empty] = origin[empty], probes[empty]
        start = Start(before.tree, anchors, before.manifold_dim, earlier)
        fitted = with_earlier_bounds(rows.fit(start, before.kinds), before)
        return fitted, _with_earlier_tests(nodes_of(fitted), before)


def _with_earlier_tests(nodes: Nodes, before: Nodes) -> Nodes:
    """Pool the new held-out rows' errors with the old ones', which the sums did not hold."""

    def loss(weight: Floats, mse: Floats) -> Array:
        return np.nan_to_num(mse) * weight[:, None]

    new, old = nodes.stats, before.stats
    weight = new.test_weight + old.test_weight
    both = loss(new.test_weight, new.test_mse) + loss(old.test_weight, old.test_mse)
    stats = new._replace(test_weight=weight, test_mse=ratio(both, weight[:, None]))
    return nodes._replace(stats=stats)
