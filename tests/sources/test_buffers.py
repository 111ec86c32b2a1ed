"""Memory is handed out again only when nothing refers to it."""

import numpy as np

from dspherelets.sources.buffers import empty, recycling

FLOAT = np.dtype("f4")


def test_memory_is_reused_once_every_view_is_gone():
    with recycling():
        block = empty((100, 3), FLOAT)
        address, view = block.ctypes.data, block.T[1:].view("i4")
        del block
        other = empty((100, 3), FLOAT)
        assert not np.shares_memory(other, view)
        del view
        assert empty((90, 3), FLOAT).ctypes.data == address


def test_a_block_outlives_the_task_that_read_it():
    with recycling():
        kept = empty((50,), FLOAT)
        kept[:] = 1
    with recycling():
        empty((50,), FLOAT)[:] = 2
    assert np.all(kept == 1)
