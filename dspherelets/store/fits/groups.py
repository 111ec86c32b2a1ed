"""The groups of a stored fit, each with its way there and back."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Ints, labelled, names_along, values_of
from dspherelets.geometry.branches.totals import Hull, Totals
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.density.conditioning import Gaussians, padded
from dspherelets.geometry.density.deviations import Widening
from dspherelets.geometry.density.filler import Fillers, Rehearsal
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.pieces.levels import LevelSums
from dspherelets.geometry.pieces.nodes import Nodes, NodeStats
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.geometry.pieces.scores import ErrorSums, Measured
from dspherelets.geometry.rows.features import Features, read_only
from dspherelets.geometry.tree.routing import Tree
from dspherelets.store.fits.parts import (
    Curve,
    FamilySums,
    Fit,
    Forks,
    KeptRows,
    LevelErrors,
    Signature,
)
from dspherelets.store.tables import Table

#: The dimensions and the meaning of each variable that is a field of a part.
Fields = Mapping[str, tuple[str, str]]

_PLANE = "mean squared error of the plane of dimension d + 1"
_ERRORS: Fields = {
    "pieces": ("level", "number of pieces"),
    "diameter": ("level", "root-mean-square diameter of a cell"),
    "train_mse": ("level kind", "training mean squared error"),
    "test_mse": ("level kind", "held-out mean squared error"),
    "test_mse_se": ("level kind", "standard error of test_mse"),
    "max_error": ("level kind", "largest distance of a row"),
    "parameters": ("level kind", "parameters"),
    "frame_train_mse": ("level", f"training {_PLANE}"),
    "frame_test_mse": ("level", f"held-out {_PLANE}"),
    "gain": ("level kind", "share of the planes' held-out error that is saved"),
    "gain_se": ("level kind", "standard error of gain"),
    "fits_noise": ("level", "pieces fit the noise"),
}
_STATS: Fields = {
    "rows": ("node", "training and held-out rows"),
    "test_rows": ("node", "held-out rows"),
    "merged_rows": ("node", "held-out rows that joined the fit once they were measured"),
    "weight": ("node", "weight of the training rows"),
    "test_weight": ("node", "weight of the held-out rows"),
    "diameter": ("node", "root-mean-square diameter"),
    "spectrum": ("node eigenvalue", "eigenvalues of the covariance"),
    "local_dim": ("node", "dimension at the scale of the cell"),
    "train_mse": ("node kind", "training mean squared error"),
    "test_mse": ("node kind", "held-out mean squared error"),
    "max_error": ("node kind", "largest distance of a row"),
    "split_rank": ("node kind", "rank of the split, by the error that it saves for each piece"),
    "split_helps": ("node kind", "whether the recommended cut lies below the node"),
}
_PLACES: Fields = {
    "parent_node": ("node", "parent, -1 for the root"),
    "level": ("node", "level of the tree"),
    "split_normal": ("node feature", "normal of the split"),
    "split_threshold": ("node", "threshold of the split"),
    "origin": ("node feature", "mean of the training rows"),
    "basis": ("node frame_axis feature", "axes of the frame"),
}
_OF_BRANCHES: Fields = {
    "further_spectrum": ("node further_eigenvalue", "eigenvalues that follow the spectrum's"),
    "further_axes": ("node further_eigenvector feature", "eigenvectors that follow the frame's"),
    "frame_mse": ("node", f"training {_PLANE}"),
}
_FORKS: Fields = {
    "node": ("fork", "a leaf of the trunk that has children in a branch"),
    "normal": ("fork feature", "normal of its split"),
    "threshold": ("fork", "threshold of its split"),
}
_CURVE: Fields = {
    "pieces": ("pieces", "number of pieces"),
    "train_mse": ("pieces kind", "least training mean squared error"),
}
KEPT_ROWS: Fields = {
    "observed": ("row feature", "a row, in fitted coordinates"),
    "position": ("row", "place among the input's rows"),
    "weight": ("row", "weight of the row"),
}


def _variables(part: Any, fields: Fields) -> Table:
    return {
        name: labelled(dims, getattr(part, name), meaning)
        for name, (dims, meaning) in fields.items()
        if getattr(part, name) is not None
    }


def _part(cls: Any, table: Table, **others: Any) -> Any:
    """Undo `_variables`. Only a field with a default may be absent."""
    present = (name for name in cls._fields if name in table or name not in cls._field_defaults)
    return cls(**{name: table[name].values for name in present if name not in others}, **others)


def with_feature_names(table: Table, fit: Fit) -> Table:
    """Return a table with the labels of the fitted features, if it has that dimension."""
    if not any("feature" in variable.dims for variable in table.values()):
        return table
    names = compress(fit.feature_names, fit.features.used)
    return {"feature": names_along("feature", names), **table}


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


def fence_variables(fence: Fence | None) -> Table:
    """Return the part of the group `features` that tells stray rows."""
    if fence is None:
        return {}
    return {
        "fence_low": labelled("feature", fence.low, "a row with a lower value is stray"),
        "fence_high": labelled("feature", fence.high, "a row with a higher value is stray"),
    }


def fence_from(table: Table) -> Fence | None:
    """Undo `fence_variables`."""
    if "fence_low" not in table:
        return None
    low, high = table["fence_low"].values, table["fence_high"].values
    return Fence(low, high, np.isfinite(low) | np.isfinite(high))


def errors_table(errors: LevelErrors) -> Table:
    """Return the errors by level and kind."""
    return {
        "level": labelled("level", np.arange(errors.depth + 1), "level of the tree"),
        "kind": names_along("kind", errors.kinds),
        **_variables(errors, _ERRORS),
    }


def errors_from(table: Table) -> LevelErrors:
    """Undo `errors_table`."""
    return _part(LevelErrors, table, kinds=table["kind"].values.tolist())


def curve_table(curve: Curve, kinds: list[str]) -> Table:
    """Return the errors by number of pieces."""
    return {"kind": names_along("kind", kinds), **_variables(curve, _CURVE)}


def curve_from(table: Table) -> Curve:
    """Undo `curve_table`."""
    return _part(Curve, table)


def nodes_table(nodes: Nodes) -> Table:
    """Return each node's place in the tree, its frame, its pieces and their errors."""
    tree, frames = nodes.tree, nodes.frames
    places = tree.parent, tree.level, tree.normal, tree.threshold, frames.mean, frames.basis
    values = {**dict(zip(_PLACES, places, strict=True)), **nodes.stats._asdict(), **nodes.pieces}
    table = {
        "node": labelled("node", np.arange(len(tree.parent)), "node"),
        "kind": names_along("kind", nodes.kinds),
    }
    for name, (dims, meaning) in _node_fields(nodes.kinds).items():
        if values[name] is not None:
            table[name] = labelled(dims, values[name], meaning)
    if len(tree.landmarks):
        table["landmarks"] = labelled("landmark feature", tree.landmarks, "landmarks")
        table["landmark_node"] = labelled("landmark", tree.landmark_node, "leaf of the landmark")
    return table


def nodes_from(table: Table) -> Nodes:
    """Undo `nodes_table`."""
    arrays, kinds = values_of(table), table["kind"].values.tolist()
    parent = arrays["parent_node"]
    if "landmarks" in arrays:
        tree = Tree.of_landmarks(parent, arrays["landmarks"], arrays["landmark_node"])
    else:
        tree = Tree.of_hyperplanes(parent, arrays["split_normal"], arrays["split_threshold"])
    frames = Frames(parent, arrays["origin"], arrays["basis"])
    pieces = {name: arrays[name] for name in _piece_fields(kinds)}
    return Nodes(tree, frames, kinds, pieces, _part(NodeStats, table))


def _piece_fields(kinds: list[str]) -> Fields:
    return {name: form for one in families_for(kinds) for name, form in one.variables.items()}


def _node_fields(kinds: list[str]) -> Fields:
    pieces = {name: (f"node {dims}", text) for name, (dims, text) in _piece_fields(kinds).items()}
    return {**_PLACES, **_STATS, **pieces}


def branch_field(name: str, ndim: int, kinds: list[str]) -> tuple[list[str], str]:
    """Return the dimensions after the node's, and the meaning, of one of a branch's values."""
    if known := {**_node_fields(kinds), **_OF_BRANCHES}.get(name):
        return known[0].split()[1:], known[1]
    return [f"{name}_axis_{axis}" for axis in range(1, ndim)], "sums that an update adds to"


def forks_table(fit: Fit) -> Table:
    """Return where the branches join the trunk, and the sums over them."""
    assert fit.branches is not None
    table = {
        "root": labelled("branch", fit.branches.roots, "node that the branch starts from"),
        "size": labelled("branch", fit.branches.sizes, "nodes below the trunk"),
        **_variables(fit.branches.forks, _FORKS),
    }
    for name, values in _flattened("totals", fit.branches.totals).items():
        dims = " ".join(f"{name}_axis_{axis}" for axis in range(values.ndim))
        table[name] = labelled(dims, values, "sums over the branches")
    return table


def forks_from(table: Table) -> tuple[Ints, Ints, Forks, Totals]:
    """Undo `forks_table`."""
    nested = {"totals": Totals, "levels": LevelSums, "measured": Measured, "hull": Hull}

    def part(path: str, name: str) -> Any:
        if name not in nested:
            return table[path].values
        return nested[name]._make(part(f"{path}_{own}", own) for own in nested[name]._fields)  # type: ignore[attr-defined]

    return table["root"].values, table["size"].values, _part(Forks, table), part("totals", "totals")


def _flattened(path: str, part: Any) -> dict[str, Array]:
    if not isinstance(part, tuple):
        return {path: part}
    each = (_flattened(f"{path}_{name}", own) for name, own in part._asdict().items())  # type: ignore[attr-defined]
    return {name: values for flat in each for name, values in flat.items()}


def sample_table(fit: Fit) -> Table:
    """Return a few training rows, so that figures need no input."""
    position, rows, _ = fit.sample
    return {
        "observed": labelled("row feature", rows, "a training row, in fitted coordinates"),
        "position": labelled("row", position, "place among the input's rows"),
        "leaf": labelled("row", fit.trunk.tree.route(read_only(rows)), "leaf of the trunk"),
    }


def held_out_table(fit: Fit) -> Table:
    """Return a few held-out rows, which judge what is worked out later."""
    return _variables(fit.held_out, KEPT_ROWS)


def dropped_table(fit: Fit) -> Table:
    """Return a few rows that were left out for their gaps, which others with gaps rank among."""
    return _variables(fit.dropped, KEPT_ROWS)


def kept_rows_from(table: Table) -> KeptRows:
    """Undo `sample_table`, `held_out_table` or `dropped_table`."""
    arrays = values_of(table)
    weight = arrays.get("weight", np.ones(len(arrays["position"])))
    return KeptRows(arrays["position"], arrays["observed"], weight)


def moments_table(fit: Fit) -> Table:
    """Return the leaves' moments. Of a whole scatter matrix, one triangle is kept."""
    return _moments_table(fit.trunk.tree, fit.moments)


def tested_moments_table(fit: Fit) -> Table:
    """Return the same without the held-out blocks."""
    return _moments_table(fit.trunk.tree, fit.tested_moments)


def _moments_table(tree: Tree, moments: LeafMoments | None) -> Table:
    assert moments is not None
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


def sums_table(fit: Fit) -> Table:
    """Return what each family's pieces and errors were worked out from."""
    assert fit.sums is not None
    table = {}
    for kind, (fitting, errors) in fit.sums.items():
        for field, values in {"sums": fitting, **errors._asdict()}.items():
            name = f"{kind}_{field}"
            dims = " ".join(f"{name}_axis_{axis}" for axis in range(1, values.ndim))
            table[name] = labelled(f"node {dims}", values, "sums that an update adds to")
    return table


def sums_from(table: Table) -> dict[str, FamilySums]:
    """Undo `sums_table`."""
    arrays = values_of(table)
    kinds = [name.removesuffix("_sums") for name in table if name.endswith("_sums")]
    return {
        kind: FamilySums(
            arrays[f"{kind}_sums"],
            ErrorSums._make(arrays[f"{kind}_{field}"] for field in ErrorSums._fields),
        )
        for kind in kinds
    }


def signatures_table(fit: Fit) -> Table:
    """Return what each input is recognised by."""
    assert fit.signatures is not None
    inputs, each = list(fit.signatures), fit.signatures.values()
    position, observed, traced, hashes = map(np.concatenate, zip(*each, strict=True))
    number = np.repeat(inputs, [len(own.position) for own in each])
    owner = np.repeat(inputs, [len(own.trace_position) for own in each])
    return {
        "input": labelled("row", number, "0 for the fit's input, 1 for the first update's"),
        "position": labelled("row", position, "place among that input's rows"),
        "observed": labelled("row feature", observed, "the row, in fitted coordinates"),
        "trace_input": labelled("trace", owner, "the input of a row that is known by its hash"),
        "trace_position": labelled("trace", traced, "place among that input's rows"),
        "trace_hash": labelled("trace", hashes, "hash of the row, in fitted coordinates"),
    }


def signatures_from(table: Table) -> dict[int, Signature]:
    """Undo `signatures_table`."""
    no_traces = {"trace_input": np.empty(0, int), "trace_position": np.empty(0, int)}
    arrays = no_traces | {"trace_hash": np.empty(0, np.uint64)} | values_of(table)
    return {
        int(k): Signature(
            *(arrays[name][arrays["input"] == k] for name in Signature._fields[:2]),
            *(arrays[name][arrays["trace_input"] == k] for name in Signature._fields[2:]),
        )
        for k in np.unique(arrays["input"])
    }


_FILLER_ROLES = "likeliest", "closest"


def fillers_table(fit: Fit) -> Table:
    """Return the Gaussians that fill a fit's gaps. Each mixture's names start with its own."""
    assert fit.fillers is not None
    likeliest, closest, rehearsal, rows, position = fit.fillers
    table = {
        f"{role}_{name}": variable._replace(dims=(f"{role}_node", *variable.dims[1:]))
        for role, mixture in zip(_FILLER_ROLES, (likeliest, closest), strict=True)
        for name, variable in _mixture_table(mixture).items()
    }
    if rehearsal:
        meaning = "RMS error at hidden values, and the factor and power that widen deviations"
        figures = np.array([rehearsal.error, *rehearsal.widening])
        table["rehearsal"] = labelled("figure", figures, meaning)
    if rows is not None and position is not None:
        table["observed"] = labelled("sample feature", rows, "a training row with its gaps")
        table["position"] = labelled("sample", position, "place among the first input's rows")
    return table


def fillers_from(table: Table) -> Fillers:
    """Undo `fillers_table`. Release 1.1.0 kept only the mixtures."""
    likeliest, closest = (
        _mixture_from({name.removeprefix(f"{role}_"): one for name, one in table.items()})
        for role in _FILLER_ROLES
    )
    arrays, rehearsal = values_of(table), None
    if "rehearsal" in arrays:
        error, *widening = arrays["rehearsal"].tolist()
        rehearsal = Rehearsal(error, Widening(*widening))
    return Fillers(likeliest, closest, rehearsal, arrays.get("observed"), arrays.get("position"))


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
