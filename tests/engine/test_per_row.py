"""Lazy outputs have the input's shape, and name what they read."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dspherelets.engine.blocks import Grid
from dspherelets.engine.per_row import lazy_boxes
from dspherelets.sources.origins import locations
from dspherelets.store.points import Column

VALUES = np.arange(5 * 3 * 7.0).reshape(5, 3, 7)


class Layout:
    """A grid whose samples are in another order than its dimensions."""

    sizes, sample_dims = {"y": 5, "band": 3, "x": 7}, ("x", "y")

    def unflatten(self, values, shape, places):
        return values.reshape(*shape, 3).transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (Column(float, features=True), VALUES),
        (Column(float, inner=("k", 3)), VALUES.transpose(2, 0, 1)),
    ],
)
def test_uneven_blocks_fall_into_place(column, expected):
    def rows(box):
        return VALUES.transpose(2, 0, 1)[box].reshape(-1, 3)

    lazy = lazy_boxes(Layout(), Grid((7, 5), (3, 2)), rows, column, {"/data/a.zarr"})
    assert_array_equal(lazy.compute(), expected)
    assert_array_equal(lazy[3:, 1:, 2].compute(), expected[3:, 1:, 2])
    assert locations(lazy + 1) == ["/data/a.zarr"]
