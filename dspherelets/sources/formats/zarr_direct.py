"""Decode the commonest local Zarr chunks straight into their place in a block.

Decoding is up to half of a fit. Zarr's own path copies each chunk twice more, once on the single
thread of its event loop, and takes twice as long.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
from zarr.storage import LocalStore

from dspherelets.arrays import Array, Box
from dspherelets.sources import buffers
from dspherelets.sources.formats.zarr_checks import Framing, PatientStore

_CODECS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}
_MARK = np.frombuffer(b"\x9d\x11\xe7\x52\x03\xbc\x68\xf5", np.uint8)


def _store(array: Any) -> Any:
    return array.store._store if type(array.store) is PatientStore else array.store


def direct_codec(array: Any) -> Any:
    """Return the one codec of a local array whose chunks are plain compressed rows, or None."""
    if type(_store(array)) is not LocalStore or array.shards or array.dtype.kind not in "fiu":
        return None
    stored = array.metadata.to_dict()
    if array.metadata.zarr_format == 2:
        plain = not stored["filters"] and stored["order"] == "C"
        names = [codec.codec_id for codec in array.compressors]
    else:
        first, *names = (codec["name"] for codec in stored["codecs"])
        endian = stored["codecs"][0].get("configuration", {}).get("endian", "little")
        plain = first == "bytes" and endian == "little" and np.little_endian
    return _CODECS[names[0]]() if plain and len(names) == 1 and names[0] in _CODECS else None


def read_directly(
    array: Any, codec: Any, framing: Framing, box: Box, indices: Iterable[Any]
) -> Array | None:
    """Return array[box], or None if a chunk is absent or unusual, which Zarr then deals with."""
    out = buffers.empty([part.stop - part.start for part in box], array.dtype)
    folder, chunks = _store(array).root / array.path, array.chunks
    for index in indices:
        in_box, in_chunk = [], []
        for i, size, part in zip(index, chunks, box, strict=True):
            start, stop = max(i * size, part.start), min((i + 1) * size, part.stop)
            in_box.append(slice(start - part.start, stop - part.start))
            in_chunk.append(slice(start - i * size, stop - i * size))
        place = out[tuple(in_box)]
        whole = place.shape == chunks and place.flags.c_contiguous
        chunk = place if whole else buffers.empty(chunks, array.dtype)
        # Codecs do not object to a chunk that is too short, but then this mark survives.
        tail = chunk.reshape(-1).view(np.uint8)[-len(_MARK) :]
        tail[:] = _MARK[: len(tail)]
        try:
            codec.decode(
                _stored(folder / array.metadata.encode_chunk_key(index), framing), out=chunk
            )
        except (OSError, RuntimeError, ValueError):
            return None
        if np.array_equal(tail, _MARK[: len(tail)]):
            return None
        if not whole:
            place[...] = chunk[tuple(in_chunk)]
    return out


def _stored(path: Path, framing: Framing) -> Array:
    with path.open("rb") as file:
        content = buffers.empty([os.fstat(file.fileno()).st_size], np.dtype(np.uint8))
        content = content[: file.readinto(content.data)]
    framing.check(len(content), lambda start, stop: content[start:stop].tobytes())
    return content
