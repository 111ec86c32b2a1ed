"""CSV and other text tables. Text has no row ranges, so it is parsed once, when it is opened."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem

from dspherelets.arrays import Array, Box, Floats
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Categorical, Contents, NoRowsError
from dspherelets.sources.formats.spool import Spool
from dspherelets.sources.formats.text_blocks import ParsedBlock, read_blocks
from dspherelets.sources.formats.text_header import TextLayout, read_header
from dspherelets.sources.formats.text_numbers import CellCounts, categories, read_dates
from dspherelets.sources.formats.text_rows import (
    SEPARATORS,
    Row,
    find_separator,
    open_text,
    read_top,
    split_rows,
)
from dspherelets.sources.inventory import inventory_of_file
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.choosing import names_selected
from dspherelets.sources.selecting.columns import Table, TableColumn
from dspherelets.sources.selecting.roles import Totals, is_stamp_name, is_time_name
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import listed

_is_scan_name = re.compile(r"(?i)\.(pts|xyz(i|n|rgb)?)(\.(gz|bz2|xz))?($|\?)").search
#: What follows x, y and z in a scan without a header, by the number of its columns.
_SCAN_ATTRIBUTES = {4: "intensity", 6: "red green blue", 7: "intensity red green blue"}
_SKIPPED = {
    "empty": "row{} of empty cells",
    "comment": "comment{} among the rows",
    "footer": "line{} of text below the table",
    "totals": "row{} of totals or other summaries",
}


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected columns of a text table."""
    notices: list[str] = []
    # Taken first, so that a file which changes while it is parsed does not pass for the same.
    inventory = inventory_of_file(system, path)
    with open_text(system, path) as file:
        top = read_top(file)
        if not any(map(str.strip, top)):
            raise NoRowsError("The input file is empty.")
        separator = find_separator(top)
        if (separator, file.encoding) != (",", "utf-8"):
            notices.append(f"Read as {file.encoding} text, separated by {SEPARATORS[separator]}.")
        above: list[str] = []
        form = read_header(top, separator, above)
        body = _BodyReader(form, selection, like, split_rows(top[: form.start - 1], separator, 1))
        labelled = list({*body.labels, *body.dates})
        blocks = read_blocks("".join(top[form.start - 1 :]), file, form, labelled)
        spool = Spool(body.follow(blocks), inventory, selection.n_files)
    rows = body.finish(notices)
    notices += above
    if decimal_comma := next(filter(None, (tally.decimal_comma for tally in body.tallies)), ""):
        notices.append(f"Read commas as decimal marks, as in {decimal_comma}.")
    if grouped := next(filter(None, (tally.first.get("thousands") for tally in body.tallies)), ""):
        notices.append(f"Read thousands separators, as in {grouped}.")
        decimal_comma = decimal_comma or (grouped if form.thousands == "." else "")

    def read(places: Any) -> Any:
        values = spool.columns(places, rows)
        if isinstance(places, int) and places in body.labels:
            return Categorical(values, categories(list(body.labels[places])))
        return _Dates(values) if places in body.dates else values

    columns = [t.column(n, decimal_comma) for t, n in zip(body.tallies, form.names, strict=True)]
    for place in set(form.codes) & set(range(len(columns))):
        if columns[place].kind == "integers":
            columns[place] = columns[place]._replace(kind="codes")
    table = Table(columns, read, form.named, dates=body.dates)
    is_free = not selection.variables and (like is None or like.n_features == 3)
    if _is_scan_name(path) and len(columns) > 3 and is_free:
        table = table._replace(features=_position(columns, notices))
    contents, scan = table.contents(selection, like, notices), _is_scan_name(path)
    if scan and not form.named and (usual := _SCAN_ATTRIBUTES.get(len(columns))):
        usual = "nx ny nz" if (scan[1].lower(), len(columns)) == ("xyzn", 6) else usual
        meant = dict(zip(form.names, f"x y z {usual}".split(), strict=True))
        contents.columns = {name: meant[name] for name in contents.columns}
    return contents


def _position(columns: list[TableColumn], notices: list[str]) -> tuple[str, ...]:
    """Return the columns of a scan that say where a point is: x, y and z, or the first three."""
    names = [column.name for column in columns if column.kind != "text"]
    axes = [name for name in names if name.lower() in ("x", "y", "z")]
    position = axes if len(axes) == 3 else names[:3]
    if others := [column.name for column in columns if column.name not in position]:
        notices.append(f"Left out as attributes of the points: {listed(others)}.")
    return tuple(position)


class _Dates:
    """Times that the parsed rows hold as microseconds."""

    dtype = np.dtype("M8[us]")

    def __init__(self, values: Any) -> None:
        self._values, self.shape = values, values.shape

    def __getitem__(self, box: Box) -> Array:
        return self._values[box].astype(self.dtype)


class _BodyReader:
    """What the rows of a table have shown so far."""

    def __init__(
        self, form: TextLayout, selection: Selection, like: Layout | None, above: Iterable[Row]
    ) -> None:
        self.tallies = [CellCounts() for _ in form.names]
        features = selection.variables or (like and like.variables) or ()

        def is_number(place: int, name: str) -> bool:
            """Floats would round long codes, but hold times well enough, and without a list."""
            is_code = place in form.codes and not (is_stamp_name(name) or is_time_name(name))
            return form.numeric[place] and (name in features or not is_code)

        #: For each column of labels, the number that stands for each in the parsed rows.
        self.labels: dict[int, dict[str, int]] = {
            place: {}
            for place, name in enumerate(form.names)
            if name == selection.label
            or (name in names_selected(selection, like) and not is_number(place, name))
        }
        #: The only column of dates, if there is one.
        self.dates = [place for place in form.dates if not form.numeric[place]]
        self.dates *= len(self.dates) == 1
        self._form, self._totals, self._rows = form, Totals(), 0
        self._counts = Counter({"count": int(form.count_line.cells[0]) if form.count_line else 0})
        self._counts["empty"] = sum(len(row.cells) > 1 and not any(row.cells) for row in above)
        self._examples: dict[str, Row] = {}

    def follow(self, blocks: Iterable[ParsedBlock]) -> Iterator[Floats]:
        """Yield the rows of each block as numbers."""
        for values, lines, tallies, summaries, labels, odd in blocks:
            for sort, row in odd:
                is_count = sort == "count" and row != self._form.count_line
                self._counts[sort] += int(row.cells[0]) if is_count else sort != "count"
                if sort not in self._examples or len(row.lines) > len(self._examples[sort].lines):
                    self._examples[sort] = row
            if (footer := self._examples.get("footer")) and lines.max(initial=0) > footer.lines[0]:
                raise footer.misfit(len(self.tallies))
            for tally, later in zip(self.tallies, tallies, strict=True):
                tally.add(later)
            # In a column of years, say, such a word can only label a summary.
            certain = summaries & np.isnan(values[:, 0]) & ("summary" in tallies[0].first)
            totals = self._totals.subtotals(values, summaries, certain & self._form.numeric[0])
            for place, cells in labels.items():
                if place in self.labels:
                    known, texts = self.labels[place], cells.dictionary.tolist()
                    codes: Any = np.array([known.setdefault(text, len(known)) for text in texts])
                elif (codes := read_dates(cells.dictionary)) is None:
                    self.dates = []  # Such as 30 February, in a model's calendar.
                    continue
                values[:, place] = codes[cells.indices.to_numpy()]
            self._rows += len(values)
            yield values[~totals] if totals.any() else values

    def finish(self, notices: list[str]) -> range:
        """Check the table as a whole, and return which of the rows that were yielded are data."""
        rows, count = self._totals.data_rows(), self._form.count_line
        if count and self._counts["count"] != self._rows:
            raise InputError(
                f"Line {count.lines[0]:,} does not fit the table. It seems to announce "
                f"{self._counts['count']:,} rows, but there are {self._rows:,}. If the file is cut "
                "short, copy it again; otherwise remove the line."
            )
        if not rows:
            raise NoRowsError("The table has a header but no rows.")
        self._counts["totals"] = self._rows - len(rows)
        for sort, text in _SKIPPED.items():
            if number := self._counts[sort]:
                notices.append(f"Skipped {number:,} {text.format('s' * (number > 1))}.")
        # Two stray quotation marks swallow the rows between them.
        if row := self._examples.get("long"):
            lines = row.lines
            notices.append(f"A quoted cell makes one row of lines {lines[0]:,} to {lines[-1]:,}.")
        return rows
