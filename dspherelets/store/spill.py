"""Records that one stage of a job leaves for the next, sorted by the task that will read them.

Each writer makes one bundle: an index, and then its records in the order of their keys. So files
number the writers, and not the writers times the readers. Without a store, bundles stay in memory.
"""

import shutil
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.utils import format_bytes

from dspherelets.arrays import Array, Ints
from dspherelets.exceptions import StoreError
from dspherelets.sorting import stable_order
from dspherelets.store.folder import Folder
from dspherelets.store.lease import Claim

_ENTRY_BYTES = 24  # a key's first byte, last byte and checksum


class LostScratchError(StoreError):
    """A bundle is absent, cut short or garbled."""


class Bundles(NamedTuple):
    """What has been written."""

    names: Ints  # (bundles,)
    present: Array  # (bundles, keys / 8) one bit for each key that has records
    counts: Ints  # (keys,) records
    held: list[list[Array]]  # each bundle's records by key, if there is no store

    def merge(self, other: "Bundles") -> "Bundles":
        """Return both sets of bundles."""
        names, present = (
            np.append(self.names, other.names),
            np.vstack([self.present, other.present]),
        )
        return Bundles(names, present, self.counts + other.counts, self.held + other.held)


@dataclass(frozen=True)
class Spill:
    """A place for records of one structured type, with keys from 0 up to `keys`."""

    claim: Claim | None
    prefix: str
    dtype: np.dtype
    keys: int

    def nothing(self) -> Bundles:
        """Return the bundles before any is written."""
        present = np.empty((0, -(-self.keys // 8)), np.uint8)
        return Bundles(np.empty(0, np.int64), present, np.zeros(self.keys, np.int64), [])

    def put(self, name: int, key: Ints, records: Array) -> Bundles:
        """Write a bundle, in place of any that has this name."""
        counts = np.bincount(key, minlength=self.keys)
        records = take_records(records, stable_order(key))
        written = np.array([name]), np.packbits(counts > 0)[None], counts
        if self.claim is None:
            return Bundles(*written, [np.split(records, np.cumsum(counts)[:-1])])
        content = records.view(np.uint8).data
        edges = (np.append(0, np.cumsum(counts)) * self.dtype.itemsize).tolist()
        index = np.array([(a, b, zlib.crc32(content[a:b])) for a, b in pairwise(edges)], "<i8")
        self.claim.check()
        self.claim.folder.put(f"{self.prefix}/{name}", index.tobytes(), content)
        return Bundles(*written, [])

    def shares(self, bundles: Bundles, key: int, count: int = 1) -> list["Share"]:
        """Return a key's records, as up to `count` shares that are small enough to send."""
        at = np.flatnonzero(bundles.present[:, key // 8] & (128 >> key % 8))
        return [
            Share(
                self, key, bundles.names[own], [bundles.held[k][key] for k in own if bundles.held]
            )
            for own in np.array_split(at, max(min(count, len(at)), 1))
        ]

    def read(self, name: int, key: int) -> Array:
        """Return one bundle's records with a key."""
        assert self.claim is not None
        folder, file, at = self.claim.folder, f"{self.prefix}/{name}", key * _ENTRY_BYTES
        entry = folder.get(file, at, at + _ENTRY_BYTES) or b""
        if len(entry) == _ENTRY_BYTES:
            start, stop, checksum = np.frombuffer(entry, "<i8").tolist()
            first = self.keys * _ENTRY_BYTES
            content = folder.get(file, first + start, first + stop) if 0 <= start < stop else None
            if content and zlib.crc32(content) == checksum:
                return np.frombuffer(content, self.dtype)
        raise LostScratchError(
            f"Scratch files of this job in {folder.name} are lost or damaged, or a worker cannot "
            "see them. The same command makes them again."
        )

    def remove(self) -> None:
        """Delete all bundles."""
        if self.claim:
            self.claim.folder.remove(self.prefix)


class Share(NamedTuple):
    """Records with one key, which can be read any number of times."""

    spill: Spill
    key: int
    names: Ints
    held: Sequence[Array]

    def batches(self, rows: int) -> Iterator[Array]:
        """Yield the records, as few times as it takes with about `rows` at a time."""
        parts, size = [], 0
        for part in self.held or (self.spill.read(name, self.key) for name in self.names):
            parts.append(part)
            if (size := size + len(part)) >= rows:
                yield _drained(parts)
                size = 0
        if parts:
            yield _drained(parts)


def _drained(parts: list[Array]) -> Array:
    joined = join_records(parts)
    parts.clear()
    return joined


# NumPy copies a structured record field by field, and an opaque one at once.
def take_records(records: Array, at: Ints) -> Array:
    """Return `records[at]`."""
    return records.view(f"V{records.itemsize}").take(at).view(records.dtype)


def read_field(records: Array, name: str) -> Array:
    """Return a copy of `records[name]`."""
    values = np.empty(records[name].shape, records[name].dtype)
    _opaque(values)[...] = _opaque(records[name])
    return values


def write_field(records: Array, name: str, values: Array) -> None:
    """Set `records[name]`."""
    _opaque(records[name])[...] = _opaque(np.ascontiguousarray(values, records[name].dtype))


def _opaque(values: Array) -> Array:
    return values.view(f"V{values.itemsize * values.shape[-1]}") if values.ndim > 1 else values


def join_records(parts: Sequence[Array]) -> Array:
    """Return the records of several arrays in one."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def check_room(folder: Folder, needed: int) -> None:
    """Refuse to go on if a local disk lacks the room."""
    if folder.local and (free := shutil.disk_usage(folder.local).free) < needed:
        raise StoreError(
            f"The branches of this fit need about {format_bytes(needed)} of disk for the result "
            f"and for scratch, but {folder.name} has {format_bytes(free)} free. Make room and run "
            "the same command, which resumes; or lower `max_depth`, or turn off `points`."
        )
