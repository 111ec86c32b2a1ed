"""Parquet: one file or a folder of them, with columns of numbers or one column of lists."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents, Stored
from dspherelets.io.inputs.inventory import Inventory, inventory_of_files, walk
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.columns import Column, Table, text_column
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.wording import first_line, listed

_SAMPLE_ROWS = 1000
_BATCH_VALUES = 2**20
_SUFFIXES = (".parquet", ".parq", ".pq")


class RowGroups:
    """Where the rows of a table lie among its files and their row groups."""

    def __init__(self, system: AbstractFileSystem, paths: list[str]) -> None:
        self.system, self.paths = system, paths
        #: The schemas that occur, each with the first file that has it.
        self.schemas: list[tuple[Any, str]] = []
        groups = []
        for number, path in enumerate(paths):
            with self._opened(path) as file:
                rows = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
                if any(rows) and not any(file.schema_arrow.equals(s) for s, _ in self.schemas):
                    self.schemas.append((file.schema_arrow, path))
            groups += [(number, index, count) for index, count in enumerate(rows) if count]
        if not groups:
            raise InputError("The Parquet table has no rows.")
        self._files, self._indices, counts = np.array(groups).T
        self._starts = np.concatenate([[0], np.cumsum(counts)])
        self.n_rows, self.largest = int(self._starts[-1]), int(counts.max())

    @contextmanager
    def _opened(self, path: str) -> Iterator[Any]:
        with self.system.open(path, "rb") as file:
            try:
                yield pq.ParquetFile(
                    file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
                )
            except (pa.ArrowException, OSError) as error:
                # Arrow reports bad pages as plain OSErrors, but without a number.
                is_plain = type(error) is OSError and error.errno is None
                if isinstance(error, MemoryError | OSError) and not is_plain:
                    raise
                raise InputError(
                    f"{_file_name(path)} is damaged or not Parquet ({first_line(error)}). "
                    "Restore it from a copy."
                ) from error

    def batches(self, names: list[str], rows: slice, size: int) -> Iterator[Any]:
        """Yield the given rows of some columns, decoding at most `size` rows at a time."""
        first = int(np.searchsorted(self._starts, rows.start, "right")) - 1
        for group in range(first, int(np.searchsorted(self._starts, rows.stop))):
            start = int(self._starts[group])
            with self._opened(self.paths[self._files[group]]) as file:
                index = int(self._indices[group])
                for batch in file.iter_batches(size, [index], names, use_threads=False):
                    if start + len(batch) > rows.start:
                        yield batch[max(rows.start - start, 0) : rows.stop - start]
                    if (start := start + len(batch)) >= rows.stop:
                        return


class ParquetValues(Stored):
    """Columns of numbers or one of lists as a matrix, or with `width=None` one as a vector."""

    def __init__(self, groups: RowGroups, names: list[str], width: int | None) -> None:
        self._groups, self._names, self._width = groups, names, width or 1
        self.shape = (groups.n_rows,) if width is None else (groups.n_rows, width)
        types = [_item_type(schema.field(n).type) for schema, _ in groups.schemas for n in names]
        self.dtype = np.dtype(np.float32 if all(map(_is_narrow, types)) else np.float64)

    def __getitem__(self, box: Box) -> Array:
        rows, filled = box[0], 0
        matrix = np.empty((rows.stop - rows.start, self._width), self.dtype)
        for batch in self._groups.batches(self._names, rows, _BATCH_VALUES // self._width + 1):
            part = matrix[filled : filled + len(batch)]
            for place, name in enumerate(self._names):
                column = batch.column(name)
                if _is_list(column.type):
                    self._fill_lists(part, column, rows.start + filled)
                else:
                    part[:, place] = self._numbers(column)
            filled += len(batch)
        return matrix[:, box[1] if len(box) > 1 else 0]

    def _numbers(self, column: Any) -> Array:
        return column.cast(pa.from_numpy_dtype(self.dtype), safe=False).to_numpy(False)

    def _fill_lists(self, part: Array, column: Any, first_row: int) -> None:
        lengths = column.value_lengths().fill_null(0).to_numpy()
        if len(odd := np.flatnonzero((lengths != self._width) & (lengths != 0))):
            raise InputError(
                f"Row {first_row + odd[0]:,} of column {self._names[0]!r} has {lengths[odd[0]]} "
                f"numbers, but earlier rows have {self._width}. The lists must be equally long."
            )
        part[lengths == 0] = np.nan
        part[lengths != 0] = self._numbers(column.flatten()).reshape(-1, self._width)

    def inventory(self) -> Inventory:
        return inventory_of_files(self._groups.system, self._groups.paths)


class ParquetLabels:
    """One column as text."""

    def __init__(self, groups: RowGroups, name: str) -> None:
        self._groups, self._name = groups, name
        self.shape, self.dtype = (groups.n_rows,), np.dtype(object)

    def __getitem__(self, box: Box) -> Array:
        batches = self._groups.batches([self._name], box[0], _BATCH_VALUES)
        cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
        return np.array(["" if cell is None else str(cell) for cell in cells], object)


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected columns of a Parquet file, or of those in a folder."""
    groups = RowGroups(system, _folder_files(system, path) if system.isdir(path) else [path])
    columns = _columns(groups)
    table = Table(columns, selection, like, named=True)
    used = [columns[place].name for place in table.used]
    for schema, file in groups.schemas:
        for name in used:
            if name not in schema.names or _kind(schema.field(name).type) == "text":
                raise InputError(f"{_file_name(file)} has no column of numbers named {name!r}.")
    names = used[: len(table.features)]
    width = _list_length(groups, names[0]) if table.is_list else len(names)
    weights = None if table.weights is None else ParquetValues(groups, used[-1:], None)
    # A row group can be read in parts, so a huge one need not fit in memory.
    chunk_rows = min(groups.largest, 2**25 // width + 1)
    labels = selection.label and _labels(groups, selection.label)
    contents = table.contents(ParquetValues(groups, names, width), weights, labels, chunk_rows)
    if keys := re.findall(r"/([^/=]+)=[^/]*(?=/)", groups.paths[0].removeprefix(path)):
        contents.notices.append(f"Left out as names of folders: {listed(keys)}.")
    return contents


def _folder_files(system: AbstractFileSystem, folder: str) -> list[str]:
    """Return a folder's data files, with part.2 before part.10."""
    names = [file.name for file in walk(system, folder) if not re.search(r"(^|/)[._]", file.name)]
    chosen = [name for name in names if name.lower().endswith(_SUFFIXES)]
    if not chosen:
        raise InputError(
            f"The folder is not a Zarr store and has no .parquet files; it holds "
            f"{listed(sorted({name.split('/')[0] for name in names}), 6)}. Name one input."
        )
    chosen.sort(key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name))
    return [f"{folder}/{name}" for name in chosen]


def _columns(groups: RowGroups) -> list[Column]:
    fields = {field.name: field for schema, _ in groups.schemas for field in schema}
    schema = groups.schemas[0][0]
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    texts = [f.name for f in schema if f.type in (pa.string(), pa.large_string(), pa.string_view())]
    sample = next(groups.batches(texts, slice(0, groups.n_rows), _SAMPLE_ROWS)) if texts else None
    return [
        Column(name, "index")
        if name in index
        else text_column(name, sample.column(name).to_pylist())
        if sample and name in texts
        else Column(name, _kind(field.type))
        for name, field in fields.items()
    ]


def _labels(groups: RowGroups, name: str) -> ParquetValues | ParquetLabels:
    for schema, file in groups.schemas:
        if name not in schema.names:
            raise InputError(f"{_file_name(file)} has no column named {name!r}.")
    if all(
        _kind(schema.field(name).type) in ("numbers", "integers") for schema, _ in groups.schemas
    ):
        return ParquetValues(groups, [name], None)
    return ParquetLabels(groups, name)


def _list_length(groups: RowGroups, name: str) -> int:
    for batch in groups.batches([name], slice(0, groups.n_rows), 16):
        for cell in batch.column(name).to_pylist():
            if cell:
                return len(cell)
    raise InputError(f"Every list in column {name!r} is empty.")


def _file_name(path: str) -> str:
    return path.partition("?")[0].rpartition("/")[2]


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _item_type(kind: Any) -> Any:
    return kind.value_type if _is_list(kind) else kind


def _is_narrow(kind: Any) -> bool:
    return kind == pa.null() or kind.bit_width <= (32 if pa.types.is_floating(kind) else 16)


def _kind(kind: Any) -> Any:
    item = _item_type(kind)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    if not any(test(item) for test in tests):
        return "empty" if kind == pa.null() else "text"
    return "lists" if _is_list(kind) else "integers" if pa.types.is_integer(kind) else "numbers"
