"""What every format is reduced to: labelled arrays that are read by slices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.inventory import Inventory, inventory_of_file


class NoRowsError(InputError):
    """An input is sound but has no rows. Among many files, it is left out with a notice."""


class Stored(ABC):
    """An array in files. It keeps none open, so that any worker can be sent it and read it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: True if it holds its values after all, so that workers are sent blocks of it instead.
    in_memory = False

    @abstractmethod
    def __getitem__(self, box: Box) -> Array:
        """Read the values in `box`, which has a slice with start and stop for every axis."""

    @abstractmethod
    def inventory(self) -> Inventory:
        """List the files behind the array."""


class StoredInFile(Stored):
    """An array that lies in one file."""

    def __init__(self, system: AbstractFileSystem, path: str) -> None:
        self._system, self._path = system, path

    def inventory(self) -> Inventory:
        return inventory_of_file(self._system, self._path)


class Categorical:
    """Labels that are kept as positions in an array of the distinct ones."""

    def __init__(self, codes: Any, categories: Array) -> None:
        self._codes, self._categories = codes, categories
        self.shape, self.dtype = codes.shape, categories.dtype

    def __getitem__(self, box: Box) -> Array:
        return self._categories[self._codes[box].astype(np.intp)]


@dataclass(frozen=True, eq=False)
class Field:
    """One array of an input, with what is known about it.

    Attributes
    ----------
    name
        None for an array that stands alone.
    values
        A `Stored`, NumPy or Dask array, still packed.
    dims
        None if the input names no dimensions.
    chunks
        The shape that is decoded as a unit, or None if any slice is cheap.
    notices
        What to tell the user if the array is used.
    """

    name: str | None
    values: Any
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: tuple[int, ...] | None = None
    notices: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims or (), self.shape, strict=False))

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @property
    def in_memory(self) -> bool:
        return in_memory(self.values)

    @property
    def is_dask(self) -> bool:
        return hasattr(self.values, "dask")

    def take(self, slices: Mapping[str, slice]) -> Any:
        """Return the given slices of some dimensions, and the whole of the others."""
        return self.values[tuple(slices.get(d, slice(0, n)) for d, n in self.sizes.items())]

    def __str__(self) -> str:
        sizes = [f"{dim}: {size}" for dim, size in self.sizes.items()] or map(str, self.shape)
        return f"{self.name or 'the array'} ({', '.join(sizes)})"


@dataclass
class Contents:
    """The selected part of an input.

    Attributes
    ----------
    features
        The arrays that make up a row.
    weights
        The array that the selection names as weights.
    group, variables
        The selection that gives these features again, where there was a choice.
    sample_dims
        The sample dimensions, where the format says which they are.
    named
        False if the names of the dimensions were made up rather than read.
    location
        Where an object that was passed in reads its values from, if that is known.
    added
        The coordinates that are not the input's own, or that a table gives unasked.
    used_coords
        The coordinates of a grid that were named among its variables.
    time
        The coordinate that holds a table's times, by which its files are ordered.
    codes
        The columns that were left out as identifiers or codes.
    lacks
        The variables that were asked for, and that other files of an archive must have.
    crs
        The coordinate system of points, if the input states one.
    columns
        All that a table has of numbers for each row, features or not. Each stands by the name that
        selects it, with the one that says what it is.
    """

    features: list[Field]
    coords: dict[str, Field] = field(default_factory=dict)
    weights: Field | None = None
    group: str | None = None
    variables: tuple[str, ...] | None = None
    sample_dims: tuple[str, ...] | None = None
    named: bool = True
    location: str | None = None
    notices: list[str] = field(default_factory=list)
    added: tuple[str, ...] = ()
    used_coords: tuple[str, ...] = ()
    time: str | None = None
    codes: tuple[str, ...] = ()
    lacks: frozenset[str] = frozenset()
    crs: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        """The size of every dimension that any feature has."""
        return {dim: size for each in self.features for dim, size in each.sizes.items()}

    @property
    def sample_sizes(self) -> dict[str, int]:
        sizes = self.features[0].sizes
        return {dim: sizes[dim] for dim in self.sample_dims or ()}

    @property
    def feature_sizes(self) -> dict[str, int]:
        return {dim: n for dim, n in self.sizes.items() if dim not in (self.sample_dims or ())}

    def mapped(self, change: Callable[[Field], Field]) -> "Contents":
        """Return the contents with every array changed."""
        return replace(
            self,
            features=list(map(change, self.features)),
            coords={name: change(coord) for name, coord in self.coords.items()},
            weights=self.weights and change(self.weights),
        )


def in_memory(values: Any) -> bool:
    """Say whether an array holds its values, or is a recipe of Dask's."""
    return getattr(values, "in_memory", True)
