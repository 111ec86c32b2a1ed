"""A Parquet file, with columns of numbers or one column of lists or tensors."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, NoRowsError, Stored
from dspherelets.sources.formats.text_numbers import text_column
from dspherelets.sources.inventory import Inventory, inventory_of_file
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.columns import (
    SAMPLE_ROWS,
    Kind,
    Table,
    TableColumn,
    may_be_index,
)
from dspherelets.sources.selecting.roles import LEAST_INEXACT, closing_summaries
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line

_BATCH_VALUES = 2**20
_WIDE_INTEGERS = (pa.int64(), pa.uint64())


class Rows(Protocol):
    """The rows of one Parquet file or of several. `largest` counts those of a row group."""

    schema: Any
    n_rows: int
    largest: int

    def batches(self, names: list[str], rows: slice, size: int) -> Iterator[Any]: ...
    def may_have_gaps(self, name: str) -> bool: ...
    def inventory(self) -> Inventory: ...


class RowGroups:
    """Where the rows of a file lie among its row groups."""

    def __init__(self, system: AbstractFileSystem, path: str) -> None:
        self.system, self.path = system, path
        with self._opened() as file:
            self.schema = file.schema_arrow
            counts = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        if not any(counts):
            raise NoRowsError("The Parquet table has no rows.")
        self._starts = np.cumsum([0, *counts])
        self.n_rows, self.largest = sum(counts), max(counts)

    def may_have_gaps(self, name: str) -> bool:
        """Say whether a column has nulls, or the file does not say."""
        with self._opened() as file:
            place = [column.path for column in file.schema].index(name)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            each = (group.column(place).statistics for group in groups if group.num_rows)
            return any(found is None or found.null_count != 0 for found in each)

    def inventory(self) -> Inventory:
        return inventory_of_file(self.system, self.path)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self.system.open(self.path, "rb") as file:
            try:
                yield pq.ParquetFile(
                    file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
                )
            except (pa.ArrowException, OSError) as error:
                # Arrow reports bad pages as plain OSErrors, but without a number.
                is_plain = type(error) is OSError and error.errno is None
                if isinstance(error, MemoryError | OSError) and not is_plain:
                    raise
                name = self.path.partition("?")[0].rpartition("/")[2]
                raise InputError(
                    f"{name} is damaged or not Parquet ({first_line(error)}). "
                    "Restore it from a copy."
                ) from error

    def batches(self, names: list[str], rows: slice, size: int) -> Iterator[Any]:
        """Yield the given rows of some columns, decoding at most `size` rows at a time."""
        first = int(np.searchsorted(self._starts, rows.start, "right")) - 1
        groups = list(range(first, int(np.searchsorted(self._starts, rows.stop))))
        start = int(self._starts[first])
        with self._opened() as file:
            for batch in file.iter_batches(size, groups, names, use_threads=False):
                if start + len(batch) > rows.start:
                    yield batch[max(rows.start - start, 0) : rows.stop - start]
                if (start := start + len(batch)) >= rows.stop:
                    return


class ParquetValues(Stored):
    """Columns of numbers or one of lists as a matrix."""

    def __init__(self, groups: Rows, names: list[str]) -> None:
        self._groups, self._names = groups, names
        types = [groups.schema.field(name).type for name in names]
        self._width = self._list_length() if _is_list(types[0]) else len(names)
        self.shape = (groups.n_rows, self._width)
        is_narrow = all(_is_narrow(_item_type(kind)) for kind in types)
        self.dtype = np.dtype(np.float32 if is_narrow else np.float64)

    def _list_length(self) -> int:
        for batch in self._groups.batches(self._names, slice(0, self._groups.n_rows), 16):
            for length in filter(None, _lists(batch.column(0)).value_lengths().to_pylist()):
                return length
        raise InputError(f"Every list in column {self._names[0]!r} is empty.")

    def __getitem__(self, box: Box) -> Array:
        rows, filled = box[0], 0
        matrix = np.empty((rows.stop - rows.start, self._width), self.dtype)
        for batch in self._groups.batches(self._names, rows, _BATCH_VALUES // self._width + 1):
            part = matrix[filled : filled + len(batch)]
            for place, name in enumerate(self._names):
                column = batch.column(name)
                if _is_list(column.type):
                    self._fill_lists(part, _lists(column), rows.start + filled)
                else:
                    part[:, place] = self._numbers(column)
            filled += len(batch)
        return matrix[:, box[1]]

    def inventory(self) -> Inventory:
        return self._groups.inventory()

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


class ParquetColumn(Stored):
    """One column as numbers, as times or else as text, which also holds long integers with gaps."""

    def __init__(self, groups: Rows, name: str) -> None:
        self._groups, self._name, self.shape = groups, name, (groups.n_rows,)
        kind = groups.schema.field(name).type
        unit = "ns" if getattr(kind, "unit", None) == "ns" else "us"
        if _is_date(kind):
            self._type, self.dtype = pa.timestamp(unit), np.dtype(f"M8[{unit}]")
        elif pa.types.is_duration(kind):
            self._type, self.dtype = pa.duration(unit), np.dtype(f"m8[{unit}]")
        elif kind in _WIDE_INTEGERS and not groups.may_have_gaps(name):
            self._type, self.dtype = kind, np.dtype(kind.to_pandas_dtype())
        elif _kind(kind) in ("text", "lists") or (
            kind in _WIDE_INTEGERS and _is_long(self._head())
        ):
            self._type, self.dtype = None, np.dtype(object)
        else:
            self._type = pa.float32() if _is_narrow(_item_type(kind)) else pa.float64()
            self.dtype = np.dtype(self._type.to_pandas_dtype())

    def _head(self) -> Any:
        return next(self._groups.batches([self._name], slice(0, *self.shape), SAMPLE_ROWS))[0]

    def __getitem__(self, box: Box) -> Array:
        parts = [np.empty(0, self.dtype)]
        for batch in self._groups.batches([self._name], box[0], _BATCH_VALUES):
            column = batch.column(self._name)
            if self._type is None:
                cells = ["" if cell is None else str(cell) for cell in column.to_pylist()]
                parts.append(np.array(cells, object))
            else:
                parts.append(column.cast(self._type, safe=False).to_numpy(False))
        return np.concatenate(parts)

    def inventory(self) -> Inventory:
        return self._groups.inventory()


def _is_long(integers: Any) -> bool:
    """Say whether floats would round any of them."""
    return bool((abs(integers.drop_null().to_numpy().astype(float)) >= LEAST_INEXACT).any())


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected columns of a Parquet file."""
    groups, notices = RowGroups(system, path), list[str]()
    texts = [field.name for field in groups.schema if _is_text(field.type)]
    if texts and selection.n_files == 1:
        last = slice(max(groups.n_rows - SAMPLE_ROWS, 0), groups.n_rows)
        groups.n_rows -= closing_summaries(ParquetColumn(groups, texts[0])[last,].tolist(), notices)
    return table_of(groups).contents(selection, like, notices)


def table_of(groups: Rows, codes: Collection[str] = ()) -> Table:
    """Return rows as a table, in which the columns `codes` are no features unless named."""
    schema = groups.schema
    columns = _columns(groups, codes)
    # Dask's own index only counts the rows of each file.
    index = [p for p, c in enumerate(columns) if c.kind == "index" and "__null_dask" not in c.name]
    dates = [place for place, field in enumerate(schema) if _is_date(field.type)]

    def read(places: Any) -> Stored:
        if isinstance(places, int):
            return ParquetColumn(groups, schema.names[places])
        return ParquetValues(groups, [schema.names[place] for place in places])

    return Table(columns, read, chunk_rows=groups.largest, dates=dates, saved_index=index)


def _columns(groups: Rows, codes: Collection[str]) -> list[TableColumn]:
    texts = [field.name for field in groups.schema if _is_text(field.type)]
    index = (groups.schema.pandas_metadata or {}).get("index_columns", [])
    # pandas saves whole numbers as floats if one is missing.
    counters = [
        f.name for f in groups.schema if may_be_index(f.name) and _kind(f.type) == "numbers"
    ]
    wide = [f.name for f in groups.schema if f.type in _WIDE_INTEGERS]
    wanted = texts + counters + wide
    sample: Any = wanted and next(groups.batches(wanted, slice(0, groups.n_rows), SAMPLE_ROWS))

    def column(name: str, kind: Any) -> TableColumn:
        if name in index:
            return TableColumn(name, "index")
        if name in codes:
            return TableColumn(name, "text" if _kind(kind) == "text" else "codes")
        if name in texts:
            return text_column(name, sample.column(name).drop_null().to_pylist())
        if name in counters:
            values = sample.column(name).cast(pa.float64()).to_numpy(False)
            return TableColumn(name, "numbers" if (values > np.floor(values)).any() else "integers")
        return TableColumn(
            name, "codes" if name in wide and _is_long(sample[name]) else _kind(kind)
        )

    return [column(field.name, field.type) for field in groups.schema]


def _is_date(kind: Any) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_list(kind: Any) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType
    return isinstance(getattr(kind, "storage_type", kind), lists | pa.LargeListViewType)


def _lists(column: Any) -> Any:
    """Return a column of tensors, or of lists of lists, as one flat list for each row."""
    column = getattr(column, "storage", column)
    while _is_list(column.type.value_type):
        inner = column.flatten()
        inner = getattr(inner, "storage", inner)
        starts = [
            np.cumsum([0, *c.value_lengths().fill_null(0).to_numpy()]) for c in (inner, column)
        ]
        column = pa.LargeListArray.from_arrays(starts[0][starts[1]], inner.flatten())
    return column


def _item_type(kind: Any) -> Any:
    kind = getattr(kind, "storage_type", kind)
    return _item_type(kind.value_type) if _is_list(kind) else kind


def _is_narrow(kind: Any) -> bool:
    return kind == pa.null() or kind.bit_width <= (32 if pa.types.is_floating(kind) else 16)


def _kind(kind: Any) -> Kind:
    item = _item_type(kind)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    # An extension type with plain storage, such as pandas' periods, means something else.
    if not any(test(item) for test in tests) or (
        hasattr(kind, "storage_type") and not _is_list(kind)
    ):
        return "empty" if kind == pa.null() else "text"
    if _is_list(kind) or pa.types.is_boolean(kind):
        return "lists" if _is_list(kind) else "flags"
    return "integers" if pa.types.is_integer(kind) else "numbers"
