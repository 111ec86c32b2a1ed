"""A fit's arrays as the groups of a result. docs/format.md specifies them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Variable, labelled, names_along
from dspherelets.fitting.stages import Fitted
from dspherelets.geometry.choices.local_dimension import local_dimensions
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.registry import FAMILIES, kinds_of
from dspherelets.geometry.pieces.scores import Score, ratio, score_cut
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.cuts import by_level, pruning_curve
from dspherelets.model import groups
from dspherelets.model.findings import judge
from dspherelets.store.tables import Table


def _kinds(fitted: Fitted) -> list[str]:
    return list(kinds_of(one.family for one in fitted.families))


def judged_tables(fitted: Fitted, depth: int) -> tuple[dict[str, Table], dict[str, Any]]:
    """Return the groups `errors` and `nodes`, and the root attribute `model` but for its cut.

    The errors go down to `depth` even if the tree stops above it.
    """
    partition, nodes, errors = fitted.partition, _nodes_table(fitted), _errors_table(fitted, depth)
    facts = {
        "manifold_dim": partition.manifold_dim,
        "dimension_range": partition.dimension_range and list(partition.dimension_range),
        "n_features": fitted.cells.frames.mean.shape[1],
        "max_depth": partition.sizes.max_depth,
        "min_samples_leaf": partition.sizes.min_samples_leaf,
        "sample_rows": partition.sizes.sample,
    }
    # The kinds of the first family share a level, so that they are compared on the same cells.
    judges = {k: defaults.KIND if k in FAMILIES[0].kinds else k for k in _kinds(fitted)}
    found = {kind: judge(nodes, facts, kind) for kind in set(judges.values())}
    level, noise, verdict, _ = found[defaults.KIND]
    pieces = errors["pieces"].values
    finer = (verdict in ("exact", "noise-reached")) & (pieces > pieces[level])
    errors["fits_noise"] = labelled("level", finer, "pieces fit the noise")
    return {"errors": errors, "nodes": nodes}, facts | {
        "verdict": verdict,
        "recommended_level": level,
        "recommended_levels": {kind: found[own].level for kind, own in judges.items()},
        "noise": noise if math.isfinite(noise) else None,
    }


def all_tables(fitted: Fitted, judged: Mapping[str, Table], names: list[str]) -> dict[str, Table]:
    """Return all groups but `points`, given the input's feature names."""
    overview, tree = fitted.overview, fitted.partition.tree
    features = overview.screening.features
    tables = {
        **judged,
        "curve": _curve_table(fitted),
        "sample": _sample_table(fitted),
        "held_out": _held_out_table(fitted),
        "moments": groups.moments_table(tree, fitted.moments),
        "sums": groups.sums_table({one.family: (one.sums, one.errors) for one in fitted.families}),
    }
    if overview.fillers:
        tables["filler"] = groups.fillers_table(overview.fillers)
    for name, table in tables.items():
        if any("feature" in variable.dims for variable in table.values()):
            tables[name] = {"feature": groups.used_names(features, names), **table}
    fence = groups.fence_variables(overview.screening.fence)
    return tables | {"features": {**groups.features_table(features, names), **fence}}


def _errors_table(fitted: Fitted, depth: int) -> dict[str, Variable]:
    tree, cells, counts = fitted.partition.tree, fitted.cells, fitted.overview.counts
    levels = np.arange(max(tree.depth, depth) + 1)
    cuts = [by_level(tree.parent, tree.level, level) for level in levels.tolist()]
    scores = [score_cut(fitted.measured, cut, counts.held_out) for cut in cuts]
    score = Score(*map(np.array, zip(*scores, strict=True)))
    pieces = np.array([len(cut) for cut in cuts])
    freedom = np.column_stack(
        [
            family.parameters(cells.frames, family.of_kind(cells.frames, arrays, place).arrays)
            for family, arrays, *_ in fitted.families
            for place in range(len(family.kinds))
        ]
    )
    scatter = cells.variance * cells.weight
    diameter = 2 * np.sqrt([scatter[cut].sum() / cells.weight[0] for cut in cuts])
    both, plane = "level kind", "mean squared error of the plane of dimension d + 1"
    return {
        "level": labelled("level", levels, "level of the tree"),
        "kind": names_along("kind", _kinds(fitted)),
        "pieces": labelled("level", pieces, "number of pieces"),
        "diameter": labelled("level", diameter, "root-mean-square diameter of a cell"),
        "train_mse": labelled(both, score.train_mse, "training mean squared error"),
        "test_mse": labelled(both, score.test_mse, "held-out mean squared error"),
        "test_mse_se": labelled(both, score.test_mse_se, "standard error of test_mse"),
        "max_error": labelled(both, score.max_error, "largest distance of a row"),
        "parameters": labelled(both, [freedom[cut].sum(axis=0) for cut in cuts], "parameters"),
        "frame_train_mse": labelled("level", score.frame_train_mse, f"training {plane}"),
        "frame_test_mse": labelled("level", score.frame_test_mse, f"held-out {plane}"),
    }


def _nodes_table(fitted: Fitted) -> Table:
    """Return each node's place in the tree, its frame, its pieces and their errors."""
    cells, measured, kinds = fitted.cells, fitted.measured, _kinds(fitted)
    test_weight = measured.weight[:, 1:].sum(axis=1)
    train_mse = measured.loss[:, TRAINING] / measured.weight[:, TRAINING, None]
    test_mse = ratio(measured.loss[:, 1:].sum(axis=1), test_weight[:, None])
    local_dim = local_dimensions(cells.spectrum, cells.variance, cells.rows[:, 0])
    return {
        **groups.tree_variables(fitted.partition.tree, cells.frames),
        **groups.piece_variables({one.family: one.pieces for one in fitted.families}, kinds),
        "kind": names_along("kind", kinds),
        "rows": labelled("node", cells.rows.sum(axis=1), "training and held-out rows"),
        "test_rows": labelled("node", cells.rows[:, 1], "held-out rows"),
        "weight": labelled("node", cells.weight, "weight of the training rows"),
        "test_weight": labelled("node", test_weight, "weight of the held-out rows"),
        "diameter": labelled("node", 2 * np.sqrt(cells.variance), "root-mean-square diameter"),
        "spectrum": labelled("node eigenvalue", cells.spectrum, "eigenvalues of the covariance"),
        "local_dim": labelled("node", local_dim, "dimension at the scale of the cell"),
        "train_mse": labelled("node kind", train_mse, "training mean squared error"),
        "test_mse": labelled("node kind", test_mse, "held-out mean squared error"),
        "max_error": labelled("node kind", measured.max_error, "largest distance of a row"),
    }


def _curve_table(fitted: Fitted) -> Table:
    """Return the least training error for a number of pieces, along each kind's pruning hull."""
    parent, loss = fitted.partition.tree.parent, fitted.measured.loss[:, TRAINING]
    hulls = [pruning_curve(parent, np.ascontiguousarray(column)) for column in loss.T]
    pieces = np.unique(np.concatenate([sizes for sizes, _ in hulls]))
    mse = np.full((len(pieces), len(hulls)), np.nan)
    for kind, (sizes, least) in enumerate(hulls):
        mse[np.searchsorted(pieces, sizes), kind] = least / fitted.cells.weight[0]
    return {
        "pieces": labelled("pieces", pieces, "number of pieces"),
        "kind": names_along("kind", _kinds(fitted)),
        "train_mse": labelled("pieces kind", mse, "least training mean squared error"),
    }


def _held_out_table(fitted: Fitted) -> Table:
    """Return a few uniformly drawn held-out rows, which judge what is worked out later."""
    overview = fitted.overview
    return {
        "observed": labelled("row feature", overview.held_out, "a held-out row, with its gaps"),
        "position": labelled("row", overview.held_out_positions, "place among the input's rows"),
        "weight": labelled("row", overview.held_out_weights, "weight of the row"),
    }


def _sample_table(fitted: Fitted) -> Table:
    """Return a few uniformly drawn training rows, so that figures need no input."""
    rows, positions = fitted.overview.shown_rows, fitted.overview.shown_positions
    return {
        "observed": labelled("row feature", rows, "a training row, in fitted coordinates"),
        "position": labelled("row", positions, "place among the input's rows"),
        "leaf": labelled("row", fitted.partition.tree.route(read_only(rows)), "leaf of the tree"),
    }
