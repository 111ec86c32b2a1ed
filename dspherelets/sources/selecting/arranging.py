"""Join the selected variables into the one array that a `Layout` describes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from dspherelets.arrays import Array
from dspherelets.sources.coordinates import Coordinate, is_time, labels_of, texts_of
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout, place_name
from dspherelets.sources.packing import public_attrs

_KEPT_ATTRS = ("units", "long_name", "standard_name")

#: The key in `other_labels` of each feature's variable, where the variables differ in shape.
VARIABLE = ""


def arrange(contents: Contents, **recorded: Any) -> tuple[Layout, dict[str, Field]]:
    """Return the layout of contents whose samples are settled, and the output's coordinates.

    `recorded` are the fields of the layout that say how the contents were selected.
    """
    fields, samples = contents.features, contents.sample_dims or ()
    first = fields[0]
    alike = all(field.sizes == first.sizes for field in fields)
    sizes = {dim: size for dim, size in first.sizes.items() if alike or dim in samples}
    inner = tuple(dim for dim in sizes if dim not in samples)
    coords = {
        name: coord
        for name, coord in contents.coords.items()
        if (coord.dims or not coord.shape) and coord.sizes.items() <= sizes.items()
    }
    labels = {dim: found for dim in inner if (found := _labels(contents, dim, sizes[dim]))}
    joint = None
    if len(fields) > 1 or not inner:
        joint = unused_name("variable" if inner else "feature", {*sizes, *coords})
        names = [[str(f.name or "x")] if alike else _flat_names(f, contents) for f in fields]
        labels[joint] = tuple(name for part in names for name in part)
        sizes[joint] = len(labels[joint])
        coords[joint] = Field(joint, np.array(labels[joint], object), (joint,))
        units = [str(field.attrs.get("units", "")) for field in fields]
        if any(units):
            each = np.repeat(np.array(units, object), [len(part) for part in names])
            coords[unused_name("units", {*sizes, *coords})] = Field("units", each, (joint,))
    layout = Layout(
        dims=tuple(sizes),
        shape=tuple(sizes.values()),
        sample_dims=samples,
        feature_dims=(joint, *inner) if joint else inner,
        labels=labels,
        attrs=_shared_attrs(fields),
        variable_dim=joint,
        group=contents.group or None,
        variables=contents.variables,
        named=contents.named,
        units=_units(contents),
        crs=contents.crs,
        **recorded,
    )
    return _with_other_labels(layout, contents), coords


def flattening_order(field: Field, layout: Layout) -> tuple[str, ...]:
    """Return a variable's dimensions in the order in which rows hold its values."""
    outer = layout.sample_dims + tuple(d for d in layout.feature_dims if d != layout.variable_dim)
    return outer + tuple(dim for dim in field.sizes if dim not in outer)


def _labels(contents: Contents, dim: str, size: int) -> tuple[str, ...] | None:
    coord = contents.coords.get(dim)
    return labels_of(coord) if coord and coord.sizes == {dim: size} else None


def _flat_names(field: Field, contents: Contents) -> list[str]:
    places = [
        [f"{dim}={label}" for label in _labels(contents, dim, size) or range(size)]
        for dim, size in field.sizes.items()
        if dim not in (contents.sample_dims or ())
    ]
    return [place_name(str(field.name), place) for place in product(*places)]


def unused_name(name: str, taken: Collection[Any]) -> str:
    """Return `name`, with as many underscores after it as make it new."""
    return unused_name(name + "_", taken) if name in taken else name


def _shared_attrs(fields: list[Field]) -> dict[str, Any]:
    first, *others = (public_attrs(field.attrs) for field in fields)
    return {
        key: first[key]
        for key in _KEPT_ATTRS
        if key in first and all(other.get(key) == first[key] for other in others)
    }


def _units(contents: Contents) -> dict[str, str]:
    """Return the units of the variables and of the features' coordinates. Dates are converted."""
    dims = contents.feature_sizes
    fields = {name: coord for name, coord in contents.coords.items() if name in dims}
    fields |= {str(field.name): field for field in contents.features if field.name}
    return {
        name: str(field.attrs["units"])
        for name, field in fields.items()
        if str(field.attrs.get("units", "")) and not is_time(field.attrs)
    }


def _with_other_labels(layout: Layout, contents: Contents) -> Layout:
    """Return the layout with the labels that its feature dimensions do not carry themselves.

    Those are the levels of a stacked index, other coordinates of the features, scalar coordinates,
    and dates, whose stored numbers mean nothing without their origin.
    """
    grids = [
        {dim: f.sizes[dim] for dim in flattening_order(f, layout) if dim not in layout.sample_dims}
        for f in contents.features
    ]
    found: dict[str, tuple[str, ...]] = {}
    for name, coord in contents.coords.items():
        lies_on = [bool(coord.dims) and coord.sizes.items() <= grid.items() for grid in grids]
        if not coord.shape:
            found[name] = texts_of(coord)
        elif any(lies_on) and (name not in layout.labels or is_time(Coordinate(coord).attrs)):
            texts = np.array(texts_of(coord), object).reshape(coord.shape)
            parts = (
                spread(texts, list(coord.sizes), grid) if on else [""] * math.prod(grid.values())
                for on, grid in zip(lies_on, grids, strict=True)
            )
            found[name] = tuple(text for part in parts for text in part)
    if any(grid.keys() - set(layout.dims) for grid in grids):
        names = [str(field.name) for field in contents.features]
        counts = [math.prod(grid.values()) for grid in grids]
        found[VARIABLE] = tuple(np.repeat(names, counts).tolist())
    return replace(layout, other_labels=found)


def spread(values: Array, dims: Sequence[str], sizes: Mapping[str, int]) -> Array:
    """Return the values that lie along `dims` at every place of a grid, in C order."""
    ordered = values.transpose([dims.index(dim) for dim in sizes if dim in dims])
    shape = [size if dim in dims else 1 for dim, size in sizes.items()]
    return np.broadcast_to(ordered.reshape(shape), tuple(sizes.values())).ravel()
