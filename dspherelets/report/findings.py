"""What a model's tables say, in words."""

from typing import TYPE_CHECKING

import numpy as np

from dspherelets import defaults
from dspherelets.model import findings
from dspherelets.model.model import Model, trunk_of

if TYPE_CHECKING:
    import xarray

#: Errors within this factor of each other count as alike.
_ALIKE = 1.05
#: Distances below this share of the data's diameter are rounding.
_ROUNDING = 1e-12
_COMPARED = [defaults.PLANE_KIND, defaults.KIND]


def measured_error(model: Model) -> tuple["xarray.DataArray", str]:
    """Return the held-out MSE by level and kind, or else the training MSE, and which it is."""
    if trunk_of(model).fit.record.counts.held_out:
        return model.errors.test_mse, "held-out"
    return model.errors.train_mse, "training"


def units(model: Model) -> str:
    """Return what follows the name of an error, if that is not in the input's units."""
    return " (standardized)" if trunk_of(model).fit.record.settings["standardize"] else ""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun.

    >>> counted(1, "piece"), counted(1024, "piece")
    ('1 piece', '1,024 pieces')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def headline(model: Model) -> str:
    """Return the finding at the recommended level, in a sentence."""
    (mse, which), level = measured_error(model), model.recommended_level
    plane, best = mse.sel(level=level, kind=_COMPARED).values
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


def remarks(model: Model) -> list[str]:
    """Return what else a reader should know before choosing a cut."""
    fit = trunk_of(model).fit
    found = findings.remarks(fit.record, fit.errors)
    if model.verdict != "exact":
        found.append(_on_saving(model))
    if not fit.record.counts.held_out:
        found.append("No rows were held out, and training errors flatter small cells.")
    return found


def _on_saving(model: Model) -> str:
    """Say where, up to the recommended level, spheres are furthest ahead of planes."""
    mse = measured_error(model)[0].sel(level=slice(model.recommended_level))
    plane, best = mse.sel(kind=_COMPARED).values.T
    ahead = np.flatnonzero(plane > _ALIKE**2 * best)
    if len(ahead) == 0:
        return "Up to that level, spheres gain little over planes."
    level = ahead[np.argmin(best[ahead] / plane[ahead])]
    pieces = counted(int(model.errors.pieces[level]), "piece")
    return (
        f"Spheres gain most at level {level} ({pieces}), "
        f"where the error is {best[level] / plane[level]:.2g} of that of planes."
    )
