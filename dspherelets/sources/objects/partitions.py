"""A Dask frame as one fixed list of partitions.

Dask's optimiser joins small files anew for each choice of columns. Lengths, features, weights and
the index would then each come in other partitions, and no longer line up.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from dspherelets.arrays import Array
from dspherelets.sources.inventory import token


class Partitions:
    """Turns a frame's partitions into arrays, and arrays back into partitions."""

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
