"""The group `points`: values for each row, on the input's own dimensions."""

import math
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box, Variable
from dspherelets.locations.paths import remote_errors
from dspherelets.sources import Layout
from dspherelets.sources.coordinates import grid_mapping_attrs
from dspherelets.store.chunks import Chunked
from dspherelets.store.folder import Folder
from dspherelets.store.header import check_same_job
from dspherelets.store.integrity import whole_group
from dspherelets.store.lease import Claim
from dspherelets.store.tables import (
    Table,
    create_group,
    naming_damage,
    open_array,
    write_variables,
)

GROUP = "points"
LEVEL_DIM = "tree_level"
_PREFIX = "input_"


class Column(NamedTuple):
    """One output, whose values for m rows have the shape (m,) unless a field here adds to it.

    With `levels` they gain a first axis; features then come a level at a time, or None to skip one.
    """

    dtype: Any
    attrs: Mapping[str, Any] = {}  # never written to
    features: bool = False  # (m, input features), stored in the input's own shape
    inner: tuple[str, int] | None = None  # (m, size), stored with this last dimension
    levels: int = 0
    places: bool = True  # whether `features` are places, which go back to the input's own system
    #: (m, size, ...), with this dimension after the samples'. Such an output is never stored.
    vectors: tuple[str, int] | None = None

    @property
    def stored_levels(self) -> Sequence[int]:
        """The levels that are written."""
        return self.attrs.get("stored_levels", range(self.levels))

    def described(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the attributes of this output for an input that has these.

        An output with a name of its own is another quantity, and shares the units at most.
        """
        if not self.features:
            return dict(self.attrs)
        if "long_name" in self.attrs:
            given = {key: given[key] for key in given if key == "units"}
        return {**given, **self.attrs}

    def form(self, layout: Layout) -> dict[str, int]:
        """Return the input's dimensions that this output starts with, and their sizes."""
        if self.features and not self.vectors:
            return layout.sizes
        return {dim: layout.sizes[dim] for dim in layout.sample_dims}

    def shape(self, layout: Layout) -> tuple[int, ...]:
        """Return the shape at one level."""
        form = self.form(layout)
        own = (dim[1] for dim in (self.vectors, self.inner) if dim)
        rest = (size for dim, size in layout.sizes.items() if self.features and dim not in form)
        return (*form.values(), *own, *rest)

    def row_bytes(self, layout: Layout) -> int:
        """Return the size of one row's values at one level."""
        own = math.prod(dim[1] for dim in (self.vectors, self.inner) if dim)
        return own * (layout.n_features if self.features else 1) * np.dtype(self.dtype).itemsize

    def stored_row_bytes(self, layout: Layout) -> int:
        """Return the size of one row's values at all the levels that are written."""
        return (len(self.stored_levels) or 1) * self.row_bytes(layout)

    def region(self, layout: Layout, box: Box) -> Box:
        """Return where one level's values for a box of rows go."""
        slices = dict(zip(layout.sample_dims, box, strict=True))
        return tuple(slices.get(dim, slice(None)) for dim in self.form(layout))

    def arrange(self, values: Array, layout: Layout, box: Box) -> Array:
        """Return one level's values for a box of rows, in the shape of its region."""
        shape = tuple(part.stop - part.start for part in box)
        if not self.features:
            return values.reshape(*shape, *values.shape[1:])
        if not self.vectors:
            return layout.unflatten(values, shape, places=self.places)
        each = values.reshape(-1, values.shape[2])
        grid = layout.unflatten(each, (*shape[:-1], -1), places=self.places)
        grid = np.moveaxis(
            grid, [layout.dims.index(d) for d in layout.sample_dims], range(len(box))
        )
        return grid.reshape(*shape, self.vectors[1], *grid.shape[len(box) :])


Columns = Mapping[str, Column]


def output_row_bytes(layout: Layout, columns: Columns) -> int:
    """Return the size of one row's outputs in memory, where dense levels take turns."""
    return sum(
        column.row_bytes(layout) if column.features else column.stored_row_bytes(layout)
        for column in columns.values()
    )


def _stored_name(name: str, own: Container[str], *, auxiliary: bool = False) -> str:
    """Return a name of the input's that is a valid Zarr name, and not one of the output's `own`."""
    # Coordinates other than a dimension's own are listed in an attribute, between spaces.
    name = re.sub(r"[\s/]" if auxiliary else "/", "_", name)
    invalid = not name.strip(".") or name.startswith("__") or name == "zarr.json"
    return f"{_PREFIX}{name}" if invalid or name in own else name


def name_in(points: Any, name: str) -> str:
    """Return what a dimension or coordinate of the input is called in the opened group."""
    names = {*points.dims, *points.coords}
    displaced = {stored.removeprefix(_PREFIX) for stored in names if stored.startswith(_PREFIX)}
    as_dimension = _stored_name(name, displaced)
    return as_dimension if as_dimension in names else _stored_name(name, displaced, auxiliary=True)


def create_points(
    folder: Folder, layout: Layout, coords: Table, chunk_shape: tuple[int, ...], columns: Columns
) -> None:
    """Make the group, with its coordinates written and its outputs still empty."""
    own = {LEVEL_DIM, *columns, *(column.inner[0] for column in columns.values() if column.inner)}
    coords = {
        _stored_name(name, own, auxiliary=coord.dims != (name,)): coord._replace(
            dims=tuple(_stored_name(dim, own) for dim in coord.dims)
        )
        for name, coord in coords.items()
    }
    if levels := max(column.levels for column in columns.values()):
        coords[LEVEL_DIM] = Variable((LEVEL_DIM,), np.arange(levels))
    auxiliary = " ".join(name for name, coord in coords.items() if coord.dims != (name,))
    create_group(folder, GROUP, {"coordinates": auxiliary} if auxiliary else {})
    write_variables(folder, GROUP, coords)

    chunks = dict(zip(layout.sample_dims, chunk_shape, strict=True))
    for name, column in columns.items():
        axes = [(LEVEL_DIM, column.levels, 1)] if column.levels else []
        for dim, size in column.form(layout).items():
            axes.append((_stored_name(dim, own), size, chunks.get(dim, size)))
        axes += [(*column.inner, column.inner[1])] if column.inner else []
        dims, shape, chunk = zip(*axes, strict=True)
        attrs = column.described(layout.attrs) | grid_mapping_attrs(coords)
        Chunked(folder, f"{GROUP}/{name}", chunk, np.dtype(column.dtype)).create(dims, shape, attrs)


def open_points(folder: Folder, name: str, *, read_only: bool = True) -> Any:
    """Return one output as a Zarr array."""
    return open_array(folder, f"{GROUP}/{name}", read_only=read_only)


class PointWriter:
    """Writes the outputs for a box of rows. The box must be whole chunks, or rows would be lost."""

    def __init__(self, claim: Claim, layout: Layout, columns: Columns) -> None:
        self._claim, self._layout, self._columns = claim, layout, columns
        self._arrays = {name: open_points(claim.target, name, read_only=False) for name in columns}

    def __call__(self, box: Box, outputs: Mapping[str, Any]) -> None:
        self._claim.check()
        for name, column in self._columns.items():
            with remote_errors(self._claim.folder.name):
                self._write(self._arrays[name], column, box, outputs[name])

    def _write(self, array: Any, column: Column, box: Box, values: Any) -> None:
        region = column.region(self._layout, box)
        if not column.levels:
            array[region] = column.arrange(values, self._layout, box)
        elif column.features:
            for level, rows in enumerate(values):
                if rows is not None:
                    array[(level, *region)] = column.arrange(rows, self._layout, box)
        else:
            shape = (column.levels, *(part.stop - part.start for part in box), *values.shape[2:])
            array[(slice(None), *box)] = values.reshape(shape)


class PointReader:
    """Reads outputs for a box of rows."""

    def __init__(self, folder: Folder, job: str, *names: str) -> None:
        self._folder, self._job = folder, job
        check_same_job(folder, job)
        home = whole_group(folder, GROUP)
        self._arrays = {name: open_points(home, name) for name in names}

    def chunk_shape(self, name: str) -> tuple[int, ...]:
        """Return the chunks of an output that has one value for each row."""
        return self._arrays[name].chunks

    def features(self, name: str, box: Box, layout: Layout) -> Array:
        """Return the rows (m, p) of an output that has the input's own shape."""
        slices = dict(zip(layout.sample_dims, box, strict=True))
        grid = self._read(name, tuple(slices.get(dim, slice(None)) for dim in layout.dims))
        axes = [layout.dims.index(dim) for dim in layout.sample_dims + layout.feature_dims]
        rows = grid.transpose(axes).reshape(-1, math.prod(layout.feature_shape))
        return rows if layout.order is None else rows[:, list(layout.order)]

    def __call__(self, name: str, box: Box, *level: int) -> Array:
        rows = math.prod(part.stop - part.start for part in box)
        return self._read(name, (*level, *box)).reshape(rows, -1)

    def _read(self, name: str, key: Any) -> Array:
        try:
            with naming_damage(self._folder):
                return self._arrays[name][key]
        finally:
            # A new header is written before any new chunk, so it is looked at afterwards.
            check_same_job(self._folder, self._job)
