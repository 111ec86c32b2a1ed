"""From what the passes found to the parts of a fit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array
from dspherelets.fitting.stages import FittedTree
from dspherelets.fitting.trunk import Trunk
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.choices.local_dimension import local_dimensions
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.nodes import Nodes, NodeStats
from dspherelets.geometry.pieces.registry import FAMILIES, kinds_of
from dspherelets.geometry.pieces.scores import Score, ratio, score_cut
from dspherelets.geometry.tree.cuts import by_level, pruning_curve
from dspherelets.store.fits.parts import Curve, Fit, LevelErrors
from dspherelets.store.fits.record import Findings, Record
from dspherelets.store.header import Header


def make_fit(
    trunk: Trunk, job: Header, names: list[str], cut: Mapping[str, Any], depth: int
) -> Fit:
    """Return a job's fit, given the input's feature names, with errors down to `depth` at least."""
    overview, _, fitted = trunk
    nodes, (low, high, _) = nodes_of(fitted), overview.screening.fence
    findings = findings_of(trunk, nodes, cut)
    return Fit(
        record=Record.of(job, overview.counts, findings),
        feature_names=names,
        features=overview.screening.features,
        trunk=nodes,
        errors=errors_of(trunk, findings, depth),
        curve=_curve_of(fitted),
        sample=overview.shown,
        held_out=overview.held_out,
        # New rows may cross it in any feature.
        fence=Fence(low, high, np.isfinite(low) | np.isfinite(high)),
        moments=fitted.moments,
        sums={one.family.kinds[-1]: one.sums for one in fitted.families},
        fillers=overview.fillers,
    )


def nodes_of(fitted: FittedTree) -> Nodes:
    """Return each node's place in the tree, its frame, its pieces and their errors."""
    cells, measured = fitted.cells, fitted.measured
    test_weight = measured.weight[:, 1:].sum(axis=1)
    stats = NodeStats(
        rows=cells.rows.sum(axis=1),
        test_rows=cells.rows[:, 1],
        weight=cells.weight,
        test_weight=test_weight,
        diameter=2 * np.sqrt(cells.variance),
        spectrum=cells.spectrum,
        train_mse=measured.loss[:, TRAINING] / measured.weight[:, TRAINING, None],
        test_mse=ratio(measured.loss[:, 1:].sum(axis=1), test_weight[:, None]),
        max_error=measured.max_error,
        local_dim=local_dimensions(cells.spectrum, cells.variance, cells.rows[:, 0]),
    )
    return Nodes(fitted.tree, cells.frames, _kinds(fitted), _pieces_of(fitted), stats)


def _kinds(fitted: FittedTree) -> list[str]:
    return list(kinds_of(one.family for one in fitted.families))


def _pieces_of(fitted: FittedTree) -> dict[str, Array]:
    """Return all the families' variables. One that differs by kind is NaN for others' kinds."""
    pieces: dict[str, Array] = {}
    kinds = _kinds(fitted)
    for family, arrays, _ in fitted.families:
        for name in family.variables:
            values = arrays[name]
            if family.by_kind(name):
                shape = (len(values), len(kinds), *values.shape[2:])
                values = pieces[name] if name in pieces else np.full(shape, np.nan)
                values[:, [kinds.index(kind) for kind in family.kinds]] = arrays[name]
            pieces[name] = values
    return pieces


def findings_of(trunk: Trunk, nodes: Nodes, cut: Mapping[str, Any]) -> Findings:
    """Return what the nodes recommend. Unless a `cut` is given, that level is the default one."""
    partition, sizes = trunk.partition, trunk.partition.sizes
    # The kinds of the first family share a level, so that they are compared on the same cells.
    judges = {k: defaults.KIND if k in FAMILIES[0].kinds else k for k in nodes.kinds}
    limits = sizes.max_depth, sizes.min_samples_leaf
    found = {kind: judge(nodes, kind, *limits) for kind in set(judges.values())}
    level, noise, verdict, _ = found[defaults.KIND]
    return Findings(
        manifold_dim=partition.manifold_dim,
        dimension_range=partition.dimension_range and list(partition.dimension_range),
        n_features=nodes.frames.mean.shape[1],
        max_depth=sizes.max_depth,
        min_samples_leaf=sizes.min_samples_leaf,
        sample_rows=sizes.sample,
        verdict=verdict,
        recommended_level=level,
        recommended_levels={kind: found[own].level for kind, own in judges.items()},
        noise=noise if math.isfinite(noise) else None,
        cut=cut or {"level": level},
    )


def errors_of(trunk: Trunk, findings: Findings, depth: int) -> LevelErrors:
    """Return the errors by level, down to `depth` even if the tree stops above it."""
    fitted, held_out = trunk.fitted, trunk.overview.counts.held_out
    tree, cells = fitted.tree, fitted.cells
    cuts = [by_level(tree.parent, tree.level, j) for j in range(max(tree.depth, depth) + 1)]
    scores = [score_cut(fitted.measured, cut, held_out) for cut in cuts]
    pieces = np.array([len(cut) for cut in cuts])
    freedom = np.column_stack(
        [
            family.parameters(cells.frames, family.of_kind(cells.frames, arrays, place).arrays)
            for family, arrays, _ in fitted.families
            for place in range(len(family.kinds))
        ]
    )
    scatter, has_floor = cells.variance * cells.weight, findings.noise is not None
    return LevelErrors(
        kinds=_kinds(fitted),
        pieces=pieces,
        diameter=2 * np.sqrt([scatter[cut].sum() / cells.weight[0] for cut in cuts]),
        parameters=np.array([freedom[cut].sum(axis=0) for cut in cuts]),
        fits_noise=has_floor & (pieces > pieces[findings.recommended_level]),
        **Score(*map(np.array, zip(*scores, strict=True)))._asdict(),
    )


def _curve_of(fitted: FittedTree) -> Curve:
    parent, loss = fitted.tree.parent, fitted.measured.loss[:, TRAINING]
    hulls = [pruning_curve(parent, np.ascontiguousarray(column)) for column in loss.T]
    pieces = np.unique(np.concatenate([sizes for sizes, _ in hulls]))
    mse = np.full((len(pieces), len(hulls)), np.nan)
    for kind, (sizes, least) in enumerate(hulls):
        mse[np.searchsorted(pieces, sizes), kind] = least / fitted.cells.weight[0]
    return Curve(pieces, mse)
