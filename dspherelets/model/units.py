"""The units of a result's distances, as they follow a name in a label or a title."""

from collections.abc import Mapping
from typing import Any

from dspherelets.sources import Layout


def distance_unit(layout: Layout) -> str:
    """Return the unit of a distance between rows, or "" if it has none that is known."""
    ground = layout.space and layout.space.ground
    if ground and ground.converts:
        return "m"
    # The layout has units only if all variables share them, and coordinates may have others.
    return "" if layout.n_added and not ground else str(layout.attrs.get("units") or "").strip()


def units(header: Mapping[str, Any], power: int = 1) -> str:
    """Return the units of a distance to the power −1, 1 or 2, in brackets after a space.

    The text is empty unless all features state the same units and are fitted in those.
    """
    settings = header["settings"]
    if settings.get("standardize"):
        return " (standardized)"
    unit = distance_unit(Layout.from_json(header["input"]["layout"]))
    if unit in ("", "1") or settings.get("feature_weights") is not None:
        return ""
    base = unit if unit.lstrip("°").isalpha() else f"({unit})"
    written = {-1: f"1/{base}", 1: unit, 2: f"{base}²"}
    return f" ({written[power]})"
