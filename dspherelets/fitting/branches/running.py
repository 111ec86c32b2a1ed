"""Fit all branches in tasks, and join what they found with the trunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Ints
from dspherelets.engine.grouping import Grouped, RunRows, group_by_branch
from dspherelets.engine.scan import Scan
from dspherelets.fitting.branches.growing import BranchRows, FittedBranch, Grower, Growth
from dspherelets.fitting.branches.joining import joined
from dspherelets.fitting.branches.summary import Outcome, Summariser, template
from dspherelets.fitting.passes import Screening
from dspherelets.fitting.sizing import Trial
from dspherelets.fitting.trunk import Trunk
from dspherelets.geometry.branches.roots import branch_of_nodes, choose_roots
from dspherelets.geometry.branches.totals import Totals
from dspherelets.geometry.choices.judging import judge, unfinished_leaves
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.model.answering import Locator
from dspherelets.model.region import Region
from dspherelets.model.row_output import Outputs
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.fits import pages
from dspherelets.store.fits.parts import Branch, Fit, Pages
from dspherelets.store.output import Output
from dspherelets.store.spill import check_room


class BranchWork(NamedTuple):
    """The branches to fit, and how."""

    roots: Ints
    fit: Callable[[int, BranchRows], FittedBranch]
    room: Sequence[int]  # the most nodes, training rows and held-out rows that a branch keeps
    max_depth: int
    earlier: Totals | None = None  # of the model that an update adds to


def plan_branches(trunk: Trunk, nodes: Nodes, trial: Trial) -> BranchWork | None:
    """Return the branches to grow, or None if the trunk's leaves are all finished."""
    partition, stats, asked = trunk.partition, nodes.stats, trial.settings.max_depth
    sizes, rule = partition.sizes, partition.rule
    if rule is None or sizes.max_depth == sizes.trunk_depth:
        return None
    rank = partition.anchors.probes.shape[1]
    limits = trial.branch_sizes(sizes, nodes.manifold_dim, rank)
    if asked is None:
        found = judge(nodes, defaults.KIND, sizes.trunk_depth, sizes.min_samples_leaf)
        unfinished = unfinished_leaves(nodes, defaults.KIND, found, limits.smallest)
    else:
        is_leaf = nodes.tree.children()[1] == 0
        unfinished = is_leaf & (stats.fitted_rows >= 2 * limits.smallest)
    if not (unfinished & (nodes.tree.level < sizes.max_depth)).any():
        return None
    roots = choose_roots(nodes, sizes.branch_rows)
    rule = rule._replace(smallest=limits.smallest)
    growth = Growth(limits, sizes.max_depth, stops_at_floor=asked is None)
    grower = Grower(nodes, roots, unfinished, rule, rank, growth)
    room = limits.most_nodes(int(stats.rows[roots].max())), limits.shown, limits.held
    return BranchWork(roots, grower, room, sizes.max_depth)


class _RunResult(NamedTuple):
    outcomes: list[Outcome]
    totals: Totals
    branches: list[Branch]  # if they are not written


@dataclass(frozen=True)
class _FittingRun:
    """Fits a run's branches in turn. One that is finished is never fitted again."""

    fit: Callable[[int, BranchRows], FittedBranch]
    summarise: Summariser
    screening: Screening
    write: Callable[[int, Branch], None] | None
    done: Checkpoints

    def __call__(self, run: range, rows: RunRows) -> _RunResult:
        held: list[Branch] = []

        def fit_one(number: int) -> tuple[Outcome, Totals]:
            own = BranchRows(partial(rows.of, number), rows.fits, self.screening)
            branch, outcome, totals = self.summarise(self.fit(number, own))
            if self.write:
                self.write(number, branch)
            else:
                held.append(branch)
            return outcome, totals

        outcomes, totals = [], None
        for number in run:
            outcome, own = self.done.once(f"branch-{number}", partial(fit_one, number))
            outcomes.append(outcome)
            totals = totals.merge(own) if totals else own
        assert totals is not None
        return _RunResult(outcomes, totals, held)


def _discard(_: int, __: Branch) -> None:
    """A study wants only the errors."""


def add_branches(
    scan: Scan,
    fit: Fit,
    trunk: Trunk,
    work: BranchWork,
    output: Output | None = None,
    outputs: Outputs | None = None,
    *,
    keep: bool = True,
    disk_bytes: int = 0,
) -> tuple[Fit, Grouped]:
    """Return a trunk's fit with its branches, and the rows as they were grouped for them.

    The branches are written to `output`, or else held in memory if they are to be kept. The rows
    are grouped so that they also serve for these `outputs`.
    """
    checkpoints, nodes = scan.checkpoints, fit.trunk
    if claim := checkpoints.claim:
        checkpoints.once("room", partial(check_room, claim.folder, disk_bytes))
    locate = Locator.of(Region(fit), branch_of_nodes(nodes.tree, work.roots), outputs or {})
    grouped = group_by_branch(scan, locate, nodes.stats.rows[work.roots])

    summarise = Summariser(nodes, work.max_depth, fit.record.findings.min_samples_leaf)
    like = template(trunk.fitted, nodes)
    write: Callable[[int, Branch], None] | None = None if keep else _discard
    if output:
        create = partial(pages.create_pages, output, like, nodes.kinds, len(work.roots), work.room)
        checkpoints.stage("branches", create)
        write = pages.PageWriter(output.claim, like, work.room)
    done = Checkpoints(checkpoints.claim, f"{checkpoints.prefix}/branches")
    fitting = _FittingRun(work.fit, summarise, trunk.overview.screening, write, done)

    outcomes, held, totals = [], [], None
    for run in grouped.each_run("branches", fitting):
        outcomes += run.outcomes
        held += run.branches
        totals = totals.merge(run.totals) if totals else run.totals
    assert totals is not None
    stored: Pages = pages.HeldPages(held, work.room)
    if output:
        sizes, names = np.array([one.size for one in outcomes]), tuple(like.nodes.values)
        stored = pages.StoredPages(output.claim.target, None, names, sizes, len(nodes.tree.parent))
    if work.earlier:
        totals = totals._replace(levels=totals.levels.with_tests_of(work.earlier.levels))
    return joined(fit, trunk, work.roots, outcomes, totals, stored, work.max_depth), grouped
