"""Names for the kinds of array that the layers hand to each other."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

#: A block's place in the grid of samples: one slice, with start and stop, per sample dimension.
Box = tuple[slice, ...]

#: spread(function, items) calls function on parts of items, perhaps in parallel, and joins each
#: of the arrays that it returns.
Spread = Callable[[Callable[[Array], tuple[Array, ...]], Array], tuple[Array, ...]]
#: each(function, items, stage) calls function on every item, perhaps on other machines, and shows
#: its progress if the stage has a name.
Each = Callable[[Callable[[Any], Any], Sequence[Any], str | None], list[Any]]


class Variable(NamedTuple):
    """A labelled array, in the form that xarray's constructors take."""

    dims: tuple[str, ...]
    values: Any
    attrs: Mapping[str, Any] = {}  # never written to


def labelled(dims: str, values: Any, meaning: str) -> Variable:
    """Return a variable, given its dimensions between spaces."""
    return Variable(tuple(dims.split()), np.asarray(values), {"long_name": meaning})


def names_along(dim: str, names: Iterable[str]) -> Variable:
    """Return the labels of a dimension."""
    return Variable((dim,), np.array(list(names), dtype=object))


def values_of(table: Mapping[str, Variable]) -> dict[str, Array]:
    """Return a table's arrays without their labels."""
    return {name: variable.values for name, variable in table.items()}


def with_gaps(values: Array, complete: Array, gap: float = np.nan) -> Array:
    """Return the values of the complete rows in their places, with `gap` for the other rows."""
    filled = np.full((len(complete), *values.shape[1:]), gap, values.dtype)
    filled[complete] = values
    return filled
