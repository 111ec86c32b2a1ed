"""Join the contents of many files along one sample dimension."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from dspherelets.arrays import Array
from dspherelets.sources.archives.listing import in_parallel
from dspherelets.sources.archives.members import Member, Members
from dspherelets.sources.archives.stacking import (
    Stack,
    agreeing,
    same_values,
    stacked_coordinate,
    stacked_values,
    time_units,
)
from dspherelets.sources.coordinates import Coordinate, is_date
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.inventory import File, Inventory, files_token
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.arranging import unused_name
from dspherelets.sources.selecting.choosing import choose_samples
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.views import conformed
from dspherelets.sources.wording import listed

#: The coordinate that names each row's file, and the sample dimension with one step a file.
FILE = "file"
_LONGEST_READ_WHOLE = 2**12
_MOST_NOTICES = 8
_NOT_A_TIME = np.int64(-(2**63))


def join(
    given: Members, found: list[tuple[Member, Contents]], selection: Selection, like: Layout | None
) -> tuple[Contents, list[Member]]:
    """Return the contents as one, with the samples settled, and the members in its order."""
    members, parts = [member for member, _ in found], []
    for member, part in found:
        with member.named_in_errors():
            parts.append(with_samples(part, selection, like))
    if scalar := _scalar_time(parts):
        parts = [_with_dims(part, [scalar]) for part in parts]
    dim, notices = _joining_dim(parts), list(given.notices)
    parts = agreeing(members, parts, dim, notices)
    stack = Stack(members, dim, [part.features[0].sizes[dim] for part in parts])
    order = _order(parts, stack, notices)
    if given.keeps_order and order != sorted(order):
        order.sort()
        notices.append(
            "The files of a Parquet folder are read in the order of their names, which is not that "
            "of their times. A pattern, such as 'folder/*.parquet', reads them in order of time."
        )
    members, parts = [members[k] for k in order], [parts[k] for k in order]
    in_files = all(member.system and not member.is_store for member in given.each)
    inventory = partial(_inventory, given.each) if in_files else None
    stack = Stack(members, dim, [stack.lengths[k] for k in order], inventory)

    features = [
        stacked_values(list(each), stack) for each in zip(*(p.features for p in parts), strict=True)
    ]
    weights = [part.weights for part in parts if part.weights]
    coords = _coordinates(parts, stack, notices)
    name = unused_name(FILE, coords.keys() | features[0].sizes.keys() - {dim})
    coords[name] = stacked_coordinate(
        [Field(name, np.array(n), ()) for n in _names(members)], stack
    )
    own = list(dict.fromkeys(notice for part in parts for notice in part.notices))
    if len(own) > _MOST_NOTICES:
        own[_MOST_NOTICES:] = [f"The files have {len(own) - _MOST_NOTICES:,} more such notices."]
    joined = replace(
        parts[0],
        features=features,
        coords=coords,
        weights=stacked_values(weights, stack) if weights else None,
        location=given.location,
        notices=own + notices,
        added=(*(label for label in parts[0].added if label in coords), name),
        crs=next((part.crs for part in parts if part.crs), None),
    )
    return joined, members


def with_samples(part: Contents, selection: Selection, like: Layout | None) -> Contents:
    """Settle the samples of one file or object, which may be a single step of an archive."""
    is_rows = like and part.features[0].shape[1:] == (like.n_features,)
    asked = selection.sample_dims or (like.sample_dims if like and not is_rows else ())
    return choose_samples(_with_dims(part, asked), selection, like)


def _with_dims(part: Contents, names: Sequence[str]) -> Contents:
    """Make a leading sample dimension of each name that is a scalar coordinate, or is "file"."""
    for name in reversed(names):
        coord, first = part.coords.get(name), part.features[0]
        if name in first.sizes or (coord.shape if coord else name != FILE):
            continue
        fields = [
            f if f.dims else replace(f, dims=tuple(f"feature_{k}" for k in range(len(f.shape))))
            for f in part.features
        ]
        own = {name: conformed(replace(coord, dims=()), {name: 1})} if coord else {}
        part = replace(
            part,
            features=[conformed(field, {name: 1} | field.sizes) for field in fields],
            coords=part.coords | own,
            sample_dims=(name, *(part.sample_dims or ())),
            named=part.named and bool(first.dims),
        )
    return part


def _is_time(coord: Field | None) -> bool:
    return bool(coord and (coord.values.dtype.kind == "M" or time_units(coord.attrs)))


def _scalar_time(parts: list[Contents]) -> str | None:
    """Return the time of files that hold one instant each of the same grid."""
    first = parts[0]
    dims = first.sample_dims or ()
    if any(
        _is_time(first.coords.get(d)) or d not in first.coords or _differs(parts, d) for d in dims
    ):
        return None
    times = (name for name, coord in first.coords.items() if not coord.shape and _is_time(coord))
    return next((name for name in times if _differs(parts, name)), None)


def _differs(parts: list[Contents], name: str) -> bool:
    """Say whether the files have other lengths or labels along a dimension, in whatever order."""
    first = parts[0]
    return any(
        part.features[0].sizes.get(name) != first.features[0].sizes.get(name)
        or not same_values(part.coords.get(name), first.coords.get(name), ordered=False)
        for part in parts[1:]
    )


def _joining_dim(parts: list[Contents]) -> str:
    """Return the sample dimension along which the files differ, time if there is a choice."""
    first = parts[0]
    dims = first.sample_dims or ()
    if len(dims) == 1 or FILE in dims:
        return FILE if FILE in dims else dims[0]
    return max(
        dims, key=lambda d: (_differs(parts, d), _is_time(first.coords.get(d)) or d == "time")
    )


def _order(parts: list[Contents], stack: Stack, notices: list[str]) -> list[int]:
    """Return the order of the dimension's coordinate, or the given one if that shows none."""
    order, coords = list(range(len(parts))), parts[0].coords
    times = [name for name, c in coords.items() if c.dims == (stack.dim,) and _is_time(c)]
    # A table's other columns of times are coordinates only when they are asked for.
    name = times[0] if times and parts[0].named and stack.dim not in times else stack.dim
    if time := parts[0].time:
        name, times = time, [time]
    fields = [part.coords[name] for part in parts if name in part.coords]
    # A table's dates may be ISO text, which sorts as they do.
    kinds = {field.values.dtype.kind for field in fields}
    if not (kinds <= set("iuf") or len(kinds) == 1 if time else kinds <= set("iufmM")):
        return order
    if len(fields) < len(parts) or any(field.dims != (stack.dim,) for field in fields):
        return order
    joined, starts = Coordinate(stacked_coordinate(fields, stack)), np.cumsum([0, *stack.lengths])
    seen = [_ends(joined, int(starts[k]), int(starts[k + 1])) for k in order]
    if not all(map(len, seen)):
        return order
    falling = any(len(v) > 1 for v in seen) and all((v[1:] < v[:-1]).all() for v in seen)
    spans = [(values.min(), values.max()) for values in seen]
    ranked = sorted(order, key=lambda k: spans[k][0])
    overlaps, latest = [], ranked[0]
    for k in ranked[1:]:
        if spans[k][0] <= spans[latest][1]:
            overlaps.append((stack.members[latest].name, stack.members[k].name))
        latest = max(latest, k, key=lambda k: spans[k][1])
    if not (name in times or name.lower() == "time"):
        # Numbers that start anew in each file, or are shuffled, do not order the files.
        if overlaps or not (falling or all((v[1:] >= v[:-1]).all() for v in seen)):
            return order
    elif overlaps:
        notices.append(
            f"The times overlap in {listed((f'{a} and {b}' for a, b in overlaps), 2)}. "
            "All rows are kept, so a time that is in two files counts twice."
        )
    return ranked[::-1] if falling else ranked


def _ends(coordinate: Coordinate, start: int, stop: int) -> Array:
    """Return one file's values of a coordinate, or its first and last if they are many."""
    if stop - start <= _LONGEST_READ_WHOLE:
        values = coordinate[slice(start, stop)]
    else:
        values = np.concatenate([coordinate[slice(at, at + 1)] for at in (start, stop - 1)])
    if values.dtype.kind == "O":
        return np.array([text for text in values if is_date(text[:10])], object)
    return values[(values == values) & (values != _NOT_A_TIME)]


def _coordinates(parts: list[Contents], stack: Stack, notices: list[str]) -> dict[str, Field]:
    """Join the coordinates. One that changes from file to file gains the joined dimension."""
    coords, left_out, sizes = {}, [], parts[0].features[0].sizes
    for name in dict.fromkeys(name for part in parts for name in part.coords):
        given = [part.coords.get(name) for part in parts]
        if name == stack.dim and all(f.values.dtype.kind in "iu" for f in given if f):
            # Where rows are merely counted, as in a frame, no coordinate says so.
            given = [
                f or (None if any(map(_is_time, given)) else Field(name, np.arange(n), (name,)))
                for f, n in zip(given, stack.lengths, strict=True)
            ]
        fields = [field for field in given if field]
        forms = {frozenset((field.sizes | {stack.dim: 0}).items()) for field in fields}
        first = fields[0]
        # A label that nobody asked for is no reason to refuse the files.
        is_mixed = name in parts[0].added and len(set(map(_is_time, fields))) > 1
        if len(fields) < len(parts) or len(forms) > 1 or is_mixed:
            left_out += [name] if first.sizes.keys() <= sizes.keys() else []
        elif first.dims is None and first.shape:
            coords[name] = first
        elif any(stack.dim in field.sizes for field in fields) or (
            first.dims != (name,) and _changes(fields)
        ):
            coords[name] = stacked_coordinate(fields, stack)
        else:
            coords[name] = first
    if left_out:
        notices.append(f"Left out coordinates that not all files have alike: {listed(left_out)}.")
    return coords


def _changes(fields: list[Field]) -> bool:
    """Say whether a coordinate differs between files. A long one is read from only three."""
    is_long = math.prod(fields[0].shape) > _LONGEST_READ_WHOLE
    others = [fields[len(fields) // 2], fields[-1]] if is_long else fields
    return not all(same_values(field, fields[0]) for field in others)


def _names(members: list[Member]) -> list[Any]:
    """Return each file's name below their common folder. Objects get their place in the list."""
    paths = [member.name.split("/") for member in members]
    steps = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, steps)))
    return [np.array("/".join(path[shared:]), object) for path in paths]


def _inventory(members: list[Member]) -> Inventory:
    def entry(number: int) -> File:
        with members[number].named_in_errors():
            return File.of(str(number), members[number].system.info(members[number].data))

    return Inventory({"files": files_token(in_parallel(entry, range(len(members))))}, [])
