"""What a model's tables say, in words."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray

    from dspherelets.pipeline.model.model import Model

#: Errors within this factor of each other count as alike.
_ALIKE = 1.05
#: Distances below this share of the data's diameter are rounding.
_ROUNDING = 1e-12


def measured_error(model: "Model") -> tuple["xarray.DataArray", str]:
    """Return the held-out MSE by level and kind, or else the training MSE, and which it is."""
    if model.attrs["rows"]["held_out"]:
        return model.errors.test_mse, "held-out"
    return model.errors.train_mse, "training"


def units(model: "Model") -> str:
    """Return what follows the name of an error, if that is not in the input's units."""
    return " (standardized)" if model.attrs["settings"]["standardize"] else ""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun.

    >>> counted(1, "piece"), counted(1024, "piece")
    ('1 piece', '1,024 pieces')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def headline(model: "Model") -> str:
    """Return the finding at the recommended level, in a sentence."""
    (mse, which), level = measured_error(model), model.recommended_level
    plane, best = mse.sel(level=level, kind=["pca", "best"]).values
    pieces = counted(int(model.errors.pieces[level]), "piece")
    found = (
        f"With {pieces} of dimension {model.manifold_dim} (level {level}), "
        f"the {which} mean squared error is {best:.3g}{units(model)}"
    )
    rounding = (_ROUNDING * float(model.errors.diameter[0])) ** 2
    if plane <= rounding:
        return f"{found}: planes fit these rows exactly."
    if best <= rounding:
        return f"{found}: spheres fit these rows exactly, where planes leave {plane:.3g}."
    if plane > 2 * best:
        return f"{found}; that of planes alone is {plane / best:,.1f} times as large."
    if max(plane / best, best / plane) < _ALIKE:
        return f"{found}, about the same as with planes alone."
    change = f"{abs(best / plane - 1):.0%} {'less' if best < plane else 'more'}"
    return f"{found}, {change} than with planes alone."


def remarks(model: "Model") -> list[str]:
    """Return what else a reader should know before choosing a cut."""
    # A model that fits exactly leaves nothing to say of noise or of gains.
    found = [] if model.noise == 0 else [_on_noise(model), _on_saving(model)]
    rows = model.attrs["rows"]
    if gaps := rows["total"] - rows["complete"]:
        found.append(f"Left out for missing values: {counted(gaps, 'row')}.")
    if not rows["held_out"]:
        found.append("No rows were held out, and training errors flatter small cells.")
    [(name, value)] = model.attrs["model"]["cut"].items()
    if name != "level":
        pieces = counted(len(model.cut()), "piece")
        found.append(f"The model's default cut is {name} = {value}, with {pieces}.")
    return found


def _on_noise(model: "Model") -> str:
    if model.noise is None:
        return (
            "The tree did not reach a noise floor, so its last level is recommended. "
            "A deeper tree, or more rows, may lower the error."
        )
    noise = f"The noise has a standard deviation of about {model.noise:.2g} in each feature."
    if not model.errors.fits_noise.any():
        return noise
    return f"{noise} Finer levels fit that noise, even where their error still falls."


def _on_saving(model: "Model") -> str:
    """Say where, up to the recommended level, spheres are furthest ahead of planes."""
    mse = measured_error(model)[0].sel(level=slice(model.recommended_level))
    plane, best = mse.sel(kind="pca").values, mse.sel(kind="best").values
    ahead = np.flatnonzero(plane > _ALIKE**2 * best)
    if len(ahead) == 0:
        return "Up to that level, spheres gain little over planes."
    level = ahead[np.argmin(best[ahead] / plane[ahead])]
    pieces = counted(int(model.errors.pieces[level]), "piece")
    return (
        f"Spheres gain most at level {level} ({pieces}), "
        f"where the error is {best[level] / plane[level]:.2g} of that of planes."
    )
