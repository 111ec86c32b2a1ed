"""Put files in the order of a coordinate, and leave out the rows that an earlier file has.

Without a coordinate, or where it starts anew in each file, paths are put in natural order, and
objects keep that of their list. A file of over 4,096 rows is judged by its first and last time.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.exceptions import InputError
from dspherelets.sources.archives.agreeing import holds_times
from dspherelets.sources.archives.members import Member
from dspherelets.sources.archives.repeats import agree, shared_places
from dspherelets.sources.coordinates import Coordinate, is_date, texts_of
from dspherelets.sources.fields import Contents
from dspherelets.sources.views import taken
from dspherelets.sources.wording import listed

#: A coordinate of a file is read whole up to this length.
LONGEST_READ_WHOLE = 2**12
_NOT_A_TIME = np.int64(-(2**63))


class Spans(NamedTuple):
    """The least and greatest label of each part along a dimension, from the coordinate `name`."""

    dim: str
    name: str
    ends: list[tuple[Any, Any]]
    falling: bool
    #: False for whole numbers that may only count each file's rows.
    are_places: bool

    @property
    def ranked(self) -> list[int]:
        return sorted(range(len(self.ends)), key=lambda k: self.ends[k][0])

    def overlaps(self) -> list[tuple[int, int]]:
        """Return parts with an earlier one that they reach into: the last, or the furthest."""
        ranked, pairs = self.ranked, []
        furthest = ranked[0]
        for last, k in pairwise(ranked):
            earlier = dict.fromkeys([furthest, last])
            pairs += [(k, other) for other in earlier if self.ends[k][0] <= self.ends[other][1]]
            furthest = max(furthest, k, key=lambda k: self.ends[k][1])
        return pairs

    def order(self) -> list[int]:
        """Return the order of the labels. Numbers that start anew in each file give none."""
        if not self.are_places and self.overlaps():
            return list(range(len(self.ends)))
        return self.ranked[::-1] if self.falling else self.ranked


def spans_of(parts: list[Contents], dim: str) -> Spans | None:
    """Return the spans of the coordinate that orders a dimension, if one does."""
    first = parts[0]
    times = [name for name, c in first.coords.items() if c.dims == (dim,) and holds_times(c)]
    # A table's other columns of times are coordinates only when they are asked for.
    name = first.time or (times[0] if times and first.named and dim not in times else dim)
    fields = [part.coords[name] for part in parts if name in part.coords]
    kinds = {field.values.dtype.kind for field in fields}
    # A table's dates may be ISO text, which sorts as they do.
    if not (kinds <= set("iufmM") or (first.time and len(kinds) == 1)):
        return None
    if len(fields) < len(parts) or any(field.dims != (dim,) for field in fields):
        return None
    seen = [_ends(Coordinate(field)) for field in fields]
    if not all(map(len, seen)) or len(set(map(holds_times, fields))) > 1:
        return None
    falling = any(len(v) > 1 for v in seen) and all((v[1:] < v[:-1]).all() for v in seen)
    is_time = name in (*times, first.time) or name.lower() == "time"
    if not (is_time or falling or all((v[1:] >= v[:-1]).all() for v in seen)):
        return None
    is_place = "f" in kinds or "units" in fields[0].attrs or dim not in (first.sample_dims or ())
    return Spans(dim, name, [(v.min(), v.max()) for v in seen], falling, is_time or is_place)


def _ends(coordinate: Coordinate) -> Array:
    """Return one file's values of a coordinate, or its first and last if they are many."""
    (size,) = coordinate.shape
    boxes = [slice(0, size)] if size <= LONGEST_READ_WHOLE else [slice(0, 1), slice(size - 1, size)]
    values = np.concatenate([coordinate[box] for box in boxes])
    if values.dtype.kind == "O":
        return np.array([text for text in values if is_date(text[:10])], object)
    return values[(values == values) & (values != _NOT_A_TIME)]


def without_overlaps(
    members: list[Member], parts: list[Contents], spans: Spans, notices: list[str]
) -> dict[int, Contents]:
    """Return the parts that hold anything new, by number, without what an earlier one holds."""
    dim, kept = spans.dim, dict(enumerate(parts))
    repeated: dict[int, list[Ints]] = {}
    same, other = [], []
    for k, earlier in spans.overlaps():
        own, theirs = parts[k], parts[earlier]
        names = f"{members[earlier].name} and {members[k].name}"
        places = shared_places(own.coords[spans.name], theirs.coords[spans.name])
        if not len(places[0]):
            if dim not in (own.sample_dims or ()):
                raise InputError(f"The files cannot be joined: {dim} interleaves in {names}.")
        elif all(map(partial(agree, dim=dim, places=places), own.features, theirs.features)):
            repeated.setdefault(k, []).append(places[0])
            same.append(names)
        elif spans.are_places:
            _check_distinct(own, theirs, spans, places, names)
            other.append(names)
    for k, found in repeated.items():
        size = parts[k].sizes[dim]
        new: Any = np.setdiff1d(np.arange(size), np.concatenate(found))
        if not len(new):
            del kept[k]
            continue
        new = range(new[0], new[-1] + 1) if new[-1] - new[0] < len(new) else new
        kept[k] = parts[k].mapped(partial(taken, grid={dim: size}, index=new, dim=dim))
    if same:
        notices.append(f"{listed(same, 2)} overlap along {spans.name}. What both hold counts once.")
    if other:
        notices.append(
            f"{listed(other, 2)} have other rows at the same {spans.name}. All are kept."
        )
    return kept


def _check_distinct(
    own: Contents, theirs: Contents, spans: Spans, places: tuple[Ints, Ints], names: str
) -> None:
    """Refuse two values at one place of a grid, unless a coordinate, say a station, parts them."""
    dim = spans.dim
    others = own.coords.keys() & theirs.coords.keys() - {*own.added, *own.sizes, spans.name}
    if dim in (own.sample_dims or ()) and (
        not own.named
        or spans.name != dim
        or not all(agree(own.coords[name], theirs.coords[name], dim, places) for name in others)
    ):
        return
    ends = texts_of(taken(own.coords[dim], {dim: own.sizes[dim]}, places[0][[0, -1]], dim))
    raise InputError(
        f"{names} both have {dim} {' to '.join(dict.fromkeys(ends))}, but with other values. "
        "Leave one version out. If both count, as the members of an ensemble do, add file to "
        "`sample_dims`, or give each file a scalar coordinate of its own."
    )
