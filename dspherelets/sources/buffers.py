"""Read each block into the memory of the last: fresh pages add a tenth to the cost of decoding."""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dspherelets.arrays import Array

_free: ContextVar[list[Array]] = ContextVar("free")


@contextmanager
def recycling() -> Iterator[None]:
    """Let `empty` hand out memory again, in this thread, until the block ends."""
    token = _free.set([])
    try:
        yield
    finally:
        _free.get().clear()
        _free.reset(token)


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Return an uninitialised array, whose memory is free once it and all its views are gone."""
    free, size = _free.get([]), math.prod(shape) * dtype.itemsize
    memory = free.pop() if free else np.empty(0, np.uint8)
    if not size <= len(memory) <= 2 * size:
        del memory  # So that it is not held beside its replacement.
        memory = np.empty(size, np.uint8)
    # Behind a memoryview this array, and not `memory`, is what its views keep alive.
    array = np.frombuffer(memory.data[:size], dtype)
    weakref.finalize(array, free.append, memory)
    return array.reshape(shape)
