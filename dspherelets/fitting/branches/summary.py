"""From a fitted branch to what is stored of it, and to the little that the driver is told."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array, Floats, Ints
from dspherelets.fitting.branches.growing import FittedBranch
from dspherelets.fitting.node_values import judge_kinds, sums_by_node
from dspherelets.fitting.stages import FittedTree
from dspherelets.geometry.branches.roots import path_to
from dspherelets.geometry.branches.tables import FURTHER, NodeTable, further_eigenpairs
from dspherelets.geometry.branches.totals import Totals, rank_splits
from dspherelets.geometry.density.samples import serial
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.levels import sum_by_level
from dspherelets.geometry.pieces.nodes import Nodes, NodeStats
from dspherelets.geometry.pieces.rates import least_bound
from dspherelets.geometry.tree.cuts import covering
from dspherelets.store.fits.parts import Branch, Forks, KeptRows

# A cell can be tiny beside its distance from the origin, and a split must route rows as it did.
_EXACT = ("origin", "split_normal", "split_threshold")
_DROPPED_BITS = 29
#: Rounding moves a piece by less than this share of its cell's diameter.
_ROUNDING = 2.0**-20


class Outcome(NamedTuple):
    """What one branch found."""

    size: int  # nodes below the trunk
    depth: int  # of its deepest node
    verdict: str
    noise: float
    forks: Forks
    trunk_node: Ints  # its part of the trunk, which the next two are for
    split_rank: Array
    split_helps: Array


@dataclass(frozen=True)
class Summariser:
    """What every task needs to sum up its branches."""

    trunk: Nodes
    max_depth: int
    min_samples_leaf: int

    def __call__(self, found: FittedBranch) -> tuple[Branch, Outcome, Totals]:
        trunk, number = self.trunk, found.number
        new, top_level = number >= len(trunk.tree.parent), int(trunk.tree.level[number[0]])
        table = NodeTable.of(found.nodes, number)
        slack = _ROUNDING * table.values["diameter"][:, None]
        level, max_error = found.nodes.tree.level + top_level, table.values["max_error"] + slack
        table = table.beside(
            {"level": level, "max_error": max_error, **_extras(found.fitted, found.nodes)}
        )
        below = table.take(new)
        _round(below)

        nodes = found.nodes._replace(stats=self._stats_as_stored(number, below))
        parent, stats = nodes.tree.parent, nodes.stats
        judged = judge_kinds(nodes, self.max_depth - top_level, self.min_samples_leaf)
        whole_loss = trunk.stats.train_mse[0] * trunk.stats.weight[0]
        rank, hull = rank_splits(parent, stats.train_mse * stats.weight[:, None], whole_loss)
        cuts = (covering(parent, nodes.tree.level, one.cut) < 0 for one in judged.values())
        helps = np.column_stack(list(cuts))

        ends, forks = nodes.tree.children()[1] == 0, parent[new][::2]
        forks = forks[~new[forks]]
        by_node = sums_by_node(found.fitted)
        by_node = by_node._replace(measured=by_node.measured._replace(max_error=max_error))
        cost = np.column_stack([one.cost for one in judged.values()]) * stats.weight[:, None]
        totals = Totals(
            by_node.by_level(level, new, ends),
            sum_by_level(cost, level, np.full(len(new), new.any()), ends),
            hull,
            *(self._least_bounds(nodes, name, number[0]) for name in ("train_mse", "max_error")),
        )
        verdict = judged[defaults.KIND].verdict
        outcome = Outcome(
            int(new.sum()),
            int(level[-1]),
            "too-shallow" if found.stopped and verdict == "too-few-rows" else verdict,
            judged[defaults.KIND].noise,
            Forks(number[forks], nodes.tree.normal[forks], nodes.tree.threshold[forks]),
            number[~new],
            rank[~new],
            helps[~new],
        )
        below = below.beside({"split_rank": rank[new], "split_helps": helps[new]})
        return Branch(below, found.sample, found.held_out), outcome, totals

    def _stats_as_stored(self, number: Ints, below: NodeTable) -> NodeStats:
        """The trunk has the last word on its own nodes, so they replace the branch's copies."""
        new, trunk = number >= len(self.trunk.tree.parent), self.trunk.stats
        source = np.where(new, np.cumsum(new) + np.sum(~new), np.cumsum(~new)) - 1
        return NodeStats(
            **{
                name: np.concatenate([getattr(trunk, name)[number[~new]], own]).take(source, axis=0)
                for name, own in below.values.items()
                if name in NodeStats._fields
            }
        )

    def _least_bounds(self, nodes: Nodes, name: str, root: int) -> Floats:
        above = getattr(self.trunk.stats, name)[path_to(self.trunk.tree, root)].min(axis=0)
        own = [least_bound(nodes.tree.parent, column) for column in getattr(nodes.stats, name).T]
        return np.minimum(above, own)


def template(fitted: FittedTree, trunk: Nodes) -> Branch:
    """Return a branch of no nodes, whose arrays have the shapes and types of any."""
    (_, q, p), moments, kinds = trunk.frames.basis.shape, fitted.moments, len(trunk.kinds)
    count, known = moments.factor.shape[1] or p, trunk.stats.spectrum.shape[1]
    further = dict(zip(FURTHER, [(count - known,), (count - q, p)], strict=True))
    values = {
        **{name: np.empty((0, *shape)) for name, shape in further.items() if shape[0]},
        **{name: sums[:0] for name, sums in _fitting_sums(fitted).items()},
        "frame_mse": np.empty(0),
        "split_rank": np.empty((0, kinds), np.int16),
        "split_helps": np.empty((0, kinds), bool),
    }
    no_rows = KeptRows(np.empty(0, np.int64), np.empty((0, p)), np.empty(0))
    return Branch(NodeTable.of(trunk).take(slice(0)).beside(values), no_rows, no_rows)


def _fitting_sums(fitted: FittedTree) -> dict[str, Floats]:
    return {f"{one.family.kinds[-1]}_sums": one.sums.fitting for one in fitted.families}


def _extras(fitted: FittedTree, nodes: Nodes) -> dict[str, Floats]:
    """Return what gives each node's distribution, and lets an update add to it."""
    further = further_eigenpairs(nodes, fitted.moments, serial, fitted.cells)
    frame_mse = fitted.measured.frame_loss[:, TRAINING] / fitted.measured.weight[:, TRAINING]
    return {**further, **_fitting_sums(fitted), "frame_mse": frame_mse}


def _round(table: NodeTable) -> None:
    """Keep single precision of what is relative to a cell, in the range of double precision."""
    for name, values in table.values.items():
        if values.dtype == np.float64 and name not in _EXACT:
            bits = values.view(np.uint64)
            bits += np.uint64(2 ** (_DROPPED_BITS - 1))
            bits &= ~np.uint64(2**_DROPPED_BITS - 1)
