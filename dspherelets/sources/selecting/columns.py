"""Choose the columns of a table, whether it is text, Parquet, a point cloud or a data frame."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.arranging import unused_name
from dspherelets.sources.selecting.choosing import (
    check_named,
    names_selected,
    refuse_options,
    wanted_names,
)
from dspherelets.sources.selecting.roles import (
    counts_rows,
    is_code_name,
    is_flag_name,
    is_stamp_name,
    is_time_name,
    mostly_rises,
)
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import listed, not_found

SAMPLE_ROWS = 1000

_UNNAMED_INDEX = re.compile(
    r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.1"
)
_INDEX_NAMES = {"#", "index", "level_0", "id", "row", "rowid", "row_id", "rownames", "row.names"}
_is_total = re.compile(r"(?i)(.+[\W_])?(totals?|sum|summe|gesamt)([\W_].*)?|all").fullmatch
_NUMBERS = ("integers", "numbers", "codes")
_CODES = "identifiers or codes"
_LEFT_OUT = {"text": "not numbers", "index": "a row index", "codes": _CODES, "empty": "empty"}

Kind = Literal["integers", "numbers", "flags", "lists", "index", "codes", "text", "empty"]


class TableColumn(NamedTuple):
    """A column's name and what it holds. `fault` says why apparent numbers cannot be read."""

    name: str
    kind: Kind
    fault: str | None = None


def may_be_index(name: str) -> bool:
    """Say whether the name makes a column of whole numbers an index, a code or a flag."""
    return name.lower() in _INDEX_NAMES or bool(is_flag_name(name) or is_code_name(name))


class Table(NamedTuple):
    """A table as its reader sees it.

    Attributes
    ----------
    read
        Gives the columns at a list of positions as an array (n, p) of numbers, or the column at
        one position as an array (n,) of numbers or labels. It need not read them yet.
    named
        False if the names of the columns were made up.
    chunk_rows
        The rows that are decoded as a unit, or None if any slice is cheap.
    features
        The default features, where the format says which they are.
    dates, saved_index
        The places of the columns of dates, and of a saved index. With `dates`, the index or else
        the only column of times labels the rows.
    """

    columns: Sequence[TableColumn]
    read: Callable[[Any], Any]
    named: bool = True
    chunk_rows: int | None = None
    features: tuple[str, ...] = ()
    dates: Sequence[int] | None = None
    saved_index: Sequence[int] = ()

    def contents(
        self, selection: Selection, like: Layout | None, notices: Sequence[str] = ()
    ) -> Contents:
        """Return the columns that a selection picks, after the reader's own `notices`."""
        refuse_options(selection, "a table", "group")
        places = {column.name: place for place, column in enumerate(self.columns)}
        check_named(selection, places, "column")
        select, notices = selection.select or {}, list(notices)
        for name in select.keys() - {*places, "sample", "feature", "file"}:
            raise not_found("column", name, places, "`select`")
        names = wanted_names(selection, like, places, "column") or self.features
        reasons = {} if names else self._reasons(selection, like)
        features = [places[name] for name in names] or [p for p in reasons if not reasons[p]]
        for reason in dict.fromkeys([*_LEFT_OUT.values(), *filter(None, reasons.values())]):
            if left_out := [self._shown(place) for place in reasons if reasons[place] == reason]:
                notices.append(f"Left out as {reason}: {listed(left_out)}.")
        weights = [places[name] for name in [selection.weights_name] if name is not None]
        self._check(features, weights)

        values, names = self.read(features), tuple(self.columns[place].name for place in features)
        chunks = (min(self.chunk_rows, 2**25 // values.shape[1] + 1),) if self.chunk_rows else None
        field = Field(
            "the table", values, ("sample", "feature"), chunks=chunks and chunks + values.shape[1:]
        )
        contents = Contents(
            [field],
            variables=names if self.named or len(names) < len(self.columns) else None,
            sample_dims=("sample",),
            named=False,
            notices=notices,
            columns=self._of_numbers(),
            codes=tuple(self.columns[p].name for p in reasons if reasons[p] == _CODES),
        )
        if self.named and self.columns[features[0]].kind != "lists":
            contents.coords["feature"] = Field("feature", np.array(names, object), ("feature",))
        for place in weights:
            contents.weights = Field(self.columns[place].name, self.read(place), ("sample",))
        for name in [selection.label, *names_selected(selection, like)]:
            if name in places:
                contents.coords[name] = Field(name, self.read(places[name]), ("sample",))
        if self.dates is not None:
            self._label_rows(contents, self.dates, {*features, *weights})
        return contents

    def _of_numbers(self) -> dict[str, str]:
        counts, kinds = Counter(c.name for c in self.columns), (*_NUMBERS, "flags")
        sound = (c.name for c in self.columns if c.kind in kinds and not c.fault)
        return {name: name for name in sound if name and counts[name] == 1}

    def _label_rows(self, contents: Contents, dates: Sequence[int], used: set[int]) -> None:
        times = [place for place in dates if place in self.saved_index] or dates
        times = times or [
            p for p in range(len(self.columns)) if p not in used and self._is_clock(p)
        ]
        time = times[0] if len(times) == 1 else None
        for place in dict.fromkeys([*self.saved_index, *([] if time is None else [time])]):
            name = self.columns[place].name
            if name not in contents.coords or name == "feature":
                name = "index" if _UNNAMED_INDEX.fullmatch(name) else name
                name = unused_name(name, {"sample", "feature", *contents.coords})
                contents.coords[name] = Field(name, self.read(place), ("sample",))
                contents.added += (name,)
            if place == time:
                contents.time = name

    def _is_clock(self, place: int) -> bool:
        name, kind, fault = self.columns[place]
        is_named = (is_stamp_name(name) or is_time_name(name)) and kind in _NUMBERS
        return bool(is_named) and not fault and self._derived(place, [place]) == "times"

    def _reasons(self, selection: Selection, like: Layout | None) -> dict[int, str | None]:
        """Return why each column is no feature, or None if it is one."""
        roles = (selection.weights_name, selection.label, *selection.coords_named)
        places = [place for place, column in enumerate(self.columns) if column.name not in roles]
        # A range crops a feature, but values pick out a class.
        picked = [
            n for n, wanted in (selection.select or {}).items() if not isinstance(wanted, slice)
        ]
        reasons = {
            place: "chosen by `select`"
            if self.columns[place].name in picked
            else self._unfit(place)
            for place in places
        }
        chosen = [place for place in places if not reasons[place]]
        if not chosen:
            names = [self._shown(place) for place in places]
            raise InputError(
                f"The table has no column of numbers; its columns are {listed(names)}."
            )
        if not like or like.n_features != len(chosen):
            derived = dict.fromkeys(self._identifiers(chosen), _CODES) | {
                place: reason for place in chosen if (reason := self._derived(place, chosen))
            }
            measured = [place for place in chosen if place not in derived]
            if len(measured) > 1 or any(self.columns[p].kind == "lists" for p in measured):
                reasons |= derived
        return reasons

    def _unfit(self, place: int) -> str | None:
        name, kind, fault = self.columns[place]
        is_unnamed = _UNNAMED_INDEX.fullmatch(name) and (name or place == 0)
        if is_unnamed or (name.lower() in _INDEX_NAMES and (kind == "integers" or fault)):
            return _LEFT_OUT["index"]
        if fault and is_code_name(name):
            return _CODES
        # A column that seems to be numbers is never left out unasked.
        return None if fault else _LEFT_OUT.get(kind)

    def _derived(self, place: int, chosen: list[int]) -> str | None:
        """Say whether a column of numbers describes the measurements, instead of being one."""
        name, kind, fault = self.columns[place]
        if kind == "flags" or (kind == "integers" and is_flag_name(name)):
            return "flags"
        if kind != "lists" and is_stamp_name(name):
            return "times"
        if fault or kind == "lists":
            return None
        if is_time_name(name) and mostly_rises(self._sample([place])[:, 0]):
            return "times"
        plain = [
            p for p in chosen if self.columns[p][1:] in (("integers", None), ("numbers", None))
        ]
        if _is_total(name) and _sums_neighbors(self._sample(plain), plain.index(place)):
            return "totals"
        return None

    def _identifiers(self, chosen: list[int]) -> list[int]:
        """Return the columns of whole numbers that name or count the rows."""
        whole = [place for place in chosen if self.columns[place][1:] == ("integers", None)]
        found = []
        for place, head in zip(whole, self._sample(whole).T if whole else (), strict=True):
            name = self.columns[place].name
            if is_code_name(name):
                found.append(place)
            elif counts_rows(name, head):
                # The columns of a grid's points also count, but start anew.
                values = self.read([place])
                last = np.asarray(values[values.shape[0] - 1 : values.shape[0], 0:1]).item()
                found += [place] if last - head[0] >= values.shape[0] - 1 else []
        return found

    def _sample(self, places: list[int]) -> Floats:
        values = self.read(places)
        return np.asarray(values[0 : min(values.shape[0], SAMPLE_ROWS), 0 : len(places)], float)

    def _shown(self, place: int) -> str:
        return self.columns[place].name or f"column {place + 1}"

    def _check(self, features: list[int], weights: list[int]) -> None:
        counts = Counter(column.name for column in self.columns)
        for place in features + weights:
            name, kind, fault = self.columns[place]
            if fault:
                raise InputError(
                    f"Column {self._shown(place)!r} is mostly numbers, but {fault}, "
                    "or choose other columns with `variables`."
                )
            if kind == "text":
                raise InputError(f"Column {name!r} does not hold numbers; choose another.")
            if kind == "lists" and features != [place]:
                raise InputError(
                    f"Column {name!r} holds lists, which cannot be joined with other columns. "
                    f'Pass `variables="{name}"`, or name the others: '
                    f"{listed(self._shown(other) for other in features if other != place)}."
                )
            if counts[name] > 1 or not name:
                fault = f"is one of {counts[name]} named {name!r}" if name else "has no name"
                raise InputError(
                    f"Column {place + 1} {fault}. Give each column a name of its own, "
                    "in one header row with nothing above it."
                )


def _sums_neighbors(rows: Floats, place: int) -> bool:
    """Say whether a column is the sum of two or more that stand just before it, or just after."""
    rows = rows[np.isfinite(rows[:, place])]
    for side in (rows[:, :place][:, ::-1], rows[:, place + 1 :]):
        errors = abs(np.nancumsum(side, axis=1)[:, 1:] - rows[:, [place]]).sum(axis=0)
        if (errors < 0.005 * abs(rows[:, place]).sum()).any():
            return True
    return False
