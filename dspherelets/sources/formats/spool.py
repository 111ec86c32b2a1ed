"""Rows that cannot be read by ranges, such as text, kept as plain floats once they are parsed."""

import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from dspherelets.arrays import Array, Box, Floats
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Stored
from dspherelets.sources.formats.npy import RawValues
from dspherelets.sources.inventory import Inventory

#: Up to this size the rows stay in memory, so that workers need no shared folder.
MEMORY_BYTES = 2**26


class Spool:
    """Blocks of rows in a temporary file, which lasts as long as this object."""

    def __init__(self, blocks: Iterable[Floats], inventory: Inventory, n_files: int) -> None:
        self.inventory, self.n_rows, self._width = inventory, 0, 0
        with tempfile.NamedTemporaryFile(prefix="dspherelets-", delete=False) as file:
            self._path = file.name
            remove = weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
            try:
                for block in blocks:
                    file.write(np.ascontiguousarray(block, np.float64).data)
                    self.n_rows, self._width = self.n_rows + len(block), block.shape[1]
            except BaseException:
                remove()
                raise
        self._is_small = 8 * self.n_rows * self._width <= MEMORY_BYTES // n_files

    def columns(self, places: list[int] | int, rows: range) -> Any:
        """Return some columns as a matrix, or one as a vector."""
        values = _Spooled(self, places, rows)
        return values[tuple(slice(0, n) for n in values.shape)] if self._is_small else values

    def read(self, rows: range) -> Array:
        shape = (self.n_rows, self._width)
        try:
            values = RawValues(LocalFileSystem(), self._path, shape, np.dtype(np.float64))
            return values[slice(rows.start, rows.stop), slice(0, self._width)]
        except FileNotFoundError as error:
            raise InputError(
                "A worker cannot see the temporary copy of the parsed text. Set TMPDIR to a "
                "folder that all machines share, or save the table as Parquet."
            ) from error


class _Spooled(Stored):
    def __init__(self, spool: Spool, places: list[int] | int, rows: range) -> None:
        self._spool, self._places, self._rows = spool, places, rows
        self.shape, self.dtype = (len(rows), *np.shape(places)), np.dtype(np.float64)

    def __getitem__(self, box: Box) -> Array:
        rows = self._spool.read(self._rows[box[0]])
        return rows.take(self._places, axis=1)[(slice(None), *box[1:])]

    def inventory(self) -> Inventory:
        return self._spool.inventory
