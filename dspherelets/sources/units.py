"""Units of measure, as UDUNITS knows them through cf-units."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array
from dspherelets.extras import require
from dspherelets.sources.fields import Field

# Files mean temperatures and pressures by these, and UDUNITS coulombs, farads and barns.
_HABITS = {
    r"(?i)(?:deg(?:rees?)?|°)?[_ ]?([cfk])(?:elsius|ahrenheit|elvin)?": r"deg_\1",
    r"([md])b": r"\1bar",
    r"M": "m",
}


class Conversion(NamedTuple):
    """Takes numbers from one unit to another."""

    own: str
    wanted: str

    def __call__(self, values: Array) -> Array:
        return np.asarray(_unit(self.own).convert(np.asarray(values, float), _unit(self.wanted)))

    @property
    def factor(self) -> float:
        """How many of the wanted unit a step of one of its own is."""
        zero, one = self(np.arange(2))
        return float(f"{one - zero:.12g}")


def units_of(field: Field) -> str:
    """Return the units that an array states, or ""."""
    return str(field.attrs.get("units", "")).strip()


def units_differ(own: str, theirs: str) -> bool | None:
    """Say whether two units differ, or return None if they may be two spellings of one.

    >>> units_differ("ppb", "ppm"), units_differ("Deg C", "celsius"), units_differ("psu", "1e-3")
    (True, False, None)
    """
    if not own or not theirs or own == theirs:
        return False
    if _unit(own) is None or _unit(theirs) is None:
        return False if own.lower() == theirs.lower() else None
    return bool(_unit(own) != _unit(theirs))


def conversion(own: str, wanted: str) -> Conversion | None:
    """Return the way from one unit to another, if there is one.

    >>> conversion("g m-3", "mg/m^3").factor, conversion("K", "Pa")
    (1000.0, None)
    """
    first, second = _unit(own), _unit(wanted)
    if first is None or second is None or not first.is_convertible(second):
        return None
    found = Conversion(own, wanted)
    # UDUNITS also converts a period into its frequency, which is another quantity.
    return found if 0 < found.factor < np.inf else None


@lru_cache(256)
def _unit(text: str) -> Any:
    """Return a unit, or None if it is unknown."""
    library = require("cf_units", "units")
    for habit, meant in _HABITS.items():
        text = found.expand(meant) if (found := re.fullmatch(habit, text)) else text
    try:
        with library.suppress_errors():
            unit = library.Unit(text)
    except ValueError:
        return None
    return None if unit.is_unknown() or unit.is_no_unit() else unit
