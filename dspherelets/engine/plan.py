"""Size a job's blocks and tasks from numbers alone, and refuse one that cannot fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from dask.utils import format_bytes

from dspherelets.engine.blocks import (
    Grid,
    Shape,
    block_shape,
    ceil_div,
    halved,
    slab_shape,
    tiling_shape,
)
from dspherelets.engine.machine import free_memory, usable_memory
from dspherelets.engine.workers import Workers
from dspherelets.exceptions import InputError, SettingError
from dspherelets.sources import Source

MAX_CHUNK_BYTES = 2**31

_PROCESS_BYTES = 350 * 2**20  # Python, the libraries and the compiled kernels
_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 2**25, 2**27
_SLAB_ROWS = 2**19  # so that narrow rows, and what is made for each, stay in the cache
_OUTPUT_BYTES = 2**25
_SMALLEST_BLOCK_BYTES = 2**18
_RANGE_BYTES = 2**31  # input for each thread between checkpoints: some tens of seconds
_KEEPING_SHARE = 0.5  # of the memory that is to be had, which a job may fill to keep its input
_SPARE_BYTES = 3 * 2**24  # what may be kept between passes even beyond that share
_INDEX_BYTES = 4
_LARGE_SUMS_BYTES = 2**23
# A distributed worker spills to disk, and then pauses, well before its limit.
_WORKER_SHARE = 0.8


class Demand(NamedTuple):
    """The memory that a job's passes need, in bytes, besides the decoded input."""

    row: int = 64  # for each row of a block, while it is worked on
    output_row: int = 0  # for each row of per-row outputs
    sums: int = 0  # for the largest partial sum
    sample: int = 0  # for a whole sample, of which a partial sum holds a share
    model: int = 0  # for what every task is given
    driver: int = 0  # for the driver's work between passes
    block_rows: int = _SLAB_ROWS  # the most rows in a block, unless a chunk or the next has more
    together: int = 0  # rows that should be worked on at once, if memory allows
    branch: int = 0  # for a task that fits a branch, or makes its outputs
    remedy: str = ""  # the settings that would lower all this


@dataclass(frozen=True)
class Plan:
    """How the passes go over the input."""

    grid: Grid
    slab_shape: Shape  # the part of a block that is worked on at once
    chunk_shape: Shape  # the chunks of per-row outputs
    task_blocks: int  # blocks that one task folds
    range_tasks: int  # tasks between two checkpoints
    keep: bool  # whether decoded blocks stay in memory between passes
    keep_indices: bool  # whether their rows' leaves do
    workers: Workers
    worker_bytes: int
    driver_bytes: int


def make_plan(
    source: Source,
    demand: Demand,
    workers: Workers,
    memory_limit: int | None = None,
    checkpoint_rows: int | None = None,
    *,
    rereads: bool = True,
) -> Plan:
    """Return a plan within the memory limit of each worker process.

    Only a job that `rereads` its input keeps anything between passes.
    """
    layout = source.layout
    if source.chunk_bytes > MAX_CHUNK_BYTES:
        raise InputError(
            f"The input has chunks of {format_bytes(source.chunk_bytes)}, and the limit is "
            f"{format_bytes(MAX_CHUNK_BYTES)}. Rechunk it; about 32 MiB of whole rows is best."
        )
    row_bytes = layout.n_features * source.dtype.itemsize
    fewest = max(_SMALLEST_BLOCK_BYTES // row_bytes, 1)
    rows = max(min(demand.block_rows, _BLOCK_BYTES // row_bytes), demand.together)
    rows = min(rows, _LARGEST_BLOCK_BYTES // row_bytes, max(layout.n_rows // 8, fewest))
    rows = max(min(rows, checkpoint_rows or rows), 1)
    shape = block_shape(layout.sample_shape, source.chunk_shape, rows)

    granted = memory_limit or workers.memory
    limit = granted or usable_memory()
    room = limit * (_WORKER_SHARE if workers.separate and workers.memory else 1.0)
    # Threads can stand idle so that a block need not be less than a chunk. A cluster's cannot.
    counts = [workers.threads] if workers.separate else range(workers.threads, 0, -1)
    plans = []
    for threads in counts:
        fewer = workers._replace(threads=threads)
        plan_for = partial(_plan_for, source, demand, fewer, checkpoint_rows)
        plans.append(plan := _shrunk(plan_for, shape, source.chunk_shape, fewest, room))
        if plan.worker_bytes <= room and _decodings(plan, source) == 1:
            break
    if not (fitting := [plan for plan in plans if plan.worker_bytes <= room]):
        needed = int(plan.worker_bytes * limit / room)
        raise SettingError(_too_large(needed, granted, source, demand, plan.workers))
    plan = min(fitting, key=lambda plan: _decodings(plan, source) / plan.workers.threads)
    if plan.driver_bytes > usable_memory() and not granted:
        raise SettingError(_too_large(plan.driver_bytes, None, source, demand, plan.workers))
    return _keeping(plan, source, demand, granted, room) if rereads else plan


def _shrunk(
    plan_for: Callable[[Shape], Plan], shape: Shape, chunk_shape: Shape, fewest: int, room: float
) -> Plan:
    """Return the plan with the largest blocks that fit, or else with about the `fewest` rows."""
    plan = plan_for(shape)
    while plan.worker_bytes > room and math.prod(shape) > fewest:
        rows = math.prod(shape) // 2
        smaller = block_shape(plan.grid.shape, chunk_shape, rows)
        shape = smaller if math.prod(smaller) <= rows else halved(shape)
        plan = plan_for(shape)
    return plan


def _decodings(plan: Plan, source: Source) -> int:
    """Return how often a pass decodes each chunk."""
    return ceil_div(math.prod(source.chunk_shape), plan.grid.block_rows)


def _keeping(plan: Plan, source: Source, demand: Demand, granted: int | None, room: float) -> Plan:
    """Return the plan with what it can afford to keep between passes."""
    layout, workers = source.layout, plan.workers
    # Tasks are not shared out evenly, so leave a worker room for more than its part.
    share = min(layout.n_rows, 3 * layout.n_rows // (2 * workers.processes))
    row_bytes = layout.n_features * source.dtype.itemsize + 8 * source.weighted
    blocks, indices = share * row_bytes, share * _INDEX_BYTES
    free_here = free_memory() // workers.processes
    to_be_had = (granted or 0) if workers.remote else min(granted or free_here, free_here)
    # An input of one block is all in memory during every pass anyway.
    spare = blocks + indices if len(plan.grid) == 1 else _SPARE_BYTES
    spare = max(spare, int(_KEEPING_SHARE * to_be_had) - plan.worker_bytes)
    free = room - plan.worker_bytes
    keep = blocks + indices <= min(free, spare)
    # A lost worker's indices would come back only by repeating a finished pass. On threads they
    # are made once the sample is gone, so that much adds nothing to the peak.
    keep_indices = not workers.separate and indices <= min(free, max(spare, demand.sample))
    kept = blocks + indices if keep else indices * keep_indices
    return replace(
        plan,
        keep=keep,
        keep_indices=keep_indices,
        worker_bytes=plan.worker_bytes + kept,
        driver_bytes=plan.driver_bytes + (0 if workers.separate else kept),
    )


def _plan_for(
    source: Source, demand: Demand, workers: Workers, checkpoint_rows: int | None, shape: Shape
) -> Plan:
    grid, rows = Grid(source.layout.sample_shape, shape), math.prod(shape)
    block_bytes = rows * source.layout.n_features * source.dtype.itemsize
    slab = slab_shape(shape, max(_SLAB_ROWS, demand.together))
    chunk = tiling_shape(grid, min(max(_OUTPUT_BYTES // max(demand.output_row, 1), 1), _SLAB_ROWS))

    task_blocks, range_tasks = _tasks(grid, block_bytes, source, demand, workers, checkpoint_rows)

    # A block is there as stored, as decoded, and as put together from its chunks.
    reading = block_bytes + 2 * max(block_bytes, source.chunk_bytes)
    writing = math.prod(chunk) * (demand.row + 2 * demand.output_row) if demand.output_row else 0
    task = reading + max(math.prod(slab) * demand.row, writing)
    sums = (2 * workers.threads + workers.separate * range_tasks.bit_length()) * demand.sums
    held = max(demand.model * (1 + workers.separate) + sums, 2 * demand.sample)
    worker = min(workers.threads, len(grid)) * task + held
    worker = max(worker, workers.threads * demand.branch + demand.model * (1 + workers.separate))
    driver = demand.driver + 3 * demand.sums
    if not workers.separate:
        worker = driver = max(worker, driver)
    return Plan(
        grid=grid,
        slab_shape=slab,
        chunk_shape=chunk,
        task_blocks=task_blocks,
        range_tasks=range_tasks,
        keep=False,
        keep_indices=False,
        workers=workers,
        worker_bytes=_PROCESS_BYTES + worker,
        driver_bytes=_PROCESS_BYTES + driver,
    )


def _tasks(
    grid: Grid,
    block_bytes: int,
    source: Source,
    demand: Demand,
    workers: Workers,
    checkpoint_rows: int | None,
) -> tuple[int, int]:
    """Return the blocks in a task, and the tasks between two checkpoints."""
    if checkpoint_rows:
        range_blocks = ceil_div(checkpoint_rows, grid.block_rows)
    else:
        most = max(_RANGE_BYTES // block_bytes, 1) * workers.total_threads
        range_blocks = ceil_div(len(grid), ceil_div(len(grid), most))
    # Several tasks for each thread even out the load, unless their sums are too large to merge.
    wanted = workers.total_threads * (1 if demand.sums > _LARGE_SUMS_BYTES else 4)
    # Dask hands a task all the blocks of a Dask array at once.
    task_blocks = 1 if source.is_dask else ceil_div(range_blocks, wanted)
    return task_blocks, ceil_div(range_blocks, task_blocks)


def _too_large(
    needed: int, granted: int | None, source: Source, demand: Demand, workers: Workers
) -> str:
    remedies = ["raise `memory_limit`" if granted else "run it where it may have more"]
    if workers.threads > 1:
        remedies.append(f"use fewer than {workers.threads} threads in a process")
    if 2 * workers.threads * source.chunk_bytes > needed / 4:
        remedies.append(f"rechunk the input (its chunks have {format_bytes(source.chunk_bytes)})")
    if demand.remedy:
        remedies.append(demand.remedy)
    return (
        f"This job needs {format_bytes(needed)} of memory in one process but has "
        f"{format_bytes(granted or usable_memory())}; " + ", or ".join(remedies) + "."
    )
