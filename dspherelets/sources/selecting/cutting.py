"""Cut an input to what `select` keeps. Nothing is read but the coordinates that it names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.sources.coordinates import Coordinate, is_date, is_text, is_time, labels_of
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.arranging import unused_name
from dspherelets.sources.selecting.conditions import Condition, conditions_json, conditions_of
from dspherelets.sources.selecting.places import places_along, places_by_position
from dspherelets.sources.views import conformed, taken
from dspherelets.sources.wording import listed, not_found

_is_period = re.compile(
    r"(?i)(.*[\W_])?((date|gps|unix|epoch)?time(stamp)?|date|year|month|day)([\W_].*)?"
).fullmatch
_INDEX = ("sample", "index", "row", "id")


class Subset(NamedTuple):
    """The places kept of some dimensions, and the one dimension that they become, if any."""

    grid: dict[str, int]
    index: Any
    dim: str | None


class _Positions:
    """The numbers from 0, as a coordinate that takes no memory."""

    dtype = np.dtype(np.int64)

    def __init__(self, size: int) -> None:
        self.shape = (size,)

    def __getitem__(self, box: Box) -> Array:
        return np.arange(box[0].start, box[0].stop)


def cut(
    contents: Contents, select: Mapping[str, Condition] | None, like: Layout | None
) -> tuple[Contents, list[Subset], dict[str, Any]]:
    """Return what is selected, the cuts that made it, and the conditions as a layout has them.

    Those of `like.select` hold too, unless `select` replaces them or is empty.
    """
    inherited = conditions_of(like.select) if like and like.select and select != {} else {}
    conditions, cuts, whole = inherited | dict(select or {}), [], contents
    chosen: dict[str, Any] = {"select": {}, "row_select": {}, "part_select": {}}
    # Masks come last, since they merge dimensions that other conditions may name.
    ranks = {name: len(c.shape) for name, c in contents.coords.items()}
    for name in sorted(conditions, key=lambda name: ranks.get(name, 1) > 1):
        sizes = contents.sizes
        coord, samples = contents.coords.get(name), contents.sample_dims or ()
        grid = coord.sizes if coord else {name: sizes[name]} if name in sizes else None
        if like and name not in (select or {}):
            # New data may be cut already, or be a bare matrix of the fit's features.
            is_cut = grid and grid.items() <= like.sizes.items() and name not in like.row_select
            if grid is None or is_cut:
                continue
        elif grid is None:
            present = dict.fromkeys([*sizes, *contents.coords])
            raise not_found("dimension, coordinate or column", name, present, "select")
        _check_grid(name, coord, grid, sizes, samples)
        if coord and len(grid) > 1:
            # Rows and features stay in the data's order, whichever the mask has.
            grid = {dim: size for dim, size in sizes.items() if dim in grid}
            coord = conformed(coord, grid)
        if coord:
            index, single = places_along(name, coord, conditions[name])
        else:
            index, single = places_by_position(name, sizes[name], conditions[name])
        if not grid:
            continue
        role = "part_select" if _names_a_part(name, coord, whole) else "row_select"
        role = role if grid.keys() & set(samples) else "select"
        chosen[role] |= conditions_json({name: conditions[name]})
        # A table keeps its two dimensions, and rows need one to lie along.
        drop = single and contents.named and samples != (name,)
        merged = unused_name("_".join(grid), {*sizes, *contents.coords}) if len(grid) > 1 else None
        cuts.append(Subset(grid, index, None if drop else merged or next(iter(grid))))
        contents = _applied(contents, cuts[-1])
    for subset in _fitted_names(contents, like) if like and contents.named else ():
        cuts.append(subset)
        contents = _applied(contents, subset)
    return contents, cuts, chosen | {"select": chosen["select"] or None}


def _fitted_names(contents: Contents, like: Layout) -> Iterator[Subset]:
    """Yield the cuts that leave out named features, such as genes, which the fit did not use."""
    sizes = contents.feature_sizes
    for dim, size in sizes.items():
        is_only = len(sizes) == len(like.feature_dims) == len(contents.features) == 1
        fitted = like.labels.get(like.feature_dims[0] if is_only else dim, ())
        coord = contents.coords.get(dim)
        if coord and coord.dims == (dim,) and len(fitted) < size and is_text(fitted):
            names = labels_of(coord)
            if set(fitted) <= set(names):
                yield Subset({dim: size}, np.flatnonzero(np.isin(names, fitted)), dim)


def _names_a_part(name: str, coord: Field | None, contents: Contents) -> bool:
    """Say whether a condition on rows picks times, files or positions, which new rows lack."""
    if coord is None or name in (*contents.added, contents.time) or _is_period(name):
        return True
    if coord.values.dtype.kind == "O":
        [first] = Coordinate(coord)[(slice(0, 1),) * len(coord.shape)].ravel()
        if is_date(first) and "-" in first:
            return True
    # The labels of the only sample dimension name single rows, as an index does.
    is_index = name in _INDEX or (contents.sample_dims == (name,) and coord.dims == (name,))
    return is_index or is_time(Coordinate(coord).attrs)


def _check_grid(
    name: str, coord: Field | None, grid: dict[str, int], sizes: dict[str, int], samples: Any
) -> None:
    if coord and (len(grid) < len(coord.shape) or not grid.items() <= sizes.items()):
        raise InputError(f"`select` cannot use {coord}: the data lies along {listed(sizes)}.")
    if 0 < len(grid.keys() & set(samples)) < len(grid):
        raise InputError(
            f"`select` keeps whole rows or whole features, but {name!r} varies along both "
            f"({listed(grid)}). Set the unwanted values to NaN instead."
        )


def _applied(contents: Contents, cut: Subset) -> Contents:
    grid, index, dim = cut
    samples, coords = contents.sample_dims or (), dict(contents.coords)
    on_samples = not grid.keys().isdisjoint(samples)
    for own, size in grid.items():
        # Without labels, only this says where in the input a row was.
        name = f"{own}_index"
        if on_samples and own not in coords and name not in coords:
            coords[name] = Field(name, _Positions(size), (own,))
    names = contents.variables
    are_columns = len(grid) == 1 and dim in coords and not on_samples and not contents.named
    are_columns = are_columns and labels_of(coords[str(dim)]) == names
    contents = replace(contents, coords=coords).mapped(
        partial(taken, grid=grid, index=index, dim=dim)
    )
    if are_columns:
        contents.variables = labels_of(contents.coords[str(dim)])
    if dim and len(grid) > 1 and not on_samples:
        contents.coords[dim] = Field(dim, np.asarray(index[: len(index)]), (dim,))
    kept = {*samples, dim} if on_samples else set(samples)
    contents.sample_dims = tuple(own for own in contents.features[0].sizes if own in kept)
    return contents


def cut_alike(data: Any, cuts: list[Subset]) -> Any:
    """Return an xarray object or a pandas frame as the cuts leave it, or None if it cannot be."""
    for grid, index, dim in cuts:
        (name, *others), places = grid, index[: len(index)]
        if isinstance(places, range):
            places = slice(places.start, places.stop, places.step) if dim else places[0]
        if hasattr(data, "isel") and not others:
            data = data.isel({name: places})
        elif others or (name == "sample" and hasattr(data, "dask")):
            return None
        elif name == "sample":
            data = data.iloc[places]
    return data
