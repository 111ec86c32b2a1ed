"""Bring the files of an input to one order of variables and labels, and stack their arrays."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.archives.members import Member
from dspherelets.sources.coordinates import (
    UNITS,
    Coordinate,
    TimeAxis,
    is_time,
    labels_of,
    respelled,
)
from dspherelets.sources.fields import Contents, Field, Stored, in_memory
from dspherelets.sources.inventory import Inventory, combined, inventory_of
from dspherelets.sources.packing import Packing, public_attrs
from dspherelets.sources.selecting.matching import other_system, units_differ
from dspherelets.sources.views import concatenated, conformed, taken
from dspherelets.sources.wording import listed


class Stack(NamedTuple):
    """The members in order, and how long each is along the dimension that joins them."""

    members: Sequence[Member]
    dim: str
    lengths: Sequence[int]
    #: Gives the inventory of any array, if the members are plain files.
    inventory: Callable[[], Inventory] | None = None


class _Stacked(Stored):
    def __init__(self, parts: list[Any], axis: int, stack: Stack) -> None:
        self._parts, self._axis, self._inventory = parts, axis, stack.inventory
        self._members = [Member(member.name, None, None) for member in stack.members]
        self._starts = np.cumsum([0, *stack.lengths]).tolist()
        self.shape = (*parts[0].shape[:axis], self._starts[-1], *parts[0].shape[axis + 1 :])
        self.dtype, self.in_memory = parts[0].dtype, any(map(in_memory, parts))

    def __getitem__(self, box: Box) -> Array:
        span, starts, pieces = box[self._axis], self._starts, []
        for k in range(bisect_right(starts, span.start) - 1, bisect_left(starts, span.stop)):
            own = slice(max(span.start - starts[k], 0), min(span.stop, starts[k + 1]) - starts[k])
            with self._members[k].named_in_errors():
                piece = self._parts[k][(*box[: self._axis], own, *box[self._axis + 1 :])]
            pieces.append(np.asanyarray(piece))
        return concatenated(pieces, self._axis)

    def inventory(self) -> Inventory:
        if self._inventory:
            return self._inventory()
        found = []
        for member, part in zip(self._members, self._parts, strict=True):
            with member.named_in_errors():
                fingerprint, notices = inventory_of(part)
            found.append(Inventory(fingerprint, [f"{member.name}: {text}" for text in notices]))
        return combined(found)


def stacked_values(fields: list[Field], stack: Stack) -> Field:
    """Join features or weights. They stay packed if all are packed alike."""
    packings = [Packing.of(field) for field in fields]
    dtypes = [field.values.dtype for field in fields]
    converts: list[Any] = [None] * len(fields)
    dtype, attrs = dtypes[0], fields[0].attrs
    if len(set(zip(packings, dtypes, strict=True))) > 1:
        dtype = np.result_type(*set(map(Packing.decoded_type, packings, dtypes)))
        converts, attrs = [_Unpacking(packing) for packing in packings], public_attrs(attrs)
    parts = _conformed(fields, stack, converts, dtype)
    if not any(part.is_dask for part in parts):
        return replace(_joined(parts, stack), attrs=attrs)
    import dask.array

    if stored := [m for m, part in zip(stack.members, parts, strict=True) if not part.in_memory]:
        raise InputError(f"{stored[0].name} cannot be joined with Dask arrays. Open it with Dask.")
    arrays = [part.values if part.is_dask else part.take({}) for part in parts]
    values = dask.array.concatenate(arrays, list(parts[0].sizes).index(stack.dim))
    return replace(_joined(parts, stack), values=values, attrs=attrs, chunks=values.chunksize)


def stacked_coordinate(fields: list[Field], stack: Stack) -> Field:
    """Join a coordinate. Times are counted from the first file's origin."""
    if len({_form(field) for field in fields}) == 1:
        return _joined(_conformed(fields, stack, [None] * len(fields), None), stack)
    coords = [Coordinate(field) for field in fields]
    attrs, converts = dict(coords[0].attrs), list[Any]([None] * len(fields))
    dtype = np.result_type(*{coord.dtype for coord in coords})
    if any(is_time(c.attrs) for c in coords) and len({time_units(c.attrs) for c in coords}) > 1:
        attrs["units"], converts, dtype = _common_times(coords, stack.members)
    plain = [replace(f, values=coord, attrs=attrs) for f, coord in zip(fields, coords, strict=True)]
    return _joined(_conformed(plain, stack, converts, dtype), stack)


def time_units(attrs: Any) -> tuple[str, str] | None:
    """Return what says which times a coordinate's numbers mean, if they are times."""
    return (str(attrs["units"]), str(attrs.get("calendar"))) if is_time(attrs) else None


def _form(field: Field) -> Any:
    return field.values.dtype, time_units(field.attrs), field.is_numeric and Packing.of(field)


class _Unpacking(NamedTuple):
    packing: Packing

    def __call__(self, stored: Array) -> Array:
        return self.packing.unpack(stored)


class _Rescaling(NamedTuple):
    factor: float
    shift: float
    dtype: Any

    def __call__(self, times: Array) -> Array:
        return times.astype(self.dtype) * self.factor + self.shift


def _common_times(coords: list[Coordinate], members: Sequence[Member]) -> tuple[str, Any, Any]:
    """Return units in which every origin is a whole number, so that integers stay exact."""
    axes: list[TimeAxis] = []
    for coord, member in zip(coords, members, strict=True):
        try:
            if not is_time(coord.attrs):
                raise ValueError("they are no dates")
            axes.append(TimeAxis.of(coord.attrs))
            if axes[-1].days != axes[0].days:
                raise ValueError(f"the calendar is {axes[-1].calendar}, not {axes[0].calendar}")
        except ValueError as error:
            others = zip(members, coords, strict=True)
            other = next(m for m, c in others if time_units(c.attrs) != time_units(coord.attrs))
            raise InputError(
                f"The times of {member.name} ({coord.attrs.get('units', 'without units')}) cannot "
                f"be joined with those of {other.name}: {error}."
            ) from error
    spans = {span for axis in axes for span in (axis.step, axis.origin - axes[0].origin)}
    unit, step = next((u, s) for u, s in UNITS.items() if all(span % s == 0 for span in spans))
    whole = all(coord.dtype.kind in "iu" for coord in coords)
    # In nanoseconds, 64 bits span 292 years.
    fits = step >= UNITS["microseconds"] or max(map(abs, spans)) / step < 2**62
    dtype, number = (np.int64, int) if whole and fits else (np.float64, float)
    converts = [
        _Rescaling(number(axis.step / step), number((axis.origin - axes[0].origin) / step), dtype)
        for axis in axes
    ]
    return f"{unit} since {axes[0].since}", converts, dtype


def _conformed(fields: list[Field], stack: Stack, converts: list[Any], dtype: Any) -> list[Field]:
    first = fields[0].sizes
    sizes = first if stack.dim in first else {stack.dim: 1} | first
    return [
        conformed(field, sizes | {stack.dim: length}, convert, dtype)
        for field, length, convert in zip(fields, stack.lengths, converts, strict=True)
    ]


def _joined(parts: list[Field], stack: Stack) -> Field:
    axis = list(parts[0].sizes).index(stack.dim)
    chunks = tuple(map(max, zip(*(part.chunks for part in parts if part.chunks), strict=True)))
    return replace(
        parts[0],
        values=_Stacked([part.values for part in parts], axis, stack),
        chunks=chunks or None,
        notices=tuple(dict.fromkeys(notice for part in parts for notice in part.notices)),
    )


class _MismatchError(Exception):
    """What a file has, and what the model has instead."""


def agreeing(
    members: list[Member], parts: list[Contents], dim: str, notices: list[str]
) -> list[Contents]:
    """Return the parts with the first one's variables and labels, apart from along `dim`."""
    agreed, doubts = [], dict[str, str]()
    for member, part in zip(members, parts, strict=True):
        try:
            agreed.append(_like(part, parts[0], dim))
            for own, theirs in _differing_units(agreed[-1], parts[0]):
                doubts.setdefault(own, f"{member.name} has {own}, but {members[0].name} {theirs}")
        except _MismatchError as mismatch:
            own, theirs = mismatch.args
            raise InputError(
                f"The files cannot be joined along {dim!r}: {member.name} has {own}, but "
                f"{members[0].name} has {theirs}."
            ) from None
    notices += [f"{doubt}. Nothing is converted." for doubt in doubts.values()]
    systems: dict[str, str] = {}
    for member, part in zip(members, parts, strict=True):
        if part.crs:
            systems.setdefault(part.crs, member.name)
    stated = [(name, crs) for crs, name in systems.items()]
    notices += [other_system(*own, *stated[0]) for own in stated[1:]]
    return agreed


def same_values(own: Field | None, theirs: Field | None, *, ordered: bool = True) -> bool:
    """Say whether two coordinates, either of which may be absent, are the same."""
    if own is None or theirs is None or own is theirs:
        return own is theirs
    if _stored_alike(own, theirs):
        return True
    if own.sizes != theirs.sizes or time_units(own.attrs) != time_units(theirs.attrs):
        return False
    first, second = Coordinate(own)[...], Coordinate(theirs)[...]
    if own.dims != theirs.dims and own.dims and theirs.dims:
        first = first.transpose([own.dims.index(dim) for dim in theirs.dims])
    if not ordered:
        first, second = np.sort(first, axis=None), np.sort(second, axis=None)
    if first.dtype.kind == second.dtype.kind == "f":
        narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        return np.array_equal(first.astype(narrow), second.astype(narrow), equal_nan=True)
    return np.array_equal(first, second)


def _stored_alike(own: Field, theirs: Field) -> bool:
    """Say whether no decoding is needed to see that they agree, as in most files of an archive."""
    if not (type(own.values) is type(theirs.values) is np.ndarray and own.is_numeric):
        return False
    first, second = (
        (f.dims, f.shape, f.values.dtype, f.values.tobytes(), repr(f.attrs)) for f in (own, theirs)
    )
    return first == second


def _like(part: Contents, model: Contents, dim: str) -> Contents:
    features = part.features
    if len(features) > 1 and {f.name for f in features} == {f.name for f in model.features}:
        by_name = {field.name: field for field in features}
        features = [by_name[field.name] for field in model.features]
    if len(features) != len(model.features) or any(
        dim not in own.sizes or own.sizes | {dim: 0} != theirs.sizes | {dim: 0}
        for own, theirs in zip(features, model.features, strict=True)
    ):
        raise _MismatchError(listed(features), listed(model.features))
    if set(part.sample_dims or ()) != set(model.sample_dims or ()):
        raise _MismatchError(
            *(f"samples along {listed(p.sample_dims or ())}" for p in (part, model))
        )
    weights = part.weights
    if weights and weights.dims is None and len(weights.shape) == len(part.sample_dims or ()):
        weights = replace(weights, dims=part.sample_dims)
    part = replace(part, features=features, weights=weights, variables=model.variables)
    for other in {name for field in features for name in field.sizes} - {dim}:
        own, theirs = part.coords.get(other), model.coords.get(other)
        if own and theirs and own.dims == (other,) and not same_values(own, theirs):
            part = _reordered(part, other, own, theirs)
    return part


def _reordered(part: Contents, dim: str, own: Field, theirs: Field) -> Contents:
    if time_units(own.attrs) != time_units(theirs.attrs):
        raise _MismatchError(*(f"{dim} in {f.attrs.get('units')}" for f in (own, theirs)))
    wanted = list(labels_of(theirs))
    labels = respelled(list(labels_of(own)), wanted)
    if labels == wanted:
        return part
    extra, absent = Counter(labels) - Counter(wanted), Counter(wanted) - Counter(labels)
    if extra or len(set(labels)) < len(labels):
        raise _MismatchError(
            *(f"{dim} {listed(x, 6)}" for x in (extra or labels, absent or wanted))
        )
    places = {label: place for place, label in enumerate(labels)}
    index = np.array([places[label] for label in wanted])
    return part.mapped(lambda field: taken(field, own.sizes, index, dim))


def _differing_units(part: Contents, model: Contents) -> list[tuple[str, str]]:
    """Return the units that are spelt differently, and refuse those that are different."""
    pairs = list(zip(part.features, model.features, strict=True))
    shared = part.coords.keys() & model.coords.keys() & model.features[0].sizes.keys()
    pairs += [(part.coords[name], model.coords[name]) for name in sorted(shared)]
    found = []
    for own, theirs in pairs:
        units = [str(field.attrs.get("units", "")) for field in (own, theirs)]
        if (differ := units_differ(*units)) is not False and not time_units(own.attrs):
            texts = f"{own.name or 'values'} in {units[0]}", f"it in {units[1]}"
            if differ:
                raise _MismatchError(*texts)
            found.append(texts)
    return found
