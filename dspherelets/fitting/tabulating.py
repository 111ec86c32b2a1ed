"""From what the passes found to the parts of a fit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dspherelets import defaults
from dspherelets.fitting.node_values import deciding_kind, nodes_of, sums_by_node
from dspherelets.fitting.stages import FittedTree
from dspherelets.fitting.trunk import Trunk
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.levels import LevelSums
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.scores import Score, score_cut
from dspherelets.geometry.tree.cuts import pruning_curve
from dspherelets.store.fits.parts import Curve, Fit, LevelErrors
from dspherelets.store.fits.record import Findings, Record
from dspherelets.store.header import Header


def make_fit(
    trunk: Trunk, job: Header, names: list[str], cut: Mapping[str, Any], depth: int
) -> Fit:
    """Return a job's fit, given the input's feature names, with errors down to `depth` at least."""
    overview, _, fitted = trunk
    nodes, (low, high, _) = nodes_of(fitted, derived=True), overview.screening.fence
    findings, tree = findings_of(trunk, nodes, cut), nodes.tree
    record = Record.of(job, overview.counts, findings, overview.screening.holdout)
    is_leaf = tree.children()[1] == 0
    levels = sums_by_node(fitted).by_level(tree.level, np.ones_like(is_leaf), is_leaf)
    return Fit(
        record=record,
        feature_names=names,
        features=overview.screening.features,
        trunk=nodes,
        errors=errors_of(levels, record, nodes.kinds, max(tree.depth, depth)),
        curve=_curve_of(fitted),
        sample=overview.shown,
        held_out=overview.held_out,
        dropped=overview.dropped if len(overview.dropped.weight) else None,
        # New rows may cross it in any feature.
        fence=Fence(low, high, np.isfinite(low) | np.isfinite(high)),
        moments=fitted.moments,
        tested_moments=fitted.tested_moments,
        sums={one.family.kinds[-1]: one.sums for one in fitted.families},
        fillers=overview.fillers,
    )


def findings_of(trunk: Trunk, nodes: Nodes, cut: Mapping[str, Any]) -> Findings:
    """Return what the nodes recommend. Unless a `cut` is given, that level is the default one."""
    partition, sizes = trunk.partition, trunk.partition.sizes
    judges, limits = (
        {k: deciding_kind(k) for k in nodes.kinds},
        (sizes.trunk_depth, sizes.min_samples_leaf),
    )
    found = {kind: judge(nodes, kind, *limits) for kind in set(judges.values())}
    rehearsal = trunk.overview.fillers and trunk.overview.fillers.rehearsal
    level, noise, verdict, *_ = found[defaults.KIND]
    return Findings(
        manifold_dim=partition.manifold_dim,
        dimension_range=partition.dimension_range and list(partition.dimension_range),
        n_features=nodes.frames.mean.shape[1],
        max_depth=sizes.trunk_depth,
        min_samples_leaf=sizes.min_samples_leaf,
        sample_rows=sizes.sample,
        verdict=verdict,
        recommended_level=level,
        recommended_levels={kind: found[own].level for kind, own in judges.items()},
        noise=noise if math.isfinite(noise) else None,
        cut=cut or {"level": level},
        fill_error=rehearsal.error if rehearsal else None,
    )


def errors_of(sums: LevelSums, record: Record, kinds: list[str], depth: int) -> LevelErrors:
    """Return the errors by level, down to `depth` even if the tree stops above it."""
    levels, found = np.arange(depth + 1), record.findings
    scores = [score_cut(sums.measured, level, record.counts.held_out) for level in levels[:, None]]
    pieces, has_floor = sums.pieces[levels], found.noise is not None
    return LevelErrors(
        kinds=kinds,
        pieces=pieces,
        diameter=2 * np.sqrt(sums.scatter[levels] / sums.measured.weight[0, TRAINING]),
        parameters=sums.parameters[levels],
        fits_noise=has_floor & (pieces > pieces[found.recommended_level]),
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
