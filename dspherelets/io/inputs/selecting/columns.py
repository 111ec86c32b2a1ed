"""Choose the columns of a table, whether it is text, Parquet or a data frame."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.fields import Contents, Field
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.selecting.choosing import check_named, refuse_options, wanted_names
from dspherelets.io.inputs.selecting.selection import Selection
from dspherelets.io.inputs.wording import listed

_MISSING_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "."}
_NUMBER_LIKE = re.compile(
    r"[^\w\s]{0,2} ?[.,]?\d[\d.,;'’\s]*([eEdD][-+]?\d+)?( ?[^\w\s]| [^\d\s]{1,4})?"
)
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d\d(\d\d)?|\d{4}\.\d\d\.\d\d")
_UNNAMED_INDEX = re.compile(
    r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.1"
)
_INDEX_NAMES = {"#", "index", "level_0", "id", "row", "rowid", "row_id", "rownames", "row.names"}
_LEFT_OUT = {"text": "not numbers", "index": "a row index", "empty": "empty"}

Kind = Literal["integers", "numbers", "lists", "index", "text", "empty"]


class Column(NamedTuple):
    """A column's name and what it holds. `fault` says why apparent numbers cannot be read."""

    name: str
    kind: Kind
    fault: str | None = None


def is_missing(cell: str) -> bool:
    """Say whether text is what people write for a missing value."""
    return cell.lower() in _MISSING_WORDS


def is_number_like(cell: str) -> bool:
    """Say whether text is a number in any spelling: with separators, a currency sign or a unit."""
    return (
        len(cell) < 64 and bool(_NUMBER_LIKE.fullmatch(cell)) and not _DOTTED_DATE.fullmatch(cell)
    )


def text_column(name: str, sample: Iterable[Any]) -> Column:
    """Return a column that is stored as text, with a fault if a sample of it is mostly numbers."""
    cells = [text for cell in sample if not is_missing(text := str(cell).strip())]
    numbers = list(filter(is_number_like, cells))
    if not numbers or 2 * len(numbers) < len(cells):
        return Column(name, "text")
    return Column(name, "text", f"it is stored as text, such as {numbers[0]!r}. Convert it")


class Table:
    """The columns of a table that a selection picks.

    Attributes
    ----------
    features : list of int
        Their positions.
    weights, label : int or None
        The positions of the weights and of the label.
    is_list : bool
        Whether the one feature column holds a list of numbers in each row.
    """

    def __init__(
        self, columns: Sequence[Column], selection: Selection, like: Layout | None, *, named: bool
    ) -> None:
        refuse_options(selection, "a table", "group")
        self._columns, self._named, self._notices = columns, named, list[str]()
        places = {column.name: place for place, column in enumerate(columns)}
        check_named(selection, places, "column")
        self.weights, self.label = (
            None if name is None else places[name]
            for name in (selection.weights_name, selection.label)
        )
        names = wanted_names(selection, like, places, "column")
        self.features = self._obvious() if names is None else [places[name] for name in names]
        self.is_list = columns[self.features[0]].kind == "lists"
        self._check()

    def _obvious(self) -> list[int]:
        places = [p for p in range(len(self._columns)) if p not in (self.weights, self.label)]
        kinds = {place: self._kind(place) for place in places}
        for kind, reason in _LEFT_OUT.items():
            if names := [self._shown(place) for place in kinds if kinds[place] == kind]:
                self._notices.append(f"Left out as {reason}: {listed(names)}.")
        chosen = [place for place, kind in kinds.items() if kind not in _LEFT_OUT]
        if not chosen:
            names = [self._shown(place) for place in kinds]
            raise InputError(
                f"The table has no column of numbers; its columns are {listed(names)}."
            )
        return chosen

    def _kind(self, place: int) -> Kind:
        name, kind, fault = self._columns[place]
        is_unnamed = _UNNAMED_INDEX.fullmatch(name) and (name or place == 0)
        if is_unnamed or (name.lower() in _INDEX_NAMES and (kind == "integers" or fault)):
            return "index"
        # A column that seems to be numbers is never left out unasked.
        return "numbers" if fault else kind

    def _shown(self, place: int) -> str:
        return self._columns[place].name or f"column {place + 1}"

    def _check(self) -> None:
        counts = Counter(column.name for column in self._columns)
        for place in self.used:
            name, kind, fault = self._columns[place]
            if fault:
                raise InputError(
                    f"Column {self._shown(place)!r} is mostly numbers, but {fault}, "
                    "or choose other columns with --variables."
                )
            if kind == "text":
                raise InputError(f"Column {name!r} does not hold numbers; choose another.")
            if kind == "lists" and self.features != [place]:
                raise InputError(
                    f"Column {name!r} holds lists, which cannot be joined with other columns. "
                    f"Pass --variables {name}, or name the others: "
                    f"{listed(self._shown(other) for other in self.features if other != place)}."
                )
            if counts[name] > 1 or not name:
                fault = f"is one of {counts[name]} named {name!r}" if name else "has no name"
                raise InputError(
                    f"Column {place + 1} {fault}. Give each column a name of its own, "
                    "in one header row with nothing above it."
                )

    @property
    def used(self) -> list[int]:
        """The positions of the features, and then of the weights."""
        return self.features + ([] if self.weights is None else [self.weights])

    def contents(
        self, values: Any, weights: Any, labels: Any, chunk_rows: int | None = None
    ) -> Contents:
        """Return the contents, given the features (n, p) and any weights and labels (n,)."""
        names = tuple(self._columns[place].name for place in self.features)
        chunks = (chunk_rows, values.shape[1]) if chunk_rows else None
        contents = Contents(
            [Field("the table", values, ("sample", "feature"), chunks=chunks)],
            variables=names if self._named or len(names) < len(self._columns) else None,
            sample_dims=("sample",),
            named=False,
            notices=self._notices,
        )
        if self._named and not self.is_list:
            contents.coords["feature"] = Field("feature", np.array(names, object), ("feature",))
        if self.weights is not None:
            contents.weights = Field(self._columns[self.weights].name, weights, ("sample",))
        if self.label is not None:
            name = self._columns[self.label].name
            contents.coords[name] = Field(name, labels, ("sample",))
        return contents
