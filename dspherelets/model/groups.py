"""The groups of a result that are read back into arrays, each with its way there and back."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from dspherelets.arrays import Floats, Variable, labelled, names_along, values_of
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.density.conditioning import Gaussians, padded
from dspherelets.geometry.density.filler import Fillers
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.pieces.family import Arrays, Family
from dspherelets.geometry.pieces.scores import ErrorSums
from dspherelets.geometry.rows.features import Features
from dspherelets.geometry.tree.routing import Tree
from dspherelets.store.tables import Table


def features_table(features: Features, feature_names: list[str]) -> Table:
    """Return how each of the input's features enters the fit."""
    offset, scale = np.full((2, len(features.used)), np.nan)
    offset[features.used], scale[features.used] = features.offset, features.scale
    return {
        "feature": names_along("feature", feature_names),
        "used": labelled("feature", features.used, "has a value in some row"),
        "offset": labelled("feature", offset, "subtracted before fitting"),
        "scale": labelled("feature", scale, "divided by before fitting"),
    }


def features_from(table: Table) -> Features:
    """Undo `features_table`."""
    used, offset, scale = (table[name].values for name in ("used", "offset", "scale"))
    return Features(used, offset[used], scale[used])


def fence_variables(fence: Fence) -> Table:
    """Return the part of the group `features` that tells stray rows."""
    return {
        "fence_low": labelled("feature", fence.low, "a row with a lower value is stray"),
        "fence_high": labelled("feature", fence.high, "a row with a higher value is stray"),
    }


def fence_from(table: Table) -> Fence:
    """Undo `fence_variables`, for new rows, which may cross it in any feature."""
    low, high = table["fence_low"].values, table["fence_high"].values
    return Fence(low, high, np.isfinite(low) | np.isfinite(high))


def used_names(features: Features, feature_names: list[str]) -> Variable:
    """Return the labels of the features that fitted coordinates have."""
    return names_along("feature", compress(feature_names, features.used))


def tree_variables(tree: Tree, frames: Frames) -> dict[str, Variable]:
    """Return the part of the group `nodes` that routes a row and gives its local coordinates."""
    table = {
        "node": labelled("node", np.arange(len(tree.parent)), "node"),
        "parent_node": labelled("node", tree.parent, "parent, -1 for the root"),
        "level": labelled("node", tree.level, "level of the tree"),
        "split_normal": labelled("node feature", tree.normal, "normal of the split"),
        "split_threshold": labelled("node", tree.threshold, "threshold of the split"),
        "origin": labelled("node feature", frames.mean, "mean of the training rows"),
        "basis": labelled("node frame_axis feature", frames.basis, "axes of the frame"),
    }
    if len(tree.landmarks):
        table["landmarks"] = labelled("landmark feature", tree.landmarks, "landmarks")
        table["landmark_node"] = labelled("landmark", tree.landmark_node, "leaf of the landmark")
    return table


def tree_from(table: Table) -> tuple[Tree, Frames]:
    """Undo `tree_variables`."""
    nodes = values_of(table)
    parent = nodes["parent_node"]
    if "landmarks" in nodes:
        tree = Tree.of_landmarks(parent, nodes["landmarks"], nodes["landmark_node"])
    else:
        tree = Tree.of_hyperplanes(parent, nodes["split_normal"], nodes["split_threshold"])
    return tree, Frames(parent, nodes["origin"], nodes["basis"])


def piece_variables(pieces: Mapping[Family, Arrays], kinds: list[str]) -> dict[str, Variable]:
    """Return the families' part of the group `nodes`. A variable is NaN for others' kinds."""
    table: dict[str, Variable] = {}
    for family, arrays in pieces.items():
        for name, (dims, meaning) in family.variables.items():
            values = arrays[name]
            if family.by_kind(name):
                shape = (len(values), len(kinds), *values.shape[2:])
                values = table[name].values if name in table else np.full(shape, np.nan)
                values[:, [kinds.index(kind) for kind in family.kinds]] = arrays[name]
            table[name] = labelled(f"node {dims}", values, meaning)
    return table


def moments_table(tree: Tree, moments: LeafMoments) -> Table:
    """Return the leaves' moments. Of a whole scatter matrix, one triangle is kept."""
    table = {
        "leaf": labelled("leaf", tree.leaves(), "node"),
        "rows": labelled("leaf role", moments.rows, "training rows and held-out rows"),
        "weight": labelled("leaf", moments.weight, "weight of the training rows"),
        "mean": labelled("leaf feature", moments.mean, "their mean"),
        "squares": labelled("leaf", moments.squares, "summed squared distance from the mean"),
    }
    if moments.factor.size:
        meaning = "F, where the scatter is about F'F"
        return table | {"factor": labelled("leaf rank feature", moments.factor, meaning)}
    upper = moments.scatter[:, *np.triu_indices(moments.mean.shape[1])]
    return table | {"scatter": labelled("leaf pair", upper, "upper triangle of the scatter")}


def moments_from(table: Table) -> LeafMoments:
    """Undo `moments_table`."""
    arrays = values_of(table)
    leaves, p = arrays["mean"].shape
    common = [arrays[name] for name in ("rows", "weight", "mean", "squares")]
    if "factor" in arrays:
        return LeafMoments._make([*common, np.empty((leaves, 0, 0)), arrays["factor"]])
    scatter, (row, column) = np.empty((leaves, p, p)), np.triu_indices(p)
    scatter[:, row, column] = scatter[:, column, row] = arrays["scatter"]
    return LeafMoments._make([*common, scatter, np.empty((leaves, 0, p))])


def sums_table(sums: Mapping[Family, tuple[Floats, ErrorSums]]) -> Table:
    """Return what each family's pieces and errors were worked out from, named by its last kind."""
    table = {}
    for family, (fitting, errors) in sums.items():
        for field, values in {"sums": fitting, **errors._asdict()}.items():
            name = f"{family.kinds[-1]}_{field}"
            dims = " ".join(f"{name}_axis_{axis}" for axis in range(1, values.ndim))
            table[name] = labelled(f"node {dims}", values, "sums that an update adds to")
    return table


def sums_from(table: Table, family: Family) -> tuple[Floats, ErrorSums]:
    """Undo `sums_table` for one family."""
    fitting, *errors = (
        table[f"{family.kinds[-1]}_{field}"].values for field in ("sums", *ErrorSums._fields)
    )
    return fitting, ErrorSums(*errors)


def fillers_table(fillers: Fillers) -> Table:
    """Return the Gaussians that fill a fit's gaps. Each mixture's names start with its own."""
    return {
        f"{role}_{name}": variable._replace(dims=(f"{role}_node", *variable.dims[1:]))
        for role, mixture in fillers._asdict().items()
        for name, variable in _mixture_table(mixture).items()
    }


def fillers_from(table: Table) -> Fillers:
    """Undo `fillers_table`."""
    return Fillers._make(
        _mixture_from({name.removeprefix(f"{role}_"): one for name, one in table.items()})
        for role in Fillers._fields
    )


def _mixture_table(mixture: Mixture) -> Table:
    own, p = mixture.gaussians, mixture.n_features
    return {
        "parent_node": labelled("node", mixture.parent, "parent, -1 for the root"),
        "mean": labelled("node feature", own.mean[:, :p], "mean"),
        "matrix": labelled("node row feature", own.matrix[..., :p], "precision, or a factor"),
        "spectrum": labelled("node eigenvalue", own.spectrum, "variances along a factor's rows"),
        "rest": labelled("node", own.rest, "variance in the other directions"),
        "log_det": labelled("node", own.log_det, "log determinant of the covariance"),
        "log_share": labelled("node", own.log_share, "log share of the weight"),
    }


def _mixture_from(table: Table) -> Mixture:
    arrays = values_of(table)
    wide = {name: padded(arrays[name]) for name in ("mean", "matrix")}
    gaussians = Gaussians._make(wide.get(name, arrays[name]) for name in Gaussians._fields)
    return Mixture(arrays["parent_node"], gaussians, arrays["mean"].shape[1])
