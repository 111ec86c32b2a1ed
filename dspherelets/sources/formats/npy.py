"""NumPy's .npy files: mapped into memory if local, read by byte ranges if not."""

import math
from typing import IO

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from numpy.lib import format as npy_format

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field, StoredInFile
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.choosing import lone_array
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line


class RawValues(StoredInFile):
    """An uncompressed array that starts `offset` bytes into a file."""

    def __init__(
        self,
        system: AbstractFileSystem,
        path: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        *,
        offset: int = 0,
        fortran: bool = False,
    ) -> None:
        super().__init__(system, path)
        self.shape, self.dtype, self._offset, self._fortran = shape, dtype, offset, fortran

    def __getitem__(self, box: Box) -> Array:
        if self._fortran:
            return self._read(box[::-1], self.shape[::-1]).T
        return self._read(box, self.shape)

    def _read(self, box: Box, shape: tuple[int, ...]) -> Array:
        if isinstance(self._system, LocalFileSystem):
            # A map for each block: its pages leave the process's memory when the block does.
            return np.asarray(np.memmap(self._path, self.dtype, "r", self._offset, shape)[box])
        # One range for each run of values that lie together in the file.
        wanted = [span.stop - span.start for span in box]
        axis = max((i for i, size in enumerate(shape) if wanted[i] < size), default=0)
        corners = np.indices(wanted[:axis] + [1] * (len(shape) - axis)).reshape(len(shape), -1)
        firsts = np.ravel_multi_index(tuple(corners + [[span.start] for span in box]), shape)
        starts = self._offset + firsts * self.dtype.itemsize
        ends = starts + math.prod(wanted[axis:]) * self.dtype.itemsize
        runs = self._system.cat_ranges(
            [self._path] * len(starts), starts.tolist(), ends.tolist(), on_error="raise"
        )
        for run in runs:
            if isinstance(run, Exception):
                raise run
        if sum(map(len, runs)) != math.prod(wanted) * self.dtype.itemsize:
            raise InputError("The input's server does not serve parts of a file. Download it.")
        return np.frombuffer(b"".join(runs), self.dtype).reshape(wanted)


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the contents of a .npy file."""
    with system.open(path, "rb") as file:
        shape, fortran, dtype = _header(file)
        offset = file.tell()
    expected, size = offset + math.prod(shape) * dtype.itemsize, system.size(path)
    if size < expected and not dtype.hasobject:
        raise InputError(
            f"The .npy file is cut short: it has {size:,} of {expected:,} bytes. Copy it again."
        )
    values = RawValues(system, path, shape, dtype, offset=offset, fortran=fortran)
    return lone_array(Field(None, values), selection)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        if npy_format.read_magic(file) == (1, 0):
            return npy_format.read_array_header_1_0(file)
        return npy_format.read_array_header_2_0(file)
    except ValueError as error:
        raise InputError(f"The .npy file's header is damaged: {first_line(error)}.") from error
