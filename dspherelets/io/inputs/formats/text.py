"""CSV and other text tables. Text has no row ranges, so it is parsed once into plain floats."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Categorical, Contents, Stored
from dspherelets.io.inputs.formats.npy import RawValues
from dspherelets.io.inputs.formats.text_header import read_header
from dspherelets.io.inputs.formats.text_numbers import ColumnParser, LabelParser
from dspherelets.io.inputs.formats.text_rows import NumberedRow, read_rows
from dspherelets.io.inputs.inventory import Inventory, inventory_of_files
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.columns import Column, Table
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.wording import listed

#: Parsed tables up to this size stay in memory, so that workers need no shared folder.
MEMORY_BYTES = 2**26
_BATCH_CELLS = 2**16
_TOP_ROWS = 100


class _Spooled(Stored):
    """Some columns of a parsed table, in a temporary file that lasts as long as any of them."""

    def __init__(self, spool: RawValues, columns: list[int] | int, inventory: Inventory) -> None:
        self._spool, self._columns, self._inventory = spool, columns, inventory
        self.shape, self.dtype = (spool.shape[0], *np.shape(columns)), spool.dtype

    def __getitem__(self, box: Box) -> Array:
        try:
            rows = self._spool[box[0], slice(0, self._spool.shape[1])]
        except FileNotFoundError as error:
            raise InputError(
                "A worker cannot see the temporary copy of the text table. Set TMPDIR to a "
                "folder that all machines share, or save the table as Parquet."
            ) from error
        return rows.take(self._columns, axis=1)[(slice(None), *box[1:])]

    def inventory(self) -> Inventory:
        return self._inventory


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected columns of a text table."""
    notices: list[str] = []
    descriptor, name = tempfile.mkstemp(prefix="dspherelets-")
    try:
        with os.fdopen(descriptor, "wb") as output:
            rows, labels = read_rows(system, path, notices), LabelParser()
            columns, named = _parse(rows, {selection.label: labels}, output, notices)
            size = output.tell()
        table = Table(columns, selection, like, named=named)
    except BaseException:
        Path(name).unlink()
        raise
    shape = (size // (8 * len(columns)), len(columns))
    spool = RawValues(LocalFileSystem(), name, shape, np.dtype(np.float64))
    weakref.finalize(spool, Path(name).unlink, missing_ok=True)

    def picked(places: Any) -> Any:
        if size <= MEMORY_BYTES:
            return spool[slice(None), slice(None)].take(places, axis=1)
        return _Spooled(spool, places, inventory_of_files(system, [path]))

    weights = None if table.weights is None else picked(table.weights)
    coded = None if table.label is None else Categorical(picked(table.label), labels.categories())
    contents = table.contents(picked(table.features), weights, coded)
    contents.notices[:0] = notices
    return contents


def _parse(
    rows: Iterator[NumberedRow],
    special: dict[Any, ColumnParser],
    output: BinaryIO,
    notices: list[str],
) -> tuple[list[Column], bool]:
    """Write every column as float64, and return the columns and whether they have names."""
    top = list(islice(rows, _TOP_ROWS))
    if not top:
        raise InputError("The input file is empty.")
    names, named, height = read_header([cells for _, cells in top], notices)
    parsers = [special.get(name) or ColumnParser() for name in names]
    body = _full_rows(chain(top[height:], rows), len(names))
    while batch := list(islice(body, _BATCH_CELLS // len(names) + 32)):
        lines, cells = zip(*batch, strict=True)
        pairs = zip(parsers, zip(*cells, strict=False), strict=False)
        output.write(np.column_stack([p.parse(column, lines) for p, column in pairs]).tobytes())
    if output.tell() == 0:
        raise InputError("The table has a header but no rows.")
    decimal_comma = next(filter(None, (p.decimal_comma for p in parsers)), "")
    if decimal_comma:
        notices.append(f"Read commas as decimal marks, as in {decimal_comma}.")
    columns = [p.column(name, decimal_comma) for p, name in zip(parsers, names, strict=True)]
    return columns, named


def _full_rows(rows: Iterable[NumberedRow], width: int) -> Iterator[NumberedRow]:
    """Yield the rows, and refuse any with too few or too many cells."""
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"Line {line:,} does not fit the table: it has {len(cells)} of {width} columns "
                f"({listed(cell[:20] for cell in cells)}). Correct or remove it."
            )
        yield line, cells
