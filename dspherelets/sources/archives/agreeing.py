"""Bring the files of an input to the same units, and to one order of variables and labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.sources.archives.members import Member
from dspherelets.sources.coordinates import (
    UNITS,
    Coordinate,
    TimeAxis,
    is_time,
    labels_of,
    respelled,
    texts_of,
)
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.space.systems import check_same_system
from dspherelets.sources.units import conversion, units_differ, units_of
from dspherelets.sources.views import conformed, taken
from dspherelets.sources.wording import listed


def holds_times(coord: Field | None) -> bool:
    """Say whether a coordinate is there, and holds dates."""
    return bool(coord and (coord.values.dtype.kind == "M" or is_time(coord.attrs)))


def with_common_units(members: list[Member], parts: list[Contents]) -> list[Contents]:
    """Return the parts with each coordinate in one unit, and times counted from one origin."""
    parts = [replace(part, coords=dict(part.coords)) for part in parts]
    for name in dict.fromkeys(name for part in parts for name in part.coords):
        having = [k for k, part in enumerate(parts) if name in part.coords]
        fields = [parts[k].coords[name] for k in having]
        # A label that nobody asked for is no reason to refuse the files.
        is_mixed = name in parts[0].added and len(set(map(holds_times, fields))) > 1
        if len(set(map(_measure, fields))) == 1 or is_mixed:
            continue
        coords = [Coordinate(field) for field in fields]
        if any(map(holds_times, fields)):
            units, converts, dtype = _common_times(coords, [members[k] for k in having])
        else:
            units, converts, dtype = _finest_unit(coords)
        for k, field, coord, convert in zip(having, fields, coords, converts, strict=True):
            if convert:
                plain = replace(field, values=coord, attrs=coords[0].attrs | {"units": units})
                parts[k].coords[name] = conformed(plain, plain.sizes, convert, dtype)
    return parts


def _measure(coord: Field) -> tuple[str, str]:
    """Return all that says what a coordinate's numbers mean."""
    dtype = coord.values.dtype
    return dtype.str if dtype.kind in "mM" else units_of(coord), str(coord.attrs.get("calendar"))


class _Rescaling(NamedTuple):
    factor: float
    shift: float
    dtype: Any

    def __call__(self, values: Array) -> Array:
        return values.astype(self.dtype) * self.factor + self.shift


def _finest_unit(coords: list[Coordinate]) -> tuple[str, list[Any], Any]:
    """Return the finest unit, in which whole numbers stay whole, and the ways to it."""
    each = [str(coord.attrs.get("units", "")) for coord in coords]
    ways = [conversion(own, each[0]) for own in each]
    if not all(ways) or not any(units_differ(own, each[0]) for own in each):
        return "", [None] * len(coords), None
    finest = min(filter(None, ways), key=lambda way: way.factor).own
    return finest, [conversion(own, finest) for own in each], np.float64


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
            other = next((m for m, c in others if c.attrs != coord.attrs), members[0])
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


class _MismatchError(Exception):
    """What a file has, and what the model has instead."""


@contextmanager
def _explained(how: str, member: Member, first: Member) -> Iterator[None]:
    try:
        yield
    except _MismatchError as mismatch:
        own, theirs = mismatch.args
        raise InputError(
            f"The files cannot be {how}: {member.name} has {own}, but {first.name} has {theirs}."
        ) from None


def agreeing(
    members: list[Member], parts: list[Contents], dim: str, notices: list[str]
) -> list[Contents]:
    """Return the parts with the first one's variables and labels, apart from along `dim`."""
    agreed, doubts = [], dict[str, str]()
    for member, part in zip(members, parts, strict=True):
        with _explained(f"joined along {dim!r}", member, members[0]):
            agreed.append(_like(part, parts[0], dim))
            for own, theirs in _differing_units(agreed[-1], parts[0]):
                doubts.setdefault(own, f"{member.name} has {own}, but {members[0].name} {theirs}")
    notices += [f"{doubt}. Nothing is converted." for doubt in doubts.values()]
    systems: dict[str, str] = {}
    for member, part in zip(members, parts, strict=True):
        if part.crs:
            systems.setdefault(part.crs, member.name)
    stated = [(name, crs) for crs, name in systems.items()]
    notices += [notice for own in stated[1:] for notice in check_same_system(*own, *stated[0])]
    return agreed


def aligned(member: Member, part: Contents, first: Member, model: Contents) -> Contents:
    """Return other variables at the model's labels, along the dimensions that both have."""
    names = " and ".join(listed(each.variables or ()) for each in (part, model))
    with _explained(f"merged into {names}", member, first):
        shared = part.sizes.keys() & model.sizes.keys()
        if set(part.sample_dims or ()) != set(model.sample_dims or ()) or any(
            part.sizes[dim] != model.sizes[dim] for dim in shared
        ):
            raise _MismatchError(listed(part.features), listed(model.features))
        return _at_labels_of(part, model, shared)


def same_labels_in_any_order(own: Field | None, theirs: Field | None) -> bool:
    """Say whether two coordinates, either of which may be absent, differ by rounding at most."""
    if same_values(own, theirs, ordered=False):
        return True
    if own is None or theirs is None or len(own.shape) != 1 or own.shape != theirs.shape:
        return False
    return not holds_times(own) and set(_spelled_like(own, theirs)) == set(labels_of(theirs))


def same_values(own: Field | None, theirs: Field | None, *, ordered: bool = True) -> bool:
    """Say whether two coordinates, either of which may be absent, are the same."""
    if own is None or theirs is None or own is theirs:
        return own is theirs
    if _stored_alike(own, theirs):
        return True
    if own.sizes != theirs.sizes or holds_times(own) != holds_times(theirs):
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
        own.sizes.keys() != theirs.sizes.keys() or own.sizes | {dim: 0} != theirs.sizes | {dim: 0}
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
    return _at_labels_of(part, model, part.sizes.keys() - {dim})


def _at_labels_of(part: Contents, model: Contents, dims: Iterable[str]) -> Contents:
    for dim in dims:
        own, theirs = part.coords.get(dim), model.coords.get(dim)
        if own and theirs and own.dims == (dim,) and not same_values(own, theirs):
            part = _reordered(part, dim, own, theirs)
    return part


def _spelled_like(own: Field, theirs: Field) -> list[str]:
    return respelled(labels_of(own), labels_of(theirs))


def _reordered(part: Contents, dim: str, own: Field, theirs: Field) -> Contents:
    # Six digits do not tell one time from the next.
    if holds_times(own):
        labels, wanted = list(texts_of(own)), list(texts_of(theirs))
    else:
        labels, wanted = _spelled_like(own, theirs), list(labels_of(theirs))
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


def _differing_units(part: Contents, model: Contents) -> Iterator[tuple[str, str]]:
    """Yield the units that are spelt differently, and refuse those that are different.

    Values are not converted, since units do not say whether 2 K is a temperature or a difference.
    """
    pairs = list(zip(part.features, model.features, strict=True))
    pairs += [(part.weights, model.weights)] if part.weights and model.weights else []
    shared = sorted(part.coords.keys() & model.coords.keys() & model.sizes.keys())
    pairs += [(part.coords[name], model.coords[name]) for name in shared]
    for own, theirs in pairs:
        differ = not holds_times(own) and units_differ(units_of(own), units_of(theirs))
        if differ is not False:
            texts = f"{own.name or 'values'} in {units_of(own)}", f"it in {units_of(theirs)}"
            if differ:
                raise _MismatchError(*texts)
            yield texts
