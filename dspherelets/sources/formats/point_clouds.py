"""What the readers of point clouds share: each point is a record of named numbers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array, Box, Floats
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, NoRowsError, Stored, StoredInFile
from dspherelets.sources.formats.npy import RawValues
from dspherelets.sources.formats.spool import Spool
from dspherelets.sources.inventory import inventory_of_file
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.columns import Table, TableColumn
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line

STEP_POINTS = 2**16


class Cloud(NamedTuple):
    """Points in a file. `load(rows, names)` gives some of their dimensions, as a list of arrays."""

    system: AbstractFileSystem
    path: str
    n_points: int
    dtypes: Mapping[str, np.dtype[Any]]
    load: Callable[[slice, list[str]], list[Array]]
    chunk_rows: int | None = None

    def contents(self, selection: Selection, like: Layout | None) -> Contents:
        """Return the selected dimensions."""
        names = list(self.dtypes)

        def read(places: Any) -> Stored:
            return _Dimensions(self, np.array(names)[places].tolist())

        return _table(names, self.n_points, read, self.chunk_rows).contents(selection, like)


class _Dimensions(StoredInFile):
    """Some dimensions of a cloud as a matrix of float64, or one as a vector of its own type."""

    def __init__(self, cloud: Cloud, names: list[str] | str) -> None:
        super().__init__(cloud.system, cloud.path)
        self._cloud, self._names = cloud, names
        self.shape = (cloud.n_points, *np.shape(names))
        dtype = cloud.dtypes[names] if isinstance(names, str) else np.dtype(np.float64)
        self.dtype = dtype.newbyteorder("=")

    def __getitem__(self, box: Box) -> Array:
        rows, names = box[0], self._names
        wanted = [names] if isinstance(names, str) else names[box[1]]
        values = np.empty((rows.stop - rows.start, len(wanted)), self.dtype)
        # A record is far larger than the few numbers that are kept of it.
        step = 8 * (self._cloud.chunk_rows or STEP_POINTS)
        for start in range(0, len(values), step):
            part = slice(rows.start + start, min(rows.start + start + step, rows.stop))
            for place, column in enumerate(self._cloud.load(part, wanted)):
                values[start : start + step, place] = column
        return values[:, 0] if isinstance(names, str) else values


def _load_records(values: RawValues, rows: slice, names: list[str]) -> list[Array]:
    records = values[rows,]
    return [records[name] for name in names]


def binary_cloud(
    system: AbstractFileSystem, path: str, n_points: int, record: np.dtype[Any], offset: int
) -> Cloud:
    """Return points that lie one after another, from `offset` bytes into a file."""
    check_size(system, path, offset + n_points * record.itemsize)
    records = partial(_load_records, RawValues(system, path, (n_points,), record, offset=offset))
    return Cloud(
        system, path, n_points, {name: record[name] for name in record.names or ()}, records
    )


def spooled_cloud(
    system: AbstractFileSystem, path: str, blocks: Iterable[Floats], names: list[str], n_files: int
) -> Table:
    """Return points that have to be parsed from first to last."""
    spool = Spool(blocks, inventory_of_file(system, path), n_files)
    return _table(names, spool.n_rows, lambda places: spool.columns(places, range(spool.n_rows)))


def text_points(lines: Iterable[bytes], n_points: int, width: int) -> Iterator[Floats]:
    """Yield blocks of the next `n_points` lines, each of `width` numbers."""
    lines = filter(bytes.strip, lines)
    for start in range(0, n_points, STEP_POINTS):
        wanted = min(STEP_POINTS, n_points - start)
        block = list(islice(lines, wanted))
        if len(block) < wanted or (len(block[-1].split()) < width and block[-1][-1:] != b"\n"):
            raise cut_short(f"it has fewer than the {n_points:,} points that it announces")
        try:
            values = np.loadtxt(block, ndmin=2, comments=None)
            yield values.reshape(wanted, width)
        except ValueError as error:
            raise InputError(
                f"Among the points from number {start:,} on, one is not {width} numbers "
                f"({first_line(error).partition(';')[0]}). Correct the file."
            ) from error


def check_size(system: AbstractFileSystem, path: str, needed: int) -> None:
    """Refuse a file that is shorter than its header implies."""
    if (size := system.size(path)) < needed:
        raise cut_short(f"it has {size:,} of at least {needed:,} bytes")


def cut_short(evidence: str) -> InputError:
    """Return the error for a truncated file."""
    return InputError(f"The point cloud is cut short or damaged: {evidence}. Copy it again.")


def _table(
    names: list[str], n_points: int, read: Callable[[Any], Any], chunk_rows: int | None = None
) -> Table:
    if not n_points:
        raise NoRowsError("The point cloud has no points.")
    spelled = {name.lower(): name for name in reversed(names)}
    features = tuple(spelled[axis] for axis in "xyz" if axis in spelled)
    columns = [TableColumn(name, "numbers") for name in names]
    return Table(columns, read, True, chunk_rows, features if len(features) > 1 else ())
