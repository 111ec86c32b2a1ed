"""Arrays whose chunks go straight to and from their files.

A result has a hundred small arrays, and each branch some thirty small chunks. Zarr's own path hands
each between three threads, which takes several times as long as compressing and writing it.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import google_crc32c
import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

from dspherelets.arrays import Array
from dspherelets.store.folder import Folder

_ZSTD: dict[str, Any] = {"level": 1, "checksum": True}
_BLOSC: dict[str, Any] = {"cname": "zstd", "clevel": 1, "blocksize": 2**20}
_BLOSC_CODEC = numcodecs.Blosc(**_BLOSC, shuffle=numcodecs.Blosc.SHUFFLE)


class Chunked(NamedTuple):
    """An array whose chunks carry checksums, and read as NaN or -1 until they are written."""

    folder: Folder
    path: str
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    #: Shuffled by bytes, the low bits that rounding has cleared take no room.
    shuffled: bool = False

    def create(self, dims: Sequence[str], shape: Sequence[int], attrs: Mapping[str, Any]) -> None:
        """Write the array's description."""
        sizes = [max(int(size), 1) for size in self.chunks]
        metadata = json.loads(_described(self._stored_type, self.shuffled)) | {
            "shape": [int(size) for size in shape],
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": sizes}},
            "attributes": dict(attrs),
            **({"dimension_names": list(dims)} if dims else {}),
        }
        self.folder.put(f"{self.path}/zarr.json", json.dumps(metadata, indent=2).encode())

    def write(self, index: int, values: Array) -> None:
        """Write a chunk that spans all axes but the first. It is filled up after `values`."""
        if not all(self.chunks):  # The array has no chunks.
            return
        dtype, flat = self._stored_type, np.ravel(values)
        is_text = dtype.kind == "T"
        # The codec takes Python's strings, and NumPy's would be made only to be turned back.
        if not (is_text and flat.dtype == object and set(map(type, flat)) <= {str}):
            flat = flat.astype(dtype, copy=False)
        if spare := int(np.prod(self.chunks)) - flat.size:
            fill = "" if is_text else _fill_value(dtype) or np.zeros((), dtype)
            flat = np.append(flat, np.full(spare, fill, flat.dtype))
        if self.shuffled:
            content = _BLOSC_CODEC.encode(flat)
            self.folder.put(self._key(index), content, _checksum(content))
        else:
            text = numcodecs.VLenUTF8().encode
            raw = text(flat.astype(object, copy=False)) if is_text else flat.view(np.uint8)
            self.folder.put(self._key(index), numcodecs.Zstd(**_ZSTD).encode(raw))

    def read(self, index: int) -> Array:
        """Return such a chunk of a shuffled array. Raise ValueError if it is missing or garbled."""
        if not all(self.chunks):
            return np.empty(self.chunks, self.dtype)
        content = self.folder.get(self._key(index))
        if content is None:
            raise ValueError("a chunk is missing")
        content, checksum = content[:-4], content[-4:]
        if not content or checksum != _checksum(content):
            raise ValueError("a chunk is cut short or garbled")
        return np.frombuffer(_BLOSC_CODEC.decode(content), self._stored_type).reshape(self.chunks)

    @property
    def _stored_type(self) -> np.dtype[Any]:
        return np.dtype("T") if self.dtype.kind in "OUT" else self.dtype.newbyteorder("<")

    def _key(self, index: int) -> str:
        place = [index, *[0] * len(self.chunks)][: len(self.chunks)]
        return "/".join([self.path, "c", *map(str, place)])


@cache
def _described(dtype: np.dtype[Any], shuffled: bool) -> bytes:
    """Return how Zarr itself describes a single value of this type."""
    files: dict[str, Any] = {}
    shuffling = [BloscCodec(**_BLOSC, shuffle="shuffle"), Crc32cCodec()]
    zarr.create_array(
        files,
        shape=(),
        dtype=str if dtype.kind == "T" else dtype,
        fill_value=_fill_value(dtype),
        compressors=shuffling if shuffled else ZstdCodec(**_ZSTD),
        zarr_format=3,
    )
    return files["zarr.json"].to_bytes()


def _fill_value(dtype: np.dtype[Any]) -> float | None:
    return {"f": np.nan, "i": -1}.get(dtype.kind)


def _checksum(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")
