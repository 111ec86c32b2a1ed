"""Whole chunks of a shuffled array, straight to and from their files.

A branch has some thirty small chunks. Zarr's own path copies each twice and hands it between three
threads, which nearly doubles the time to write it, and makes reading several times slower.
"""

from typing import Any

import google_crc32c
import numcodecs
import numpy as np
from zarr.codecs import BloscCodec, Crc32cCodec

from dspherelets.arrays import Array
from dspherelets.store.folder import Folder

_BLOSC: dict[str, Any] = {"cname": "zstd", "clevel": 1, "blocksize": 2**18}
#: Shuffled by bytes, the low bits that rounding has cleared take no room.
SHUFFLED = [BloscCodec(**_BLOSC, shuffle="shuffle"), Crc32cCodec()]
_CODEC = numcodecs.Blosc(**_BLOSC, shuffle=numcodecs.Blosc.SHUFFLE)


def write_chunk(folder: Folder, path: str, array: Any, index: int, values: Array) -> None:
    """Write the chunk array[index], which starts with `values` and is filled up."""
    if not array.size:  # It has no chunks.
        return
    chunk = np.empty(array.shape[1:], array.dtype.newbyteorder("<"))
    chunk[: len(values)], chunk[len(values) :] = values, array.fill_value
    content = _CODEC.encode(chunk)
    folder.put(_key(path, array, index), content, _checksum(content))


def read_chunk(folder: Folder, path: str, array: Any, index: int) -> Array:
    """Return the chunk array[index]. Raise ValueError if it is missing or garbled."""
    if not array.size:
        return np.empty(array.shape[1:], array.dtype)
    content = folder.get(_key(path, array, index))
    if content is None:
        raise ValueError("a chunk is missing")
    content, checksum = content[:-4], content[-4:]
    if not content or checksum != _checksum(content):
        raise ValueError("a chunk is cut short or garbled")
    values = np.frombuffer(_CODEC.decode(content), array.dtype.newbyteorder("<"))
    return values.reshape(array.shape[1:])


def _key(path: str, array: Any, index: int) -> str:
    return f"{path}/c/{index}" + "/0" * (array.ndim - 1)


def _checksum(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")
