"""What a study keeps of each fold's fits, and the table that pools the folds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array, Floats, Ints, Variable, values_of
from dspherelets.geometry.pieces.levels import MAX_DEPTH
from dspherelets.geometry.pieces.scores import ratio
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.model.findings import on_holdout
from dspherelets.model.units import units
from dspherelets.store.fits.parts import Fit
from dspherelets.store.header import Header
from dspherelets.store.tables import Table, as_dataset

if TYPE_CHECKING:
    import xarray


class FoldResult(NamedTuple):
    """What is kept of one fit. Stacking puts the trial, and then the fold, in front."""

    verdict: Array
    recommended_level: Ints
    noise: Floats
    test_weight: Floats
    depth: Ints
    pieces: Ints  # by level
    diameter: Floats
    frame_train_mse: Floats
    frame_test_mse: Floats
    train_mse: Floats  # by level and kind
    test_mse: Floats
    test_mse_se: Floats
    max_error: Floats
    parameters: Ints
    gain: Floats
    gain_se: Floats


def stacked(several: Sequence[FoldResult]) -> FoldResult:
    """Return several findings as one, along a new first axis."""
    return FoldResult._make(map(np.array, zip(*several, strict=True)))


def fold_result(fit: Fit) -> FoldResult:
    """Return what a study keeps of a fit. Trees differ in depth, so the levels are padded."""
    found, errors, nodes = fit.record.findings, fit.errors, fit.trunk
    levels = np.minimum(np.arange(MAX_DEPTH + 1), errors.depth)
    noise = np.nan if found.noise is None else found.noise
    overall = (
        found.verdict,
        found.recommended_level,
        noise,
        nodes.stats.test_weight[0],
        errors.depth,
    )
    by_level = (getattr(errors, name)[levels] for name in FoldResult._fields[len(overall) :])
    return FoldResult._make([*overall, *by_level])


def study_table(
    folds: Sequence[FoldResult],
    manifold_dims: Sequence[int],
    splits: Sequence[str],
    kinds: Sequence[str],
) -> Table:
    """Label each fold's findings, and add the cross-validated errors."""
    found, dims = stacked(folds), ("manifold_dim", "split", "fold", "level", "kind")
    shape = (len(folds), len(manifold_dims), len(splits))
    levels = np.arange(found.depth.max() + 1)
    by_level = {name: values for name, values in found._asdict().items() if values.ndim > 2}
    found = found._replace(**{name: values[:, :, levels] for name, values in by_level.items()})
    columns = {
        name: np.moveaxis(values.reshape(*shape, *values.shape[2:]), 0, 2)
        for name, values in found._asdict().items()
        if name != "depth"
    }
    columns["verdict"] = columns["verdict"].astype(object)
    gain, gain_se = columns.pop("gain"), columns.pop("gain_se")
    table = {name: Variable(dims[: values.ndim], values) for name, values in columns.items()}
    mse, weight = columns["test_mse"], columns["test_weight"][..., None, None]
    pooled = {"cv_mse": mse, "cv_mse_se": columns["test_mse_se"], "gain": gain, "gain_se": gain_se}
    if len(folds) == 1:
        pooled = {name: values[:, :, 0] for name, values in pooled.items()}
    else:
        # The planes' share of the error weighs each fold's ratio to them.
        by_gain = _pooled(gain, weight * np.nan_to_num(mse[..., :1]))
        pooled = dict(zip(pooled, (*_pooled(mse, weight), *by_gain), strict=True))
    table |= {name: Variable(dims[:2] + dims[3:], values) for name, values in pooled.items()}
    best = list(kinds).index(defaults.KIND)
    table["cv_level"] = Variable(dims[:2], _chosen_levels(values_of(table), best))
    labels = [
        np.array(manifold_dims),
        np.array(splits, dtype=object),
        np.arange(len(folds)),
        levels,
        np.array(kinds, dtype=object),
    ]
    return table | {dim: Variable((dim,), values) for dim, values in zip(dims, labels, strict=True)}


def _pooled(mse: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Return the mean over all held-out rows, and its standard error across folds (axis 2)."""
    share = ratio(weight, weight.sum(axis=2, keepdims=True))
    mse = np.where(weight > 0, mse, 0.0)
    mean = np.sum(share * mse, axis=2, keepdims=True)
    folds = np.count_nonzero(weight, axis=2)
    scatter = np.sum((share * (mse - mean)) ** 2, axis=2)
    return mean[:, :, 0], np.sqrt(ratio(scatter * folds, folds - 1))


def _simplest(mse: Floats, error: Floats, size: Floats) -> int:
    """Return the smallest of the choices that are within one standard error of the best."""
    mse = np.where(np.isnan(mse), np.inf, mse)
    best = mse.argmin()
    return int(np.where(mse <= mse[best] + np.nan_to_num(error[best]), size, np.inf).argmin())


def _chosen_levels(table: Mapping[str, Array], kind: int) -> Ints:
    """Return each setting's simplest good level. Finer ones than its folds recommend fit noise."""
    levels = np.quantile(table["recommended_level"], 0.5, axis=2, method="lower").astype(int)
    for i, j in np.ndindex(levels.shape):
        allowed = np.arange(levels[i, j] + 1)
        mse, error = (table[name][i, j, allowed, kind] for name in ("cv_mse", "cv_mse_se"))
        levels[i, j] = _simplest(mse, error, allowed.astype(float))
    return levels


def as_study(header: Header, errors: Table) -> "xarray.Dataset":
    """Return a study as its caller gets it."""
    holdout = header["holdouts"][0]["units"] if "holdouts" in header else "as the settings say"
    return as_dataset(errors).assign_attrs(
        warnings=header.get("warnings", []),
        held_out=holdout,
        units=units(header)[2:-1],
        mse_units=units(header, 2)[2:-1],
    )


def title(header: Mapping[str, Any], errors: Table) -> str:
    """Return what the summary's errors were measured on."""
    folds = len(errors["fold"].values)
    which = f"over {folds} folds" if folds > 1 else "on the held-out rows"
    return f"Mean squared error {which}, at the recommended level{units(header, 2)}"


def remarks(header: Mapping[str, Any], errors: Table) -> list[str]:
    """Return which setting to prefer, and what was held out."""
    table = values_of(errors)
    kind = list(table["kind"]).index(defaults.KIND)
    levels = _chosen_levels(table, kind)
    # A higher dimension always leaves less error, but past one that has a floor it fits noise.
    reached = np.isfinite(table["noise"]).mean(axis=2).max(axis=1) > 0.5
    last = int(reached.argmax()) if reached.any() else len(reached) - 1
    i, j = (index.ravel() for index in np.indices(levels[: last + 1].shape))
    at = i, j, levels[i, j], kind
    k = _simplest(table["cv_mse"][at], table["cv_mse_se"][at], table["parameters"].mean(axis=2)[at])
    said = [
        f"The simplest setting within one standard error of the best is d = "
        f"{table['manifold_dim'][i[k]]} with the split {table['split'][j[k]]}, "
        f"at level {levels[i[k], j[k]]}."
    ]
    holdouts = map(Holdout.from_json, header.get("holdouts", ()))
    return said + [on_holdout(holdout) for holdout in holdouts if holdout.batches > 1]


def summary(errors: Table) -> dict[str, list[str]]:
    """Return, as columns of text, each dimension and split at its chosen level."""
    table = values_of(errors)
    best, lines = list(table["kind"]).index(defaults.KIND), []
    for (i, j), level in np.ndenumerate(_chosen_levels(table, best)):
        mse, error = table["cv_mse"][i, j, level], table["cv_mse_se"][i, j, level, best]
        noise = np.sort(table["noise"][i, j])[len(table["fold"]) // 2]  # NaN sorts last.
        line: dict[str, Any] = {
            "d": str(table["manifold_dim"][i]),
            "split": table["split"][j],
            "level": str(level),
            "pieces": f"{table['pieces'][i, j, :, level].mean():,.0f}",
            **{kind: f"{value:.3e}" for kind, value in zip(table["kind"], mse, strict=True)},
            "± s.e.": f"{error / mse[best]:.1%}" if mse[best] > 0 and np.isfinite(error) else "",
            "noise": f"{noise:.2g}" if np.isfinite(noise) else "not reached",
        }
        if "verdict" in table:  # Stores of 1.0.0 have none.
            line["verdict"] = _commonest(table["verdict"][i, j])
        lines.append(line)
    return {heading: [line[heading] for line in lines] for heading in lines[0]}


def _commonest(verdicts: Array) -> str:
    """Return the verdict of most folds, with their number if others disagree."""
    [(verdict, folds)] = Counter(verdicts).most_common(1)
    return verdict if folds == len(verdicts) else f"{verdict} ({folds}/{len(verdicts)})"
