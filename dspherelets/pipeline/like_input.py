"""One output for each row, given back in the kind of container that the input came in."""

import logging
from typing import Any

from dspherelets.engine.per_row import RowFunction, map_rows
from dspherelets.io.inputs import Layout, Selection, Source, like_input, open_source
from dspherelets.io.paths import Options
from dspherelets.io.results.points import Column

logger = logging.getLogger(__name__)


def open_like(fit: Layout, data: Any, selection: Selection, storage_options: Options) -> Source:
    """Open new rows for a model, and log what a job would about them."""
    source = open_source(data, selection, like=fit, storage_options=storage_options)
    for notice in source.notices + ([] if source.in_memory else source.inventory().notices):
        logger.warning("%s", notice)
    return source


def map_like_input(
    data: Any, source: Source, function: RowFunction, name: str, column: Column
) -> Any:
    """Return the output `name` of `function`, labelled as `data` is, and lazy if that is."""
    values = map_rows(source, function, name, column)
    inner = column.inner[0] if column.inner else None
    return like_input(data, source, values, per_row=not column.features, inner=inner)
