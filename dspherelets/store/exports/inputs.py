"""A result does not hold its input. Find that again, and make sure that it is the same."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dspherelets.arrays import values_of
from dspherelets.exceptions import InputError
from dspherelets.locations.paths import Location, Options
from dspherelets.notices import warn
from dspherelets.sources import Selection, Source, open_source
from dspherelets.sources.archives.listing import in_parallel
from dspherelets.sources.archives.members import Member, members_of
from dspherelets.sources.checksums import has_checksums
from dspherelets.sources.readers import reader_of_file
from dspherelets.sources.wording import listed
from dspherelets.store.exports.clouds import (
    Column,
    Points,
    ScanPoints,
    TablePoints,
    axes_among,
    feature_names,
    named_axes,
)
from dspherelets.store.exports.rows import Series, StoredRows
from dspherelets.store.single_files import files_of
from dspherelets.store.tables import read_table

_COMPARED_ROWS = 8


def find_points(
    rows: StoredRows, inputs: Sequence[Location], position: str | None, options: Options
) -> Points:
    """Return the rows as points of the input, or where there is none, of an output."""
    points = _found(rows, inputs, rows.output(position, "position") if position else None, options)
    if points.position:
        points.axes_of(points.position)
    if texts := [series.name for series in points.labels() if series.dtype.kind not in "biuf"]:
        warn(f"Left out as text, which a point cloud cannot hold: {listed(texts)}.")
    return points


def _found(
    rows: StoredRows, inputs: Sequence[Location], position: Series | None, options: Options
) -> Points:
    places: list[Location] = [*(inputs or files_of(rows.header["input"]))]
    if not places:
        return Points(rows, position or _stand_in(rows))
    try:
        members = members_of(places, Selection(), None, options).each
    except FileNotFoundError as error:
        if inputs:
            raise
        if position is None:
            raise InputError(
                f"A point cloud takes its points from the input, but {listed(places, 2)} is not "
                "there. Say where it is with `input`, or place them at an output with `position`."
            ) from error
        warn("The input is no longer there, so its attributes and coordinate system are left out.")
        return Points(rows, position)

    data, settings = places[0] if len(places) == 1 else places, rows.header["settings"]
    weights = settings.get("weights") if settings.get("weights") != "an array" else None
    selection = Selection(weights=weights, select=settings.get("select"))
    like = replace(rows.layout, order=None)
    source = open_source(data, selection, like=like, storage_options=options)
    _check_same(rows, source, named=bool(inputs))
    # The rows follow these files, of which copies of others are none.
    by_name = {member.name: member for member in members}
    members = [by_name[name] for name in source.locations] or members
    members = [
        m._replace(reader=m.reader or reader_of_file(m.system, m.data, m.name)) for m in members
    ]
    if all(member.reader and member.reader.name == "LAS" for member in members):
        return ScanPoints(rows, position, members)

    first, *others = in_parallel(lambda member: _columns(member, rows), members)
    columns = {
        name: Column(meant, np.result_type(dtype, *(other[name].dtype for other in others)))
        for name, (meant, dtype) in first.items()
        if all(name in other for other in others)
    }
    # Wide rows are no points, but their embedding is.
    has_axes = len(named_axes([column.name for column in columns.values()])) == 3
    if position and not has_axes and len(feature_names(rows)) > 3:
        return Points(rows, position)
    if not {*feature_names(rows)} < {*columns}:
        return TablePoints(rows, position, source, {})
    selection = Selection(rows.layout.group, tuple(columns), select=selection.select)
    return TablePoints(
        rows, position, open_source(data, selection, storage_options=options), columns
    )


def _columns(member: Member, rows: StoredRows) -> dict[str, Column]:
    """Return each number that a file has for a point."""
    assert member.reader
    with member.named_in_errors():
        if declared := getattr(member.reader.load(), "properties", None):
            return {n: Column(n, t) for n, t in declared(member.system, member.data).items()}
        contents = member.read(Selection(), replace(rows.layout.unplaced, order=None))
    return {name: Column(meant, np.dtype(float)) for name, meant in contents.columns.items()}


def _stand_in(rows: StoredRows) -> Series:
    # An output with a meaning of its own, such as a normal, is no position.
    like = (name for name in rows.held if name in ("approximation", "denoised", "filled"))
    name = min(like, default=None)
    if name is None:
        raise InputError(
            f"{rows.folder.name} was made from data in memory, and holds no positions. "
            "Save the data as a file, and name that with `input`."
        )
    axes_among(rows.held[name].inner_names)
    warn(
        f"The input was in memory, so each point is placed at its {name}. "
        "Name a file of the rows with `input`, or another output with `position`."
    )
    return rows.held[name]


def _check_same(rows: StoredRows, source: Source, *, named: bool) -> None:
    """Refuse an input whose rows may be others than the result's."""
    if source.layout.sample_shape != rows.layout.sample_shape:
        raise InputError(
            f"{source.name} has {source.layout.n_rows:,} rows, but {rows.folder.name} was made "
            f"from {rows.layout.n_rows:,}. Name the input that it was made from with `input`."
        )
    now, then = source.inventory().fingerprint, rows.header["fingerprint"]
    if not named and now.get("files") != then.get("files"):
        raise InputError(
            f"{source.name} has been written or copied since {rows.folder.name} was made from it. "
            "If it still has the same points in the same order, name it with `input`."
        )
    if named and not _has_same_rows(rows, source):
        raise InputError(
            f"{source.name} has other points than {rows.folder.name} was made from, "
            "or has them in another order."
        )


def _has_same_rows(rows: StoredRows, source: Source) -> bool:
    header = rows.header
    if "checksums" in header:
        return has_checksums(source, header["checksums"])
    # The sample of an updated model is not that of its last input.
    if "sample" in header["groups"] and "earlier_inputs" not in header:
        return _has_sample(rows, source)
    warn(f"{rows.folder.name} has no record of its rows, so `input` is taken on trust.")
    return True


def _has_sample(rows: StoredRows, source: Source) -> bool:
    """Say whether an input has a few of the rows that a fit keeps, each in its place."""
    sample, features = (values_of(read_table(rows.folder, g)) for g in ("sample", "features"))
    used, count = features["used"], len(sample["position"])
    for row in np.linspace(0, count - 1, _COMPARED_ROWS).astype(int):
        place = np.unravel_index(sample["position"][row], source.layout.sample_shape)
        [values] = source.read(tuple(slice(int(i), int(i) + 1) for i in place)).values
        fitted = ((values - features["offset"]) / features["scale"])[used]
        if (abs(fitted - sample["observed"][row]) > 1e-6 * abs(fitted)).any():
            return False
    return True
