"""Sparse matrices, made dense a block at a time."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field, Stored
from dspherelets.sources.inventory import Inventory, combined, inventory_of
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.choosing import lone_array
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line

PARTS = ("data", "indices", "indptr")
_ENTRIES_AT_A_TIME = 2**21


class SparseValues(Stored):
    """A CSR or CSC matrix of SciPy's or of anndata's, which `opened` gives, with its `PARTS`."""

    def __init__(self, opened: Callable[[], Any], matrix: Any, parts: Sequence[Any]) -> None:
        self._opened, self._parts, self._by_column = opened, parts, matrix.format == "csc"
        self.shape, self.dtype = tuple(map(int, matrix.shape)), matrix.dtype

    def __getitem__(self, box: Box) -> Array:
        # A stored matrix can be read in parts along one axis only, and those are kept small.
        major, minor = box[::-1] if self._by_column else box
        step = _ENTRIES_AT_A_TIME * self.shape[self._by_column] // (self._parts[0].shape[0] + 1) + 1
        dense = np.empty((major.stop - major.start, minor.stop - minor.start), self.dtype)
        with self._opened() as matrix:
            for start in range(0, len(dense), step):
                span = slice(major.start + start, min(major.start + start + step, major.stop))
                try:
                    lines = matrix[:, span].T if self._by_column else matrix[span]
                    lines.check_format()
                except (ValueError, IndexError, RuntimeError) as error:
                    raise InputError(
                        f"The sparse matrix is damaged ({first_line(error)}). "
                        "Restore it from a copy."
                    ) from error
                lines[:, minor].toarray(out=dense[start : start + step])
        return dense.T if self._by_column else dense

    def inventory(self) -> Inventory:
        return combined(list(map(inventory_of, self._parts)))


def sparse_values(matrix: Any) -> SparseValues:
    """Return the values of a SciPy sparse matrix of any format."""
    rows = (matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix).tocsr()
    return SparseValues(partial(nullcontext, rows), rows, [getattr(rows, part) for part in PARTS])


def read_object(matrix: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the contents of a SciPy sparse matrix."""
    return lone_array(Field(None, sparse_values(matrix)), selection)
