"""What runs inside tasks, and how its arguments reach the workers."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, TypeVar

import cloudpickle
import numpy as np
from dask.delayed import Delayed, delayed

from dspherelets.engine.blocks import Grid, Rows, Shape
from dspherelets.engine.workers import serial_blas
from dspherelets.geometry.kernels.hashing import uniforms
from dspherelets.sources import Source
from dspherelets.sources.buffers import recycling
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.folder import Folder

S = TypeVar("S")

_LARGEST_IN_GRAPH = 2**20


class Fold(Protocol[S]):
    """One pass: sums over blocks that can be merged in any grouping."""

    def start(self) -> S:
        """Return new sums over no rows: an array, a number, or a NamedTuple of these."""

    def add(self, sums: S, rows: Rows, /) -> S:
        """Return the sums with a block added. May write into `sums`."""

    def merge(self, first: S, second: S, /) -> S:
        """Return the sums over both. Must write into neither: Dask may use them again."""


@dataclass
class TaskBlocks:
    """One task's blocks, read one at a time. With `parts`, `read` only has to decode them."""

    read: Callable[..., Any]
    grid: Grid
    blocks: range
    parts: list[Any] | None = None

    def __iter__(self) -> Iterator[Rows]:
        for k, block in enumerate(self.blocks):
            box = self.grid.box(block)
            arguments = (self.parts[k], box) if self.parts else (box,)
            yield Rows(*self.read(*arguments), box, self.grid.shape)  # type: ignore[call-arg]


def batch_of(source: Source, reader: Delayed, grid: Grid, blocks: range) -> Delayed:
    """Return a task's blocks. `reader` is `reader_of(source)`, which all tasks share."""
    parts = [source.fetch(grid.box(block)) for block in blocks] if source.in_memory else None
    return delayed(TaskBlocks)(reader, opaque(grid), opaque(blocks), parts)


def reader_of(source: Source) -> Delayed:
    """Return what reads or decodes blocks. Data in the driver travels block by block instead."""
    return opaque(source.decode if source.in_memory else source.read)


class WorkerCache:
    """Blocks, or their indices, that stay in a worker's memory between passes."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = list(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __sizeof__(self) -> int:
        # The scheduler moves tasks to their data only if it knows that the data is large.
        return sum(item.values.nbytes for item in self._items if isinstance(item, Rows))


class Folded(NamedTuple):
    """A task's sums, and the indices that it was asked to keep."""

    sums: Any
    indices: WorkerCache


def fold_batch(
    fold: Fold[S],
    batch: Iterable[Rows],
    shape: Shape,
    indexer: Callable[[Rows], Any] | WorkerCache | None,
    keep_indices: bool,
    report: Callable[[int], None] | None,
) -> Folded:
    """Fold one task's blocks in slabs of `shape`, each with its index: kept, or made now."""
    with serial_blas(), recycling():
        sums, made = fold.start(), []
        kept = iter(indexer if isinstance(indexer, WorkerCache) else ())
        for rows in _slabs(batch, shape):
            index = indexer(rows) if callable(indexer) else next(kept, None)
            sums = fold.add(sums, replace(rows, index=index))
            if keep_indices:
                made.append(index)
            if report:
                report(len(rows))
            del rows, index  # Or two blocks would be in memory while the next is read.
        return Folded(sums, WorkerCache(made))


def _slabs(batch: Iterable[Rows], shape: Shape) -> Iterator[Rows]:
    return chain.from_iterable(map(methodcaller("slabs", shape), batch))


def call(function: Callable[..., S], arguments: Iterable[Any]) -> S:
    """Run one of the tasks of `Scan.each`."""
    with serial_blas():
        return function(*arguments)


def start_compiler() -> None:
    """Have Numba get ready, which its first call does by importing for a third of a second."""
    uniforms(0, 0, np.empty(0, np.int64))


def merge_pair(fold: Fold[S], first: S, second: S) -> S:
    """Merge two partial sums."""
    return fold.merge(first, second)


def after(_: Any, value: S) -> S:
    """Return `value`, once the first argument has been computed."""
    return value


def opaque(value: Any) -> Delayed:
    """Return a value as one node of a graph, which Dask neither hashes nor looks into."""
    return delayed(_unwrap)(_Wrapped(value))


class _Wrapped:
    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrap(wrapped: _Wrapped) -> Any:
    return wrapped.value


def shipped(value: Any, checkpoints: Checkpoints) -> Delayed:
    """Return a node that gives `value` on a cluster, and that can be rerun if workers are lost.

    Large arrays go through the result store, to keep the scheduler small. Only their bytes do:
    what says how to put them together, which is code, stays in the graph.
    """
    buffers: list[pickle.PickleBuffer] = []
    skeleton = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    raw = [buffer.raw() for buffer in buffers]
    sizes = [len(part) for part in raw]
    if checkpoints.claim is None or sum(sizes) <= _LARGEST_IN_GRAPH:
        return opaque(value)
    key = f"{checkpoints.prefix}/model-{uuid.uuid4().hex}"
    checkpoints.claim.folder.put(key, *raw)
    return delayed(_receive)(opaque((checkpoints.claim.folder, key, skeleton, sizes)))


def _receive(parcel: tuple[Folder, str, bytes, list[int]]) -> Any:
    folder, key, skeleton, sizes = parcel
    content = folder.get(key)
    if content is None:
        raise OSError(f"A worker cannot see {folder.name}. Put the output on shared storage.")
    buffers, start = [], 0
    for size in sizes:
        buffers.append(bytearray(memoryview(content)[start : start + size]))
        start += size
    return pickle.loads(skeleton, buffers=buffers)
