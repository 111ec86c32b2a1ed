"""One Zarr array: its values, its fill value, its files, and chunks that are absent or damaged."""

import base64
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.locations.paths import innermost, local_path, store_name
from dspherelets.sources.fields import Field, Stored
from dspherelets.sources.formats.zarr_checks import ChunkStore, FetchError, Framing
from dspherelets.sources.formats.zarr_direct import direct_codec, read_directly
from dspherelets.sources.inventory import (
    File,
    Inventory,
    files_token,
    local_file_token,
    token,
    walk,
)
from dspherelets.sources.wording import first_line

RECTILINEAR = (
    "The input has chunks of varying size (a rectilinear grid), which cannot be read directly. "
    "Save it with regular chunks, or pass it as a Dask array."
)
# A smaller shard is fetched in one request, and a larger one by its inner chunks.
_LARGE_SHARD = 2**26
# Where chunks cannot be listed, this many stand for all in a fingerprint.
_PROBES = 8
_CHUNK_KEY = re.compile(r"c|(c[./])?\d+([./]\d+)*")


class ZarrValues(Stored):
    """The values of a Zarr array."""

    def __init__(self, array: Any) -> None:
        if not _is_regular(array):
            raise InputError(RECTILINEAR)
        self._array, self.shape, self.dtype = array, array.shape, np.dtype(array.dtype)
        self._file_shape: tuple[int, ...] = array.shards or array.chunks
        is_large = math.prod(self._file_shape) * self.dtype.itemsize > _LARGE_SHARD
        #: The shape that is read as a unit.
        self.chunks: tuple[int, ...] = array.chunks if is_large else self._file_shape
        self._codec = direct_codec(array) if array.ndim else None
        self._framing = Framing.of(array)

    def __getitem__(self, box: Box) -> Array:
        if self._codec:
            indices = self._indices(box)
            values = read_directly(self._array, self._codec, self._framing, box, indices)
            if values is not None:
                return values
        array = self._array
        place = StorePath(ChunkStore(array.store, self._framing), array.path)
        checked = zarr.Array(zarr.AsyncArray(array.metadata, place))
        values, fault = _attempt(checked, box)
        if not fault:
            return values
        for index in self._indices(box):
            spans = zip(index, self._file_shape, box, strict=True)
            part = tuple(slice(max(i * n, s.start), min((i + 1) * n, s.stop)) for i, n, s in spans)
            if cause := _attempt(checked, part)[1]:
                raise _damaged(array, array.metadata.encode_chunk_key(index), cause)
        raise OSError(f"Could not read the input: {fault}")

    def _indices(self, box: Box) -> Iterator[tuple[int, ...]]:
        spans = zip(box, self._file_shape, strict=True)
        return product(*(range(s.start // size, -(-s.stop // size)) for s, size in spans))

    def inventory(self, listing: Iterator[File] | None = None) -> Inventory:
        listed = present = 0

        def chunk_files() -> Iterator[File]:
            nonlocal listed, present
            for file in listing or _files_of(self._array):
                listed += 1
                if _CHUNK_KEY.fullmatch(file.name) and self._is_in_grid(file.name):
                    if file.size == 0:
                        raise _damaged(self._array, file.name, "its file is empty")
                    present += 1
                    yield file

        fingerprint = {"files": files_token(chunk_files()), "fill": token(str(self._fill))}
        total, name = math.prod(self._grid), self._array.path or "the array"
        if not listed:
            places = {(total - 1) * k // (_PROBES - 1) for k in range(_PROBES)} if total else ()
            indices = (tuple(map(int, np.unravel_index(place, self._grid))) for place in places)
            keys = [self._array.metadata.encode_chunk_key(index) for index in indices]
            fingerprint["files"] = files_token(_probed(self._array, keys))
            return Inventory(fingerprint, [f"Absent chunks of {name} cannot be counted there."])
        if present == total:
            return Inventory(fingerprint, [])
        notice = (
            f"{total - present:,} of {total:,} chunks of {name} are absent from the store and read "
            f"as the fill value {self._fill}. That is right if they held only that value; "
            "otherwise the store is incomplete."
        )
        return Inventory(fingerprint, [notice])

    @property
    def _fill(self) -> Any:
        return 0 if self._array.fill_value is None else self._array.fill_value

    @property
    def _grid(self) -> list[int]:
        return [-(-size // n) for size, n in zip(self.shape, self._file_shape, strict=True)]

    def _is_in_grid(self, key: str) -> bool:
        index = map(int, re.findall(r"\d+", key))
        return all(i < count for i, count in zip(index, self._grid, strict=False))


def _attempt(array: Any, box: Box) -> tuple[Any, str]:
    """Return the values, or why they cannot be decoded. A failure to fetch them is raised."""
    try:
        return array[box], ""
    # Each codec has errors of its own, some of them OSErrors like those of the network.
    except Exception as caught:
        error: BaseException = caught
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FetchError) and (cause := error.__cause__):
        if not isinstance(cause, zipfile.BadZipFile | zlib.error):
            plain = isinstance(cause, OSError | MemoryError)
            raise cause if plain else OSError(f"Could not fetch a chunk: {first_line(cause)}")
        error = cause
    if isinstance(error, MemoryError):
        raise error
    return None, first_line(error)


def _damaged(array: Any, key: str, cause: str) -> InputError:
    name = f"{array.path}/{key}".lstrip("/")
    return InputError(f"Chunk {name} of the input is damaged ({cause}). Restore it from a copy.")


def _is_regular(array: Any) -> bool:
    return array.metadata.to_dict().get("chunk_grid", {}).get("name", "regular") == "regular"


def checked_inventory(array: Any) -> Inventory:
    """Return the inventory of an array that another library decodes. Refuse short local chunks."""
    if _is_regular(array):
        return ZarrValues(array).inventory(_checked_files(array))
    return Inventory({"files": files_token(_checked_files(array))}, [])


def _checked_files(array: Any) -> Iterator[File]:
    name, framing = store_name(array.store), Framing.of(array)
    root = local_path(name) if name and framing != Framing() else None
    is_local = root and root.is_dir()
    for file in _files_of(array):
        if root and is_local and _CHUNK_KEY.fullmatch(file.name):
            try:
                framing.check(file.size, partial(_part, root / array.path / file.name))
            except ValueError as error:
                raise _damaged(array, file.name, str(error)) from None
        yield file


def _part(path: Path, start: int, stop: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(stop - start)


def field_of(name: str | None, array: Any) -> Field:
    """Return a Zarr array with its dimensions, and its missing values in CF's terms."""
    attrs = dict(array.attrs)
    dims = attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    is_named = dims and len(dims) == array.ndim and all(dims)
    values = ZarrValues(array)
    notices = _settle_fill(name or "the array", array, attrs) if values.dtype.kind in "iuf" else ()
    return Field(
        name, values, tuple(dims) if dims and is_named else None, attrs, values.chunks, notices
    )


def _settle_fill(name: str, array: Any, attrs: dict[str, Any]) -> tuple[str, ...]:
    """Put the mark of missing values in `attrs`, and return notices where that is in doubt."""
    fill, marked = array.fill_value, attrs.get("_FillValue")
    # xarray writes a float's mark as the base64 of its bytes, since JSON has no NaN.
    if isinstance(marked, str) and re.fullmatch(r"[\w+/]{11}=", marked):
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(marked))
    if marked is not None or (
        "missing_value" in attrs and fill in np.ravel(attrs["missing_value"])
    ):
        return ()
    if fill is None or not np.isfinite(fill):
        return ()
    # In format 2 xarray keeps the mark as the fill value. But 0 is Zarr's default, and so no mark.
    by_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs
    if by_xarray and fill != 0:
        attrs["_FillValue"] = fill
    elif fill != 0 or (by_xarray and "scale_factor" in attrs):
        return (
            f"The fill value {fill} of {name} is read as a number. If it marks missing values, "
            "give the array a missing_value attribute.",
        )
    return ()


def _files_of(array: Any) -> Iterator[File]:
    """Yield the files under an array, or none if its store cannot be listed."""
    store, path = innermost(array.store), array.path
    prefix = f"{path}/".lstrip("/")
    if isinstance(store, LocalStore):
        yield from walk(fsspec.filesystem("file"), str(store.root / path))
    elif isinstance(store, ZipStore):
        yield from walk(fsspec.filesystem("zip", fo=str(store.path)), path)
    elif isinstance(store, FsspecStore):
        root = f"{store.path}/{path}".rstrip("/")
        if "reference" in store.fs.protocol:
            yield from _references(store.fs.references, f"{root}/".lstrip("/"))
        elif not _is_web(store):
            yield from walk(_blocking(store.fs), root)
    elif hasattr(store, "session") and not store.session.has_uncommitted_changes:
        # An Icechunk snapshot never changes, so its name stands for every chunk's content.
        keys = sync(_keys(store, prefix))
        yield from (File(key.removeprefix(prefix), 1, store.session.snapshot_id) for key in keys)
    elif hasattr(getattr(store, "store", None), "list_with_delimiter"):  # obstore
        for batch in store.store.list(path or None):
            for item in batch:
                stamp = str(item["e_tag"] or item["last_modified"])
                yield File(item["path"].removeprefix(prefix), item["size"], stamp)
    elif store.supports_listing:
        yield from sync(_listing(store, prefix))


def _probed(array: Any, keys: list[str]) -> Iterator[File]:
    """Yield those of the given files that a web server has, where nothing can be listed."""
    store = innermost(array.store)
    if _is_web(store):
        system, root = _blocking(store.fs), f"{store.path}/{array.path}".rstrip("/")
        for key in keys:
            with suppress(FileNotFoundError):
                yield File.of(key, system.info(f"{root}/{key}"))


def _is_web(store: Any) -> bool:
    """A web server's listing, if it has one, is a page of links without sizes."""
    return isinstance(store, FsspecStore) and "http" in store.fs.protocol


def _blocking(system: Any) -> fsspec.AbstractFileSystem:
    if hasattr(system, "sync_fs"):
        system.sync_fs.invalidate_cache()
        return system.sync_fs
    options = {**system.storage_options, "asynchronous": False, "use_listings_cache": False}
    return type(system)(*system.storage_args, **options)


def _references(references: Any, prefix: str) -> Iterator[File]:
    """Stamp each chunk of a kerchunk store with its place, and the state of a local target."""
    state = cache(local_file_token)
    for key in references:
        if key.startswith(prefix) and (target := references.get(key)) is not None:
            is_inline = isinstance(target, str | bytes)
            stamp = target if is_inline else (list(target), state(str(target[0])))
            yield File(key.removeprefix(prefix), 1, token(stamp))


async def _keys(store: Any, prefix: str) -> list[str]:
    return [key async for key in store.list_prefix(prefix)]


async def _listing(store: Any, prefix: str) -> list[File]:
    async def entry(key: str) -> File:
        if not isinstance(store, MemoryStore) and not hasattr(store, "session"):
            return File(key.removeprefix(prefix), await store.getsize(key), "")
        content = (await StorePath(store, key).get()).to_bytes()  # type: ignore[union-attr]
        return File(key.removeprefix(prefix), len(content), str(zlib.crc32(content)))

    return [await entry(key) for key in await _keys(store, prefix)]
