"""What a model's tables say, in words."""

from typing import TYPE_CHECKING

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Floats
from dspherelets.geometry.pieces.rates import slope_interval
from dspherelets.geometry.pieces.scores import student
from dspherelets.model import findings
from dspherelets.model import units as stated
from dspherelets.model.holdouts import holdout_of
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


def units(model: Model, power: int = 1) -> str:
    """Return what follows the name of a distance, or of its power."""
    return stated.units(trunk_of(model).fit.record.header, power)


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
        f"the {which} mean squared error is {best:.3g}{units(model, 2)}"
    )
    rounding = (_ROUNDING * float(model.errors.diameter[0])) ** 2
    if plane <= rounding:
        return f"{found}: planes fit these rows exactly."
    if best <= rounding:
        return f"{found}: spheres fit these rows exactly, where planes leave {plane:.3g}."
    if max(plane / best, best / plane) < _ALIKE:
        return f"{found}, about the same as with planes alone."
    gain, margin = 1 - best / plane, _margins(model)[level]
    if not abs(gain) > margin:
        return f"{found}, which differs from that of planes alone by no more than chance."
    if plane > 2 * best:
        return f"{found}; that of planes alone is {plane / best:,.1f} times as large."
    within = f" ± {margin:.0%}" if margin >= 0.005 else ""
    change = f"{abs(gain):.0%}{within} {'less' if best < plane else 'more'}"
    return f"{found}, {change} than with planes alone."


def _margins(model: Model, deviations: float = 2) -> Floats:
    """Return, by level, the gain over planes that chance can give.

    Training errors have none, and are reported as what they are.
    """
    errors, record = model.errors.sel(kind=defaults.KIND), trunk_of(model).fit.record
    if not record.counts.held_out:
        return np.zeros(errors.sizes["level"])
    if (holdout := holdout_of(record)).batches > 1:
        batches = min(holdout.held_blocks or holdout.batches, holdout.batches)
        deviations = student(deviations, batches) / student(1, batches)
    # Releases before 2.0 did not pair the errors.
    error = errors.gain_se if "gain_se" in errors else errors.test_mse_se / errors.test_mse
    return np.asarray(deviations * error)


def slopes(model: Model) -> str:
    """Say how fast the training errors fall, over the finer half of the recommended levels."""
    errors = model.errors.sel(level=slice(model.recommended_level // 2, model.recommended_level))
    found = [slope_interval(errors.diameter, errors.train_mse.sel(kind=k)) for k in _COMPARED]
    if not np.isfinite(found).all():
        return ""
    plane, best = (f"{low:.1f} to {high:.1f}" for low, high in found)
    first, *_, last = errors.level.values
    return (
        f"Over levels {first} to {last}, its 95% interval is {plane} for planes, "
        f"and {best} for the best pieces."
    )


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
    # The best of many levels is ahead by chance more often than one is.
    margin = _margins(model, 2.5 if len(best) > 1 else 2)[: len(best)]
    ahead = np.flatnonzero((plane > _ALIKE**2 * best) & (plane - best > margin * plane))
    if len(ahead) == 0:
        return "Up to that level, spheres gain little over planes, or no more than by chance."
    level = ahead[np.argmin(best[ahead] / plane[ahead])]
    pieces = counted(int(model.errors.pieces[level]), "piece")
    return (
        f"Spheres gain most at level {level} ({pieces}), "
        f"where the error is {best[level] / plane[level]:.2g} of that of planes."
    )
