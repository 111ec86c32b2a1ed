"""Coordinate systems: what they measure in, and whether two mean the same.

An input states its system as text: WKT, or the JSON of GeoTIFF's keys or of CF's attributes.
pyproj is slow to import, so the text is read only when it matters. No datum is ever shifted, so
PROJ needs neither grids nor the network.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.sources.inventory import token
from dspherelets.sources.space.chart import WGS84

# GeoTIFF's keys, and the value that says that other keys spell the thing out.
_MODEL, _GEOGRAPHIC, _ANGLE_UNIT, _PROJECTED, _UNIT = "1024", "2048", "2054", "3072", "3076"
_VERTICAL, _HEIGHT_UNIT = "4096", "4099"
_GEOGRAPHIC_MODEL, _USER_DEFINED = 2, 32767
_AMONG_NUMBERS = 34736

# The code of a whole WKT. Some programs write little else.
_CODE = re.compile(r'(?:AUTHORITY|ID)\["EPSG","?(\d+)"?\]\]$')
_NAMELESS = re.compile(r"(?i)unknown|undefined|unnamed|not.specified")
#: The international foot and that of the US survey differ by less, which no slope shows.
SAME_UNIT = 1e-5


class System(NamedTuple):
    """A system as far as it is understood. What is not known is None."""

    name: str
    horizontal: Any = None  # pyproj's CRS, or the keys of one that has no code
    vertical: Any = None  # pyproj's CRS
    unit: float | None = None  # of x and y, in metres or degrees
    height_unit: float | None = None  # in metres, and negative for depths
    in_degrees: bool = False

    @property
    def ellipsoid(self) -> tuple[float, float]:
        """The equatorial radius, and the square of the eccentricity."""
        if not (shape := getattr(self.horizontal, "ellipsoid", None)):
            return WGS84
        return shape.semi_major_metre, 1 - (shape.semi_minor_metre / shape.semi_major_metre) ** 2

    @property
    def height_metres(self) -> float | None:
        """The unit of heights. Unless it is stated, it is that of x and y, or metres."""
        return self.height_unit or (1.0 if self.in_degrees else self.unit)

    @property
    def is_mercator(self) -> bool:
        """Whether it is the projection of web maps and sea charts, whose metres are not true."""
        conversion = getattr(self.horizontal, "coordinate_operation", None)
        return bool(conversion and re.search("^Mercator|Pseudo.Mercator", conversion.method_name))

    def enlargement(self, x: float, y: float) -> float:
        """Return how many times too long the projection draws the ground at a point."""
        import pyproj

        projection = pyproj.Proj(self.horizontal)
        return float(projection.get_factors(*projection(x, y, inverse=True)).parallel_scale)


def las_text(wkt: str, entries: Sequence[Sequence[int]], numbers: Sequence[float]) -> str | None:
    """Return the text of a WKT and a directory of GeoTIFF's keys, either of which may be empty."""
    keys: dict[str, Any] = {}
    for key, place, count, value in entries:
        if value and not place:
            keys[str(key)] = value
        elif place == _AMONG_NUMBERS:
            keys[str(key)] = list(numbers[value : value + count])
    if "[" in wkt:  # The keys may say what the heights are in, where it does not.
        heights = {key: keys[key] for key in (_VERTICAL, _HEIGHT_UNIT) if key in keys}
        return json.dumps({"geotiff": heights, "wkt": wkt}) if heights else wkt
    is_stated = any(int(key) >= int(_GEOGRAPHIC) for key in keys)
    return json.dumps({"geotiff": keys}, sort_keys=True) if is_stated else None


def cf_text(attrs: Mapping[str, Any]) -> str | None:
    """Return the text of a variable's attributes, if it is a grid mapping."""
    if wkt := attrs.get("crs_wkt") or attrs.get("spatial_ref"):
        return str(wkt)
    return json.dumps({"cf": attrs}, sort_keys=True) if "grid_mapping_name" in attrs else None


@lru_cache(64)
def system_of(text: str) -> System:
    """Return what a system's text says."""
    if text.startswith('{"geotiff"'):
        stated = json.loads(text)
        keyed = _of_keys(stated["geotiff"])
        if (own := system_of(stated["wkt"]) if "wkt" in stated else keyed).height_unit:
            return own
        return own._replace(vertical=keyed.vertical, height_unit=keyed.height_unit)
    if text.startswith('{"cf"'):
        return _of_attributes(json.loads(text)["cf"])
    bare = re.sub(r"\s", "", text)
    code, name = _CODE.search(bare), re.search(r'\[\s*"([^"]*)"', text)
    label = f"{name[1][:80]!r} (digest {token(bare)[:6]})" if name else text
    label = f"EPSG:{code[1]}" if code else label
    return _of_crs(label, _crs(text) or (code and _crs(label)))


def _crs(text: str) -> Any:
    import pyproj

    with suppress(pyproj.exceptions.CRSError):
        return pyproj.CRS(text)
    return None


def _of_attributes(attrs: dict[str, Any]) -> System:
    import pyproj

    name = f"{attrs['grid_mapping_name']!r} (digest {token(attrs)[:6]})"
    with suppress(pyproj.exceptions.CRSError, LookupError, TypeError, ValueError):
        system = _of_crs(name, _crs(pyproj.CRS.from_cf(attrs).to_wkt()))
        # CF leaves units to the coordinates.
        return system._replace(unit=system.unit if system.in_degrees else None, height_unit=None)
    return System(name)


def _of_crs(name: str, crs: Any) -> System:
    if not crs:
        return System(name)
    system = System(name)
    for whole in _unbound(crs).sub_crs_list or [crs]:
        part = _unbound(whole)
        for axis in part.axis_info:
            if axis.direction in ("up", "down"):
                sign = 1 if axis.direction == "up" else -1
                system = system._replace(height_unit=sign * axis.unit_conversion_factor)
        if part.is_vertical:
            system = system._replace(vertical=part)
        elif part.axis_info:
            unit = part.axis_info[0].unit_conversion_factor
            system = system._replace(
                horizontal=part if part.is_geocentric else part.to_2d(),
                unit=round(math.degrees(unit), 12) if part.is_geographic else unit,
                in_degrees=part.is_geographic,
            )
    return system


def _unbound(crs: Any) -> Any:
    """Leave out the advice on how to get to WGS 84, which does not change what a system means."""
    return crs.source_crs if crs.is_bound else crs


def _of_keys(keys: dict[str, Any]) -> System:
    in_degrees = keys.get(_MODEL) == _GEOGRAPHIC_MODEL or (
        _MODEL not in keys and _GEOGRAPHIC in keys and not keys.keys() & {_PROJECTED, _UNIT}
    )
    code = keys.get(_GEOGRAPHIC if in_degrees else _PROJECTED)
    flat, heights = (_of_code(each) for each in (code, keys.get(_VERTICAL)))
    name = "+".join(filter(None, [flat.name, heights.name])).replace("+EPSG:", "+")
    if not flat.horizontal:
        own = {k: v for k, v in keys.items() if int(_GEOGRAPHIC) <= int(k) < int(_VERTICAL)}
        name = f"'user-defined' (digest {token(own)[:6]})"
        flat = System(name, own if own.keys() - {_UNIT} else None)
    stated = _unit_of(keys.get(_ANGLE_UNIT if in_degrees else _UNIT), in_degrees)
    height_unit = heights.height_unit or flat.height_unit
    if stated_height := _unit_of(keys.get(_HEIGHT_UNIT)):
        height_unit = math.copysign(stated_height, height_unit or 1)
    unit = stated or flat.unit or (1.0 if in_degrees else None)
    return System(name, flat.horizontal, heights.vertical, unit, height_unit, in_degrees)


def _of_code(code: Any) -> System:
    known = code and code != _USER_DEFINED
    return _of_crs(f"EPSG:{code}", _crs(f"EPSG:{code}")) if known else System("")


def _unit_of(code: Any, is_angle: bool = False) -> float | None:
    """Return the metres or degrees in a unit of EPSG's."""
    import pyproj

    units = pyproj.get_units_map("EPSG", "angular" if is_angle else "linear").values()
    size = next((unit.conv_factor for unit in units if unit.code == str(code)), None)
    return round(math.degrees(size), 12) if size and is_angle else size


def check_same_system(name: str, own: str | None, other: str, theirs: str | None) -> list[str]:
    """Refuse two systems that differ in meaning, and return a notice if that cannot be told."""
    if not own or not theirs or own == theirs:
        return []
    first, second = system_of(own), system_of(theirs)
    same = _same_ground(first, second)
    if same is None and first.name == second.name:
        same = True
    shown = _described(first, second), _described(second, first)
    said = f"{name} has the coordinate system {shown[0]}, but {other} has {shown[1]}."
    if same is False or _other_heights(first, second):
        raise InputError(f"{said} Reproject the points to one system, or correct the header.")
    return [] if same else [f"{said} They cannot be compared, and are taken to be the same."]


def _described(system: System, other: System) -> str:
    title = getattr(system.horizontal, "name", "")
    name = f"{system.name} ({title})" if title and system.name.startswith("EPSG") else system.name
    units = [
        f"{what} in units of {own:.7g}{'°' if degrees else ' m'}"
        for what, own, theirs, degrees in (
            ("x and y", system.unit, other.unit, system.in_degrees),
            ("heights", system.height_metres, other.height_metres, False),
        )
        if own and theirs and not math.isclose(own, theirs, rel_tol=1e-9)
    ]
    return f"{name} with {' and '.join(units)}" if units else name


def _other_heights(first: System, second: System) -> bool:
    own, theirs = first.height_metres, second.height_metres
    if own and theirs and not math.isclose(own, theirs, rel_tol=SAME_UNIT):
        return True
    if not first.vertical or not second.vertical:
        return False
    return not _same_datum(first.vertical.datum, second.vertical.datum)


def _same_datum(first: Any, second: Any) -> bool:
    return first == second or any(_NAMELESS.search(datum.name) for datum in (first, second))


def _same_ground(first: System, second: System) -> bool | None:
    own, theirs = first.horizontal, second.horizontal
    if first.unit and second.unit and not math.isclose(first.unit, second.unit, rel_tol=1e-9):
        return False
    if not own or not theirs:
        return None
    if first.in_degrees != second.in_degrees:
        return False
    if isinstance(own, dict) or isinstance(theirs, dict):
        return _same_keys(own, theirs) if type(own) is type(theirs) else None
    if own.equals(theirs, ignore_axis_order=True):
        return True
    bases = own.geodetic_crs, theirs.geodetic_crs
    if not all(bases) or own.is_geocentric != theirs.is_geocentric:
        return False
    same_base = bases[0].equals(bases[1], ignore_axis_order=True) or (
        _same_datum(*(base.datum for base in bases))
        and np.allclose(first.ellipsoid, second.ellipsoid, rtol=1e-7, atol=0)
    )
    # Parameters have many spellings, so see where the two put the same places.
    return bool(same_base and np.allclose(_drawn(own), _drawn(theirs), 1e-8, 1e-3, equal_nan=True))


def _same_keys(own: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Say whether the keys agree that both have. Writers differ in which they leave out."""
    return all(np.allclose(own[key], theirs[key], 1e-9, 0) for key in own.keys() & theirs.keys())


def _drawn(crs: Any) -> Any:
    """Return where a system puts a net of places round the globe, in metres."""
    import pyproj

    if not crs.is_projected:
        return crs.prime_meridian.longitude
    project = pyproj.Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True).transform
    net = np.meshgrid(np.arange(-175.0, 180, 35), np.arange(-70.0, 80, 20))
    return np.array(project(*net)) * crs.axis_info[0].unit_conversion_factor
