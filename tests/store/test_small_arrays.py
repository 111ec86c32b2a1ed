"""Small arrays are written without Zarr, and must be what Zarr would have made of them."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dspherelets.arrays import Variable
from dspherelets.store.folder import Folder
from dspherelets.store.tables import create_array, write_variables


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i1", "u8", "u1", "?"])
def test_they_have_zarrs_metadata_and_values(tmp_path, dtype):
    values, folder, attrs = np.arange(6).reshape(2, 3).T.astype(dtype), Folder(tmp_path), {"a": "µ"}
    write_variables(folder, "own", {"x": Variable(("i", "j"), values, attrs)})
    theirs = create_array(folder, "theirs", ("i", "j"), (3, 2), (3, 2), values.dtype, attrs)
    own = zarr.open_array(tmp_path / "own/x", mode="r")
    np.testing.assert_equal(own.metadata.to_dict(), theirs.metadata.to_dict())
    assert_array_equal(own[...], values)
