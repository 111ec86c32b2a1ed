"""Outputs from a tree with branches: each row is answered by the region of its own branch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.engine.grouping import RUN_BYTES
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.rows.features import Features, complete_rows, read_only
from dspherelets.geometry.tree.cuts import covering
from dspherelets.geometry.tree.routing import Tree
from dspherelets.model.caching import Recent
from dspherelets.model.cuts import entered_branches
from dspherelets.model.region import BranchRegion, Region
from dspherelets.model.row_output import Needs, OutputMaker, Outputs, Query
from dspherelets.sorting import places_by_key
from dspherelets.store.fits.parts import Fit

# What the makers of one query may hold between blocks.
_CACHED_BYTES = 2**27


@dataclass(frozen=True)
class Locator:
    """Gives each row's branch, or -1 if it has gaps that nothing fills."""

    features: Features
    trunk: Tree
    branch_of: Ints  # by node
    filler: Mixture | Rescaled | None

    @classmethod
    def of(cls, trunk: Region, branch_of: Ints, outputs: Outputs) -> "Locator":
        """Return what finds the branches that give these outputs."""
        filler = trunk.filler
        if filler is None and _needs(outputs) == Needs.ROWS_WITH_GAPS:
            filler = trunk.density.mixture
        return cls(trunk.fit.features, trunk.nodes.tree, branch_of, filler)

    def __call__(self, rows: Rows) -> Ints:
        X = self.features.prepare(rows.values)
        if self.filler is not None and not complete_rows(X).all():
            X = read_only(self.filler.fill(X, plausibly=True))
        undivided = self.trunk.level[self.branch_of < 0]
        node = self.trunk.route(X, depth=int(undivided.max(initial=-1)) + 1)
        return np.where(complete_rows(X), self.branch_of[node], -1)


def _needs(outputs: Outputs) -> Needs:
    return max((one.needs for one in outputs.values()), default=Needs.CUT)


class BranchingMaker:
    """Gives what `OutputMaker` does, for rows of any branch."""

    def __init__(self, query: Query, outputs: Outputs, dtype: Any) -> None:
        self._query, self._outputs, self._dtype = query, outputs, dtype
        self._of_trunk, grafter = OutputMaker(query, outputs, dtype), query.region.grafter
        self.columns = self._of_trunk.columns
        self.locate = Locator.of(query.region, grafter.branch_of, outputs)
        self._wide = _needs(outputs) >= Needs.NEIGHBORS or query.search == "nearest"
        node_bytes = query.region.nodes.frames.basis[0].nbytes * (24 if self._wide else 3)
        size = _CACHED_BYTES // (node_bytes * (int(grafter.branches.sizes.mean()) + 1))
        self._recent = Recent(self._of_kept_region, max(size, 2))

    def of_branch(self, branch: int) -> OutputMaker:
        """Return what answers for one branch's rows, and keep nothing of it."""
        trunk = self._query.region
        return self._of_trunk if branch < 0 else self._of(BranchRegion(trunk, branch, self._wide))

    def _of_kept_region(self, branch: int) -> OutputMaker:
        trunk = self._query.region
        return self._of_trunk if branch < 0 else self._of(trunk.branch(branch, self._wide))

    def _of(self, region: Region) -> OutputMaker:
        return OutputMaker(replace(self._query, region=region), self._outputs, self._dtype)

    def __call__(self, rows: Rows) -> dict[str, Any]:
        joined: dict[str, Array] = {}
        for branch, at in places_by_key(self.locate(rows)):
            for name, values in self._recent(branch)(rows.take(at)).items():
                if name not in joined:
                    joined[name] = np.empty((len(rows), *values.shape[1:]), values.dtype)
                joined[name][at] = values
        return joined or self._of_trunk(rows)


def maker_for(query: Query, outputs: Outputs, dtype: Any) -> OutputMaker | BranchingMaker:
    """Return what gives these outputs, from the trunk alone if that is enough."""
    trunk = query.region
    if trunk.fit.branches and (
        _needs(outputs) > Needs.CUT or len(entered_branches(trunk, query.cut, query.kind))
    ):
        return BranchingMaker(query, outputs, dtype)
    return OutputMaker(query, outputs, dtype)


def branch_demand(fit: Fit) -> int:
    """Return the memory of a task that works on a run of a fit's branches."""
    return 3 * RUN_BYTES + 6 * fit.node_bytes * int(fit.branches.sizes.max()) if fit.branches else 0


def regions_holding(trunk: Region, number: Ints) -> Iterator[tuple[Region, Ints, Ints]]:
    """Yield the regions that hold these nodes, with their places in `number` and in the region."""
    if trunk.fit.branches is None:
        yield trunk, np.arange(len(number)), number
        return
    for branch, at in places_by_key(trunk.grafter.holding(number)):
        region = trunk if branch < 0 else trunk.branch(branch, False)
        yield region, at, region.places_of(number[at])


def regions_under(trunk: Region, X: Array, cut: Ints) -> Iterator[tuple[Region, Ints, Ints]]:
    """Yield the regions that hold a cut's nodes for complete rows in fitted coordinates.

    With each come the places of its rows in X, and those of their nodes in the region.
    """

    def node_in(region: Region, rows: Array) -> Ints:
        tree, own = region.nodes.tree, np.flatnonzero(np.isin(region.number, cut))
        return covering(tree.parent, tree.level, own)[tree.route(read_only(rows))]

    node = node_in(trunk, X)
    if len(at := np.flatnonzero(node >= 0)):
        yield trunk, at, node[at]
    if len(deeper := np.flatnonzero(node < 0)):
        leaf = trunk.nodes.tree.route(read_only(X[deeper]))
        for branch, at in places_by_key(trunk.grafter.branch_of[leaf]):
            region = trunk.branch(branch, False)
            yield region, deeper[at], node_in(region, X[deeper[at]])
