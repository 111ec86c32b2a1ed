"""The scale that a fitted tree recommends for one kind of piece."""

import numpy as np

from dspherelets.arrays import Array
from dspherelets.geometry.choices.residuals import NodeErrors
from dspherelets.geometry.choices.scale import Recommendation, recommend
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.registry import families_for

# Leaves that hold less than this share of the error are not worth a deeper tree.
_NEGLIGIBLE = 0.01


def judge(nodes: Nodes, kind: str, max_depth: int, min_samples_leaf: int) -> Recommendation:
    """Judge a tree that was grown within these limits."""
    stats, d = nodes.stats, nodes.manifold_dim
    errors = NodeErrors(
        parent=nodes.tree.parent,
        level=nodes.tree.level,
        rows=stats.fitted_rows,
        weight=stats.weight,
        test_weight=stats.test_weight,
        train_mse=nodes.by_kind("train_mse", kind),
        test_mse=nodes.by_kind("test_mse", kind),
        variance=stats.diameter**2 / 4,
        spectrum=stats.spectrum,
        curvature=np.nan_to_num(nodes.pieces["curvature"][:, nodes.kinds.index(kind)]),
        manifold_dim=d,
        n_features=nodes.frames.mean.shape[1],
        max_depth=max_depth,
        min_samples_leaf=min_samples_leaf,
    )
    return recommend(errors, families_for([kind])[-1].coefficients(d))


def unfinished_leaves(nodes: Nodes, kind: str, found: Recommendation, smallest: int) -> Array:
    """Mark the leaves that have the rows to be split, and an error that is above any floor."""
    stats, is_leaf = nodes.stats, nodes.tree.children()[1] == 0
    unfinished = is_leaf & ~found.finished & (stats.fitted_rows >= 2 * smallest)
    loss = nodes.by_kind("train_mse", kind) * stats.weight
    return unfinished & (loss[unfinished].sum() > _NEGLIGIBLE * loss[is_leaf].sum())
