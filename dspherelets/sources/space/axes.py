"""Which of an input's coordinates say where a row is, and their values for a box of rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.arrays import Box, Floats
from dspherelets.exceptions import InputError
from dspherelets.sources.coordinates import Coordinate, TimeAxis, is_time
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.packing import public_attrs
from dspherelets.sources.space.mapping import Axis, Role
from dspherelets.sources.space.systems import cf_text
from dspherelets.sources.units import conversion, units_of
from dspherelets.sources.wording import listed

# What CF's units and standard names call each role, and then what people do.
_DECLARED: dict[Role, str] = {
    "longitude": "degrees?_?e(ast)?|(grid_)?longitude",
    "latitude": "degrees?_?n(orth)?|(grid_)?latitude",
    "east": "projection_x_coordinate",
    "north": "projection_y_coordinate",
}
_NAMED: dict[Role, str] = {
    "longitude": "lon|long|lng|longitude",
    "latitude": "lat|latitude",
    "east": "x|east|easting",
    "north": "y|north|northing",
}
#: The roles that span the ground together.
PAIRS: Sequence[tuple[Role, Role]] = (("east", "north"), ("longitude", "latitude"))
_SECONDS_PER_DAY = 86400
_SHORT = 2**16  # values


def metres_in(field: Field) -> float | None:
    """Return the size of a variable's unit, if that is a length."""
    if not (unit := units_of(field)) or unit.lower().startswith("degree"):
        return None
    # GDAL writes "US survey foot", and UDUNITS knows it with underscores.
    found = conversion(unit, "m") or conversion(unit.replace(" ", "_"), "m")
    return found.factor if found else None


def role_of(field: Field) -> Role:
    """Return what a coordinate says of a row's place."""
    if field.values.dtype.kind == "M" or is_time(field.attrs):
        return "time"
    said = {
        key: str(field.attrs.get(key, "")).lower() for key in ("units", "standard_name", "axis")
    }
    for roles, words in (
        (_DECLARED, [said["units"], said["standard_name"]]),
        (_NAMED, [str(field.name).lower(), said["axis"]]),
    ):
        for role, pattern in roles.items():
            if any(re.fullmatch(pattern, word) for word in words):
                return role
    return "other"


def ground_pair(fields: Sequence[Field]) -> list[Field]:
    """Return the first two fields that are east and north, or longitude and latitude, or none."""
    by_role = {role_of(field): field for field in reversed(fields)}
    pairs = [[by_role[role] for role in pair] for pair in PAIRS if by_role.keys() >= set(pair)]
    if len(pairs) > 1 and not metres_in(pairs[0][0]):
        return pairs[1]  # On a curvilinear grid, x and y only count the cells.
    return pairs[0] if pairs else []


def with_coordinates_apart(contents: Contents, sample_dims: Sequence[str] | None) -> Contents:
    """Take a grid's coordinates out of the features, where they were named beside its values."""
    widest = max(contents.features, key=lambda field: len(field.shape))
    needed = set(sample_dims or widest.sizes)
    apart = [
        field
        for field in contents.features
        if field.dims == (field.name,) and field.sizes.keys() < needed <= widest.sizes.keys()
    ]
    if not apart or not (sample_dims or ground_pair(apart)):
        return contents
    names = tuple(str(field.name) for field in apart)
    notice = f"{listed(names)} are taken as coordinates of the rows, as with `use_coords`."
    return replace(
        contents,
        features=[field for field in contents.features if field not in apart],
        coords=contents.coords | dict(zip(names, apart, strict=True)),
        variables=tuple(name for name in contents.variables or () if name not in names),
        notices=[*contents.notices, notice],
        used_coords=names,
    )


def stated_system(contents: Contents) -> str | None:
    """Return the coordinate system that a reader found, or else that of CF's grid mapping."""
    named = str(contents.features[0].attrs.get("grid_mapping", "")).partition(":")[0]
    scalars = [coord for coord in contents.coords.values() if coord.shape in ((), (1,))]
    mappings = [contents.coords[named]] if named in contents.coords else scalars
    texts = (cf_text(public_attrs(mapping.attrs)) for mapping in mappings)
    return contents.crs or next(filter(None, texts), None)


def raster_dims(contents: Contents) -> tuple[str, ...] | None:
    """Return the dimensions that span the ground, if the features have no other long ones."""
    sizes = contents.features[0].sizes
    pair = ground_pair([c for c in contents.coords.values() if c.sizes.items() <= sizes.items()])
    dims = {dim for coord in pair for dim in coord.sizes}
    dims = dims or {dim for dim in sizes if re.fullmatch("|".join(_NAMED.values()), dim.lower())}
    is_raster = len(dims) == 2 and all(dim in dims or size == 1 for dim, size in sizes.items())
    return tuple(dim for dim in sizes if dim in dims) if is_raster else None


def chosen_coordinates(contents: Contents, asked: bool | Sequence[str]) -> list[Field]:
    """Return the coordinates that `use_coords` asks for, with those of the ground first."""
    if isinstance(asked, bool):
        chosen = _all_coordinates(contents) if asked else []
    else:
        chosen = [coordinate(contents, name) for name in asked]
    first = ground_pair(chosen) or [c for c in chosen if role_of(c) == "longitude"][:1]
    return list(dict.fromkeys([*first, *chosen]))


def _all_coordinates(contents: Contents) -> list[Field]:
    sizes = {dim: size for dim, size in contents.sample_sizes.items() if size > 1}
    along = {
        name: replace(coord, name=name)
        for name, coord in contents.coords.items()
        if coord.dims and coord.sizes.keys() <= sizes.keys() and _is_measured(coord)
    }
    chosen = ground_pair(list(along.values()))
    spanned = {dim for coord in chosen for dim in coord.sizes}
    for dim in sizes:
        if dim not in spanned and dim in along:
            chosen.append(along[dim])
        elif dim not in spanned and dim not in contents.coords and len(sizes) > 1:
            chosen.append(_counted(contents, dim))
    if not any(map(_is_time, chosen)):
        chosen += list(filter(_is_time, along.values()))[:1]
    if not chosen:
        raise InputError(
            "`use_coords` needs coordinates of the rows, and this input has none that are numbers "
            "or times. Name the columns that hold them in `use_coords`, or the dimensions of a "
            "grid in `sample_dims` or `sample_axes`."
        )
    return list(map(_at_hand, chosen))


def _is_time(coord: Field) -> bool:
    return role_of(coord) == "time"


def _is_measured(coord: Field) -> bool:
    return coord.values.dtype.kind in "iufmM"


def _counted(contents: Contents, dim: str) -> Field:
    """Return the places along a dimension that has no coordinate, as they were before `select`."""
    places = contents.coords.get(f"{dim}_index")
    return Field(dim, places.values if places else np.arange(contents.sample_sizes[dim]), (dim,))


def coordinate(contents: Contents, name: str) -> Field:
    """Return a coordinate of the rows, or refuse a name that is none."""
    sizes = contents.sample_sizes
    if name not in contents.coords:
        if name in sizes:
            return _counted(contents, name)
        raise InputError(
            f"`use_coords` needs the coordinate {name!r} of each row, which the input lacks; "
            f"it has {listed(dict.fromkeys([*sizes, *contents.coords]))}."
        )
    coord = replace(contents.coords[name], name=name)
    if len(coord.sizes) < len(coord.shape) or not coord.sizes.items() <= sizes.items():
        raise InputError(
            f"`use_coords` names {coord}, which does not lie along the sample dimensions, "
            f"{listed(sizes)}. Leave it out, or change `sample_dims`."
        )
    if not _is_measured(coord):
        raise InputError(f"`use_coords` names {name!r}, which holds neither numbers nor times.")
    return _at_hand(coord)


def _at_hand(coord: Field) -> Field:
    """Read a short coordinate now, and not again for each block."""
    if np.prod(coord.shape) > _SHORT:
        return coord
    return replace(coord, values=np.asanyarray(coord.take({})), chunks=None)


class AxisDecoder:
    """Turns a slice of a coordinate into a number for each row: days, or the fit's own unit."""

    def __init__(self, field: Field, axis: Axis, sample_dims: Sequence[str]) -> None:
        self._field, self._dims = replace(field, values=None), sample_dims
        self._factor, self._offset = 1.0, 0.0
        if _is_time(field) != (axis.role == "time"):
            holder = "the input" if _is_time(field) else "the fit"
            raise InputError(f"The coordinate {axis.name!r} holds times only in {holder}.")
        if axis.role == "time":
            self._factor, self._offset = _days(Coordinate(field).attrs)
        elif axis.unit:
            self._factor = (metres_in(field) or axis.unit) / axis.unit

    def __call__(self, part: Any, box: Box) -> Floats:
        stored = np.asanyarray(part.compute() if hasattr(part, "dask") else part)
        values = Coordinate(replace(self._field, values=stored))[...].astype(float)
        if stored.dtype.kind in "mM":
            values[np.isnat(stored)] = np.nan
        own, shape = self._field.dims or (), [span.stop - span.start for span in box]
        values = values.transpose([own.index(dim) for dim in self._dims if dim in own])
        spread = [size if dim in own else 1 for dim, size in zip(self._dims, shape, strict=True)]
        return np.broadcast_to(values.reshape(spread) * self._factor + self._offset, shape).ravel()


def _days(attrs: Mapping[str, Any]) -> tuple[float, float]:
    """Return the factor and offset that count a time in days, whatever date a file counts from."""
    try:
        axis = TimeAxis.of(attrs)
    except ValueError:  # Months have no fixed length, but their numbers serve as well.
        return 1.0, 0.0
    return float(axis.step / _SECONDS_PER_DAY), float(axis.origin / _SECONDS_PER_DAY)
