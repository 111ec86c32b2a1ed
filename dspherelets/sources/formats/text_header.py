"""Where the data of a text table begin: after any titles, and a header if there is one.

Names in a comment just above the rows are a header. So is a first line of numbers, if they are
evenly rising whole numbers, or stand out from the rows as wavelengths do. A line of dashes under
the header stands for units, unless it has no empty cell and the next rows have dashes too. A header
that lacks a name, as R's `write.table` saves row names, is refused.
"""

import re
from itertools import chain, pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.sources.formats.text_numbers import (
    are_codes,
    count_numbers,
    is_iso_date,
    is_missing,
    is_number,
    read_cells,
    thousands_mark,
)
from dspherelets.sources.formats.text_rows import MARK, Row, split_rows
from dspherelets.sources.wording import listed


class TextLayout(NamedTuple):
    """How a table is written. `read_header` finds that out."""

    separator: str
    names: list[str]
    numeric: list[bool]  # whether each column starts with numbers
    named: bool = True
    start: int = 1  # the line on which the data start
    trailing: int = 0  # separators at the end of each row, beyond the columns
    count_line: Row | None = None  # a line above the data that should hold the number of rows
    dates: tuple[int, ...] = ()  # the columns that start with ISO dates
    codes: tuple[int, ...] = ()  # those that start with codes, such as 007
    thousands: str = ""  # the comma or the point, if the other is known to mark decimals

    def is_comment(self, cells: list[str]) -> bool:
        """Tell a comment from a row whose label is, say, #12."""
        if not (mark := MARK.match(cells[0])):
            return False
        is_label = not self.numeric[0] and cells[0][mark.end() :][:1].strip()
        return not (is_label and len(cells) >= len(self.names) and any(map(is_number, cells)))

    def without_comment(self, cells: list[str]) -> list[str]:
        """Return a row's cells without a comment that follows the last column."""
        last = len(self.names) - 1
        end = " ".join(cells[last : last + 2])
        if "#" not in end and "//" not in end:
            return cells
        if re.search(r"\s(#|//)(?![A-Z/0]+[!?]|N/A)", end):
            cells = cells[: last + 1]
        if self.numeric[last]:
            return [
                *cells[:last],
                re.sub(r"(?<=\d)\s+(#|//).*", "", cells[last]),
                *cells[last + 1 :],
            ]
        return cells


def read_header(top: list[str], separator: str, notices: list[str]) -> TextLayout:
    """Return the form of the table that starts within the lines `top`."""
    rows = [row for row in split_rows(top, separator, 1) if any(map(_has_content, row.cells))]
    plain = [row for row in rows if not MARK.match(row.cells[0])]
    # From the bottom, since a long preamble may outnumber the rows of data.
    last = ([r for r in plain if any(map(is_number, r.cells))] or plain or rows)[-9:]
    if len(plain) < 2 and len(marked := [r for r in rows if any(map(is_number, r.cells[1:]))]) > 1:
        last = marked[-9:]
    width = mode(len(row.cells) for row in reversed(last)) if last else 1
    if width == 1:
        raise InputError(
            f"The rows have one column, as in {top[-1].strip()[:60]!r}. Separate the columns."
        )
    sample = [row.cells for row in last if len(row.cells) == width]
    numeric = [2 * count_numbers(c) >= len(c) for c in zip(*sample, strict=True)]
    filled = max(len(_trimmed(cells)) for cells in sample)
    form = TextLayout(separator, [""] * filled, numeric)

    table = [
        Row(form.without_comment(row.cells), row.lines) if any(map(is_number, row.cells)) else row
        for row in rows
        if not form.is_comment(row.cells)
    ] or rows
    fitting = [
        Row(cells, row.lines)
        for row in table
        if filled <= len(cells := _glued(row.cells, separator, width))
        and len(_trimmed(cells)) <= width
        and (any(cells[1:]) or is_number(cells[0]))
    ] or table[-1:]
    place = _first_of_table(fitting, table, numeric)
    first, body = fitting[place], [row.cells for row in fitting[place + 1 :]]
    has_header = _is_header(first.cells, body)
    titles = [row for row in rows if row.lines[0] < first.lines[0]]
    after = next((row for row in table if row.lines[0] > first.lines[0]), first)
    count = next((row for row in [*titles, after] if is_count(row.cells, width)), None)
    for row in titles:
        if row is not count and _is_numbers(row.cells):
            raise row.misfit(width)

    names = first.cells[:width] if has_header else _commented_names(titles, form, width)
    if texts := [row for row in titles if row is not count]:
        notices.append(f"Skipped the text above the table, from {texts[0].cells[0][:60]!r}.")
    if has_header and any(map(is_number, first.cells)):
        notices.append(f"Read the first line as a header: {listed(first.cells, 6)}.")
    if not names:
        _refuse_short_header(texts[-1].cells if texts else [], separator, width)
        notices.append("The table has no header: its first line is read as data.")
    named, names = bool(names), names or [f"column{place + 1}" for place in range(width)]
    start = first.lines.stop if has_header else first.lines.start
    if has_header and _is_units(after, first, body):
        notices.append(f"Skipped line {after.lines[0]:,}, which has only dashes, as one of units.")
        start = after.lines.stop
    columns = zip(*(cells[: len(names)] for cells in sample), strict=True)
    dates = tuple(place for place, cells in enumerate(columns) if any(map(is_iso_date, cells)))
    data = [row.cells for row in fitting if row.lines[0] >= start]
    numbers = {
        p: cells for p, cells in enumerate(zip(*data, strict=False)) if p < width and numeric[p]
    }
    codes = tuple(place for place, cells in numbers.items() if are_codes(cells))
    thousands, trailing = thousands_mark(chain(*numbers.values())), width - len(names)
    return TextLayout(
        separator, names, numeric, named, start, trailing, count, dates, codes, thousands
    )


def _is_units(row: Row, header: Row, body: list[list[str]]) -> bool:
    """Say whether dashes just under the header mean "no unit", and not a row of gaps."""
    if row.lines.start != header.lines.stop or set(row.cells) - {""} != {"-"}:
        return False
    # A row of gaps has its labels, or is like other rows of gaps.
    return "" in row.cells or not any("-" in cells for cells in body[1:])


def is_count(cells: list[str], width: int) -> bool:
    """Say whether a line could give the number of rows, and perhaps of columns, as in PTS."""
    is_short = len(cells) < width and cells[1:] in ([], [str(width)], [str(width - 1)])
    return is_short and cells[0].isdecimal()


def _has_content(cell: str) -> bool:
    """Say whether a cell is more than padding, or a rule such as -----."""
    return bool(cell) and not re.fullmatch(r"[-=_*~`+#/% ]{3,}", cell)


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def _glued(cells: list[str], separator: str, width: int) -> list[str]:
    """Join units to their names, where the spaces of "x [m] y [m]" have parted them."""
    if separator != " " or len(cells) <= width:
        return cells
    return re.split(r" (?![\[(])", " ".join(cells))


def _is_numbers(cells: list[str]) -> bool:
    return 2 * count_numbers(cells) > len(_trimmed(cells)) and bool(is_number(cells[0]))


def _is_names(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and not any(map(is_number, cells))


def _first_of_table(fitting: list[Row], table: list[Row], numeric: list[bool]) -> int:
    """Return the place of the header, or else of the data, among rows as wide as the table."""

    def is_data(row: Row) -> bool:
        cells = [cell for cell, wanted in zip(row.cells, numeric, strict=False) if wanted]
        return any(map(is_number, cells)) and all(is_number(c) or is_missing(c) for c in cells)

    data = place = next((place for place, row in enumerate(fitting) if is_data(row)), 0)
    lines = {row.lines for row in fitting}
    prose = [
        r.lines[0] for r in table if r.lines not in lines and any(map(str.isalpha, r.cells[0]))
    ]
    while place:
        above, row = fitting[place - 1 : place + 1]
        is_parted = above.lines.stop < row.lines.start
        if place == data:
            # One line that does not fit is more likely a faulty row than the end of a preamble.
            is_parted = sum(above.lines[0] < line < row.lines[0] for line in prose) > 1
        if (is_parted and (place == data or _is_names(row.cells))) or above.cells[0].endswith(":"):
            break
        place -= 1
    # No header has so many rows.
    return data - 1 if data - place > 3 and _is_names(fitting[data - 1].cells) else place


def _commented_names(titles: list[Row], form: TextLayout, width: int) -> list[str]:
    """Return the names in a comment just above the data, such as "# x y z" or "//X Y Z"."""
    for row in titles[:-4:-1]:
        text = form.separator.join(row.cells)
        if mark := MARK.match(text):
            rest = re.sub(r"(?i)^(columns|fields)\b\W*", "", text[mark.end() :].strip())
            own = next(split_rows([rest], form.separator, 1)).cells
            words = _glued(re.split(r"[\s,;|]+", rest), " ", width)
            for names in (own, row.cells if form.separator != " " else [], words):
                if len(form.names) <= len(names) <= width and _is_names(names):
                    return names
    return []


def _refuse_short_header(cells: list[str], separator: str, width: int) -> None:
    is_short = len(cells) == width - 1 if separator == " " else any(cells[1:])
    if is_short and not MARK.match(cells[0]) and not cells[0].endswith(":"):
        raise InputError(
            f"The header ({listed(cells, 6)}) has {len(cells)} columns, but the rows have {width}. "
            "Name every column, also one of row names, and quote numbers that hold the separator."
        )


def _is_header(row: list[str], body: list[list[str]]) -> bool:
    """Say whether the row has no number, has a word above numbers, or is an axis."""
    if not any(map(is_number, row)):
        return not all(map(is_missing, row))
    columns = list(zip(row, *body[:100], strict=False))
    for name, *cells in columns:
        if not (is_missing(name) or is_number(name)):
            tally = read_cells(cells, range(len(cells))).tally
            if 2 * tally.numbers > len(cells):
                return True
    is_axis = _is_axis([column for column in columns if is_number(column[0])])
    return is_axis or (_counts(row) and not any(map(_counts, body)))


def _is_axis(columns: list[tuple[str, ...]]) -> bool:
    """Say whether the first numbers are wavelengths, depths or the like. That takes two signs."""
    flat = [cell for column in columns for cell in column]
    values = read_cells(flat, range(len(flat))).values.reshape(len(columns), -1)
    first, body = values[:, 0], np.ma.masked_invalid(values[:, 1:])
    if body.shape[1] < 5 or len(set(first)) < max(len(first), 2):
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(values, axis=0)
    ordered = np.asarray((steps > 0).all(axis=0) | (steps < 0).all(axis=0))
    low, high = body.min(axis=1), body.max(axis=1)
    is_far = (np.maximum(low - first, first - high) > high - low).filled(False).mean() > 0.5
    is_whole = (
        all(c[0].isdecimal() for c in columns) and np.ma.filled(body % 1 > 0, True).mean() > 0.8
    )
    is_ordered = ordered[0] and len(first) > 2
    is_alone = is_ordered and len(first) > 7 and not ordered[1:].any()
    return sum([is_far, is_whole and len(first) > 3, is_ordered, is_alone]) > 1


def _counts(row: list[str]) -> bool:
    """Say whether whole numbers rise evenly, as years or pandas' 0, 1, 2 do."""
    cells = row if row[0].isdecimal() else row[1:]
    if not all(map(str.isdecimal, cells)) or (len(cells) < 3 and cells != ["0", "1"]):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return len(steps) == 1 and steps.pop() > 0
