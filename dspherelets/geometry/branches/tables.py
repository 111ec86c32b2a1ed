"""Any set of a whole tree's nodes as one table, and tables grafted into a tree in memory.

The trunk's nodes have the first numbers. Those of each branch follow, one branch after another.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.frames import Cells, Frames, merge_upwards, principal_axes
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.pieces.family import Arrays
from dspherelets.geometry.pieces.nodes import Nodes, NodeStats
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.geometry.tree.growth import breadth_first
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.walks import count_children

#: The eigenpairs beyond those of `Nodes`, which complete a cell's covariance.
FURTHER = ("further_spectrum", "further_axes")


class NodeTable(NamedTuple):
    """Nodes by their numbers in the whole tree. Each of the `values` has a row for each."""

    number: Ints
    parent: Ints
    values: Arrays

    @classmethod
    def of(cls, nodes: Nodes, number: Ints | None = None) -> "NodeTable":
        """Return a tree's nodes, without what can be derived from the rest."""
        tree, frames = nodes.tree, nodes.frames
        number = np.arange(len(tree.parent)) if number is None else number
        stats = nodes.stats._replace(local_dim=None)._asdict()
        values = {
            "level": tree.level,
            "split_normal": tree.normal,
            "split_threshold": tree.threshold,
            "origin": frames.mean,
            "basis": frames.basis,
            **{name: nodes.pieces[name] for name in _piece_names(nodes.kinds)},
            **{name: column for name, column in stats.items() if column is not None},
        }
        return cls(number, np.where(tree.parent < 0, -1, number[tree.parent]), values)

    def take(self, chosen: Array | slice, names: Iterable[str] | None = None) -> "NodeTable":
        """Return some of the nodes, with only the values that are named."""
        names = self.values if names is None else names
        at = np.arange(len(self.number))[chosen]  # `take` is several times quicker than a mask.
        values = {name: self.values[name].take(at, axis=0) for name in names}
        return NodeTable(self.number[at], self.parent[at], values)

    def among(self, numbers: Ints, names: Iterable[str]) -> "NodeTable":
        """Return those of the nodes that sorted `numbers` name. Its own must be consecutive."""
        first = self.number[0] if len(self.number) else 0
        start, stop = np.searchsorted(numbers, [first, first + len(self.number)])
        return self.take(numbers[start:stop] - first, names)

    def beside(self, more: Arrays) -> "NodeTable":
        """Return the nodes with further values, or with these in place of their own."""
        return self._replace(values={**self.values, **more})


class Grafted(NamedTuple):
    """Nodes that form a tree, in breadth-first order."""

    number: Ints
    parent: Ints  # places in this tree
    values: Arrays

    def tree(self) -> Tree:
        """Return what routes rows. A node whose children were left out is a leaf."""
        splits = count_children(self.parent) > 0
        threshold = np.where(splits, self.values["split_threshold"], np.inf)
        return Tree.of_hyperplanes(self.parent, self.values["split_normal"], threshold)

    def nodes(self, kinds: list[str]) -> Nodes:
        """Return the tree with its pieces. Its levels count from its own root."""
        values = self.values
        frames = Frames(self.parent, values["origin"], values["basis"])
        pieces = {name: values[name] for name in _piece_names(kinds)}
        stats = NodeStats(**{name: values[name] for name in NodeStats._fields if name in values})
        return Nodes(self.tree(), frames, kinds, pieces, stats)

    def moments(self, sketched: bool) -> LeafMoments:
        """Return the leaves' moments, from their eigenpairs."""
        at = np.flatnonzero(count_children(self.parent) == 0)
        rows, tested, weight = (self.values[name][at] for name in ("rows", "test_rows", "weight"))

        def joined(*names: str) -> Floats:
            return np.concatenate([self.values[n][at] for n in names if n in self.values], axis=1)

        spectrum, axes = joined("spectrum", "further_spectrum"), joined("basis", "further_axes")
        factor = np.sqrt(weight[:, None] * spectrum)[:, :, None] * axes
        scatter = np.empty((len(at), 0, 0)) if sketched else factor.mT @ factor
        return LeafMoments(
            np.column_stack([rows - tested, tested]),
            weight,
            self.values["origin"][at],
            weight * self.values["diameter"][at] ** 2 / 4,
            scatter,
            factor if sketched else factor[:, :0],
        )


def graft(tables: Sequence[NodeTable]) -> Grafted:
    """Join tables, given in the order of their numbers, into the tree below the first node."""
    number = np.concatenate([table.number for table in tables])
    parent = np.searchsorted(number, np.concatenate([table.parent for table in tables]))
    parent[0] = -1

    def joined(name: str) -> Array:
        return np.concatenate([table.values[name] for table in tables])

    order, parent = breadth_first(parent, joined("level"))
    values = {name: joined(name).take(order, axis=0) for name in tables[0].values}
    return Grafted(number[order], parent, values)


def further_eigenpairs(
    nodes: Nodes, moments: LeafMoments, spread: Spread, cells: Cells | None = None
) -> dict[str, Floats]:
    """Return those of `FURTHER` that the moments hold, for every node.

    Where variances are equal, other axes would serve as well. So those of `cells` are kept, along
    which sums were taken.
    """
    tree, (_, q, p) = nodes.tree, nodes.frames.basis.shape
    if (count := moments.factor.shape[1] or p) == q:
        return {}
    spectrum, axes = principal_axes(tree, moments, merge_upwards(tree, moments), count, spread)
    rest = spectrum[:, nodes.stats.spectrum.shape[1] :], axes[:, q:]
    if cells is not None:
        rest[1][:, : cells.further_axes.shape[1]] = cells.further_axes
    return {name: values for name, values in zip(FURTHER, rest, strict=True) if values.size}


def _piece_names(kinds: list[str]) -> list[str]:
    families = families_for(kinds)
    return list({name: 0 for f in families for name in f.variables if name not in f.derived})
