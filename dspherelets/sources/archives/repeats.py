"""Find the rows that several files hold, so that each counts once.

A file is compared with the one that starts just before it, and with the one that reaches furthest.
Arrays and data frames in a list are always taken whole, so that answers line up with them.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.sources.archives.members import Member
from dspherelets.sources.coordinates import Coordinate
from dspherelets.sources.fields import Field
from dspherelets.sources.packing import Packing
from dspherelets.sources.threads import in_parallel
from dspherelets.sources.views import conformed, taken

_BYTES_AT_A_TIME = 2**16
_VALUES_AT_A_TIME = 2**20


def copies_among(files: list[Member]) -> list[Member]:
    """Return the files that repeat an earlier one byte for byte. Few are read beyond their end."""
    tests: list[Callable[[Member], Any]] = [_size, _end, _digest]
    keys: list[Any] = [None] * len(files)
    for test in tests:
        keys = list(zip(keys, in_parallel(test, files), strict=True))
        counts = Counter(keys)
        files = [file for file, key in zip(files, keys, strict=True) if counts[key] > 1]
        keys = [key for key in keys if counts[key] > 1]
    first = dict(zip(keys[::-1], files[::-1], strict=True))
    return [file for file, key in zip(files, keys, strict=True) if first[key] is not file]


def _size(file: Member) -> int:
    with file.named_in_errors():
        return int(file.system.size(file.data) or 0)


def _end(file: Member) -> int:
    with file.named_in_errors():
        return hash(file.system.cat_file(file.data, start=max(_size(file) - _BYTES_AT_A_TIME, 0)))


def _digest(file: Member) -> bytes:
    digest = hashlib.sha256()
    with file.named_in_errors(), file.system.open(file.data, "rb") as stream:
        for block in iter(partial(stream.read, _BYTES_AT_A_TIME), b""):
            digest.update(block)
    return digest.digest()


def shared_places(own: Field, theirs: Field) -> tuple[Ints, Ints]:
    """Return where two coordinates have the same labels, in the order of the first.

    The second use of a label goes with its second use, as in a table with many rows a day.
    """
    labels = [Coordinate(coord)[...] for coord in (own, theirs)]
    if all(each.dtype.kind == "f" for each in labels):
        narrow = min((each.dtype for each in labels), key=lambda dtype: dtype.itemsize)
        labels = [each.astype(narrow) for each in labels]
    codes = np.unique(np.concatenate(labels), return_inverse=True, equal_nan=False)[1]
    first, second = (c * len(codes) + _uses(c) for c in np.split(codes, [len(labels[0])]))
    _, here, there = np.intersect1d(first, second, assume_unique=True, return_indices=True)
    order = np.argsort(here)
    return here[order], there[order]


def _uses(codes: Ints) -> Ints:
    """Return how often each code has come before."""
    order, uses = np.argsort(codes, kind="stable"), np.empty(len(codes), np.int64)
    uses[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return uses


def agree(own: Field, theirs: Field, dim: str, places: tuple[Ints, Ints]) -> bool:
    """Say whether two arrays are the same at these places along `dim`, but for their packing."""
    if own.sizes.keys() != theirs.sizes.keys() or own.sizes | {dim: 0} != theirs.sizes | {dim: 0}:
        return False
    fields = conformed(own, {name: own.sizes[name] for name in theirs.sizes}), theirs
    step = sum(abs(p.scale) for p in map(_packing, fields) if p.is_scaled)
    most = max(_VALUES_AT_A_TIME * own.sizes.get(dim, 1) // max(math.prod(own.shape), 1), 1)
    # Files that differ nearly always do so at once, so the first slab is one place.
    bounds = [0, *range(1, len(places[0]), most), len(places[0])] if dim in own.sizes else [0, 1]
    for span in map(slice, bounds, bounds[1:]):
        first, second = (_at(f, dim, p[span]) for f, p in zip(fields, places, strict=True))
        if first.dtype.kind == second.dtype.kind == "f":
            rounding = 2 * max(np.finfo(each.dtype).eps for each in (first, second))
            is_same = np.allclose(first, second, rounding, step, equal_nan=True)
        else:
            is_same = np.array_equal(first, second)
        if not is_same:
            return False
    return True


def _packing(field: Field) -> Packing:
    return Packing.of(field) if field.is_numeric else Packing()


def _at(field: Field, dim: str, places: Ints) -> Array:
    part = taken(field, {dim: field.sizes.get(dim, 0)}, places, dim).take({})
    return _packing(field).unpack(part.compute() if field.is_dask else part)
