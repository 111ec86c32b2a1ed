"""Bring the files of an input to one order of variables and labels, or name the one at fault."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.sources.archives.members import Member
from dspherelets.sources.archives.stacking import time_units
from dspherelets.sources.coordinates import Coordinate, labels_of
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.selecting.labels import respelled
from dspherelets.sources.selecting.units import other_system, units_differ
from dspherelets.sources.views import taken
from dspherelets.sources.wording import listed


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
