"""Fingerprints of inputs, by which a run knows that its input has not changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dspherelets.locations.paths import local_path

# What file systems call the version of a file, the most telling first.
_STAMPS = (
    *("ETag", "etag", "md5Hash", "Content-MD5", "CRC"),
    *("mtime", "LastModified", "Last-Modified", "last_modified", "modify", "created"),
)


class Inventory(NamedTuple):
    """Short tokens for the aspects of an input, and what was noticed while making them."""

    fingerprint: dict[str, str]
    notices: list[str]


class File(NamedTuple):
    """An entry of a listing."""

    name: str
    size: int
    stamp: str

    @classmethod
    def of(cls, name: str, info: dict[str, Any]) -> "File":
        """Return the entry for what fsspec's `info` or `ls` gave."""
        stamp = next((info[key] for key in _STAMPS if info.get(key)), "")
        return cls(name, info.get("size") or 0, str(stamp))


def token(value: object) -> str:
    """Return a short digest of a value's `repr`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def files_token(files: Iterable[File]) -> str:
    """Return a digest of a listing that depends on neither its order nor room to hold it."""
    return token(sum(int(token(tuple(file)), 16) for file in files))


def _content_token(values: Any) -> str:
    """Return a digest of a NumPy array's values, or of a Dask array's recipe."""
    if hasattr(values, "dask"):
        return token(values.name)
    digest = hashlib.sha256()
    step = max(1, 2**24 * len(values) // max(values.nbytes, 1))
    for start in range(0, len(values), step):
        slab = values[start : start + step]
        digest.update(np.ascontiguousarray(slab).view(np.uint8).data)
        digest.update(np.ma.getmask(slab).tobytes())
    return digest.hexdigest()[:16]


def inventory_of(values: Any) -> Inventory:
    """Return the inventory of any array: its own if it is in files, else a digest."""
    if hasattr(values, "inventory"):
        return values.inventory()
    return Inventory({"values": _content_token(values)}, [])


def combined(inventories: list[Inventory]) -> Inventory:
    """Return the inventory of several arrays taken together."""
    aspects = sorted({aspect for each in inventories for aspect in each.fingerprint})
    return Inventory(
        {
            aspect: token([each.fingerprint.get(aspect) for each in inventories])
            for aspect in aspects
        },
        [notice for each in inventories for notice in each.notices],
    )


def inventory_of_file(system: AbstractFileSystem, path: str) -> Inventory:
    """Return the inventory of an array that fills a whole file."""
    return Inventory({"files": files_token([File.of("0", system.info(path))])}, [])


def local_file_token(location: str) -> str:
    """Return a digest of a local file's size and time, or "" for anything else."""
    path = local_path(location)
    if not path or not path.is_file():
        return ""
    return inventory_of_file(LocalFileSystem(), str(path)).fingerprint["files"]


def walk(system: AbstractFileSystem, root: str) -> Iterator[File]:
    """Yield the files under `root`, named relative to it."""
    if isinstance(system, LocalFileSystem):
        yield from _scan(root, "")
        return
    root = system._strip_protocol(root)
    # Object stores list a whole prefix in a few requests, but a folder at a time in very many.
    for path, info in system.find(root, detail=True).items():
        yield File.of(path.removeprefix(root).lstrip("/"), info)


def _scan(folder: str, prefix: str) -> Iterator[File]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _scan(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                status = entry.stat()
                yield File(prefix + entry.name, status.st_size, str(status.st_mtime_ns))
