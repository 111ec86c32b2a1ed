"""Passes that give values for each row: into a store, into memory, or as a lazy Dask array."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed, delayed

from dspherelets.arrays import Array, Box
from dspherelets.engine import tasks
from dspherelets.engine.blocks import Grid, Rows
from dspherelets.engine.plan import Demand, make_plan
from dspherelets.engine.scan import Scan
from dspherelets.engine.workers import active_client, find_workers, serial_blas
from dspherelets.sources import Layout, Source
from dspherelets.sources.origins import Reads
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.folder import Folder
from dspherelets.store.output import Output
from dspherelets.store.points import GROUP, Column, Columns, PointWriter, create_points

logger = logging.getLogger(__name__)

#: The folder, among a job's checkpoints, of outputs that are on their way to their chunks.
SCRATCH = "outputs"

#: Gives each column's values for a block.
RowFunction = Callable[[Rows], Mapping[str, Any]]
#: Gives those, and counts of something in the block, which are added up over all blocks.
CountingFunction = Callable[[Rows], tuple[Mapping[str, Any], Any]]
#: A block's place, and each column's values for it.
_Outputs = tuple[Box, Mapping[str, Any]]


@dataclass(frozen=True)
class Uncounted:
    """A `RowFunction` as a `CountingFunction`."""

    function: RowFunction

    def __call__(self, rows: Rows) -> tuple[Mapping[str, Any], int]:
        return self.function(rows), 0


@dataclass(frozen=True)
class _Writing:
    function: CountingFunction
    writer: PointWriter

    def start(self) -> Any:
        return 0

    def add(self, total: Any, rows: Rows) -> Any:
        outputs, counts = self.function(rows)
        self.writer(rows.box, outputs)
        return total + counts

    def merge(self, first: Any, second: Any) -> Any:
        return first + second


def start_points(scan: Scan, output: Output, columns: Columns) -> None:
    """Make the group `points`, unless an earlier run has begun to fill the same chunks."""
    source, plan = scan.source, scan.plan
    shapes = (plan.grid.block_shape, plan.chunk_shape)

    def create(folder: Folder) -> None:
        create_points(folder, source.layout, source.coords(), plan.chunk_shape, columns)

    # Each chunk must belong to one task, so other blocks than before need other chunks.
    if output.checkpoints.load("points") != shapes:
        output.checkpoints.discard("points")
        scan.forget("write")
        output.folder.remove(f"{output.checkpoints.prefix}/{SCRATCH}")
        output.create_unwritten(GROUP, create, columns)
        output.checkpoints.save("points", shapes)


def write_rows(scan: Scan, output: Output, function: CountingFunction, columns: Columns) -> Any:
    """Write the group `points` in the pass called "write", and return the summed counts."""
    start_points(scan, output, columns)
    writer = PointWriter(output.claim, scan.source.layout, columns)
    return scan.by_output_chunks().reduce("write", _Writing(function, writer))


@dataclass(frozen=True)
class _Results:
    """Each column for all rows, in the input's shape."""

    layout: Layout
    columns: Columns
    arrays: Mapping[str, Array]

    def room(self, rows: Rows) -> dict[str, Array]:
        parts = {name: self._part(name, rows.box) for name in self.columns}
        return {
            n: part.reshape(len(rows), -1) for n, part in parts.items() if part.flags.c_contiguous
        }

    def place(self, box: Box, outputs: Mapping[str, Any]) -> None:
        # NumPy copies nothing onto itself, and is safe with any other overlap.
        for name, column in self.columns.items():
            self._part(name, box)[...] = column.arrange(outputs[name], self.layout, box)

    def _part(self, name: str, box: Box) -> Array:
        return self.arrays[name][self.columns[name].region(self.layout, box)]


@dataclass(frozen=True)
class _Collecting:
    """Keeps each block's outputs, unless it can place them in the `results` at once."""

    function: RowFunction
    results: _Results | None

    def start(self) -> list[_Outputs]:
        return []

    def add(self, parts: list[Any], rows: Rows) -> list[Any]:
        if self.results is None:
            return [*parts, (rows.box, self.function(rows))]
        self.results.place(rows.box, self.function(replace(rows, room=self.results.room(rows))))
        return parts

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        return first + second


def collect_rows(scan: Scan, function: RowFunction, columns: Columns) -> dict[str, Array]:
    """Return each column, none of which may have levels, for all rows in the input's shape."""
    layout = scan.source.layout
    arrays = {name: np.empty(one.shape(layout), one.dtype) for name, one in columns.items()}
    results = _Results(layout, columns, arrays)
    for block in scan.reduce(None, _Collecting(function, None if active_client() else results)):
        results.place(*block)
    return arrays


def map_rows(source: Source, function: RowFunction, columns: Columns) -> dict[str, Any]:
    """Return each column in the input's shape: Dask arrays, unless the input is plain memory."""
    layout, function = source.layout, partial(_only, function, columns)
    vectors = sum(one.vectors[1] if one.vectors else 1 for one in columns.values())
    plan = make_plan(source, Demand(row=16 * layout.n_features * vectors), find_workers())
    if source.in_memory and not source.is_dask:
        scan = Scan(source, replace(plan, keep=False), Checkpoints())
        return collect_rows(scan, function, columns)
    grid, reader, node = plan.grid, tasks.reader_of(source), tasks.opaque(function)
    batches = (tasks.batch_of(source, reader, grid, range(k, k + 1)) for k in range(len(grid)))
    if not source.in_memory:  # Listing the files can take long, so it waits until rows are read.
        node = delayed(tasks.after)(delayed(_log_notices)(tasks.opaque(source)), node)
    blocks = [delayed(_apply)(node, batch) for batch in batches]
    return _lazy_columns(layout, grid, blocks, columns, source.origins())


def lazy_boxes(
    layout: Layout, grid: Grid, function: Callable[[Box], Array], column: Column, origins: set[str]
) -> Any:
    """Return a Dask array whose values for the rows of each box come from `function(box)`."""
    node = tasks.opaque(function)
    blocks = [delayed(_apply_to_box)(node, tasks.opaque(grid.box(k))) for k in range(len(grid))]
    return _lazy_columns(layout, grid, blocks, {"values": column}, origins)["values"]


def _log_notices(source: Source) -> None:
    for notice in source.inventory().notices:
        logger.warning("%s", notice)


def _only(function: RowFunction, columns: Columns, rows: Rows) -> dict[str, Array]:
    outputs = function(rows)
    return {name: outputs[name].astype(one.dtype, copy=False) for name, one in columns.items()}


def _apply(function: RowFunction, batch: tasks.TaskBlocks) -> _Outputs:
    with serial_blas():
        rows = next(iter(batch))
        return rows.box, function(rows)


def _apply_to_box(function: Callable[[Box], Array], box: Box) -> _Outputs:
    return box, {"values": function(box)}


def _lazy_columns(
    layout: Layout, grid: Grid, blocks: list[Delayed], columns: Columns, origins: set[str]
) -> dict[str, Any]:
    """Return a Dask array for each column, from tasks that each give a block's `_Outputs`."""
    import dask.array  # Slow to import, and a fit has no use for it.

    # One element stands for each block, so that all columns share the work on it.
    cells, one = np.empty(len(grid), object), (1,) * len(grid.shape)
    for k, block in enumerate(blocks):
        cells[k] = dask.array.from_delayed(block, one, dtype=object)
    sizes, arrays = dict(zip(layout.sample_dims, grid.block_shape, strict=True)), {}
    for name, column in columns.items():
        form, shape = column.form(layout), column.shape(layout)
        order = [layout.sample_dims.index(dim) for dim in form if dim in layout.sample_dims]
        table = cells.reshape(grid.counts).transpose(order)
        chunks = [sizes.get(dim, -1) for dim in form] + [-1] * (len(shape) - len(form))
        arrays[name] = dask.array.map_blocks(
            _arranged,
            dask.array.block(table.tolist()),
            tasks.opaque((name, column, layout)),
            Reads(origins),
            chunks=dask.array.core.normalize_chunks(tuple(chunks), shape),
            new_axis=[axis for axis, size in enumerate(chunks) if size == -1],
            meta=np.empty((0,) * len(shape), column.dtype),
        )
    return arrays


def _arranged(outputs: _Outputs, wanted: tuple[str, Column, Layout], _: Reads) -> Array:
    (box, values), (name, column, layout) = outputs, wanted
    return column.arrange(values[name], layout, box)


def lazy_parts(
    first: Array, sizes: Sequence[int], read: Callable[[int], Array], origins: set[str]
) -> Any:
    """Return a Dask array of `first` and, after it, `read(k)` for parts of these sizes."""
    import dask.array

    parts = [k for k, size in enumerate(sizes) if size]
    chunks = ((len(first), *(int(sizes[k]) for k in parts)), *first.shape[1:])
    shared, meta = tasks.opaque((first, read, parts)), first[(slice(0),) * first.ndim]
    chunks = tuple(size if axis == 0 else (size,) for axis, size in enumerate(chunks))
    return dask.array.map_blocks(_part, shared, Reads(origins), chunks=chunks, meta=meta)


def _part(shared: Any, _: Reads, block_id: tuple[int, ...] = ()) -> Array:
    (first, read, parts), block = shared, block_id[0]
    with serial_blas():
        return read(parts[block - 1]) if block else first
