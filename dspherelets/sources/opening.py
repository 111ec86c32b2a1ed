"""Open any input as a `Source`, and give results back in the container that it came in."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.locations.paths import Options
from dspherelets.sources.archives.joining import join, with_samples
from dspherelets.sources.archives.members import Member, Members, members_of, read_all
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout
from dspherelets.sources.readers import PANDAS, reader_of_object
from dspherelets.sources.selecting.arranging import arrange
from dspherelets.sources.selecting.cutting import cut, cut_alike
from dspherelets.sources.selecting.matching import matched
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.source import Source, with_missing_values
from dspherelets.sources.space.placing import placed, placed_in
from dspherelets.sources.weights import feature_weights, parse_feature_weights, weights_field

_EVERYTHING = Selection()


def open_source(
    data: Any,
    selection: Selection = _EVERYTHING,
    *,
    like: Layout | None = None,
    adding: bool = False,
    storage_options: Options = None,
) -> Source:
    """Open a path, a URL, a pattern, a Python object or a list of these as rows.

    Only metadata and what `select` names are read, except that text is parsed at once.

    Parameters
    ----------
    like
        The layout of a fit. Its selection is used where `selection` is silent,
        and the features are matched with its own and put in its order.
    adding
        Whether the rows are to join the fit's. Its conditions on what a row is then hold too.
    storage_options
        For the fsspec file system of a URL.

    Examples
    --------
    >>> source = open_source(np.arange(24).reshape(4, 3, 2), Selection(sample_axes=(0, 1)))
    >>> source.layout.describe()
    '12 rows (sample_0 4 × sample_1 3) of 2 features'
    >>> source.read((slice(1, 2), slice(0, 2))).values.tolist()
    [[6.0, 7.0], [8.0, 9.0]]
    """
    _check_alignment(data, selection.weights)
    space = like.space if like else None
    if like:
        names = [axis.name for axis in space.axes] if space else []
        like, selection = like.unplaced, replace(selection, use_coords=names or False)
    if like and adding:
        like = replace(like, select={**(like.select or {}), **like.row_select})
    marks = selection.missing_value
    marks = like.missing_value if marks is None and like else marks
    given = members_of(data, selection, like, storage_options)
    contents, members = _read(given, selection, like, marks)
    weighing = parse_feature_weights(selection.feature_weights)
    if isinstance(weighing, str) and weighing not in contents.coords:
        contents.coords[weighing] = _variable(members[0], weighing, contents)
    if selection.select or (like and like.select):
        # Weights from Python may be those of all rows, or only of the selected ones.
        with suppress(InputError):
            contents.weights = weights_field(selection.weights, contents)
    contents, cuts, conditions = cut(contents, selection.select, like)
    layout, coords = arrange(contents, missing_value=marks or None, **conditions)
    if like is not None:
        layout, notices = matched(layout, like, given.name, chosen=bool(selection.variables))
        contents.notices += notices
    weights = weights_field(selection.weights, contents)
    places = {id(member): place for place, member in enumerate(given.each)}
    joined = members if given.joined else []
    source = Source(
        replace(contents, coords=coords, weights=weights),
        layout,
        given.name,
        feature_weights=feature_weights(weighing, contents, layout),
        cuts=cuts,
        locations=[member.name for member in joined if member.system],
        order=[places[id(member)] for member in joined],
    )
    if like:
        return placed_in(space, source, contents)
    return placed(source, contents, selection.use_coords)


def _read(
    given: Members, selection: Selection, like: Layout | None, marks: Any
) -> tuple[Contents, list[Member]]:
    """Return the contents with their samples settled, and the members in the order of the rows."""
    if given.joined:
        found = [(m, with_missing_values(c, marks)) for m, c in read_all(given, selection, like)]
        return join(given, found, selection, like)
    contents = with_missing_values(given.each[0].read(selection, like), marks)
    return with_samples(contents, selection, like), given.each


def _check_alignment(data: Any, weights: Any) -> None:
    pandas = sys.modules.get("pandas")
    labelled = pandas and isinstance(data, pandas.DataFrame) and isinstance(weights, pandas.Series)
    if labelled and not data.index.equals(weights.index):
        raise InputError("The weights have another index than the frame. Reindex them to it.")


def _variable(member: Member, name: str, contents: Contents) -> Field:
    """Return a variable of the input that was not selected."""
    try:
        return member.read(Selection(contents.group or None, (name,)), None).features[0]
    except InputError as error:
        raise InputError(
            f"`feature_weights` names {name!r}, which is no variable or coordinate of the input."
        ) from error


def like_input(
    data: Any, source: Source, values: Any, *, per_row: bool, inner: str | None = None
) -> Any:
    """Return `values` labelled as `data` was.

    Parameters
    ----------
    data
        What `source` was opened from.
    values
        A NumPy or Dask array of `source.layout.sample_shape` if `per_row`, else of
        `source.layout.shape`.
    inner
        The name of one more, last dimension, which values `per_row` may have.

    Returns
    -------
    An array for arrays, a frame or series for frames, and an xarray object for the rest.
    NumPy and pandas inputs give computed results; the others stay as lazy as `values`.
    """
    first = data[0] if isinstance(data, list | tuple) else data
    in_files = source.locations or isinstance(first, str | os.PathLike)
    items = [] if in_files else [data[place] for place in source.order] or [data]
    readers = {reader_of_object(item) for item in items}
    gives = {reader.gives for reader in readers}
    if gives == {"array"}:
        if not any(hasattr(item, "dask") for item in items):
            return np.asarray(values)
        import dask.array

        return dask.array.asarray(values)
    if gives == {"own"} and len(readers) == 1:
        reader = readers.pop()
        if len(items) > 1:
            items = [sys.modules["pandas"].concat(items)] if reader is PANDAS else []
        if items and (whole := cut_alike(items[0], source.cuts)) is not None:
            return reader.load().like_object(whole, source, values, per_row=per_row, inner=inner)
    from dspherelets.sources.objects.xarray_objects import labelled

    return labelled(source, values, per_row=per_row, inner=inner)
