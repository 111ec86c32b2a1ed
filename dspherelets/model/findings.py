"""What a fit's errors mean, as people read it on the command line and in the report."""

import math
from typing import Any

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Floats
from dspherelets.geometry.choices.verdict import explain
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.model.holdouts import holdout_of
from dspherelets.model.units import units
from dspherelets.store.fits.parts import LevelErrors
from dspherelets.store.fits.record import Record

_CLEARLY_LESS = 0.99


def shown_mse(record: Record, errors: LevelErrors) -> dict[str, Floats]:
    """Return each kind's errors by level: the held-out ones, unless no row was held out."""
    mse = errors.test_mse if record.counts.held_out else errors.train_mse
    return dict(zip(errors.kinds, mse.T, strict=True))


def baseline(record: Record, errors: LevelErrors) -> Floats | None:
    """Return the same of the (d + 1)-plane, if it was measured and is not all of space."""
    mse = errors.frame_test_mse if record.counts.held_out else errors.frame_train_mse
    return mse if _normals(record) > 1 else None


def advice(record: Record) -> str:
    """Return what the verdict means and what to do next, with keywords in backticks."""
    found = record.findings
    if found.verdict is None:
        return (
            f"Level {found.recommended_level} is recommended, by the rule of dspherelets "
            f"{record.release}, which stops too early on real data. "
            'Fit again, or cut with `pieces="auto"`.'
        )
    leaves = max(record.counts.training / found.min_samples_leaf, 1)
    return explain(
        found.verdict,
        level=found.recommended_level,
        noise=found.noise,
        max_depth=found.max_depth,
        # Splits are uneven, so the last ones come a few levels after the typical leaf.
        full_depth=max(round(math.log2(leaves)) + 2, found.max_depth + 1),
        manifold_dim=found.manifold_dim,
        n_features=found.n_features,
        large_leaves=found.min_samples_leaf > 4 * (found.manifold_dim + 2),
    )


def remarks(record: Record, errors: LevelErrors) -> list[str]:
    """Return what else a reader of the error table should know, a sentence or two each."""
    found, said = record.findings, []
    low, high = found.dimension_range or (0, 0)
    if low < high:
        said.append(f"The dimension lies between {low} and {high}, depending on the scale.")
    said += _on_baseline(record, errors) + _on_global_pca(record, errors)
    if record.counts.held_out and (holdout := holdout_of(record)).batches > 1:
        merged = " Once measured, they were fitted too." if record.holdouts[0] else ""
        said.append(on_holdout(holdout) + merged)
    said += [
        f"Pieces of kind {kind} have a level of their own, {level}."
        for kind, level in found.recommended_levels.items()
        if level != found.recommended_level
    ]
    if found.fill_error is not None:
        said.append(
            "Values that were hidden in the shapes of the real gaps were filled with an RMS error "
            f"of {found.fill_error:.3g}{', standardized' * bool(record.settings['standardize'])}."
        )
    [(name, value)] = found.cut.items()
    if name != "level":
        said.append(f"The default cut is `{name}={value}`.")
    if updates := record.updates:
        said.append(updates[-1]["advice"])
        said.append(
            f"The errors pool {len(updates) + 1} inputs. Each was measured against the pieces as "
            "they were just after it was added."
        )
    return said


def on_holdout(holdout: Holdout) -> str:
    """Say what blocks or copies were held out, and so what the errors predict."""
    if holdout.copies:
        return "Exact copies were held out together, so the errors are those of rows not yet seen."
    dims = " and ".join(axis.dim for axis in holdout.axes)
    new = f"other steps of {dims}" if dims else "another stretch of rows"
    return (
        f"Rows were held out in {holdout.describe()}, so the errors are those to expect of {new}, "
        "and not of rows in between the fitted ones."
    )


def _margin(errors: LevelErrors, level: int) -> float:
    """Return the standard error of the best pieces' held-out error, or 0 if it has none."""
    return float(np.nan_to_num(errors.test_mse_se[level, errors.kinds.index(defaults.KIND)]))


def _on_global_pca(record: Record, errors: LevelErrors) -> list[str]:
    if not record.counts.held_out or record.findings.verdict == "exact":
        return []
    level, d = record.findings.recommended_level, record.findings.manifold_dim
    mse, planes = shown_mse(record, errors), baseline(record, errors)
    best, by_components = mse[defaults.KIND][level], {d: mse[defaults.PLANE_KIND][0]}
    if planes is not None and level:
        by_components[d + 1] = planes[0]
    return [
        f"One global PCA with {components} component{'s' * (components > 1)} does as well as the "
        f"tree: its error is {error:.3g}, and that of level {level} is {best:.3g}."
        for components, error in by_components.items()
        if error <= best + _margin(errors, level)
    ][:1]


def _normals(record: Record) -> int:
    return record.findings.n_features - record.findings.manifold_dim


def _on_baseline(record: Record, errors: LevelErrors) -> list[str]:
    if (planes := baseline(record, errors)) is None or record.findings.verdict == "exact":
        return []
    level, d = record.findings.recommended_level, record.findings.manifold_dim
    best, plane = shown_mse(record, errors)[defaults.KIND][level], planes[level]
    # A sphere lies in that plane, which thus gains one direction of noise without being better.
    bar = min(_CLEARLY_LESS * best, best - _margin(errors, level))
    if not plane < bar * (1 - 1 / _normals(record)):
        return []
    return [
        f"A plane of dimension {d + 1}, with about a sphere's parameters, wins: its error at level "
        f"{level} is {1 - plane / best:.0%} lower. Consider `manifold_dim={d + 1}`."
    ]


def title(record: Record) -> str:
    """Return what the table's errors were measured on."""
    rows, d = record.counts, record.findings.manifold_dim
    which = f"{rows.held_out:,} held-out" if rows.held_out else f"{rows.training:,} training"
    notes = [f"d = {d}", units(record.header, 2)[2:-1]]
    if rows.held_out and (holdout := holdout_of(record)).batches > 1:
        notes.append(holdout.describe())
    return f"Mean squared error on {which} rows ({', '.join(filter(None, notes))})"


def level_table(record: Record, errors: LevelErrors) -> dict[str, list[str]]:
    """Return each heading's column of texts, with a line for each level."""
    mse = shown_mse(record, errors)
    if (planes := baseline(record, errors)) is not None:
        mse[f"{record.findings.manifold_dim + 1}-plane"] = planes

    def ratios(top: Any, bottom: Any, form: str) -> list[str]:
        each = zip(top, bottom, strict=True)
        return [format(a / b, form) if b > 0 and math.isfinite(a) else "" for a, b in each]

    marks = ["fits noise" if finer else "" for finer in errors.fits_noise]
    marks[record.findings.recommended_level] = "recommended"
    best, plane = mse[defaults.KIND], mse[defaults.PLANE_KIND]
    return {
        "level": [str(level) for level in range(errors.depth + 1)],
        "pieces": [f"{count:,}" for count in errors.pieces],
        "diameter": [f"{size:#.3g}".rstrip(".") for size in errors.diameter],
        **{kind: [f"{value:.3e}" for value in values] for kind, values in mse.items()},
        "± s.e.": ratios(errors.test_mse_se[:, errors.kinds.index(defaults.KIND)], best, ".1%"),
        f"{defaults.KIND}/{defaults.PLANE_KIND}": ratios(best, plane, ".2f"),
        **_doubt_of_gain(errors),
        "": marks,
    }


def _doubt_of_gain(errors: LevelErrors) -> dict[str, list[str]]:
    if errors.gain_se is None or np.isnan(errors.gain_se).all():
        return {}
    own = errors.gain_se[:, errors.kinds.index(defaults.KIND)]
    return {"±": [f"{error:.2f}" if math.isfinite(error) else "" for error in own]}
