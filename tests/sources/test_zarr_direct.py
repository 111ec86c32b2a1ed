"""The direct way to a local chunk gives what Zarr gives."""

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dspherelets import InputError
from dspherelets.sources import open_source
from dspherelets.sources.formats.zarr_direct import direct_codec

X = np.random.default_rng(0).integers(0, 200, (60, 5))


@given(
    chunks=st.tuples(st.integers(5, 70), st.integers(1, 6)),
    rows=st.lists(st.integers(0, 60), min_size=2, max_size=2, unique=True),
    form=st.sampled_from([(2, ">f4"), (2, "u1"), (3, "f8"), (3, "i2")]),
)
def test_any_rows_of_any_chunking(tmp_path_factory, chunks, rows, form):
    path, box = tmp_path_factory.mktemp("direct"), slice(*sorted(rows))
    array = zarr.create_array(path, data=X.astype(form[1]), chunks=chunks, zarr_format=form[0])
    assert direct_codec(array)
    assert_array_equal(open_source(path).read((box,)).values, X[box])


def test_a_valid_chunk_of_too_few_values_is_damage(tmp_path):
    zarr.create_array(tmp_path / "x", data=X, chunks=(30, 5))
    zarr.create_array(tmp_path / "y", data=X, chunks=(20, 5))
    (tmp_path / "y/c/0/0").replace(tmp_path / "x/c/1/0")
    with pytest.raises(InputError, match="c/1/0"):
        open_source(tmp_path / "x").read((slice(0, 60),))
