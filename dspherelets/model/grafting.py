"""Put together the nodes that answer for one branch's rows, reading no more than that takes."""

from functools import cached_property

import numpy as np

from dspherelets.arrays import Ints
from dspherelets.geometry.branches.roots import (
    REACH,
    branch_of_nodes,
    path_to,
    remoteness,
    within_reach,
)
from dspherelets.geometry.branches.tables import (
    FURTHER,
    Grafted,
    NodeTable,
    further_eigenpairs,
    graft,
)
from dspherelets.geometry.density.samples import serial
from dspherelets.store.fits.parts import Branches, Fit

# A surface's branch has about six neighbours. In many dimensions all are, so the nearest must do.
_NEIGHBORS = 8
_FEWEST_NEARBY = 4096
_PLACES = ("level", "origin", "diameter")


class Grafter:
    """Joins a fit's trunk with its branches."""

    def __init__(self, fit: Fit, branches: Branches) -> None:
        self.fit, self.branches, self.tree = fit, branches, fit.trunk.tree
        #: The branch of each of the trunk's nodes, and -1 above the roots.
        self.branch_of = branch_of_nodes(self.tree, branches.roots)
        #: The number of each branch's first node, and then the number of all nodes.
        self.first = len(self.tree.parent) + branches.starts

    @cached_property
    def trunk(self) -> NodeTable:
        """The trunk's nodes, with the splits of its forks."""
        forks, normal, threshold = self.branches.forks, self.tree.normal, self.tree.threshold
        normal, threshold = normal.copy(), threshold.copy()
        normal[forks.node], threshold[forks.node] = forks.normal, forks.threshold
        splits = {"split_normal": normal, "split_threshold": threshold}
        return NodeTable.of(self.fit.trunk).beside(splits)

    def below_trunk(self, branch: int) -> NodeTable:
        """Return a branch's own nodes, by their numbers in the whole tree."""
        table, shift = self.branches.pages.nodes(branch), self.branches.starts[branch]
        parent = table.parent + shift * (table.parent >= self.first[0])
        return NodeTable(table.number + shift, parent, table.values)

    def holding(self, number: Ints) -> Ints:
        """Return the branch that holds each node, and -1 for the trunk."""
        return np.searchsorted(self.first, number, "right") - 1

    def alone(self, branch: int) -> Grafted:
        """Return a branch, with the way to it from the root."""
        opened = self.branch_of == branch
        opened[path_to(self.tree, self.branches.roots[branch])] = True
        trunk = self.trunk.take(np.append(True, opened[self.tree.parent[1:]]))
        return graft([trunk, self.below_trunk(branch)])

    def with_neighbors(self, branch: int) -> Grafted:
        """Return a branch among the cells around it, which are coarser the further they lie."""
        root, trunk = self.branches.roots[branch], self.trunk.take(slice(None), _PLACES)
        tables = {k: self.below_trunk(k) for k in sorted([branch, *self._neighbors(branch, trunk)])}
        places = graft([trunk, *tables.values()])
        holder = self.holding(places.number)
        holder[holder < 0] = self.branch_of[places.number[holder < 0]]
        own = holder == branch
        most = max(int(own.sum()), _FEWEST_NEARBY)
        kept = within_reach(places, remoteness(self.tree, root, places), own, most)
        whole = self._trunk_with_covariances
        return graft([one.among(kept, whole.values) for one in (whole, *tables.values())])

    def _neighbors(self, branch: int, trunk: NodeTable) -> list[int]:
        forks = self.branches.forks.node
        distance = remoteness(self.tree, self.branches.roots[branch], Grafted(*trunk))[forks]
        near = self.branch_of[
            forks[np.argsort(distance, kind="stable")[: np.sum(distance < REACH)]]
        ]
        return [k for k in dict.fromkeys(near.tolist()) if k != branch][:_NEIGHBORS]

    @cached_property
    def _trunk_with_covariances(self) -> NodeTable:
        assert self.fit.moments is not None
        further = further_eigenpairs(self.fit.trunk, self.fit.moments, serial)
        if (axes := further.get(FURTHER[1])) is not None:
            further[FURTHER[1]] = axes.astype(np.float32)  # For wide rows they are most of a model.
        return self.trunk.beside(further)
