"""Compressed sparse matrices, made dense a block at a time."""

from typing import Any

import numpy as np

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field, Stored
from dspherelets.sources.inventory import Inventory, combined, inventory_of
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.choosing import lone_array
from dspherelets.sources.selecting.selection import Selection

_ENTRIES_AT_A_TIME = 2**20


class SparseValues(Stored):
    """A CSR matrix, or a CSC matrix if `by_column`, given as its three arrays."""

    def __init__(
        self, data: Any, indices: Any, indptr: Any, shape: Any, *, by_column: bool = False
    ) -> None:
        self._data, self._indices, self._indptr, self._by_column = data, indices, indptr, by_column
        self.shape, self.dtype = tuple(map(int, shape)), data.dtype
        if indptr.shape != (self.shape[by_column] + 1,) or data.shape != indices.shape:
            raise InputError(f"The parts of the sparse matrix do not fit its shape {self.shape}.")

    def __getitem__(self, box: Box) -> Array:
        major, minor = box[::-1] if self._by_column else box
        bounds = self._indptr[(slice(major.start, major.stop + 1),)].astype(np.int64)
        if (np.diff(bounds) < 0).any() or bounds[-1] > self._data.shape[0]:
            raise _damaged("indptr")
        width = minor.stop - minor.start
        dense = np.zeros((len(bounds) - 1) * width, self.dtype)
        for start in range(bounds[0], bounds[-1], _ENTRIES_AT_A_TIME):
            stop = min(start + _ENTRIES_AT_A_TIME, int(bounds[-1]))
            lines = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds.clip(start, stop)))
            places = self._indices[(slice(start, stop),)].astype(np.int64)
            if places.min() < 0 or places.max() >= self.shape[not self._by_column]:
                raise _damaged("indices")
            places -= minor.start
            inside = (places >= 0) & (places < width)
            entries = self._data[(slice(start, stop),)]
            # An entry that is stored twice counts as the sum.
            np.add.at(dense, (lines * width + places)[inside], entries[inside])
        dense = dense.reshape(len(bounds) - 1, width)
        return dense.T if self._by_column else dense

    def inventory(self) -> Inventory:
        return combined([inventory_of(a) for a in (self._data, self._indices, self._indptr)])


def _damaged(part: str) -> InputError:
    return InputError(f"The sparse matrix has damaged {part}. Restore it from a copy.")


def sparse_values(matrix: Any) -> SparseValues:
    """Return the values of a SciPy sparse matrix of any format."""
    rows = (matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix).tocsr()
    return SparseValues(rows.data, rows.indices, rows.indptr, rows.shape)


def read_object(matrix: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the contents of a SciPy sparse matrix."""
    return lone_array(Field(None, sparse_values(matrix)), selection)
