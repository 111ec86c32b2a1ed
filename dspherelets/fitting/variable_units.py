"""Keep the units that variables declare from deciding how much each one counts."""

import numpy as np

from dspherelets.fitting.settings import Settings
from dspherelets.sources import Source
from dspherelets.sources.selecting.arranging import VARIABLE
from dspherelets.sources.units import conversion, units_differ
from dspherelets.sources.wording import listed


def settle_units(settings: Settings, source: Source) -> None:
    """Standardize variables of unlike units, or weigh them as in one unit, and give notice.

    Nothing changes where the user has chosen, or where the rows are the points of a scan.
    """
    layout, space = source.unplaced.layout, source.layout.space
    is_open = settings.standardize is None and source.feature_weights is None
    settings.standardize = bool(settings.standardize)
    names = layout.variables or ()
    units = {name: layout.units[name] for name in names if name in layout.units}
    first = next(iter(units.values()), "")
    are_alike = all(units_differ(own, first) is False for own in units.values())
    if not is_open or are_alike or (space and space.ground):
        return
    said = listed((f"{name} in {own}" for name, own in units.items()), 4)
    factors = {name: way.factor for name, own in units.items() if (way := conversion(own, first))}
    # Percent and ppm convert into each other, but seldom measure the same thing.
    if len(factors) < len(units) or conversion(first, "1"):
        settings.standardize = True
        source.notices.append(
            f"The features are standardized, since their units cannot be compared: {said}. "
            "To fit them as they are, pass `standardize=False`."
        )
        return
    owners = layout.other_labels.get(VARIABLE) or np.repeat(names, layout.n_features // len(names))
    own = [factors.get(name, 1.0) ** 2 for name in owners]
    source.feature_weights = np.append(np.ones(source.layout.n_features - len(own)), own)
    source.notices.append(f"Distances and errors are in {first}, converted from {said}.")
