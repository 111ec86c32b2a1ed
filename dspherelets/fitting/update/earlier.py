"""What a model knows of one branch's rows, in the form that an update adds to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.fitting.stages import EarlierRows, cells_of
from dspherelets.geometry.branches.roots import branch_of_nodes
from dspherelets.geometry.branches.tables import Grafted, NodeTable, further_eigenpairs, graft
from dspherelets.geometry.cells.frames import Cells
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.density.samples import serial
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.geometry.rows.features import complete_rows, read_only
from dspherelets.geometry.tree.routing import Tree
from dspherelets.model.grafting import Grafter
from dspherelets.store.fits.parts import FamilySums, Fit, KeptRows

_GROW_WITH_ROWS = ("rows", "test_rows", "weight", "test_weight", "max_error")


@dataclass(frozen=True)
class EarlierBranches:
    """A model's nodes by branch. Where it has no branches, they are parts of its trunk."""

    fit: Fit
    roots: Ints

    @cached_property
    def _branch_of(self) -> Ints:
        return branch_of_nodes(self.fit.trunk.tree, self.roots)

    @cached_property
    def _trunk(self) -> NodeTable:
        fit = self.fit
        return Grafter(fit, fit.branches).trunk if fit.branches else NodeTable.of(fit.trunk)

    def __getitem__(self, number: int) -> tuple[Grafted, KeptRows, KeptRows]:
        """Return a branch's nodes from its root down, and its training and held-out samples."""
        fit, own = self.fit, self._branch_of == number
        top = self._with_sums(own)
        if fit.branches:
            page = fit.branches.pages[number]
            return graft([top, page.nodes]), page.sample, page.held_out

        def within(kept: KeptRows) -> KeptRows:
            X = read_only(kept.observed)
            chosen = own[fit.trunk.tree.route(X)] & complete_rows(X)
            return KeptRows._make(field[chosen] for field in kept)

        assert fit.held_out is not None
        return graft([top]), within(fit.sample), within(fit.held_out)

    def _with_sums(self, own: Array) -> NodeTable:
        """Return a part of the trunk, with what branches keep of their nodes."""
        fit, top = self.fit, self._trunk.take(own)
        assert fit.moments is not None and fit.sums is not None
        nodes, leaves = graft([top]).nodes(fit.trunk.kinds), own[fit.trunk.tree.leaves()]
        moments = LeafMoments._make(field[leaves] for field in fit.moments)
        families = families_for(nodes.kinds)
        cells = cells_of(nodes.tree, moments, nodes.manifold_dim, families, serial)
        further = further_eigenpairs(nodes, moments, serial, cells)
        weight, frame_loss = fit.sums[families[0].kinds[-1]].errors.totals[own, TRAINING, :2].T
        sums = {f"{name}_sums": one.fitting[own] for name, one in fit.sums.items()}
        return top.beside({**further, **sums, "frame_mse": frame_loss / weight})


def carried(whole: Grafted, tree: Tree, source: Ints) -> Grafted:
    """Return a larger tree's nodes, each with the rows of its `source`, or with none for -1."""
    values = {name: own[np.maximum(source, 0)] for name, own in whole.values.items()}
    for name, own in values.items():
        if name in _GROW_WITH_ROWS or name.endswith("_sums"):
            own[source < 0] = 0
    splits = {"split_normal": tree.normal, "split_threshold": tree.threshold}
    return Grafted(np.append(whole.number, -1)[source], tree.parent, values | splits)


def earlier_rows(
    whole: Grafted, nodes: Nodes, batches: int, sketched: bool, filled: bool
) -> EarlierRows:
    """Return the sums over the rows of these nodes."""
    sums, exact = _family_sums(whole, nodes.kinds, batches), not (filled or sketched)
    return EarlierRows(whole.moments(sketched), _cells(whole, nodes), sums, exact)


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
