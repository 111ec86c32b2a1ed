"""The group `points` of any result, as columns that are read a block of rows at a time."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import SettingError, StoreError
from dspherelets.locations.paths import remote_errors
from dspherelets.sources import Layout
from dspherelets.sources.wording import listed
from dspherelets.store.folder import Folder
from dspherelets.store.header import read_header
from dspherelets.store.integrity import whole_group
from dspherelets.store.points import GROUP, LEVEL_DIM, name_in, open_points
from dspherelets.store.tables import naming_damage

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 2**26
# Allowed for each row beside its outputs: coordinates, and the input's own record of a point.
_OTHER_BYTES = 128


class Series(NamedTuple):
    """An output or a coordinate, and the names of the columns that it fills."""

    name: str
    columns: list[str]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]

    @property
    def inner_names(self) -> list[str]:
        """What tells the columns apart, such as the names of the features."""
        return [column[len(self.name) + 1 :] for column in self.columns]


class StoredRows:
    """The per-row outputs of a finished result.

    Attributes
    ----------
    arrays
        The Zarr array of every output and coordinate.
    dims
        The sample dimensions, as they are stored.
    outputs
        The chosen outputs.
    labels
        What says which row it is: the coordinates on the sample dimensions.
    coords
        The names of all coordinates.
    span
        The box of rows that is written.
    """

    def __init__(self, folder: Folder, outputs: Sequence[str] | None = None) -> None:
        self.folder, self.header = folder, read_header(folder)
        if GROUP not in self.header["groups"]:
            raise StoreError(
                f"{folder.name} holds no per-row outputs. Write them with `dspherelets project`, "
                "or fit again with `points=True`."
            )
        home = whole_group(folder, GROUP, self.header)
        names = self.header.get("arrays", {}).get(GROUP) or home.names(GROUP)
        names = sorted(name for name in names if home.get(f"{GROUP}/{name}/zarr.json"))
        self.arrays = {name: open_points(home, name) for name in names}
        auxiliary = home.get_json(f"{GROUP}/zarr.json")["attributes"].get("coordinates", "").split()
        self.coords = [n for n in names if self.dims_of(n) == (n,)] + auxiliary

        self.layout = layout = Layout.from_json(self.header["input"]["layout"])
        group = SimpleNamespace(
            dims={d for n in names for d in self.dims_of(n)}, coords=self.coords
        )
        self.dims = tuple(name_in(group, dim) for dim in layout.sample_dims)
        self._features = {name_in(group, d): layout.labels.get(d) for d in layout.feature_dims}

        held = [name for name in names if name not in self.coords]
        # Outputs of one column come first, where a reader of the table sees them.
        self.held = {s.name: s for s in sorted(map(self._series, held), key=_width)}
        usual = [name for name in self.held if not self._only_rebuilds(name)]
        self.outputs = [self.output(name, "outputs") for name in dict.fromkeys(outputs or usual)]
        indices = [dim for dim in self.dims if dim in self.arrays or len(self.dims) > 1]
        others = [name for name in auxiliary if {*self.dims_of(name)} <= {*self.dims}]
        self.labels = [self._series(name) for name in (*indices, *others)]
        self.span, self._is_whole = tuple(slice(0, size) for size in layout.sample_shape), True

    def _only_rebuilds(self, name: str) -> bool:
        """Say whether an output is stored only so that approximations can be made from it."""
        is_asked = name in (self.header["settings"].get("outputs") or ())
        is_by_level = name == "coordinates" and LEVEL_DIM in self.dims_of(name)
        return name == "offset" or (is_by_level and not is_asked)

    def part(self, span: Box) -> "StoredRows":
        """Return the same outputs for a box of the rows."""
        rows = copy(self)
        rows.span, rows._is_whole = span, span == self.span
        return rows

    @property
    def n_rows(self) -> int:
        """The number of rows that are written."""
        return math.prod(part.stop - part.start for part in self.span)

    def dims_of(self, name: str) -> tuple[str, ...]:
        """Return the dimensions of an array."""
        return self.arrays[name].metadata.dimension_names or ()

    def span_of(self, name: str) -> Box:
        """Return the part of an array that is written."""
        parts = dict(zip(self.dims, self.span, strict=True))
        sizes = zip(self.dims_of(name), self.arrays[name].shape, strict=True)
        return tuple(parts.get(dim, slice(0, size)) for dim, size in sizes)

    def output(self, name: str, keyword: str) -> Series:
        """Return the output that a keyword names."""
        if name not in self.held:
            raise SettingError(
                f"`{keyword}` names {name!r}, but {self.folder.name} holds {listed(self.held, 30)}."
            )
        return self.held[name]

    def is_like_input(self, name: str) -> bool:
        """Say whether an output has one value for each feature of a row."""
        return list(self._inner(name)) == list(self._features)

    def _inner(self, name: str) -> dict[str, Sequence[int]]:
        """Return the written places along an array's other dimensions, outermost first."""
        array = self.arrays[name]
        sizes = dict(zip(self.dims_of(name), array.shape, strict=True))
        order = dict.fromkeys([LEVEL_DIM, *self._features, *sizes])
        inner: dict[str, Sequence[int]] = {
            dim: range(sizes[dim]) for dim in order if dim in sizes and dim not in self.dims
        }
        if LEVEL_DIM in inner and "stored_levels" in array.attrs:
            inner[LEVEL_DIM] = array.attrs["stored_levels"]
        return inner

    def _series(self, name: str) -> Series:
        if name not in self.arrays:
            return Series(name, [name], np.dtype(np.int64), {})
        words = [
            self._features.get(dim) or [f"level{k}" if dim == LEVEL_DIM else str(k) for k in places]
            for dim, places in self._inner(name).items()
        ]
        columns = ["_".join((name, *place)) for place in product(*words)]
        return Series(name, columns, self.arrays[name].dtype, dict(self.arrays[name].attrs))

    def boxes(self, *, quiet: bool = False) -> Iterator[Box]:
        """Yield boxes that follow each other in the input's C order, and log the progress."""
        shape, first = self.layout.sample_shape, self.outputs[0].name
        chunks = dict(zip(self.dims_of(first), self.arrays[first].chunks, strict=True))
        rows = self._block_rows(math.prod(chunks[dim] for dim in self.dims))
        steps = []
        for size, dim in zip(shape[::-1], self.dims[::-1], strict=True):
            is_aligned = chunks[dim] < rows < size
            steps.append(max(min(rows - rows % chunks[dim] if is_aligned else rows, size), 1))
            rows //= size
        boxes = list(tiles(self.span, steps[::-1]))
        return iter(boxes) if quiet else self.with_progress(boxes)

    def with_progress(self, blocks: Sequence[Any]) -> Iterator[Any]:
        """Yield blocks of work, and log how many are done unless other parts are written too."""
        for done, block in enumerate(blocks, 1):
            yield block
            if self._is_whole:
                progress = {"stage": "export", "done": done, "total": len(blocks)}
                logger.info("export: %d of %d blocks", done, len(blocks), extra=progress)

    def _block_rows(self, chunk_rows: int) -> int:
        row_bytes = _OTHER_BYTES + sum(_width(s) * s.dtype.itemsize for s in self.outputs)
        # The job that wrote a chunk had room for it.
        return max(_BLOCK_BYTES // row_bytes, chunk_rows)

    def values(self, name: str, key: Any) -> Array:
        """Return part of an array, with its text as objects."""
        values = self.stored(name, key)
        return values.astype(object) if values.dtype.kind in "TU" else values

    def stored(self, name: str, key: Any) -> Array:
        """Return part of an array as it is stored."""
        with remote_errors(self.folder.name), naming_damage(self.folder):
            array, is_box = self.arrays[name], all(isinstance(part, slice) for part in key)
            return np.asarray(array[key or ...] if is_box else array.oindex[key])

    def read(self, series: Series, box: Box) -> Array:
        """Return a series for a box of m rows, as an array (columns, m)."""
        slices = dict(zip(self.dims, box, strict=True))
        shape = [part.stop - part.start for part in box]
        if series.name in self.arrays:
            dims, inner = self.dims_of(series.name), self._inner(series.name)
            some = {dim: places for dim, places in inner.items() if not isinstance(places, range)}
            key = tuple(slices.get(dim) or some.get(dim, slice(None)) for dim in dims)
            values = self.values(series.name, key)
        else:
            dims, inner, part = (series.name,), {}, slices[series.name]
            values = np.arange(part.start, part.stop)
        values = values.transpose([dims.index(d) for d in (*inner, *self.dims) if d in dims])
        own = [size if dim in dims else 1 for dim, size in zip(self.dims, shape, strict=True)]
        width = _width(series)
        return np.broadcast_to(values.reshape(width, *own), (width, *shape)).reshape(width, -1)

    def columns(self, series: Iterable[Series], box: Box) -> list[Array]:
        """Return the columns of several series, one after another."""
        return [column for one in series for column in self.read(one, box)]


def _width(series: Series) -> int:
    return len(series.columns)


def tiles(span: Box, steps: Sequence[int]) -> Iterator[Box]:
    """Yield, in C order, what a box has of each tile of a grid that starts at 0."""
    sides = [
        [
            slice(max(start, part.start), min(start + step, part.stop))
            for start in range(part.start - part.start % step, part.stop, step)
        ]
        for part, step in zip(span, steps, strict=True)
    ]
    return product(*sides)


def plain_name(name: str) -> str:
    """Return a name as one word of ASCII."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)


def distinct(
    names: Iterable[str],
    clean: Callable[[str], str] = str,
    longest: int | None = None,
    taken: Iterable[str] = (),
) -> list[str]:
    """Return names that a format allows, with a number after each that would repeat another.

    >>> distinct(["a b", "a_b", "a_b_long"], lambda name: name.replace(" ", "_"), 5)
    ['a_b', 'a_b_2', 'a_b_l']
    """
    seen, found = set(taken), []
    for name in map(clean, names):
        new, number = name[:longest], 1
        while new in seen:
            number += 1
            new = f"{name[: longest and longest - len(str(number)) - 1]}_{number}"
        seen.add(new)
        found.append(new)
    return found
