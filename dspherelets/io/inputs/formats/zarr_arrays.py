"""One Zarr array: its values, its fill value, and chunks that are absent or damaged."""

import base64
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from itertools import product
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Field, Stored
from dspherelets.io.inputs.formats.zarr_direct import direct_codec, read_directly
from dspherelets.io.inputs.inventory import File, Inventory, files_token, token, walk
from dspherelets.io.inputs.wording import first_line

_CHUNK_KEY = re.compile(r"c|(c[./])?\d+([./]\d+)*")


class ZarrValues(Stored):
    """The values of a Zarr array."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, np.dtype(array.dtype)
        #: The shape of what one file holds.
        self.chunks: tuple[int, ...] = array.shards or array.chunks
        self._codec = direct_codec(array) if array.ndim else None

    def __getitem__(self, box: Box) -> Array:
        if self._codec:
            values = read_directly(self._array, self._codec, box, self._indices(box))
            if values is not None:
                return values
        try:
            return self._array[box]
        except MemoryError:
            raise
        # Each codec has errors of its own, some of them OSErrors like those of the network.
        except Exception as error:
            for index in self._indices(box):
                self._check_chunk(index)
            if isinstance(error, OSError):
                raise
            raise OSError(f"Could not read the input: {first_line(error)}") from error

    def _indices(self, box: Box) -> Iterator[tuple[int, ...]]:
        spans = zip(box, self.chunks, strict=True)
        return product(*(range(s.start // size, -(-s.stop // size)) for s, size in spans))

    def _check_chunk(self, index: tuple[int, ...]) -> None:
        """Fetch a chunk and then decode it, so that a failure of one is not taken for the other."""
        key = self._array.metadata.encode_chunk_key(index)
        try:
            stored = sync((self._array.store_path / key).get())
        except (zipfile.BadZipFile, zlib.error) as error:
            raise self._damaged(key, first_line(error)) from error
        except OSError:
            raise
        except Exception as error:
            raise OSError(f"Could not fetch chunk {key}: {first_line(error)}") from error
        if stored is None:
            return
        alone = zarr.AsyncArray(self._array.metadata, StorePath(MemoryStore({key: stored})))
        spans = zip(index, self.chunks, strict=True)
        try:
            zarr.Array(alone)[tuple(slice(i * size, (i + 1) * size) for i, size in spans)]
        except Exception as error:
            raise self._damaged(key, first_line(error)) from error

    def _damaged(self, key: str, cause: str) -> InputError:
        name = f"{self._array.path}/{key}".lstrip("/")
        return InputError(
            f"Chunk {name} of the input is damaged ({cause}). Restore it from a copy."
        )

    def inventory(self) -> Inventory:
        listed = present = 0

        def chunk_files() -> Iterator[File]:
            nonlocal listed, present
            for file in self._files():
                listed += 1
                if _CHUNK_KEY.fullmatch(file.name) and self._is_in_grid(file.name):
                    if file.size == 0:
                        raise self._damaged(file.name, "its file is empty")
                    present += 1
                    yield file

        fingerprint = {"files": files_token(chunk_files()), "fill": token(str(self._fill))}
        total, name = math.prod(self._grid), self._array.path or "the array"
        if not listed:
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
        return [-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True)]

    def _is_in_grid(self, key: str) -> bool:
        index = map(int, re.findall(r"\d+", key))
        return all(i < count for i, count in zip(index, self._grid, strict=False))

    def _files(self) -> Iterator[File]:
        store, path = self._array.store, self._array.path
        if isinstance(store, LocalStore):
            yield from walk(fsspec.filesystem("file"), str(store.root / path))
        elif isinstance(store, ZipStore):
            yield from walk(fsspec.filesystem("zip", fo=str(store.path)), path)
        elif isinstance(store, FsspecStore):
            # A web server's listing, if it has one, is a page of links without sizes.
            if "http" not in store.fs.protocol:
                yield from walk(_blocking(store.fs), f"{store.path}/{path}".rstrip("/"))
        elif store.supports_listing:
            yield from sync(_listing(store, f"{path}/".lstrip("/")))


def _blocking(system: Any) -> fsspec.AbstractFileSystem:
    if hasattr(system, "sync_fs"):
        return system.sync_fs
    return type(system)(*system.storage_args, **{**system.storage_options, "asynchronous": False})


async def _listing(store: Any, prefix: str) -> list[File]:
    async def entry(key: str) -> File:
        if not isinstance(store, MemoryStore):
            return File(key.removeprefix(prefix), await store.getsize(key), "")
        content = (await StorePath(store, key).get()).to_bytes()  # type: ignore[union-attr]
        return File(key.removeprefix(prefix), len(content), str(zlib.crc32(content)))

    return [await entry(key) async for key in store.list_prefix(prefix)]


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
