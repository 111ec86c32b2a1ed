"""pandas and Dask data frames."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats.series import fits_floats, labels_in
from dspherelets.sources.formats.text_numbers import text_column
from dspherelets.sources.inventory import token
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.columns import SAMPLE_ROWS, Table, TableColumn, may_be_index
from dspherelets.sources.selecting.roles import closing_summaries
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.source import Source


def read_object(frame: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the selected columns of a frame. A Dask frame is computed once, to count its rows."""
    parts = None if isinstance(frame, pd.DataFrame) else _Partitions(frame)
    head = frame.head(SAMPLE_ROWS) if parts is None else parts.head(SAMPLE_ROWS)
    columns = [_column(str(name), series) for name, series in head.items()]
    named = list(frame.columns) != list(range(len(columns)))
    if like and not like.named and named and set(frame.columns) == set(range(len(columns))):
        raise InputError("The frame's numbered columns are out of order. Sort them, as in the fit.")
    notices: list[str] = []
    summaries = 0 if like else _summaries(frame if parts is None else parts, columns, notices)

    def array(convert: Callable[..., Array], *arguments: Any) -> Any:
        if parts is None:
            return convert(frame, *arguments)
        return parts.stacked(convert, arguments, like=convert(head[:0], *arguments))

    def read(places: Any) -> Any:
        if isinstance(places, int):
            as_numbers = columns[places].kind == "numbers" or fits_floats(head.iloc[:, places])
            return array(_to_vector, places, as_numbers)
        is_list = columns[places[0]].kind == "lists"
        width = len(_flat(head.iloc[:, places[0]].dropna().iloc[0])) if is_list else None
        values = array(_to_matrix, places, _float_type(head.dtypes.iloc[places]), width)
        if summaries:
            # They stay as gaps, so that results still line up with the frame.
            values = values.copy()
            values[-summaries:] = np.nan
        return values

    table = Table(columns, read, named, None if parts is None else max(parts.lengths))
    contents = table.contents(selection, like, notices)
    if parts is None:
        contents.coords |= _row_labels(frame.index)
    return contents


def _summaries(rows: Any, columns: list[TableColumn], notices: list[str]) -> int:
    """Return how many rows of totals end the frame, by its index or its first column of text."""
    tail = rows.tail(SAMPLE_ROWS)
    texts = [tail.iloc[:, p] for p, column in enumerate(columns) if column.kind == "text"]
    candidates = [tail.index.get_level_values(0), *texts[:1]]
    return next(filter(None, (closing_summaries(c.tolist(), notices) for c in candidates)), 0)


def _column(name: str, series: Any) -> TableColumn:
    if series.dtype.kind in "iu" and not fits_floats(series):
        return TableColumn(name, "codes")
    if series.dtype.kind in "biu":
        return TableColumn(name, "flags" if series.dtype.kind == "b" else "integers")
    if series.dtype.kind == "f":
        # pandas keeps whole numbers as floats if one is missing.
        is_whole = (
            may_be_index(name) and not (series.to_numpy(float, na_value=np.nan) % 1 > 0).any()
        )
        return TableColumn(name, "integers" if is_whole else "numbers")
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind != "O":
        return TableColumn(name, "text")
    cells = series.dropna().tolist()
    if cells and all(isinstance(cell, list | tuple | np.ndarray) for cell in cells):
        return TableColumn(name, "lists" if _flat(cells[0]).dtype.kind in "biuf" else "text")
    if pd.api.types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float", "decimal"):
        return TableColumn(name, "numbers")
    return text_column(name, cells)


def _flat(cell: Any) -> Array:
    """Return the numbers in a cell, which Arrow may have made an array of arrays."""
    is_nested = getattr(cell, "dtype", None) == np.dtype(object) and len(cell) and np.ndim(cell[0])
    return np.concatenate([_flat(part) for part in cell]) if is_nested else np.ravel(cell)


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
        matrix[lists.notna()] = np.array(list(map(_flat, lists.dropna())), dtype).reshape(-1, width)
    except (TypeError, ValueError) as error:
        expected = "a number" if width is None else f"a list of {width} numbers"
        raise InputError(f"Not every cell of the frame is {expected}: {error}") from error
    return matrix


def _to_vector(frame: Any, place: int, as_numbers: bool) -> Array:
    try:
        return labels_in(frame.iloc[:, place], as_numbers)
    except (TypeError, ValueError) as error:
        raise InputError(f"Not every cell of the frame is a number: {error}") from error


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


def like_object(
    frame: Any, source: Source, values: Any, *, per_row: bool, inner: str | None
) -> Any:
    """Return values as a series or frame with the index, columns and laziness of `frame`."""
    layout, columns = source.layout, None
    if values.ndim > 1:
        axes = [range(size) for size in values.shape[1:]]
        columns = pd.MultiIndex.from_product(axes) if values.ndim > 2 else pd.Index(list(axes[0]))
        values = values.reshape(values.shape[0], len(columns))
    if not per_row:
        own = {str(name): name for name in frame.columns}
        names = layout.variables or tuple(own)
        if len(names) == layout.n_features:
            places = {name: place for place, name in enumerate(names)}
            values = values[:, [places[name] for name in own if name in places]]
            columns = pd.Index([label for name, label in own.items() if name in places])
    if isinstance(frame, pd.DataFrame):
        return _indexed(np.asarray(values), frame, columns)
    lengths = source.fetch((slice(None),))[0].chunks[0]
    return _Partitions(frame).refilled(values, lengths, partial(_indexed, columns=columns))


def _indexed(values: Array, frame: Any, columns: Any) -> Any:
    if columns is None:
        return pd.Series(values, frame.index)
    return pd.DataFrame(values, frame.index, columns)


class _Partitions:
    """A Dask frame as one fixed list of partitions, which become arrays and are made of them.

    Dask's optimiser joins small files anew for each choice of columns. Lengths, features, weights
    and the index would then each come in other partitions, and no longer line up.
    """

    def __init__(self, frame: Any) -> None:
        self._frame = frame.simplify()
        self._parts = _mended(self._frame.to_delayed(optimize_graph=False))

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """The rows in each partition."""
        return dask.compute(*map(dask.delayed(len), self._parts))

    def head(self, rows: int) -> Any:
        """Return the first rows of the longest partition."""
        return self._parts[np.argmax(self.lengths)].head(rows).compute()

    def tail(self, rows: int) -> Any:
        """Return the last rows of the last partition that has any."""
        return self._parts[np.flatnonzero(self.lengths).max(initial=0)].tail(rows).compute()

    def stacked(self, convert: Callable[..., Array], arguments: Any, *, like: Array) -> Any:
        """Return a Dask array with a block `convert(partition, *arguments)` even for empty ones."""
        from dask.array import Array as DaskArray

        blocks = [dask.delayed(convert, pure=True)(part, *arguments) for part in self._parts]
        name, inner = f"matrix-{token([block.key for block in blocks])}", like.shape[1:]
        layer: Any = {(name, k, *(0 for _ in inner)): block.key for k, block in enumerate(blocks)}
        graph = HighLevelGraph.from_collections(name, layer, blocks)
        return DaskArray(graph, name, (self.lengths, *((size,) for size in inner)), like.dtype)

    def refilled(self, values: Any, lengths: tuple[int, ...], wrap: Callable[..., Any]) -> Any:
        """Return a Dask frame or series whose partitions are `wrap(their values, the old one)`."""
        from dask.array import asarray
        from dask.dataframe import from_delayed

        blocks = asarray(values).rechunk((lengths, -1)[: values.ndim]).to_delayed().ravel()
        parts = [dask.delayed(wrap)(*pair) for pair in zip(blocks, self._parts, strict=True)]
        meta = wrap(np.empty((0, *values.shape[1:]), values.dtype), self._frame._meta)
        return from_delayed(parts, meta, self._frame.divisions, verify_meta=False)


def _mended(parts: list[Delayed]) -> list[Delayed]:
    """Give each alias its own key. Those of `loc` have their target's, and are lost when fused."""
    tasks = {
        key: Alias(key, task.target) if isinstance(task, Alias) else task
        for key, task in parts[0].dask.items()
    }
    name = f"partitions-{token([part.key for part in parts])}"
    graph = HighLevelGraph({name: tasks}, {name: set()})
    return [Delayed(part.key, graph, layer=name) for part in parts]
