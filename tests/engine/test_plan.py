"""Blocks cover every row once, and plans keep to their limits."""

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from dspherelets import InputError, SettingError
from dspherelets.engine import plan as planning
from dspherelets.engine import tasks
from dspherelets.engine.blocks import Grid, Rows, block_shape, tiling_shape
from dspherelets.engine.plan import Demand, make_plan
from dspherelets.engine.scan import Scan
from dspherelets.engine.workers import Workers
from dspherelets.sources import open_source
from dspherelets.store.checkpoints import Checkpoints

THREADS = Workers(1, 2, None, False)
extents = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=3)


@settings(max_examples=200)
@given(extents, st.integers(1, 300), st.integers(1, 100))
def test_slabs_cover_each_row_once_and_are_whole_output_chunks(extents, block_rows, slab_rows):
    shape, chunks = zip(*((max(pair), min(pair)) for pair in extents), strict=True)
    grid = Grid(shape, block_shape(shape, chunks, block_rows))
    numbers, tile = np.arange(np.prod(shape)).reshape(shape), tiling_shape(grid, slab_rows)
    seen = []
    for block in range(len(grid)):
        box = grid.box(block)
        assert grid.rows_before(block) == len(seen)
        assert all(part.start % size == 0 for part, size in zip(box, chunks, strict=True))
        for slab in Rows(numbers[box].reshape(-1, 1), None, box, shape).slabs(tile):
            assert all(part.start % size == 0 for part, size in zip(slab.box, tile, strict=True))
            assert slab.values[:, 0].tolist() == slab.positions.tolist()
            seen += slab.positions.tolist()
    assert sorted(seen) == numbers.ravel().tolist()


def empty_store(rows, chunks):
    return open_source(zarr.create_array({}, shape=(rows, 32), chunks=chunks, dtype="f4"))


@pytest.mark.parametrize("workers", [THREADS, Workers(2, 1, 2**36, True)])
def test_the_input_is_kept_within_half_of_the_free_memory(workers, monkeypatch):
    source = empty_store(2**24, (2**18, 32))  # 2 GiB
    for free, kept in ((4, False), (10, True)):
        monkeypatch.setattr(planning, "free_memory", lambda free=free: free * 2**30)
        plan = make_plan(source, Demand(), workers)
        assert plan.keep == kept
        assert workers.processes * plan.worker_bytes <= free * 2**29
    assert not make_plan(source, Demand(), workers, rereads=False).keep


def test_workers_elsewhere_keep_by_their_own_limit(monkeypatch):
    monkeypatch.setattr(planning, "free_memory", lambda: 0)
    source = empty_store(2**24, (2**18, 32))
    for memory, kept in ((2**33, True), (2**31, False), (None, False)):
        assert make_plan(source, Demand(), Workers(2, 1, memory, True, True)).keep == kept


def test_under_a_limit_memory_does_not_grow_with_the_rows():
    sources = [empty_store(int(rows), (2**18, 32)) for rows in np.geomspace(3e6, 1e10, 12)]
    needs = [make_plan(source, Demand(), THREADS, 10**9).worker_bytes for source in sources]
    assert max(needs) <= 1.1 * min(needs)


@pytest.mark.parametrize(("chunks", "threads"), [(1, 2), (8, 1)])
def test_large_chunks_under_a_tight_limit_are_decoded_once_in_a_pass(chunks, threads):
    plan = make_plan(empty_store(chunks * 2**20, (2**20, 32)), Demand(), THREADS, 10**9)
    assert (plan.grid.block_rows, plan.workers.threads) == (2**20, threads)
    assert plan.worker_bytes <= 10**9


def test_a_tight_limit_shrinks_the_blocks_and_an_impossible_one_is_refused():
    source = empty_store(10**8, (2**12, 32))
    roomy, tight = (make_plan(source, Demand(), THREADS, size * 2**20) for size in (900, 400))
    assert tight.grid.block_rows < roomy.grid.block_rows
    assert tight.worker_bytes <= 400 * 2**20
    with pytest.raises(SettingError, match=r"raise `memory_limit`.*lower it"):
        make_plan(source, Demand(sums=2**30, remedy="lower it"), THREADS, 2**31)


def test_a_chunk_past_the_limit_is_refused():
    with pytest.raises(InputError, match=r"limit is 2\.00 GiB"):
        make_plan(empty_store(10**9, (10**9, 1)), Demand(), THREADS)


def test_the_graph_for_ten_billion_rows_stays_small():
    source = empty_store(10**10, (2**18, 32))
    plan = make_plan(source, Demand(), Workers(10, 4, 2**34, True))
    scan = Scan(source, plan, Checkpoints())
    ranges = list(scan.ranges(0))
    assert [block for batches in ranges for batch in batches for block in batch] == [
        *range(len(plan.grid))
    ]
    assert len(scan.graph(tasks.opaque(None), ranges[0]).total.dask) < 1000 < len(plan.grid) / 30
