"""Passes over the input: fold blocks in tasks, merge in a tree, and checkpoint by ranges."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial, reduce
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import dask
import dask.local
import dask.threaded
from dask.delayed import Delayed, delayed

from dspherelets.arrays import Spread
from dspherelets.engine import tasks
from dspherelets.engine.blocks import Grid, Rows
from dspherelets.engine.plan import Plan
from dspherelets.engine.progress import Progress
from dspherelets.engine.tasks import Fold, WorkerCache
from dspherelets.engine.workers import active_client, spread
from dspherelets.sources import Source
from dspherelets.store.checkpoints import Checkpoints

logger = logging.getLogger(__name__)

S = TypeVar("S")

_RETRIES = 2
# For each thread, the tasks of `each` that are in one graph.
_WAVE = 32
# What a pass's sums are solved for is saved moments later, so large ones are not worth writing.
_LARGEST_LAST_SUMS = 2**24


class PassGraph(NamedTuple):
    """One range of a pass."""

    total: Delayed
    partials: list[Delayed]  # each task's sums
    blocks: dict[range, Delayed]  # to be kept for later passes, by task
    indices: dict[range, Delayed]


class Scan:
    """Runs passes over one input, with the same graphs on threads and on a cluster."""

    def __init__(self, source: Source, plan: Plan, checkpoints: Checkpoints) -> None:
        self.source, self.plan, self.checkpoints = source, plan, checkpoints
        self.spread: Spread = partial(spread, threads=plan.workers.total_threads)
        self._client = active_client()
        self._reader = tasks.reader_of(source)
        self._slab_shape = plan.slab_shape
        self._indexer: Delayed | None = None
        self._kept_blocks: dict[range, Delayed] = {}
        self._kept_indices: dict[range, Delayed] = {}

    def indexed(self, indexer: Callable[[Rows], Any]) -> "Scan":
        """Return a scan whose blocks have `rows.index = indexer(rows)`, kept if memory allows."""
        scan = copy(self)
        scan._indexer, scan._kept_indices = self._node(indexer), {}
        return scan

    def by_output_chunks(self) -> "Scan":
        """Return a scan whose folds see the rows of one output chunk at a time."""
        scan = copy(self)
        scan._slab_shape, scan._kept_indices = self.plan.chunk_shape, {}
        return scan

    def reduce(self, name: str | None, fold: Fold[S], *, keep_sums: bool = False) -> S:
        """Run a pass. One with a name shows progress, is timed, and resumes after a kill.

        Its last sums are saved only if they are small, unless it is told to keep them.
        """
        grid, node = self.plan.grid, self._node(fold)
        if name is None:
            return reduce(fold.merge, (self._run(node, part, None) for part in self.ranges(0)))
        with self.checkpoints.clock(name):
            done, sums = self._resume(name)
            progress = Progress(name, grid.rows_before(done), self.source.layout.n_rows)
            for batches in self.ranges(done):
                part = self._run(node, batches, progress)
                sums = part if sums is None else fold.merge(sums, part)
                del part
                stop = batches[-1].stop
                most = _LARGEST_LAST_SUMS if stop == len(grid) and not keep_sums else math.inf
                self.checkpoints.save(f"{name}.sums", (grid.block_shape, stop, sums), most)
        assert sums is not None
        return sums

    def each(
        self,
        name: str,
        function: Callable[..., S],
        items: Iterable[Iterable[Any]],
        rows: Iterable[int],
    ) -> Iterator[S]:
        """Yield `function(*item)` for each item in order, from tasks that have so many `rows`.

        Such tasks read no input, so whatever was kept of it is let go.
        """
        self._kept_blocks.clear()
        self._kept_indices.clear()
        sizes, node = [int(size) for size in rows], self._node(function)
        progress, waiting = Progress(name, 0, sum(sizes)), zip(items, sizes, strict=True)
        while wave := list(islice(waiting, _WAVE * self.plan.workers.total_threads)):
            calls = [delayed(tasks.call)(node, tasks.opaque(item)) for item, _ in wave]
            with self.checkpoints.clock(name):
                results = self._run_all(calls, [size for _, size in wave], progress)
            yield from results

    def _run_all(self, calls: list[Delayed], rows: list[int], progress: Progress) -> list[Any]:
        if self._client:
            from distributed import as_completed

            futures = self._client.compute(calls, retries=_RETRIES)
            sizes = dict(zip(futures, rows, strict=True))
            for future, _ in as_completed(futures, loop=self._client.loop, with_results=True):
                progress.advance(sizes[future])
            return self._client.gather(futures)
        advance = tasks.opaque(lambda size, _: progress.advance(size))
        ticks = [advance(size, call) for size, call in zip(rows, calls, strict=True)]
        return self._run_here([*calls, *ticks], len(calls))[: len(calls)]

    def _run_here(self, wanted: list[Delayed], count: int) -> list[Any]:
        """Compute on this process's threads, of which `count` tasks can use no more."""
        threads = min(self.plan.workers.threads, count)
        get = dask.local.get_sync if threads == 1 else dask.threaded.get
        return list(dask.compute(*wanted, scheduler=get, num_workers=threads))

    def forget(self, name: str) -> None:
        """Make a named pass start from its first block again."""
        self.checkpoints.discard(f"{name}.sums")

    def _resume(self, name: str) -> tuple[int, Any]:
        grid = self.plan.grid
        if not (saved := self.checkpoints.load(f"{name}.sums")):
            return 0, None
        shape, done, sums = saved
        if shape == grid.block_shape:
            logger.info("%s: %s rows done in an earlier run", name, f"{grid.rows_before(done):,}")
            return done, sums
        if done == len(Grid(grid.shape, shape)):
            return len(grid), sums
        logger.warning("%s starts again, because its blocks now have another size.", name)
        return 0, None

    def ranges(self, start: int) -> Iterator[list[range]]:
        """Yield the blocks of each task, for one range between checkpoints after another."""
        blocks, step = len(self.plan.grid), self.plan.task_blocks
        span = step * self.plan.range_tasks
        for first in range(start - start % span, blocks if start < blocks else 0, span):
            edges = range(first, min(first + span, blocks), step)
            batches = (range(max(edge, start), min(edge + step, blocks)) for edge in edges)
            yield [batch for batch in batches if batch]

    def graph(
        self, fold: Delayed, batches: list[range], report: Callable[[int], None] | None = None
    ) -> PassGraph:
        """Return the graph that folds and merges these tasks' blocks."""
        reporter, partials = report and tasks.opaque(report), []
        new_blocks, new_indices = {}, {}
        for batch in batches:
            blocks = self._kept_blocks.get(batch)
            if blocks is None:
                blocks = tasks.batch_of(self.source, self._reader, self.plan.grid, batch)
                if self.plan.keep:
                    blocks = new_blocks[batch] = delayed(WorkerCache)(blocks)
            index = self._kept_indices.get(batch, self._indexer)
            keep = self.plan.keep_indices and index is not None and index is self._indexer
            folded = delayed(tasks.fold_batch)(
                fold, blocks, self._slab_shape, index, keep, reporter
            )
            partials.append(folded.sums)
            if keep:
                new_indices[batch] = folded.indices
        level = partials
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            odd = level[len(level) - len(level) % 2 :]
            level = [delayed(tasks.merge_pair)(fold, *pair) for pair in pairs] + odd
        return PassGraph(level[0], partials, new_blocks, new_indices)

    def _run(self, fold: Delayed, batches: list[range], progress: Progress | None) -> Any:
        report = progress.advance if progress and not self._client else None
        if self.plan.keep and not self._kept_blocks and not self._client:
            # The other threads then decode blocks, where they would wait for the compiler's lock.
            fold = delayed(tasks.after)(delayed(tasks.start_compiler)(), fold)
        total, partials, blocks, indices = self.graph(fold, batches, report)
        wanted = [total, *blocks.values(), *indices.values()]
        if self._client:
            result, kept = self._run_on_cluster(wanted, partials, batches, progress)
        else:
            result, *values = self._run_here(wanted, len(batches))
            kept = [tasks.opaque(value) for value in values]
        self._kept_blocks.update(zip(blocks, kept[: len(blocks)], strict=True))
        self._kept_indices.update(zip(indices, kept[len(blocks) :], strict=True))
        return result

    def _run_on_cluster(
        self,
        wanted: list[Delayed],
        partials: list[Delayed],
        batches: list[range],
        progress: Progress | None,
    ) -> tuple[Any, list[Delayed]]:
        from distributed import as_completed, futures_of

        # A tiny task after each sum tells the driver of progress without holding the sum.
        rows = self.plan.grid.rows_before
        ticks = [
            delayed(tasks.after)(sums, rows(batch.stop) - rows(batch.start))
            for sums, batch in zip(partials if progress else [], batches, strict=False)
        ]
        total, *rest = self._client.persist([*wanted, *ticks], retries=_RETRIES)
        if progress:
            for future in as_completed(futures_of(rest[len(wanted) - 1 :]), loop=self._client.loop):
                progress.advance(future.result())
        return futures_of(total)[0].result(), rest[: len(wanted) - 1]

    def _node(self, value: Any) -> Delayed:
        return tasks.shipped(value, self.checkpoints) if self._client else tasks.opaque(value)
