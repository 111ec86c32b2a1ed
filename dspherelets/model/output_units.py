"""The units of the per-row outputs that are not the input's own values."""

from dspherelets.model.units import distance_unit
from dspherelets.store.fits.parts import Fit

#: Each output's power of the input's unit.
_POWERS = {
    **dict.fromkeys(("normal", "tangents", "p_value"), 0),
    **dict.fromkeys(("residual", "offset", "signed_distance", "signed_distance_std"), 1),
    **dict.fromkeys(("mean_curvature", "principal_curvatures"), -1),
}
#: These are measured after the features have been scaled.
_IN_FITTED_COORDINATES = ("residual", "offset")


def units_attrs(name: str, fit: Fit) -> dict[str, str]:
    """Return the attribute `units` of an output, if its units are known."""
    power, layout = _POWERS.get(name), fit.record.inputs[0].layout
    is_scaled = name in _IN_FITTED_COORDINATES and (fit.features.scale != 1).any()
    if power == 0 or (is_scaled and fit.record.settings.get("standardize")):
        return {"units": "1"}
    units = distance_unit(layout)
    if power is None or not units or is_scaled:
        return {}
    return {"units": units if power == 1 else f"({units})-1"}
