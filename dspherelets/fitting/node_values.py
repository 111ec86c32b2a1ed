"""From what the passes found to each node's values, and to what those recommend."""

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array
from dspherelets.fitting.stages import FittedTree
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.choices.local_dimension import local_dimensions
from dspherelets.geometry.choices.scale import Recommendation
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.levels import LevelSums
from dspherelets.geometry.pieces.nodes import Nodes, NodeStats
from dspherelets.geometry.pieces.registry import FAMILIES, kinds_of
from dspherelets.geometry.pieces.scores import ratio


def nodes_of(fitted: FittedTree, *, derived: bool = False) -> Nodes:
    """Return each node's place in the tree, its frame, its pieces and their errors.

    Only a trunk stores the variables that are `derived`.
    """
    cells, measured = fitted.cells, fitted.measured
    test_weight, merged = measured.weight[:, 1:].sum(axis=1), fitted.tested_moments is not None
    stats = NodeStats(
        rows=cells.rows[:, 0] + cells.rows[:, 1],
        test_rows=cells.rows[:, 1],
        weight=cells.weight,
        test_weight=test_weight,
        diameter=2 * np.sqrt(cells.variance),
        spectrum=cells.spectrum,
        train_mse=measured.loss[:, TRAINING] / measured.weight[:, TRAINING, None],
        test_mse=ratio(measured.loss[:, 1:].sum(axis=1), test_weight[:, None]),
        max_error=measured.max_error,
        merged_rows=cells.rows[:, 1] if merged else None,
    )
    if derived:
        local_dim = local_dimensions(cells.spectrum, cells.variance, stats.fitted_rows)
        stats = stats._replace(local_dim=local_dim)
    return Nodes(fitted.tree, cells.frames, _kinds(fitted), _pieces_of(fitted, derived), stats)


def _kinds(fitted: FittedTree) -> list[str]:
    return list(kinds_of(one.family for one in fitted.families))


def _pieces_of(fitted: FittedTree, derived: bool) -> dict[str, Array]:
    """Return all the families' variables. One that differs by kind is NaN for others' kinds."""
    pieces: dict[str, Array] = {}
    kinds = _kinds(fitted)
    for family, arrays, _ in fitted.families:
        more = family.derive(fitted.cells.frames, arrays) if derived else {}
        for name, own in {**arrays, **more}.items():
            values = np.ascontiguousarray(own)
            if family.by_kind(name) and len(family.kinds) < len(kinds):
                shape = (len(values), len(kinds), *values.shape[2:])
                values = pieces[name] if name in pieces else np.full(shape, np.nan)
                values[:, [kinds.index(kind) for kind in family.kinds]] = own
            pieces[name] = values
    return pieces


def sums_by_node(fitted: FittedTree) -> LevelSums:
    """Return what each node adds to the errors of a level that it is part of."""
    cells = fitted.cells
    freedom = [family.parameters(cells.frames, arrays) for family, arrays, _ in fitted.families]
    return LevelSums(
        fitted.measured,
        pieces=np.ones(len(cells.weight), np.int64),
        scatter=cells.variance * cells.weight,
        spectrum=cells.spectrum * cells.weight[:, None],
        parameters=np.hstack(freedom),
    )


def deciding_kind(kind: str) -> str:
    """Return the kind whose level this one takes. Planes and spheres are compared on one."""
    return defaults.KIND if kind in FAMILIES[0].kinds else kind


def judge_kinds(nodes: Nodes, max_depth: int, min_samples_leaf: int) -> dict[str, Recommendation]:
    """Return what the nodes recommend for each kind."""
    return {kind: judge(nodes, kind, max_depth, min_samples_leaf) for kind in nodes.kinds}
