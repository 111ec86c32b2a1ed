"""Chunks that are written and read directly are the ones that Zarr reads and writes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dspherelets.store.chunks import read_chunk, write_chunk
from dspherelets.store.folder import Folder
from dspherelets.store.tables import create_array


def two_chunks(folder, values):
    shape = (2, len(values) + 3, *values.shape[1:])
    dims = tuple("abcd"[: len(shape)])
    return create_array(folder, "a", dims, shape, (1, *shape[1:]), values.dtype, {}, shuffled=True)


@pytest.mark.parametrize("dtype", [float, np.int16, bool])
@pytest.mark.parametrize("shape", [(5,), (5, 2, 3), (5, 0, 3)])
def test_each_reads_what_the_other_wrote(tmp_path, dtype, shape):
    folder, values = Folder(tmp_path), np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    array = two_chunks(folder, values)
    write_chunk(folder, "a", array, 0, values)
    array[1, :5] = values
    assert_array_equal(array[0], array[1])
    assert_array_equal(read_chunk(folder, "a", array, 1), array[0], strict=True)


@pytest.mark.parametrize("harm", [lambda old: old[:-9], lambda old: b"", lambda old: old[::-1]])
def test_a_garbled_chunk_is_refused(tmp_path, harm):
    folder, file = Folder(tmp_path), tmp_path / "a/c/0/0"
    array = two_chunks(folder, np.arange(5.0))
    write_chunk(folder, "a", array, 0, np.arange(5.0))
    file.write_bytes(harm(file.read_bytes()))
    with pytest.raises(ValueError, match="garbled"):
        read_chunk(folder, "a", array, 0)
    with pytest.raises(ValueError, match="missing"):
        read_chunk(folder, "a", array, 1)
