"""Bring each branch's rows together in one task, and take their outputs back to their places.

Rows are keyed by *run*: a few neighbouring branches, which one task takes in turn.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.engine.blocks import Grid, Rows, ceil_div
from dspherelets.engine.per_row import SCRATCH, CountingFunction, start_points
from dspherelets.engine.scan import Scan
from dspherelets.sorting import places_by_key
from dspherelets.sources import Layout, Source
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.output import Output
from dspherelets.store.points import Column, Columns, PointWriter
from dspherelets.store.spill import (
    Bundles,
    LostScratchError,
    Share,
    Spill,
    join_records,
    read_field,
    take_records,
    write_field,
)

#: A task holds about this much of its run's rows, and as much of their outputs.
RUN_BYTES = 2**25
# Runs are made shorter until there are this many, so that all workers have some.
_FEWEST_RUNS = 32
# Rows with no branch are dealt out to the runs in stretches of this many.
_STRETCH = 2**18

#: Gives what answers for a branch's rows.
BranchFunction = Callable[[int], CountingFunction]


def record_type(source: Source) -> np.dtype:
    """Return the form in which a row travels."""
    values = ("values", source.dtype, (source.layout.n_features,))
    weight = [("weight", float)] * source.weighted
    return np.dtype([("position", np.int64), ("branch", np.int32), values, *weight])


def scratch_bytes(source: Source, columns: Columns) -> int:
    """Return the room that all rows take on their way to the branches, and their outputs back."""
    layout = source.layout
    back = sum(column.stored_row_bytes(layout) for column in columns.values())
    return layout.n_rows * (record_type(source).itemsize + (back and back + 8))


class RunRows:
    """A run's rows. They are read once if they fit, and otherwise whenever they are asked for."""

    def __init__(self, share: Share, rows: int, sample_shape: tuple[int, ...]) -> None:
        self._share, self._shape = share, sample_shape
        self._most = max(2 * RUN_BYTES // share.spill.dtype.itemsize, 1)
        self.fits = rows <= self._most
        self._all: list[Array] | None = None

    def of(self, branch: int) -> Iterator[Rows]:
        """Yield one branch's rows in blocks, of which there is one at most if the run `fits`."""
        for records in self._batches():
            if len(at := np.flatnonzero(records["branch"] == branch)):
                yield self._rows(records, at)

    def __iter__(self) -> Iterator[tuple[int, Rows]]:
        for records in self._read():
            for branch, at in places_by_key(records["branch"]):
                yield branch, self._rows(records, at)

    def _batches(self) -> Iterable[Array]:
        if self.fits and self._all is None:
            self._all = list(self._read())
        return self._all or self._read()

    def _read(self) -> Iterator[Array]:
        return self._share.batches(self._most + 1 if self.fits else self._most // 2)

    def _rows(self, records: Array, at: Ints) -> Rows:
        """Return rows in the input's order, so that nothing depends on its blocks."""
        own = records if len(at) == len(records) else take_records(records, at)
        if (own["position"][1:] < own["position"][:-1]).any():
            own = take_records(own, np.argsort(own["position"], kind="stable"))
        weights = own["weight"].copy() if "weight" in (own.dtype.names or ()) else None
        values = read_field(own, "values")
        return Rows(values, weights, (), self._shape, places=own["position"].copy())


class Grouped(NamedTuple):
    """The input's rows, by run."""

    scan: Scan
    spill: Spill
    bundles: Bundles
    runs: list[range]  # the branches of each

    def rows_of(self, run: int, shares: int = 1) -> list[RunRows]:
        """Return a run's rows, for as many tasks."""
        rows, shape = self.bundles.counts[run], self.scan.source.layout.sample_shape
        parts = self.spill.shares(self.bundles, run, shares)
        return [RunRows(part, rows, shape) for part in parts]

    def each_run(self, name: str, function: Callable[[range, RunRows], Any]) -> Iterator[Any]:
        """Yield what tasks make of each run's branches and rows, in order."""
        items = ((run, *self.rows_of(k)) for k, run in enumerate(self.runs))
        with _forgetting(partial(self.scan.forget, "grouping")):
            yield from self.scan.each(name, partial(_on_copy, function), items, self.bundles.counts)


def _on_copy(function: Callable[[range, RunRows], Any], run: range, rows: RunRows) -> Any:
    """A graph holds its tasks' arguments to its end, so the rows are read into a copy."""
    return function(run, copy(rows))


@dataclass(frozen=True)
class _Grouping:
    locate: Callable[[Rows], Ints]
    run_of: Ints
    spill: Spill

    def start(self) -> Bundles:
        return self.spill.nothing()

    def add(self, bundles: Bundles, rows: Rows) -> Bundles:
        records, branch = np.empty(len(rows), self.spill.dtype), self.locate(rows)
        records["position"], records["branch"] = rows.positions, branch
        write_field(records, "values", rows.values)
        if rows.weights is not None:
            records["weight"] = rows.weights
        run = self.run_of[branch]
        run[branch < 0] = rows.positions[branch < 0] // _STRETCH % self.spill.keys
        return bundles.merge(self.spill.put(int(rows.positions[0]), run, records))

    def merge(self, first: Bundles, second: Bundles) -> Bundles:
        return first.merge(second)


def group_by_branch(scan: Scan, locate: Callable[[Rows], Ints], sizes: Ints) -> Grouped:
    """Run the pass "grouping". `locate` gives rows' branches or -1, and `sizes` the rows due."""
    dtype, checkpoints = record_type(scan.source), scan.checkpoints
    runs = _runs(sizes, min(RUN_BYTES // dtype.itemsize, int(sizes.sum()) // _FEWEST_RUNS))
    run_of = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    spill = Spill(checkpoints.claim, f"{checkpoints.prefix}/rows", dtype, len(runs))
    bundles = scan.reduce("grouping", _Grouping(locate, run_of, spill), keep_sums=True)
    return Grouped(scan, spill, bundles, runs)


def _runs(sizes: Ints, most_rows: int) -> list[range]:
    starts, rows = [0], 0
    for branch, size in enumerate(sizes.tolist()):
        if rows and rows + size > most_rows:
            starts.append(branch)
            rows = 0
        rows += size
    return list(map(range, starts, [*starts[1:], len(sizes)]))


@contextmanager
def _forgetting(forget: Callable[[], None]) -> Iterator[None]:
    """If scratch is lost, let the next run make it again."""
    try:
        yield
    except LostScratchError:
        forget()
        raise


def write_grouped(
    grouped: Grouped, output: Output, function: BranchFunction, columns: Columns
) -> Any:
    """Write the group `points`, and return the summed counts."""
    scan, layout = grouped.scan, grouped.scan.source.layout
    start_points(scan, output, columns)
    chunks = Grid(layout.sample_shape, scan.plan.chunk_shape)
    done = Checkpoints(output.claim, f"{scan.checkpoints.prefix}/{SCRATCH}")
    fields = [(name, one.dtype, _row_shape(one, layout)) for name, one in columns.items()]
    spill = Spill(done.claim, done.prefix, np.dtype([("position", np.int64), *fields]), len(chunks))

    def forget() -> None:
        spill.remove()
        scan.forget("grouping")

    # A run that drew far more rows than were due is shared among several tasks.
    most = 2 * RUN_BYTES // grouped.spill.dtype.itemsize
    tasks = [
        (rows, count // len(shares))
        for run, count in enumerate(grouped.bundles.counts.tolist())
        if count and (shares := grouped.rows_of(run, ceil_div(count, most)))
        for rows in shares
    ]
    answering = _Answering(function, columns, chunks, spill, done)
    placing = _Placing(PointWriter(output.claim, layout, columns), columns, chunks, done)
    with _forgetting(forget):
        items = enumerate(rows for rows, _ in tasks)
        answers = list(scan.each("outputs", answering, items, [size for _, size in tasks]))
        bundles = reduce(Bundles.merge, (own for own, _ in answers))
        by_chunk = (spill.shares(bundles, chunk) for chunk in range(len(chunks)))
        list(scan.each("write", placing, by_chunk, bundles.counts))
    return sum(counts for _, counts in answers)


def _row_shape(column: Column, layout: Layout) -> tuple[int, ...]:
    inner = (layout.n_features,) if column.features else column.inner[1:] if column.inner else ()
    return (len(column.stored_levels), *inner) if column.levels else inner


@dataclass(frozen=True)
class _Answering:
    """Makes the outputs of a run's rows, and leaves them sorted by the chunk that they are for."""

    function: BranchFunction
    columns: Columns
    chunks: Grid
    spill: Spill
    done: Checkpoints

    def __call__(self, task: int, run: RunRows) -> tuple[Bundles, Any]:
        return self.done.once(f"run-{task}", partial(self._answer, task, run))

    def _answer(self, task: int, run: RunRows) -> tuple[Bundles, Any]:
        bundles, total, waiting = self.spill.nothing(), 0, []
        for branch, rows in run:
            answer = self.function(branch)
            for part in rows.parts(self.chunks.block_rows):
                outputs, counts = answer(part)
                waiting.append(self._records(part.positions, outputs))
                total = total + counts
                if sum(records.nbytes for records in waiting) >= RUN_BYTES:
                    bundles = self._flushed(bundles, task, waiting)
        return self._flushed(bundles, task, waiting) if waiting else bundles, total

    def _records(self, positions: Ints, outputs: Mapping[str, Any]) -> Array:
        records = np.empty(len(positions), self.spill.dtype)
        records["position"] = positions
        for name, column in self.columns.items():
            if column.levels:
                for place, values in enumerate(one for one in outputs[name] if one is not None):
                    records[name][:, place] = values
            else:
                write_field(records, name, outputs[name])
        return records

    def _flushed(self, bundles: Bundles, task: int, waiting: list[Array]) -> Bundles:
        records = join_records(waiting)
        waiting.clear()
        name, chunk = (task << 32) + len(bundles.names), self.chunks.block_of(records["position"])
        return bundles.merge(self.spill.put(name, chunk, records))


@dataclass(frozen=True)
class _Placing:
    """Puts one chunk's outputs in the input's order, and writes them."""

    writer: PointWriter
    columns: Columns
    chunks: Grid
    done: Checkpoints

    def __call__(self, share: Share) -> None:
        self.done.once(f"chunk-{share.key}", partial(self._place, share))

    def _place(self, share: Share) -> None:
        box = self.chunks.box(share.key)
        shape = tuple(part.stop - part.start for part in box)
        [records] = share.batches(math.prod(shape))
        index = np.unravel_index(records["position"], self.chunks.shape)
        within = [at - part.start for at, part in zip(index, box, strict=True)]
        order = np.empty(len(records), np.int64)
        order[np.ravel_multi_index(within, shape)] = np.arange(len(records))
        records = take_records(records, order)
        self.writer(box, {name: _values(one, records[name]) for name, one in self.columns.items()})


def _values(column: Column, field: Array) -> Any:
    """Return a field of the records as the writer takes a column."""
    if not column.levels:
        return field
    if not column.features:
        return field.swapaxes(0, 1)
    stored = dict(zip(column.stored_levels, field.swapaxes(0, 1), strict=True))
    return [stored.get(level) for level in range(column.levels)]
