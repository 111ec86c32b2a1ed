"""Notice stored bytes that are cut short, where Zarr and its codecs would not.

Blosc reads on beyond the end of a short chunk. Zarr takes an empty shard, and an inner chunk that
lies beyond the end of its shard, for one that holds only the fill value.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import WrapperStore

from dspherelets.locations.retries import retried

_ABSENT = 2**64 - 1


class Framing(NamedTuple):
    """What the stored form of an array's chunks says about their length."""

    blosc: bool = False
    inner_chunks: int = 0
    index_bytes: int = 0
    index_at_end: bool = True
    index_type: str = "<u8"

    @classmethod
    def of(cls, array: Any) -> "Framing":
        stored = array.metadata.to_dict()
        if stored["zarr_format"] == 2:
            names = [codec.codec_id for codec in (*array.filters, *array.compressors)]
            return cls(blosc=names[-1:] == ["blosc"])
        last, grid = stored["codecs"][-1], stored["chunk_grid"]
        if last["name"] != "sharding_indexed" or grid["name"] != "regular":
            return cls(blosc=last["name"].endswith("blosc"))
        shard = last["configuration"]
        count = math.prod(grid["configuration"]["chunk_shape"]) // math.prod(shard["chunk_shape"])
        first, *checksums = shard["index_codecs"]
        order = ">" if first.get("configuration", {}).get("endian") == "big" else "<"
        at_end = "start" not in str(shard.get("index_location"))
        return cls(False, count, 16 * count + 4 * len(checksums), at_end, f"{order}u8")

    def check(self, size: int, read: Callable[[int, int], Any]) -> None:
        """Raise ValueError if a file of `size` bytes is not whole. `read` gives a range of it."""
        needed = max(1, self.index_bytes, 16 * self.blosc)
        if size >= needed and self.blosc:
            needed = int.from_bytes(read(12, 16), "little")
        elif size >= needed and self.inner_chunks:
            after = self.index_bytes * self.index_at_end
            start = size - after if after else 0
            needed = self.end_of_chunks(read(start, start + self.index_bytes)) + after
        if size < needed:
            raise ValueError(f"it is cut short, at {size:,} bytes" if size else "its file is empty")

    def end_of_chunks(self, index: Any) -> int:
        """Return where the last inner chunk ends, according to a shard's index."""
        entries = np.frombuffer(index, self.index_type, 2 * self.inner_chunks).reshape(-1, 2)
        present = entries[(entries != _ABSENT).any(axis=1)]
        if (present[:, 1] == 0).any() or (present >= 2**62).any():
            raise ValueError("its index is cut short or garbled")
        return int(present.sum(axis=1).max(initial=0))


class FetchError(Exception):
    """A chunk could not be fetched, for its `__cause__`. That says nothing about its content."""


class PatientStore(WrapperStore[Store]):
    """Repeats a read after a passing fault."""

    # Newer releases of Zarr would otherwise read through these, and so around `get`.
    _supports_sync_io = False
    get_ranges = getattr(Store, "get_ranges", None)

    @property
    def read_only(self) -> bool:
        return True

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return await retried(self._store.get, key, prototype, byte_range)


class ChunkStore(PatientStore):
    """Hands the codecs of one array only whole chunks."""

    def __init__(self, store: Store, framing: Framing) -> None:
        super().__init__(store)
        self._framing = framing

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            stored = await super().get(key, prototype, byte_range)
        except Exception as error:
            raise FetchError from error
        if stored is None:
            return None
        content = stored.as_numpy_array().data
        if byte_range is None:
            self._framing.check(len(content), lambda start, stop: content[start:stop])
        elif isinstance(byte_range, SuffixByteRequest):
            self._framing.end_of_chunks(content)
        elif isinstance(byte_range, RangeByteRequest) and (
            len(content) != byte_range.end - byte_range.start
        ):
            raise ValueError("it is cut short")
        return stored
