"""The files or objects that make up an input, and their contents one by one."""

import glob
import os
import re
import warnings
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from dspherelets.exceptions import InputError
from dspherelets.locations.paths import Options, filesystem, public_name, remote_errors
from dspherelets.sources import readers
from dspherelets.sources.archives.listing import in_folder, matching, natural
from dspherelets.sources.fields import Contents, Field, NoRowsError
from dspherelets.sources.layout import Layout
from dspherelets.sources.readers import Reader
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.threads import in_parallel
from dspherelets.sources.wording import listed

_SHORT_COORDINATE = 2**12


class Member(NamedTuple):
    """A file, a store or an object. The reader of a listed file is found when it is read."""

    name: str
    reader: Reader | None
    data: Any  # the object, or the path within `system`
    system: Any = None
    is_store: bool = False

    def read(self, selection: Selection, like: Layout | None) -> Contents:
        """Return the selected contents."""
        if self.system is None and self.reader:
            return self.reader.load().read_object(self.data, selection, like)
        with remote_errors(self.name):
            reader = self.reader or readers.reader_of_file(self.system, self.data, self.name)
            contents = reader.load().read_file(self.system, self.data, selection, like)
        return replace(contents, location=self.name)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Say which of many files an error is about."""
        try:
            with remote_errors(self.name):
                yield
        except InputError as error:
            if self.name in str(error):
                raise
            raise InputError(f"{self.name}: {error}") from error


class Members(NamedTuple):
    """What an input consists of. A folder or a pattern is `joined` even if it has one file."""

    each: list[Member]
    name: str
    location: str | None
    joined: bool
    notices: list[str]
    #: True for a folder of Parquet files. It is one table, whose rows follow the files' names.
    keeps_order: bool = False


def members_of(data: Any, selection: Selection, like: Layout | None, options: Options) -> Members:
    """List the files or objects of an input, paths in natural order and objects in their own."""
    if _is_path(data):
        return _at_path(data, options)
    if isinstance(data, list | tuple) and len(data) == 1 and _is_path(data[0]):
        return _at_path(data[0], options)
    data = _as_paths(data) or data
    if not _is_list_of_inputs(data, selection, like):
        reader = readers.reader_of_object(data)
        return Members([Member(reader.name, reader, data)], reader.name, None, False, [])
    only_paths = all(map(_is_path, data))
    items = sorted(data, key=lambda path: natural(os.fspath(path))) if only_paths else data

    def listing(number: int) -> Members:
        if _is_path(item := items[number]):
            return _at_path(item, options)
        member = Member(f"item {number} of the list", readers.reader_of_object(item), item)
        return Members([member], "", None, False, [])

    found = in_parallel(listing, range(len(items)))
    each = [member for one in found for member in one.each]
    notices = [notice for one in found for notice in one.notices]
    files: dict[Any, Member] = {}
    for member in each:
        files.setdefault(_identity(member), member)
    if twice := [member.name for member in each if files[_identity(member)] is not member]:
        notices.append(f"Given more than once, and read once: {listed(twice, 4)}.")
    each = list(files.values())
    _refuse_parts_of_tables(each)
    name = listed((m.name for m in each), 2) if only_paths else f"a list of {len(each):,} inputs"
    return Members(each, name, None, True, notices)


def _identity(member: Member) -> Any:
    """Return what is the same for two names of one file. A URL's query may choose the file."""
    if member.system is None:
        return member.name
    is_local = isinstance(member.system, LocalFileSystem)
    return os.path.realpath(member.data) if is_local else (member.name, member.data)


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _as_paths(data: Any) -> list[Any]:
    """Return the paths in a set, a vector or an iterator such as `Path.glob` gives, if any."""
    is_vector = getattr(data, "ndim", 0) == 1 and getattr(data, "dtype", None) is not None
    if isinstance(data, Iterator | Set) or (is_vector and getattr(data.dtype, "kind", "") in "OU"):
        items = iter(data)
        if _is_path(first := next(items, None)):
            return [first, *items]
    return []


def _is_list_of_inputs(data: Any, selection: Selection, like: Layout | None) -> bool:
    """Say whether a list holds inputs, and not the rows or the slices of one array."""
    if not isinstance(data, list | tuple) or not data:
        return False
    if not all(_is_path(item) or _has_rows(item) for item in data):
        return any(map(_is_path, data))
    if any(not isinstance(item, np.ndarray) or item.shape != data[0].shape for item in data):
        return True
    # Equal arrays are the slices of one, if its axes are numbered or if the fit's rows were.
    return not selection.sample_axes and not (
        like
        and (len(like.dims) > data[0].ndim or like.n_features == data[0].size > data[0].shape[-1])
    )


def _has_rows(item: Any) -> bool:
    if isinstance(item, list | tuple) or np.isscalar(item) or item is None:
        return False
    return getattr(item, "ndim", 2) > 1


def _at_path(location: Any, options: Options) -> Members:
    name, notices = public_name(location), list[str]()
    with remote_errors(name):
        system, path = filesystem(location, options)
        try:
            reader = readers.reader_of_path(system, path, name)
        except FileNotFoundError:
            # Only now, since a file may have a bracket or a star in its name.
            if not glob.has_magic(path.partition("?")[0] if "http" in system.protocol else path):
                raise
            is_table = False
            if not (found := matching(system, path, notices)):
                raise FileNotFoundError(
                    f"The input {name} does not exist, and as a pattern it matches no data file."
                ) from None
        else:
            if reader is None:
                found = in_folder(system, path, notices)
                is_table = any(readers.reader_of_suffix(p) is readers.PARQUET for p in found)
            else:
                member = Member(name, reader, path, system, bool(reader.marks))
                return Members([member], name, name, False, notices)
    # The names are not resolved: an archive's links often lead to files that are named by digest.
    prefix = name.partition("://")[0] + "://" if "://" in name else ""
    each = [
        Member(
            public_name(prefix + p.split("://")[-1]) if prefix else p, store, p, system, bool(store)
        )
        for p, store in found.items()
    ]
    _refuse_parts_of_tables(each)
    return Members(each, name, name, True, notices, is_table)


def _refuse_parts_of_tables(members: list[Member]) -> None:
    """The folders of a Delta table also hold the files of its earlier versions."""
    files = [m for m in members if readers.reader_of_suffix(m.name) is readers.PARQUET and m.system]
    tops = {re.sub(r"(/[^/]+=[^/]*)*/[^/]*$", "", member.data): member for member in files}
    for top, member in tops.items():
        if member.system.exists(f"{top}/_delta_log"):
            raise InputError(
                f"{member.name} is part of a Delta table, whose log says which files count. Give "
                "the table's own folder, and choose a partition with `select`."
            )


def read_all(
    members: Members, selection: Selection, like: Layout | None
) -> list[tuple[Member, Contents]]:
    """Return the members that have rows, each with those of the variables that it has."""
    selection = replace(selection, n_files=len(members.each))

    def read(member: Member, selection: Selection = selection) -> Contents | None:
        with member.named_in_errors():
            try:
                contents = member.read(selection, like)
            except NoRowsError:
                return None
            coords = {name: _loaded(coord) for name, coord in contents.coords.items()}
        is_empty = any(0 in field.shape for field in contents.features[:1])
        return None if is_empty else replace(contents, coords=coords)

    # Readers that silence a warning on several threads at once may leave it silenced.
    with warnings.catch_warnings():
        in_files = all(member.system for member in members.each)
        found = in_parallel(read, members.each) if in_files else list(map(read, members.each))
    pairs = list(zip(members.each, found, strict=True))
    parts = [(member, contents) for member, contents in pairs if contents]
    if not parts:
        raise NoRowsError(f"The input {members.name} has no rows.")
    if empty := [member.name for member, contents in pairs if not contents]:
        members.notices.append(f"Left out as having no rows: {listed(empty, 4)}.")
    held = {name for _, contents in parts for name in contents.variables or ()}
    if any(contents.lacks - held for _, contents in parts):
        # No file has it, so the files are read as if each stood alone, which names the fault.
        alone = replace(selection, n_files=1)
        parts = [(member, read(member, alone) or contents) for member, contents in parts]
    # A column that is empty in one file is no obvious feature there, but is one in the others.
    lists = sorted((contents.variables or () for _, contents in parts), key=len, reverse=True)
    codes = {name for _, contents in parts for name in contents.codes}
    names = tuple(dict.fromkeys(name for each in lists for name in each if name not in codes))
    for number, (member, contents) in enumerate(parts):
        if not contents.named and set(contents.variables or ()) != set(names):
            parts[number] = member, _read_again(member, parts, names, read, selection)
    return parts


def _read_again(
    member: Member, parts: Any, names: tuple[str, ...], read: Any, selection: Selection
) -> Contents:
    try:
        return read(member, replace(selection, variables=names))
    except InputError as error:
        own = next(contents.variables or () for each, contents in parts if each is member)
        name = next(name for name in names if name not in own)
        other = next(each for each, contents in parts if name in (contents.variables or ()))
        raise InputError(
            f"{member.name} has no numbers named {name!r}, but {other.name} has. Choose what all "
            f"files have with `variables`, or leave a file out. ({error})"
        ) from error


def _loaded(coord: Field) -> Field:
    """Read a short coordinate now, while other files are being waited for."""
    if isinstance(coord.values, np.ndarray) or np.prod(coord.shape) > _SHORT_COORDINATE:
        return coord
    values = coord.values[tuple(slice(0, size) for size in coord.shape)]
    return replace(coord, values=np.asanyarray(values), chunks=None)
