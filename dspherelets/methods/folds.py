"""What a study keeps of each fold's fits, and the table that pools the folds."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array, Floats, Ints, Variable, values_of
from dspherelets.geometry.pieces.levels import MAX_DEPTH
from dspherelets.geometry.pieces.scores import ratio
from dspherelets.store.fits.parts import Fit
from dspherelets.store.tables import Table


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
    table = {name: Variable(dims[: values.ndim], values) for name, values in columns.items()}
    mean, error = _pooled(columns["test_mse"], columns["test_weight"][..., None, None])
    if len(folds) == 1:
        error = columns["test_mse_se"][:, :, 0]
    without_fold = dims[:2] + dims[3:]
    table |= {"cv_mse": Variable(without_fold, mean), "cv_mse_se": Variable(without_fold, error)}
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


def summary(errors: Table) -> dict[str, list[str]]:
    """Return, as columns of text, each dimension and split at the level its folds recommend."""
    table = values_of(errors)
    best, lines = list(table["kind"]).index(defaults.KIND), []
    for i, j in np.ndindex(table["noise"].shape[:2]):
        level = np.quantile(table["recommended_level"][i, j], 0.5, method="lower")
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
