"""Join the contents of many files by their coordinates, as `xarray.combine_by_coords` does.

Each variable's files are joined along one dimension after another, and the variables then merged.

A coordinate that moves, such as a swath's latitudes, gains the joined dimension. One of over 4,096
values is compared only between the first, middle and last files.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.sources.archives.agreeing import (
    agreeing,
    aligned,
    holds_times,
    same_labels_in_any_order,
    same_values,
    with_common_units,
)
from dspherelets.sources.archives.members import Member, Members
from dspherelets.sources.archives.ordering import LONGEST_READ_WHOLE, spans_of, without_overlaps
from dspherelets.sources.archives.repeats import copies_among
from dspherelets.sources.archives.stacking import Stack, stacked_coordinate, stacked_values
from dspherelets.sources.coordinates import Coordinate, labels_of
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.inventory import File, Inventory, files_token
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.arranging import unused_name
from dspherelets.sources.selecting.choosing import choose_samples
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.threads import in_parallel
from dspherelets.sources.views import conformed
from dspherelets.sources.wording import listed

#: The coordinate that names each row's file, and the sample dimension with one step a file.
FILE = "file"
_MOST_NOTICES = 8


class _Piece(NamedTuple):
    """One file or several that are joined already, and the coordinate that names them."""

    members: list[Member]
    contents: Contents
    file: Field

    @property
    def member(self) -> Member:
        """What stands for the piece in messages."""
        first, *others = self.members
        name = listed((member.name for member in self.members), 1)
        return first._replace(name=name, system=None) if others else first


def join(
    given: Members, found: list[tuple[Member, Contents]], selection: Selection, like: Layout | None
) -> tuple[Contents, list[Member]]:
    """Return the contents as one, with the samples settled, and the members in its order."""
    members, parts = [member for member, _ in found], []
    for member, part in found:
        with member.named_in_errors():
            parts.append(with_samples(part, selection, like) if part.features else part)
    parts = with_common_units(members, parts)
    pieces = [
        _Piece([member], part, Field(FILE, np.array(name, object), ()))
        for member, part, name in zip(members, parts, _names(members), strict=True)
    ]
    joiner = _Joiner(given)
    whole, *others = map(joiner.joined, _by_variable(pieces))
    for other in others:
        whole = _merged(whole, other)
    joined = whole.contents
    wanted = selection.variables or (like and like.variables)
    if others:
        joined = _with_variables(joined, wanted or None, whole.member)
    if unused := [piece for piece in pieces if not piece.contents.features]:
        joiner.notices.append(_left_out(unused, joined))

    name = unused_name(FILE, joined.coords.keys() | joined.sizes.keys() - {FILE})
    own = list(dict.fromkeys(notice for part in parts for notice in part.notices))
    if len(own) > _MOST_NOTICES:
        own[_MOST_NOTICES:] = [f"The files have {len(own) - _MOST_NOTICES:,} more such notices."]
    joined = replace(
        joined,
        coords=joined.coords | {name: replace(whole.file, name=name)},
        location=given.location,
        notices=own + list(dict.fromkeys(joiner.notices)),
        added=(*(label for label in joined.added if label in joined.coords), name),
    )
    return joined, whole.members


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


def _by_variable(pieces: list[_Piece]) -> list[list[_Piece]]:
    """Return the pieces of each set of variables that the same files hold."""
    pieces = [piece for piece in pieces if piece.contents.features]
    if len({frozenset(piece.contents.variables or ()) for piece in pieces}) == 1 or not all(
        piece.contents.named and piece.contents.variables for piece in pieces
    ):
        return [pieces]
    holders: dict[str | None, list[int]] = {}
    for number, piece in enumerate(pieces):
        for field in piece.contents.features:
            holders.setdefault(field.name, []).append(number)

    def share(piece: _Piece, numbers: list[int]) -> _Piece:
        fields = [field for field in piece.contents.features if holders[field.name] == numbers]
        names = tuple(str(field.name) for field in fields)
        return piece._replace(contents=replace(piece.contents, features=fields, variables=names))

    groups = map(list, dict.fromkeys(map(tuple, holders.values())))
    return [[share(pieces[k], numbers) for k in numbers] for numbers in groups]


def _merged(first: _Piece, second: _Piece) -> _Piece:
    """Return two sets of variables as one. Rows are named after the files of the first."""
    model, known = first.contents, set(map(id, first.members))
    try:
        part = aligned(second.member, second.contents, first.member, model)
    except InputError as error:
        for own, other in ((first, second), (second, first)):
            held = set(map(id, other.members))
            lacking = [member.name for member in own.members if id(member) not in held]
            if 0 < len(lacking) < len(own.members):
                raise InputError(
                    f"{lacking[0]} has no numbers named {other.contents.features[0].name!r}. "
                    "Choose what all files have with `variables`, or leave a file out."
                ) from error
        raise
    contents = replace(
        model, features=model.features + part.features, coords=part.coords | model.coords
    )
    new = [member for member in second.members if id(member) not in known]
    return _Piece(first.members + new, contents, first.file)


def _with_variables(contents: Contents, wanted: Sequence[str] | None, member: Member) -> Contents:
    """Return merged variables in the order that was asked for. Unasked, they must be a table."""
    fields = {str(field.name): field for field in contents.features}
    if not wanted and any(len(field.shape) > 1 for field in fields.values()):
        raise InputError(
            f"{member.name} have several variables: {listed(fields.values())}. "
            "Choose one or more with `variables`."
        )
    names = tuple(name for name in wanted or () if name in fields) or tuple(fields)
    return replace(contents, features=[fields[name] for name in names], variables=names)


def _left_out(pieces: list[_Piece], joined: Contents) -> str:
    """Return the notice of files of other variables, unless samples would be lost with them."""
    for dim in joined.coords.keys() & set(joined.sample_dims or ()):
        known = Coordinate(joined.coords[dim])[...]
        for (member,), part, _ in pieces:
            own = part.coords.get(dim)
            if own and holds_times(own) and not np.isin(Coordinate(own)[...], known).all():
                raise InputError(
                    f"{member.name} has no numbers named {listed(joined.variables or ())}, and "
                    "no other file has them for its times. Correct it, or leave it out."
                )
    names = listed((piece.member.name for piece in pieces), 4)
    return f"Left out as having only other variables: {names}."


class _Joiner:
    """Joins files that have the same variables, and collects what the user should know."""

    def __init__(self, given: Members) -> None:
        self.notices, self._keeps_order = list(given.notices), given.keeps_order
        self._inventory: Callable[[], Inventory] | None = None
        if all(member.system and not member.is_store for member in given.each):
            self._inventory = partial(_inventory, given.each)

    def joined(self, pieces: list[_Piece]) -> _Piece:
        """Return the pieces as one."""
        if scalar := _scalar_time([piece.contents for piece in pieces]):
            pieces = [p._replace(contents=_with_dims(p.contents, [scalar])) for p in pieces]
        first = pieces[0].contents
        dim = _joining_dim([piece.contents for piece in pieces])
        # Only labels can say where a piece lies along a second dimension.
        labelled = [other for other in first.sizes if other in first.coords and other != dim]
        return self._nested(pieces, dim, labelled if first.named and dim != FILE else [])

    def _nested(self, pieces: list[_Piece], dim: str, inner: list[str]) -> _Piece:
        """Join along `dim`, after joining the pieces that lie side by side at each place of it."""
        if not (inner := _differing(pieces, inner)):
            return self._along(pieces, dim)
        places: dict[object, list[_Piece]] = {}
        for piece in pieces:
            coord, size = piece.contents.coords.get(dim), piece.contents.sizes.get(dim)
            places.setdefault(_place(coord) if coord else size, []).append(piece)
        pieces = []
        for group in places.values():
            dims = _differing(group, inner)
            pieces += [self._nested(group, dims[0], dims[1:])] if dims else group
        return self._along(pieces, dim)

    def _along(self, pieces: list[_Piece], dim: str) -> _Piece:
        members = [piece.member for piece in pieces]
        parts = agreeing(members, [piece.contents for piece in pieces], dim, self.notices)
        kept = self._in_order(members, parts, dim)
        pieces, parts = [pieces[k] for k in kept], list(kept.values())
        lengths = [part.sizes[dim] for part in parts]
        stack = Stack([members[k] for k in kept], dim, lengths, self._inventory)
        features = zip(*(part.features for part in parts), strict=True)
        joined = replace(
            parts[0],
            features=[_stacked(list(each), stack) for each in features],
            coords=_coordinates(parts, stack, self.notices),
            crs=next((part.crs for part in parts if part.crs), None),
        )
        file = pieces[0].file
        if dim in (joined.sample_dims or ()):
            sizes = {d: n for piece in pieces for d, n in piece.file.sizes.items()}
            file = stacked_coordinate([conformed(p.file, sizes) for p in pieces], stack)
            if weights := [part.weights for part in parts if part.weights]:
                joined.weights = stacked_values(weights, stack)
        return _Piece([member for piece in pieces for member in piece.members], joined, file)

    def _in_order(
        self, members: list[Member], parts: list[Contents], dim: str
    ) -> dict[int, Contents]:
        """Return the parts by their numbers, in order, and without the rows that they repeat."""
        spans, kept = spans_of(parts, dim), dict(enumerate(parts))
        # The answers for arrays and frames in memory must line up with their rows.
        if spans and (parts[0].named or all(member.system for member in members)):
            kept = without_overlaps(members, parts, spans, self.notices)
        elif dim not in (parts[0].sample_dims or ()):
            _check_disjoint(members, parts, dim)
        if not spans or spans.overlaps():
            # Two files of one row each may be alike by nature.
            files = {id(members[k]): k for k, part in kept.items() if part.sizes[dim] > 1}
            plain = [m for m in members if id(m) in files and m.system and not m.is_store]
            if copies := copies_among(plain):
                names = listed((copy.name for copy in copies), 4)
                self.notices.append(f"Left out as copies of other files: {names}.")
            for copy in copies:
                del kept[files[id(copy)]]
        order = [k for k in spans.order() if k in kept] if spans else list(kept)
        if self._keeps_order and order != sorted(order):
            order.sort()
            self.notices.append(
                "The files of a Parquet folder are read in the order of their names, which is not "
                "that of their times. A pattern, such as 'folder/*.parquet', reads them in order "
                "of time."
            )
        return {k: kept[k] for k in order}


def _stacked(fields: list[Field], stack: Stack) -> Field:
    """Join a variable. One that lacks the dimension, such as a surface value, is in every file."""
    return stacked_values(fields, stack) if stack.dim in fields[0].sizes else fields[0]


def _place(coord: Field) -> tuple[object, ...]:
    """Return what tells a stretch of a dimension from any other."""
    labels = np.sort(Coordinate(coord)[...], axis=None)
    return len(labels), labels[0], labels[-1]


def _check_disjoint(members: list[Member], parts: list[Contents], dim: str) -> None:
    """Refuse files that are to give different features, but name some alike."""
    holders: dict[str, Member] = {}
    for member, part in zip(members, parts, strict=True):
        for label in labels_of(part.coords[dim]) if dim in part.coords else [""]:
            if (other := holders.setdefault(label, member)) is not member or not label:
                raise InputError(
                    f"The files cannot be joined: {other.name} and {member.name} differ along "
                    f"{dim!r}, but do not each have labels of their own there."
                )


def _scalar_time(parts: list[Contents]) -> str | None:
    """Return the time of files that hold one instant each of the same grid."""
    first = parts[0]
    dims = first.sample_dims or ()
    if any(
        holds_times(first.coords.get(d)) or d not in first.coords or _differs(parts, d)
        for d in dims
    ):
        return None
    times = (name for name, coord in first.coords.items() if not coord.shape and holds_times(coord))
    return next((name for name in times if _differs(parts, name)), None)


def _differs(parts: list[Contents], name: str) -> bool:
    """Say whether the files have other lengths or labels along a dimension, in whatever order."""
    first = parts[0]
    return any(
        part.sizes.get(name) != first.sizes.get(name)
        or not same_labels_in_any_order(part.coords.get(name), first.coords.get(name))
        for part in parts[1:]
    )


def _differing(pieces: list[_Piece], dims: list[str]) -> list[str]:
    parts = [piece.contents for piece in pieces]
    return [dim for dim in dims if all(dim in p.sizes for p in parts) and _differs(parts, dim)]


def _joining_dim(parts: list[Contents]) -> str:
    """Return the sample dimension along which the files differ, time if there is a choice."""
    first = parts[0]
    dims = first.sample_dims or ()
    if len(dims) == 1 or FILE in dims:
        return FILE if FILE in dims else dims[0]
    return max(
        dims, key=lambda d: (_differs(parts, d), holds_times(first.coords.get(d)) or d == "time")
    )


def _coordinates(parts: list[Contents], stack: Stack, notices: list[str]) -> dict[str, Field]:
    """Join the coordinates. One that changes from file to file gains the joined dimension."""
    coords, left_out, sizes = {}, [], parts[0].sizes
    for name in dict.fromkeys(name for part in parts for name in part.coords):
        given = [part.coords.get(name) for part in parts]
        if name == stack.dim and all(f.values.dtype.kind in "iu" for f in given if f):
            # Where rows are merely counted, as in a frame, no coordinate says so.
            given = [
                f or (None if any(map(holds_times, given)) else Field(name, np.arange(n), (name,)))
                for f, n in zip(given, stack.lengths, strict=True)
            ]
        fields = [field for field in given if field]
        forms = {frozenset((field.sizes | {stack.dim: 0}).items()) for field in fields}
        first = fields[0]
        # A label that nobody asked for is no reason to refuse the files.
        is_mixed = name in parts[0].added and len(set(map(holds_times, fields))) > 1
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
    is_long = math.prod(fields[0].shape) > LONGEST_READ_WHOLE
    others = [fields[len(fields) // 2], fields[-1]] if is_long else fields
    return not all(same_values(field, fields[0]) for field in others)


def _names(members: list[Member]) -> list[str]:
    """Return each file's name below their common folder. Objects get their place in the list."""
    paths = [member.name.split("/") for member in members]
    steps = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, steps)))
    return ["/".join(path[shared:]) for path in paths]


def _inventory(members: list[Member]) -> Inventory:
    def entry(number: int) -> File:
        with members[number].named_in_errors():
            return File.of(str(number), members[number].system.info(members[number].data))

    return Inventory({"files": files_token(in_parallel(entry, range(len(members))))}, [])
