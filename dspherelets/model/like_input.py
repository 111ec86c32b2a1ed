"""Outputs for each row, given back in the kind of container that the input came in."""

import logging
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dspherelets.engine.per_row import RowFunction, map_rows
from dspherelets.locations.paths import Options
from dspherelets.sources import Layout, Selection, Source, like_input, open_source
from dspherelets.sources.coordinates import grid_mapping_attrs
from dspherelets.store.points import Column, Columns

logger = logging.getLogger(__name__)


def open_like(fit: Layout, data: Any, selection: Selection, storage_options: Options) -> Source:
    """Open new rows for a model, and log how they were understood."""
    source = open_source(data, selection, like=fit, storage_options=storage_options)
    for notice in (*source.notices, *source.check_files()):
        logger.warning("%s", notice)
    return source


def map_like_input(data: Any, source: Source, function: RowFunction, columns: Columns) -> list[Any]:
    """Return these outputs of `function`, labelled as `data` is, and lazy if that is."""
    values = map_rows(source, function, columns)
    return [
        _described(
            like_input(data, source, values[name], per_row=not features, inner=inner and inner[0]),
            columns[name],
        )
        for name, (_, _, features, inner, *_) in columns.items()
    ]


def map_to_dataset(data: Any, source: Source, function: RowFunction, columns: Columns) -> Any:
    """Return these outputs of `function` as a Dataset, whatever the container of `data`.

    One of them must have a single value for each row.
    """
    import xarray as xr

    from dspherelets.sources.objects.xarray_objects import labelled, with_labels_of

    values = map_rows(source, function, columns)
    single = next(name for name, one in columns.items() if not one.features and not one.inner)
    own = like_input(data, source, values[single], per_row=True)
    answers = {}
    for name, column in columns.items():
        inner, vectors = (dim and dim[0] for dim in (column.inner, column.vectors))
        answer = labelled(
            source, values[name], per_row=not column.features, inner=inner, vectors=vectors
        )
        answers[name] = with_labels_of(own, _described(answer, column), source)
    return xr.Dataset(answers)


def _described(answer: Any, column: Column) -> Any:
    """Give an answer in xarray, which has the input's attributes so far, those of its output."""
    if type(answer).__module__.startswith("xarray."):
        for array in answer.values() if hasattr(answer, "data_vars") else [answer]:
            array.attrs = column.described(array.attrs) | grid_mapping_attrs(array.coords)
    return answer


def stacked(parts: Sequence[Any], dim: str) -> Any:
    """Join containers along a new first dimension, or frames along a new first index."""
    library = type(parts[0]).__module__.partition(".")[0]
    if library == "xarray":
        joined = sys.modules["xarray"].concat(parts, dim, coords="minimal", compat="override")
        return joined.assign_coords({dim: range(len(parts))})
    if library == "pandas":
        return sys.modules["pandas"].concat(parts, keys=range(len(parts)), names=[dim])
    if hasattr(parts[0], "columns"):  # A Dask frame has no room for a second index.
        parts = [part.to_dask_array(lengths=True) for part in parts]
    return np.stack(parts)
