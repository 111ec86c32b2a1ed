"""Grow one branch from its rows, and fit its nodes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.fitting.branches.sizes import BranchSizes
from dspherelets.fitting.in_memory import fit_blocks
from dspherelets.fitting.node_values import nodes_of
from dspherelets.fitting.passes import Grouper, Screening
from dspherelets.fitting.stages import FittedTree, Start
from dspherelets.geometry.branches.roots import branch_of_nodes
from dspherelets.geometry.branches.tables import NodeTable, graft
from dspherelets.geometry.cells.moments import place_anchors
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.density.samples import serial
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.kernels.hashing import SAMPLE_STREAM, uniforms
from dspherelets.geometry.pieces.family import GroupedRows
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.rows.sampling import Sample
from dspherelets.geometry.tree.cuts import covering
from dspherelets.geometry.tree.growth import Extended, SplitRule, extend_tree
from dspherelets.geometry.tree.routing import Tree
from dspherelets.store.fits.parts import KeptRows

# Fewer than this share of a branch's nodes are not worth a second fit, or a verdict.
_FEW_NODES = 0.1


class BranchRows:
    """One branch's rows, as the passes take them. `blocks` gives them anew at each call."""

    def __init__(self, blocks: Callable[[], Iterable[Rows]], fits: bool, screening: Screening):
        self._blocks = partial(iter, list(blocks())) if fits else blocks
        self._fits, self.screening = fits, screening

    def samples(self, fitted: int, training: int, held_out: int) -> list[Sample]:
        """Return uniform samples in the input's order. Only the held-out rows keep their gaps.

        The rows that are fitted are the training rows, with the held-out ones if those are blocks.
        """
        screening, sizes = self.screening, (fitted, training, held_out)
        kept: list[Sample | None] = [None] * 3
        for rows in self._blocks():
            X = screening.prepare(rows)[0]
            role, seed = screening.roles(rows, X), screening.holdout.seed
            weights = np.ones(len(X)) if rows.weights is None else rows.weights
            block = Sample(
                uniforms(seed, SAMPLE_STREAM, rows.positions), rows.positions, X, weights
            )
            with_gaps = block._replace(values=screening.features.prepare(rows.values))
            trains, held = role == TRAINING, role > TRAINING
            fits = trains | held if screening.holdout.batches > 1 else trains
            for k, (own, chosen) in enumerate([(block, fits), (block, trains), (with_gaps, held)]):
                kept[k] = _joined(kept[k], own, chosen, sizes[k])
        none = Sample.empty(0, len(screening.features.scale), np.dtype(float))
        return [sample or none for sample in kept]

    def fit(self, start: Start, kinds: list[str]) -> FittedTree:
        """Fit a tree to the rows."""
        grouper = Grouper(self.screening, [start.tree])

        def grouped() -> Iterable[GroupedRows]:
            return (grouper.grouped(rows)[0] for rows in self._blocks())

        blocks = partial(iter, list(grouped())) if self._fits else grouped
        batches = self.screening.holdout.batches
        return fit_blocks(start, blocks, families_for(kinds), batches, serial)


def _joined(kept: Sample | None, more: Sample, chosen: Array, size: int) -> Sample:
    more = more.take(more.first_places(size, chosen))
    if kept is None:
        return more
    return Sample._make(map(np.concatenate, zip(kept, more, strict=True))).first(size)


def kept_rows(sample: Sample) -> KeptRows:
    """Return a sample as a branch keeps it."""
    _, position, values, weight = sample
    return KeptRows(position, values.astype(float), weight)


class FittedBranch(NamedTuple):
    """A branch from its root down. Of its nodes, only those below the trunk are kept."""

    fitted: FittedTree
    nodes: Nodes
    number: Ints  # as if it were the first branch
    sample: KeptRows
    held_out: KeptRows
    stopped: bool = False  # whether the bound on the model's size has ended it


class Grown(NamedTuple):
    """A tree that has grown as far as it should, and its fit."""

    extended: Extended
    fitted: FittedTree
    nodes: Nodes
    stopped: bool


class Growth(NamedTuple):
    """How far branches grow."""

    sizes: BranchSizes
    max_depth: int
    stops_at_floor: bool

    def grow(
        self,
        tree: Tree,
        unfinished: Array,
        X: Array,
        rule: SplitRule,
        root: tuple[int, int],
        fit: Callable[[Extended], tuple[FittedTree, Nodes]],
    ) -> Grown:
        """Grow the `unfinished` leaves on the rows X. `root` has the root's level and rows."""
        depth, most = self.max_depth - root[0], self.sizes.most_nodes(root[1])

        def wanted(leaf: Ints, level: Ints, _: Ints) -> Array:
            return unfinished[leaf] & (level < depth)

        grown = extend_tree(tree, X, rule, wanted, serial)
        stopped = (1 - _FEW_NODES) * int(np.sum(grown.earlier < 0)) > most
        if np.sum(grown.earlier < 0) > most:
            grown = grown.pruned(_fullest_splits(grown, most // 2))
        fitted, nodes = fit(grown)
        if self.stops_at_floor:
            shorter = grown.pruned(_above_floor(nodes, depth, rule.smallest))
            if len(grown.size) - len(shorter.size) > _FEW_NODES * np.sum(grown.earlier < 0):
                return Grown(shorter, *fit(shorter), False)
        return Grown(grown, fitted, nodes, stopped)


def numbered(in_trunk: Ints, trunk_nodes: int) -> Ints:
    """Number a first branch's nodes, given their numbers in the trunk, or -1 for the others."""
    return np.where(in_trunk < 0, trunk_nodes + np.cumsum(in_trunk < 0) - 1, in_trunk)


@dataclass(frozen=True)
class Grower:
    """What every task needs to grow its branches."""

    trunk: Nodes
    roots: Ints
    unfinished: Array  # by node of the trunk
    rule: SplitRule
    rank: int
    growth: Growth

    @cached_property
    def _branch_of(self) -> Ints:
        return branch_of_nodes(self.trunk.tree, self.roots)

    def __call__(self, branch: int, rows: BranchRows) -> FittedBranch:
        trunk, sizes, at = self.trunk, self.growth.sizes, self.roots[branch]
        names = "level", "split_normal", "split_threshold"
        top = graft([NodeTable.of(trunk).take(self._branch_of == branch, names)])
        grown_on, training, held_out = rows.samples(sizes.grown_on, sizes.shown, sizes.held)
        X = read_only(grown_on.values)

        def fit(grown: Extended) -> tuple[FittedTree, Nodes]:
            anchors = place_anchors(grown.tree, X, self.rank, serial, grown.leaf_rows())
            fitted = rows.fit(Start(grown.tree, anchors, trunk.manifold_dim), trunk.kinds)
            return fitted, nodes_of(fitted)

        root = int(trunk.tree.level[at]), int(trunk.stats.rows[at])
        grown = self.growth.grow(top.tree(), self.unfinished[top.number], X, self.rule, root, fit)
        in_trunk = np.append(top.number, -1)[grown.extended.earlier]
        number = numbered(in_trunk, len(trunk.tree.parent))
        kept = kept_rows(training), kept_rows(held_out)
        return FittedBranch(grown.fitted, grown.nodes, number, *kept, grown.stopped)


def _fullest_splits(grown: Extended, count: int) -> Array:
    """Mark the `count` new splits that have the most rows, which include their ancestors'."""
    splits = grown.tree.parent[grown.earlier < 0][::2]
    chosen = splits[np.argsort(-grown.size[splits], kind="stable")[:count]]
    return np.isin(np.arange(len(grown.size)), chosen)


def _above_floor(nodes: Nodes, depth: int, smallest: int) -> Array:
    """Mark the splits that lower the error, and one more on each path to show that it stays."""
    tree, found = nodes.tree, judge(nodes, defaults.KIND, depth, smallest)
    useful = ~found.finished | (covering(tree.parent, tree.level, found.cut) < 0)
    return useful | useful[np.maximum(tree.parent, 0)]
