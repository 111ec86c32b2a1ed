"""CSV and Parquet: a line for each row, and a column for each number of an output."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dspherelets.arrays import Array
from dspherelets.notices import warn
from dspherelets.sources.coordinates import NOT_A_TIME
from dspherelets.store.exports.rows import Series, StoredRows, distinct

# A spreadsheet that splits at semicolons or tabs starts a cell there, whatever the quotes say.
_FORMULA = r"""(^|[;\t\r\n])([\s"]*[=+@-])"""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_csv(rows: StoredRows, path: Path) -> None:
    """Write UTF-8 text in which nothing is a formula to a spreadsheet."""
    names = distinct(_inert(pa.array(_names(rows))).to_pylist())
    tables = (pa.table(list(map(_inert, columns)), names) for columns in _blocks(rows))
    _write(pyarrow.csv.CSVWriter, path, tables)


def write_parquet(rows: StoredRows, path: Path) -> None:
    """Write one Parquet file."""
    names = distinct(_names(rows))
    tables = (pa.table(columns, names) for columns in _blocks(rows))
    _write(pyarrow.parquet.ParquetWriter, path, tables)


def _write(opener: Callable[..., Any], path: Path, tables: Iterator[Any]) -> None:
    first = next(tables)
    with path.open("wb") as file, opener(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _names(rows: StoredRows) -> list[str]:
    return [name for series in (*rows.labels, *rows.outputs) for name in series.columns]


def _blocks(rows: StoredRows) -> Iterator[list[Any]]:
    decoders = [_decoder(rows, series) for series in rows.labels]
    for box in rows.boxes():
        pairs = zip(decoders, rows.columns(rows.labels, box), strict=True)
        labels = [decode(values) for decode, values in pairs]
        yield [*labels, *map(_column, rows.columns(rows.outputs, box))]


def _column(values: Array) -> Any:
    return pa.array(values, pa.string() if values.dtype.kind == "O" else None, from_pandas=True)


def _inert(column: Any) -> Any:
    """Spell out durations, and put an apostrophe before text that a spreadsheet would run."""
    if pa.types.is_duration(column.type):
        column = pa.array(column.to_pandas().astype("string"), pa.string())
    if column.type != pa.string():
        return column
    quoted = pc.replace_substring_regex(column, _FORMULA, r"\1'\2")
    return pc.if_else(pc.match_substring_regex(column, _NUMBER), column, quoted)


def _decoder(rows: StoredRows, series: Series) -> Callable[[Array], Any]:
    """Return what makes a coordinate a column. A table has no place for the units of a time."""
    units = str(series.attrs.get("units"))
    is_duration = str(series.attrs.get("dtype")).startswith("timedelta64")
    if not is_duration and not re.search(r"\ssince\s", units):
        gap = series.attrs.get("missing_value")
        return _column if gap is None else lambda values: pa.array(values, mask=values == gap)
    import xarray

    if is_duration:
        decode = xarray.coders.CFTimedeltaCoder().decode
        return lambda values: _column(decode(xarray.Variable("row", values, series.attrs)).values)

    def dates(values: Array, *, as_text: bool) -> Any:
        numbers, places = np.unique(values, return_inverse=True)
        coder = xarray.coders.CFDatetimeCoder(use_cftime=as_text)
        found = coder.decode(xarray.Variable("row", numbers, series.attrs)).values
        if as_text:
            found = np.array([date.isoformat() for date in found], object)
            found[np.isnan(numbers)] = None
        return _column(found[places])

    # All blocks must have one type, and the earliest and latest times decide which.
    ends = [end for box in rows.boxes(quiet=True) for end in _ends(rows.read(series, box))]
    for as_text in (False, True):
        with suppress(ImportError, OverflowError, ValueError):
            dates(np.array(ends), as_text=as_text)
            return lambda values: dates(values, as_text=as_text)
    warn(f"The column {series.name!r} holds numbers, in {units}.")
    return _column


def _ends(values: Array) -> tuple[Any, ...]:
    known = values[values != NOT_A_TIME]
    return (np.fmin.reduce(known), np.fmax.reduce(known)) if known.size else ()
