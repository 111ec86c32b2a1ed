"""Every label that a feature has, and how labels compare despite rounding."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from dspherelets.arrays import Array
from dspherelets.sources.coordinates import Coordinate
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.arranging import flattening_order
from dspherelets.sources.times import TimeAxis, is_time

#: The key in `other_labels` of each feature's variable, where the variables differ in shape.
VARIABLE = ""
# Labels are kept to six digits on both sides. Near 0 the largest label sets the scale.
_RELATIVE, _OF_LARGEST = 1.1e-5, 2 * float(np.finfo(np.float32).eps)


def with_other_labels(layout: Layout, contents: Contents) -> Layout:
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


def texts_of(coord: Field) -> tuple[str, ...]:
    """Return a coordinate's values as flat text: dates in ISO form, and numbers in full."""
    if dates := _dates(coord):
        return dates
    values = Coordinate(coord)[...].ravel()
    if values.dtype.kind != "f":
        return tuple(map(str, values.tolist()))
    return tuple(str(value).removesuffix(".0") for value in values + 0)


def _dates(coord: Field) -> tuple[str, ...] | None:
    lazy = Coordinate(coord)
    if is_time(lazy.attrs) and lazy.dtype.kind != "O":
        with suppress(ValueError, OverflowError):  # Months of no fixed length stay numbers.
            axis = TimeAxis.of(lazy.attrs)
            values = lazy[...].ravel().tolist()
            if axis.step >= 1:  # An hour is no exact share of a day, so round to milliseconds.
                values = [round(Fraction(v) * axis.step, 3) / axis.step for v in values]
            return tuple(map(axis.date, values))
    return None


def respelled(own: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Return `own`, with each number that is one of `theirs` but for rounding spelled as there."""
    known = {text: n for text in set(theirs) if (n := _number(text)) is not None}
    strange = {t: n for t in set(own) - set(theirs) if (n := _number(t)) is not None}
    if not known or not strange:
        return list(own)
    texts = sorted(known, key=lambda text: (known[text], text))
    values, given = np.array([known[t] for t in texts]), np.array(list(strange.values()))
    nearest = np.searchsorted(values[:-1] / 2 + values[1:] / 2, given)
    steps = np.diff(values, prepend=-np.inf, append=np.inf)
    near, room = values[nearest], np.minimum(steps[:-1], steps[1:])[nearest] / 4
    allowed = np.minimum(_RELATIVE * np.abs(near) + _OF_LARGEST * np.abs(values).max(), room)
    # Whole numbers are not rounded to six digits, and may be identifiers of any length.
    are_whole = (near % 1 == 0) & (given % 1 == 0)
    with np.errstate(over="ignore"):
        is_cast = (np.float32(near) == given) | (np.float32(given) == near)
    is_same = (np.abs(given - near) <= allowed) & (~are_whole | is_cast | (given == near))
    same = {text: texts[i] for text, i, ok in zip(strange, nearest, is_same, strict=True) if ok}
    return [same.get(text, text) for text in own]


def same_labels(first: Field, second: Field) -> bool:
    """Say whether two coordinates are the same, in order, but for rounding."""
    one, other = Coordinate(first), Coordinate(second)
    if one.attrs.get("units") == other.attrs.get("units") and np.array_equal(one, other):
        return True
    own, theirs = texts_of(first), texts_of(second)
    return len(own) == len(theirs) and respelled(own, theirs) == list(theirs)


def is_text(labels: Sequence[str]) -> bool:
    """Say whether labels are names, and not numbers."""
    return any(text and text != "nan" and _number(text) is None for text in labels)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    # Beyond this, floats cannot tell one long identifier from the next.
    is_exact = abs(number) < 2**53 or not text.isdigit()
    return number if math.isfinite(number) and is_exact and "_" not in text else None
