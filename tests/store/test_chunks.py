"""Arrays that are written and read directly are the ones that Zarr reads and writes."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dspherelets.arrays import Variable
from dspherelets.store import tables
from dspherelets.store.chunks import Chunked
from dspherelets.store.folder import Folder


def two_chunks(path, values):
    shape = (2, len(values) + 3, *values.shape[1:])
    array = Chunked(Folder(path), "a", (1, *shape[1:]), values.dtype, shuffled=True)
    array.create("abcd"[: len(shape)], shape, {})
    return array


@pytest.mark.parametrize("dtype", [float, np.int16, bool])
@pytest.mark.parametrize("shape", [(5,), (5, 2, 3), (5, 0, 3)])
def test_each_reads_what_the_other_wrote(tmp_path, dtype, shape):
    values = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    own = two_chunks(tmp_path, values)
    own.write(0, values)
    array = zarr.open_array(tmp_path / "a", mode="r+")
    array[1, :5] = values
    assert_array_equal(array[0], array[1])
    assert_array_equal(own.read(1)[0], array[0], strict=True)


TABLE_VALUES = {
    "one number": np.array(2.5),
    "one word": np.array("größe"),
    "no rows": np.empty((0, 3)),
    "no columns": np.empty((4, 0)),
    "big-endian": np.arange(14, dtype=">f4").reshape(7, 2),
    "transposed": np.arange(21).reshape(3, 7).T,
    "unsigned": np.arange(70, dtype=np.uint8),
    "flags": np.arange(70) % 3 == 0,
    "words": np.array(["a", "", "größe", "b c", "d", "e", "f"]),
    "objects": np.array(list("abcdefg"), object),
}


@pytest.mark.parametrize("name", TABLE_VALUES)
def test_zarr_reads_a_table_of_several_chunks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "_CHUNK_BYTES", 48)
    values, attrs = TABLE_VALUES[name], {"units": "µm", "bounds": [1, 2.5]}
    dims = ("row", "column")[: values.ndim]
    tables.write_variables(Folder(tmp_path), "group", {"a": Variable(dims, values, attrs)})
    array = zarr.open_array(tmp_path / "group/a", mode="r")
    assert np.asarray(array[...]).tolist() == values.tolist()
    assert (array.metadata.dimension_names or (), dict(array.attrs)) == (dims, attrs)


@pytest.mark.parametrize("harm", [lambda old: old[:-9], lambda old: b"", lambda old: old[::-1]])
def test_a_garbled_chunk_is_refused(tmp_path, harm):
    array, file = two_chunks(tmp_path, np.arange(5.0)), tmp_path / "a/c/0/0"
    array.write(0, np.arange(5.0))
    file.write_bytes(harm(file.read_bytes()))
    with pytest.raises(ValueError, match="garbled"):
        array.read(0)
    with pytest.raises(ValueError, match="missing"):
        array.read(1)
