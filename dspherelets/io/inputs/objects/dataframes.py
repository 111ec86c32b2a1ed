"""pandas and Dask data frames."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents, Field
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.objects.partitions import Partitions
from dspherelets.io.inputs.selecting.columns import Column, Table, text_column
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.source import Source

_SAMPLE_ROWS = 1000


def read_object(frame: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the selected columns of a frame. A Dask frame is computed once, to count its rows."""
    parts = None if isinstance(frame, pd.DataFrame) else Partitions(frame)
    head = frame.head(_SAMPLE_ROWS) if parts is None else parts.head(_SAMPLE_ROWS)
    columns = [_column(str(name), series) for name, series in head.items()]
    named = list(frame.columns) != list(range(len(columns)))
    if like and not like.named and named and set(frame.columns) == set(range(len(columns))):
        raise InputError("The frame's numbered columns are out of order. Sort them, as in the fit.")
    table = Table(columns, selection, like, named=named)
    width = len(head.iloc[:, table.features[0]].dropna().iloc[0]) if table.is_list else None

    def array(convert: Callable[..., Array], *arguments: Any) -> Any:
        if parts is None:
            return convert(frame, *arguments)
        return parts.stacked(convert, arguments, like=convert(head[:0], *arguments))

    def matrix(places: list[int], width: int | None = None) -> Any:
        return array(_to_matrix, places, _float_type(head.dtypes.iloc[places]), width)

    weights = None if table.weights is None else matrix([table.weights])[:, 0]
    labels = None if table.label is None else array(_labels, table.label)
    chunk_rows = None if parts is None else max(parts.lengths)
    contents = table.contents(matrix(table.features, width), weights, labels, chunk_rows)
    if parts is None:
        contents.coords |= _row_labels(frame.index)
    return contents


def _column(name: str, series: Any) -> Column:
    if series.dtype.kind in "biuf":
        return Column(name, "integers" if series.dtype.kind in "iu" else "numbers")
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind != "O":
        return Column(name, "text")
    cells = series.dropna().tolist()
    if cells and all(isinstance(cell, list | tuple | np.ndarray) for cell in cells):
        return Column(name, "lists" if np.asarray(cells[0]).dtype.kind in "biuf" else "text")
    if pd.api.types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float", "decimal"):
        return Column(name, "numbers")
    return text_column(name, cells)


def _float_type(dtypes: Any) -> Any:
    return np.result_type(
        np.float32, *{np.float32 if _is_narrow(d) else np.float64 for d in dtypes}
    )


def _is_narrow(dtype: Any) -> bool:
    plain = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    return dtype.kind in "biuf" and np.can_cast(getattr(plain, "numpy_dtype", plain), np.float32)


def _to_matrix(frame: Any, places: list[int], dtype: Any, width: int | None) -> Array:
    frame = frame.iloc[:, places]
    try:
        if width is None:
            return frame.to_numpy(dtype, na_value=np.nan)
        lists = frame.iloc[:, 0]
        matrix = np.full((len(lists), width), np.nan, dtype)
        matrix[lists.notna()] = np.array(lists.dropna().tolist(), dtype).reshape(-1, width)
    except (TypeError, ValueError) as error:
        expected = "a number" if width is None else f"a list of {width} numbers"
        raise InputError(f"Not every cell of the frame is {expected}: {error}") from error
    return matrix


def _labels(frame: Any, place: int) -> Array:
    series = frame.iloc[:, place]
    if not (isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"):
        series = series.astype("string").fillna("").astype(object)
    return series.to_numpy()


def _row_labels(index: Any) -> dict[str, Field]:
    if index.equals(pd.RangeIndex(len(index))):
        return {}
    labels = {}
    for level, given in enumerate(index.names):
        name = "sample" if index.nlevels == 1 else str(given or f"level_{level}")
        values = index.get_level_values(level)
        values = values.tz_convert(None) if getattr(values, "tz", None) else values
        labels[name] = Field(name, values.to_numpy(), ("sample",))
    return labels


def like_frame(frame: Any, source: Source, values: Any, *, per_row: bool) -> Any:
    """Return values as a series or frame with the index, columns and laziness of `frame`."""
    layout, columns = source.layout, list(range(values.shape[1])) if values.ndim > 1 else None
    if not per_row:
        own = {str(name): name for name in frame.columns}
        names = layout.variables or tuple(own)
        if len(names) == layout.n_features:
            places = {name: place for place, name in enumerate(names)}
            values = values[:, [places[name] for name in own if name in places]]
            columns = [label for name, label in own.items() if name in places]
    if isinstance(frame, pd.DataFrame):
        return _indexed(np.asarray(values), frame, columns)
    lengths = source.fetch((slice(None),))[0].chunks[0]
    return Partitions(frame).refilled(values, lengths, partial(_indexed, columns=columns))


def _indexed(values: Array, frame: Any, columns: list[Any] | None) -> Any:
    if columns is None:
        return pd.Series(values, frame.index)
    return pd.DataFrame(values, frame.index, pd.Index(columns))
