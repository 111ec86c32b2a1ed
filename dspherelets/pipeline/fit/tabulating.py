"""A fit's arrays as the groups of a result, and back. docs/format.md specifies them."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Variable
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.choices.scale import Scale, choose_scale
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.scores import Score, ratio, score_cut
from dspherelets.geometry.pieces.spheres import KINDS, Pieces, parameter_count
from dspherelets.geometry.rows.features import Features, read_only
from dspherelets.geometry.tree.cuts import by_level, pruning_curve
from dspherelets.geometry.tree.routing import Tree
from dspherelets.io.results.tables import Table
from dspherelets.pipeline.fit.settings import Settings
from dspherelets.pipeline.fit.stages import Fitted, Partition

GROUPS = ("errors", "nodes", "curve", "features", "sample")
BEST = KINDS.index("best")


def _variable(dims: str, values: Any, meaning: str) -> Variable:
    return Variable(tuple(dims.split()), np.asarray(values), {"long_name": meaning})


def _names(dim: str, names: Any) -> Variable:
    return Variable((dim,), np.array(names, dtype=object))


def _used_names(features: Features, names: list[str]) -> Variable:
    return _names("feature", list(compress(names, features.used)))


def errors_table(fitted: Fitted, settings: Settings) -> tuple[Table, Scale]:
    """Return the error at each level, and the level that it recommends."""
    partition, cells, measured = fitted
    tree, d, p = partition.tree, partition.manifold_dim, len(partition.features.scale)
    # Levels that were asked for by number are there even if the tree stops above them.
    asked = settings.levels if isinstance(settings.levels, list) else []
    levels = np.arange(max(tree.depth, settings.max_depth or 0, *asked) + 1)
    cuts = [by_level(tree.parent, tree.level, level) for level in levels]
    scores = [score_cut(measured, cut, partition.counts.held_out) for cut in cuts]
    score = Score(*map(np.array, zip(*scores, strict=True)))
    pieces = np.array([len(cut) for cut in cuts])
    freedom = parameter_count(measured.pieces.curvature > 0, d, p)
    scatter = cells.variance * cells.weight
    diameter = 2 * np.sqrt([scatter[cut].sum() / cells.weight[0] for cut in cuts])

    grown = slice(tree.depth + 1)
    scale = choose_scale(
        train_mse=score.train_mse[grown, BEST],
        test_mse=score.test_mse[grown, BEST],
        diameter=diameter[grown],
        pieces=pieces[grown],
        n_rows=partition.counts.training,
        manifold_dim=d,
        n_features=p,
    )
    both = "level kind"
    return {
        "level": _variable("level", levels, "level of the tree"),
        "kind": _names("kind", KINDS),
        "pieces": _variable("level", pieces, "number of pieces"),
        "diameter": _variable("level", diameter, "root-mean-square diameter of a cell"),
        "fits_noise": _variable(
            "level", scale.reached_noise & (pieces > pieces[scale.level]), "pieces fit the noise"
        ),
        "train_mse": _variable(both, score.train_mse, "training mean squared error"),
        "test_mse": _variable(both, score.test_mse, "held-out mean squared error"),
        "test_mse_se": _variable(both, score.test_mse_se, "standard error of test_mse"),
        "max_error": _variable(both, score.max_error, "largest distance of a row"),
        "parameters": _variable(both, [freedom[cut].sum(axis=0) for cut in cuts], "parameters"),
    }, scale


def nodes_table(fitted: Fitted, feature_names: list[str]) -> Table:
    """Return each node's place in the tree, its frame, its pieces and their errors."""
    partition, cells, measured = fitted
    tree, frames, pieces = partition.tree, cells.frames, measured.pieces
    radius = ratio(np.ones(1), pieces.curvature)
    center = (
        frames.mean[:, None] + (pieces.point + pieces.normal * radius[..., None]) @ frames.basis
    )
    test_weight = measured.weight[:, 1:].sum(axis=1)
    train_mse = measured.loss[:, TRAINING] / measured.weight[:, TRAINING, None]
    test_mse = ratio(measured.loss[:, 1:].sum(axis=1), test_weight[:, None])
    in_frame = "node kind frame_axis"
    table = {
        "node": _variable("node", np.arange(len(tree.parent)), "node"),
        "kind": _names("kind", KINDS),
        "feature": _used_names(partition.features, feature_names),
        "parent_node": _variable("node", tree.parent, "parent, -1 for the root"),
        "level": _variable("node", tree.level, "level of the tree"),
        "rows": _variable("node", cells.rows.sum(axis=1), "training and held-out rows"),
        "test_rows": _variable("node", cells.rows[:, 1], "held-out rows"),
        "weight": _variable("node", cells.weight, "weight of the training rows"),
        "test_weight": _variable("node", test_weight, "weight of the held-out rows"),
        "split_normal": _variable("node feature", tree.normal, "normal of the split"),
        "split_threshold": _variable("node", tree.threshold, "threshold of the split"),
        "origin": _variable("node feature", frames.mean, "mean of the training rows"),
        "basis": _variable("node frame_axis feature", frames.basis, "axes of the frame"),
        "diameter": _variable("node", 2 * np.sqrt(cells.variance), "root-mean-square diameter"),
        "spectrum": _variable("node eigenvalue", cells.spectrum, "eigenvalues of the covariance"),
        "point": _variable(in_frame, pieces.point, "a point on the piece"),
        "normal": _variable(in_frame, pieces.normal, "unit normal there, towards the center"),
        "curvature": _variable("node kind", pieces.curvature, "1 / radius, 0 for a plane"),
        "center": _variable("node kind feature", center, "center, NaN for a plane"),
        "radius": _variable("node kind", np.where(radius > 0, radius, np.inf), "radius"),
        "train_mse": _variable("node kind", train_mse, "training mean squared error"),
        "test_mse": _variable("node kind", test_mse, "held-out mean squared error"),
        "max_error": _variable("node kind", measured.max_error, "largest distance of a row"),
    }
    if len(tree.landmarks):
        table["landmarks"] = _variable("landmark feature", tree.landmarks, "landmarks")
        table["landmark_node"] = _variable("landmark", tree.landmark_node, "leaf of the landmark")
    return table


def curve_table(fitted: Fitted) -> Table:
    """Return the least training error for a number of pieces, along each kind's pruning hull."""
    parent, loss = fitted.partition.tree.parent, fitted.measured.loss[:, TRAINING]
    hulls = [pruning_curve(parent, np.ascontiguousarray(column)) for column in loss.T]
    pieces = np.unique(np.concatenate([sizes for sizes, _ in hulls]))
    mse = np.full((len(pieces), len(KINDS)), np.nan)
    for kind, (sizes, least) in enumerate(hulls):
        mse[np.searchsorted(pieces, sizes), kind] = least / fitted.cells.weight[0]
    return {
        "pieces": _variable("pieces", pieces, "number of pieces"),
        "kind": _names("kind", KINDS),
        "train_mse": _variable("pieces kind", mse, "least training mean squared error"),
    }


def features_table(features: Features, feature_names: list[str]) -> Table:
    """Return how each of the input's features enters the fit."""
    offset, scale = np.full((2, len(features.used)), np.nan)
    offset[features.used], scale[features.used] = features.offset, features.scale
    return {
        "feature": _names("feature", feature_names),
        "used": _variable("feature", features.used, "has a value in some row"),
        "offset": _variable("feature", offset, "subtracted before fitting"),
        "scale": _variable("feature", scale, "divided by before fitting"),
    }


def sample_table(partition: Partition, feature_names: list[str]) -> Table:
    """Return a few uniformly drawn training rows, so that figures need no input."""
    rows = partition.shown_rows
    return {
        "feature": _used_names(partition.features, feature_names),
        "observed": _variable("row feature", rows, "a training row, in fitted coordinates"),
        "position": _variable("row", partition.shown_positions, "place among the input's rows"),
        "leaf": _variable("row", partition.tree.route(read_only(rows)), "leaf of the tree"),
    }


def values_of(table: Table) -> Mapping[str, Array]:
    """Return a table's arrays without their labels."""
    return {name: variable.values for name, variable in table.items()}


def features_from(table: Table) -> Features:
    """Undo `features_table`."""
    used, offset, scale = (table[name].values for name in ("used", "offset", "scale"))
    return Features(used, offset[used], scale[used])


def geometry_from(table: Table) -> tuple[Tree, Frames, Pieces]:
    """Return the tree, the frames and the pieces (node, kind) in a table of nodes."""
    nodes = values_of(table)
    parent = nodes["parent_node"]
    if "landmarks" in nodes:
        tree = Tree.of_landmarks(parent, nodes["landmarks"], nodes["landmark_node"])
    else:
        tree = Tree.of_hyperplanes(parent, nodes["split_normal"], nodes["split_threshold"])
    frames = Frames(parent, nodes["origin"], nodes["basis"])
    return tree, frames, Pieces(nodes["point"], nodes["normal"], nodes["curvature"])
