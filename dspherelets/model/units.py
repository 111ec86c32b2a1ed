"""The units of a result's distances, as they follow a name in a label or a title."""

import math

from dspherelets.sources import Layout
from dspherelets.store.header import Header


def units(header: Header, power: int = 1) -> str:
    """Return the units of a distance to the power −1, 1 or 2, in brackets after a space.

    The text is empty unless all features state the same units and are fitted in those.
    """
    settings = header["settings"]
    if settings.get("standardize"):
        return " (standardized)"
    layout = Layout.from_json(header["input"]["layout"])
    has_coordinates = layout.n_features > math.prod(layout.feature_shape)
    if has_coordinates or settings.get("feature_weights") is not None:
        return ""
    unit = str(layout.attrs.get("units") or "").strip()
    if unit in ("", "1"):
        return ""
    base = unit if unit.lstrip("°").isalpha() else f"({unit})"
    written = {-1: f"1/{base}", 1: unit, 2: f"{base}²"}
    return f" ({written[power]})"
