"""Whether two inputs measure alike: in their units, and in their coordinate systems."""

import re

from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents
from dspherelets.sources.layout import Layout
from dspherelets.sources.times import is_time

# Units that are surely different from each other. Others that differ may be two spellings.
_UNITS = {
    "K": "k|kelvin",
    "°C": "c|celsius",
    "°F": "f|fahrenheit",
    "m": "m|meters?|metres?",
    "Pa": "pa",
    "hPa": "hpa|mbar|millibars?",
    "ft": "ft|feet",
} | {unit: unit for unit in ("km", "cm", "mm", "dbar", "kg", "g")}


def units_differ(own: str, theirs: str) -> bool | None:
    """Say whether two units differ, or return None if they may be two spellings of one.

    >>> units_differ("ft", "m"), units_differ("metres", "m"), units_differ("psu", "1e-3")
    (True, False, None)
    """
    if not own or not theirs or own == theirs:
        return False
    known = _known_unit(own), _known_unit(theirs)
    return known[0] != known[1] if all(known) else None


def _known_unit(text: str) -> str | None:
    bare = re.sub(r"^(deg(rees?)?|°)[_ ]?", "", text.strip().lower())
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, bare)), None)


def units_of(contents: Contents) -> dict[str, str]:
    """Return the units of the variables and of the features' coordinates. Dates are converted."""
    dims = {dim for field in contents.features for dim in field.sizes}
    dims -= set(contents.sample_dims or ())
    fields = {n: c for n, c in contents.coords.items() if n in dims}
    fields |= {str(field.name): field for field in contents.features if field.name}
    return {
        name: str(field.attrs["units"])
        for name, field in fields.items()
        if str(field.attrs.get("units", "")) and not is_time(field.attrs)
    }


def unit_notices(layout: Layout, fit: Layout, name: str, *, adding: bool) -> list[str]:
    """Refuse units that differ from the fit's, and return notices of those that may.

    Values that are all in one other unit are refused only when `adding` them to the model.
    """
    fitted = dict(fit.units)
    if len(layout.feature_dims) == len(fit.feature_dims) == 1:
        fitted.setdefault(layout.feature_dims[0], fitted.get(fit.feature_dims[0], ""))
    pairs = {n: (own, fitted.get(n, "")) for n, own in layout.units.items()}
    own, theirs = (str(each.attrs.get("units", "")) for each in (layout, fit))
    if own and theirs:
        pairs = {n: pair for n, pair in pairs.items() if n in layout.feature_dims or pair[0] != own}
        pairs[""] = own, theirs
    notices = []
    for what, (own, theirs) in pairs.items():
        said = f"The input {f'has {what}' if what else 'is'} in {own}, but the fit was in {theirs}."
        differ = units_differ(own, theirs)
        if differ and (what or adding):
            raise InputError(f"{said} Convert {name}, or correct its attribute 'units'.")
        if differ is not False:
            notices.append(f"{said} Nothing is converted.")
    if layout.crs and fit.crs and layout.crs != fit.crs:
        notices.append(other_system(name, layout.crs, "the fit", fit.crs))
    return notices


def other_system(name: str, own: str, other: str, theirs: str) -> str:
    """Return the notice of two coordinate systems, which may be two descriptions of one."""
    return (
        f"{name} has the coordinate system {own}, but {other} has {theirs}. Nothing is converted, "
        "so reproject the points if these differ."
    )
