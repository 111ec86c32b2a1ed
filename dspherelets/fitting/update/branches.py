"""Add an update's rows to one branch. Its cells stay, and its pieces are fitted again."""

from dataclasses import dataclass

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.fitting.branches.growing import BranchRows, FittedBranch
from dspherelets.fitting.branches.running import BranchWork
from dspherelets.fitting.node_values import nodes_of
from dspherelets.fitting.stages import EarlierRows, Start
from dspherelets.fitting.update.bounds import with_earlier_bounds
from dspherelets.fitting.update.merging import pooled_rows
from dspherelets.geometry.branches.tables import Grafted, NodeTable, graft
from dspherelets.geometry.cells.frames import Cells
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.geometry.pieces.scores import ratio
from dspherelets.model.grafting import Grafter
from dspherelets.store.fits.parts import FamilySums


def plan_merging(old: Grafter) -> BranchWork:
    """Return the work of adding rows to each of a model's branches."""
    branches = old.branches
    merger = _Merger(old, *branches.pages.room[1:])
    depth = old.fit.record.findings.max_depth
    return BranchWork(branches.roots, merger, branches.pages.room, depth, branches.totals)


@dataclass(frozen=True)
class _Merger:
    old: Grafter
    shown: int
    held: int

    def __call__(self, number: int, rows: BranchRows) -> FittedBranch:
        fit, branch = self.old.fit, self.old.branches.pages[number]
        assert fit.moments is not None and fit.sums is not None
        whole = graft([self._top(number, branch.nodes), branch.nodes])
        before, sketched = whole.nodes(fit.trunk.kinds), bool(fit.moments.factor.size)
        moments, batches = whole.moments(sketched), rows.screening.holdout.batches
        exact = rows.screening.filler is None and not sketched
        sums = _family_sums(whole, before.kinds, batches)
        earlier = EarlierRows(moments, _cells(whole, before), sums, exact)
        start = Start(before.tree, moments.anchors(before.tree), before.manifold_dim, earlier)
        fitted = with_earlier_bounds(rows.fit(start, before.kinds), before)

        training, held_out = rows.samples(self.shown, self.held)
        rng = np.random.default_rng([rows.screening.holdout.seed, number])
        root = self.old.branches.roots[number]
        tested, trained = fit.trunk.stats.test_rows[root], fit.trunk.stats.rows[root]
        new = fitted.cells.rows[0] - moments.rows.sum(axis=0)
        kept = (
            pooled_rows(branch.sample, trained - tested, training, new[0], self.shown, rng),
            pooled_rows(branch.held_out, tested, held_out, new[1], self.held, rng),
        )
        return FittedBranch(
            fitted, _with_earlier_tests(nodes_of(fitted), before), whole.number, *kept
        )

    def _top(self, number: int, below: NodeTable) -> NodeTable:
        """Return the branch's part of the trunk, which only carries it and is not kept."""
        top = self.old.trunk.take(self.old.branch_of == number)
        count, lacking = len(top.number), below.values.keys() - top.values.keys()
        return top.beside({n: np.zeros((count, *below.values[n].shape[1:])) for n in lacking})


def _cells(whole: Grafted, nodes: Nodes) -> Cells:
    """Return the cells in whose frames the stored sums were taken."""
    (count, q, p), stats = nodes.frames.basis.shape, nodes.stats
    wanted = max(family.further_axes(q - 1, p) for family in families_for(nodes.kinds))
    further = whole.values.get("further_axes", np.empty((count, 0, p)))[:, :wanted].copy()
    rows = np.column_stack([stats.rows - stats.test_rows, stats.test_rows])
    return Cells(nodes.frames, rows, stats.weight, stats.diameter**2 / 4, stats.spectrum, further)


def _family_sums(whole: Grafted, kinds: list[str], batches: int) -> list[FamilySums]:
    values, sums = whole.values, []
    for family in families_for(kinds):
        own = [kinds.index(kind) for kind in family.kinds]
        means = [np.ones(len(whole.number)), values["frame_mse"], values["train_mse"][:, own]]
        terms = np.column_stack(means) * values["weight"][:, None]
        errors = family.errors_from(terms, values["max_error"][:, own], batches)
        sums.append(FamilySums(values[f"{family.kinds[-1]}_sums"], errors))
    return sums


def _with_earlier_tests(nodes: Nodes, before: Nodes) -> Nodes:
    """Pool the new held-out rows' errors with the old ones', which the sums did not hold."""

    def loss(weight: Floats, mse: Floats) -> Array:
        return np.nan_to_num(mse) * weight[:, None]

    new, old = nodes.stats, before.stats
    weight = new.test_weight + old.test_weight
    both = loss(new.test_weight, new.test_mse) + loss(old.test_weight, old.test_mse)
    stats = new._replace(test_weight=weight, test_mse=ratio(both, weight[:, None]))
    return nodes._replace(stats=stats)
