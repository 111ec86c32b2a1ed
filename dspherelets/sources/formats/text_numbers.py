"""Read a column of text as numbers, and refuse where that would be a guess.

Spaces and apostrophes separate thousands, and so do commas or points if the first rows show that
the other marks decimals. Otherwise `1.200` is 1.2, and `1,200` is refused.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dspherelets.arrays import Array, Floats
from dspherelets.sources.selecting.columns import Kind, TableColumn
from dspherelets.sources.selecting.roles import LEAST_INEXACT, SUMMARY_WORDS

MISSING_WORDS = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "."]

_NUMBER = r"(?i)^[-+−]?((\d+[.,]?\d*|[.,]\d+)([ed][-+−]?\d+)?|inf|infinity)$"
# A number in any spelling: with separators, a currency sign or a unit.
_NUMBER_LIKE = (
    r"^[\pS\pP]{0,2} ?[.,]?\p{Nd}[\p{Nd}.,;'’\s\pZ]*([eEdD]?[-+]?\d+)?( ?[\pS\pP]| [^\d\s]{1,4})?$"
)
_DATE = r"^(\d\d?\.\d\d?\.\d\d(\d\d)?|\d{4}\.\d\d\.\d\d|\d+-\d+)$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d|$)"
_MARKS = {
    "point": r"\.\d",
    "comma": r",\d",
    # It cannot mark thousands: three digits do not follow it, or it follows 0 or four digits.
    "decimal comma": r",(\d\d?(\D|$)|\d{4}|\d{3}[eEdD])|(\b0|\d{4}),\d",
}
_RESPELLED = {",": ".", "−": "-", "D": "e", "d": "e"}
# These part thousands in any table. A comma or a point does so only if the other marks decimals.
_GAPS = " '’\u00a0\u202f\u2009"
_GROUPS = r"[-+−]?[1-9]\d?\d?([{}]\d\d\d)+"

is_number = re.compile(rf"{_NUMBER}|{_GROUPS.format(',.' + _GAPS)}([.,]\d+)?").fullmatch
is_iso_date = re.compile(_ISO_DATE).match


def read_dates(cells: Any) -> Floats | None:
    """Return ISO dates as microseconds in UTC, with NaN for other text. None if one is invalid."""
    times = np.full(len(cells), np.nan)
    is_date = matches(cells, _ISO_DATE)
    has_zone = matches(cells, r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$")
    cells = pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1")
    for chosen, zone in ((is_date & has_zone, "UTC"), (is_date & ~has_zone, None)):
        try:
            times[chosen] = cells.filter(chosen).cast(pa.timestamp("us", zone)).cast(pa.int64())
        except pa.ArrowInvalid:
            return None
    return times


def count_numbers(cells: Iterable[str]) -> int:
    """Return how many of the cells are plain numbers."""
    return sum(1 for cell in cells if is_number(cell))


def thousands_mark(cells: Iterable[str]) -> str:
    """Return the comma or the point, if some cells show that the other marks decimals.

    >>> [thousands_mark(cells) for cells in (["1,200", "3.5"], ["1.234,5"], ["1,200", "1.200"])]
    [',', '.', '']
    """
    text, found = "\n".join(cells), ""
    for mark, decimal in (",.", ".,"):
        plain = rf"[-+−]?(\d*[{decimal}](\d\d?|\d{{4,}})|(0|\d{{4,}})[{decimal}]\d+)"
        with_decimals = _GROUPS.format(mark + _GAPS) + rf"[{decimal}]\d+"
        millions = _GROUPS.format(mark) + rf"[{mark}]\d\d\d"
        found += mark if re.search(f"(?m)^({plain}|{with_decimals}|{millions})$", text) else ""
    return found if len(found) == 1 else ""


def _without_thousands(cells: Any, mark: str) -> tuple[Any, int]:
    """Return an Arrow array of texts without thousands separators, and the first that had any."""
    text = bytes(cells.buffers()[2] or b"")
    if not (marks := "".join(each for each in mark + _GAPS if each.encode() in text)):
        return cells, -1
    decimal = ".,".replace(mark, "")
    grouped = matches(cells, rf"^\s*{_GROUPS.format(marks)}([{decimal}]\d+)?\s*$")
    if not grouped.any():
        return cells, -1
    bare = pc.replace_substring_regex(cells, f"[{marks}]", "")
    return pc.if_else(grouped, bare, cells), int(grouped.argmax())


def are_codes(cells: Sequence[str]) -> bool:
    """Say whether all cells are digits, and a float would lose leading zeros or last digits."""
    if not all(cell.isdecimal() or is_missing(cell) for cell in cells):
        return False
    digits = filter(str.isdecimal, cells)
    return any(cell[0] == "0" != cell or LEAST_INEXACT <= float(cell) < 2**64 for cell in digits)


def is_missing(cell: str) -> bool:
    """Say whether text is what people write for a missing value."""
    return cell.lower() in MISSING_WORDS


@dataclass
class CellCounts:
    """What the cells of a column were. `first` has an example of each mark, and of a "stray"."""

    numbers: int = 0
    words: int = 0
    has_fractions: bool = False
    first: dict[str, str] = field(default_factory=dict)

    def add(self, later: "CellCounts") -> None:
        self.numbers, self.words = self.numbers + later.numbers, self.words + later.words
        self.has_fractions |= later.has_fractions
        self.first = later.first | self.first

    @property
    def decimal_comma(self) -> str:
        """A cell whose comma can only be a decimal one. Commas among words say nothing."""
        return "" if self.words > self.numbers else self.first.get("decimal comma", "")

    def column(self, name: str, decimal_comma: str) -> TableColumn:
        """Say what the column is, given a sure decimal comma from anywhere in the table."""
        if self.words > self.numbers or not self.numbers:
            return TableColumn(name, "text" if self.words else "empty")
        kind: Kind = "numbers" if self.has_fractions else "integers"
        return TableColumn(name, kind, self._fault(decimal_comma))

    def _fault(self, decimal_comma: str) -> str | None:
        if stray := self.first.get("stray"):
            return f"it has {stray}. Make that a plain number or empty, keep one header row only"
        if not decimal_comma and (comma := self.first.get("comma")):
            return (
                f"the comma of {comma} could mark decimals or thousands. "
                "Save the table with decimal points and no thousands separators"
            )
        if decimal_comma and (point := self.first.get("point")):
            return (
                f"it has {point} while the table also has {decimal_comma}. "
                "Use one decimal mark and no thousands separators"
            )
        return None


class ParsedCells(NamedTuple):
    """Cells as numbers, with NaN for whatever is not one, and which say "Total" or the like."""

    values: Floats
    tally: CellCounts
    summaries: Array | bool = False


def read_cells(cells: Any, lines: Any, thousands: str | None = None) -> ParsedCells:
    """Read a list or an Arrow array of cells, which stand on the given lines.

    `thousands` is what `thousands_mark` found, or None if no separator is to be taken out.
    """
    given = cells = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    tally = CellCounts()
    if cells.type == pa.float64():
        return _counted(cells.to_numpy(zero_copy_only=False), tally, False)

    def note(sort: str, row: int) -> None:
        if row >= 0:
            tally.first[sort] = f"{given[row].as_py().strip()[:40]!r} on line {lines[row]:,}"

    if thousands is not None:
        cells, first = _without_thousands(cells, thousands)
        note("thousands", first)
    text = bytes(cells.buffers()[2] or b"")
    summaries: Any = False
    for sort, mark in _MARKS.items():
        sign = b"." if sort == "point" else b","
        if sign in text and re.search(re.escape(sign) + rb"\d", text):
            note(sort, _first_match(cells, mark))
    trimmed = cells if text.isascii() and b" " not in text else pc.utf8_trim_whitespace(cells)
    values = _cast(pc.replace_substring(trimmed, ",", ".") if b"," in text else trimmed)
    if values is None:
        values, strays, summaries = _sort_out(pc.utf8_trim_whitespace(cells), tally)
        for sort, found in (("stray", strays), ("summary", summaries)):
            note(sort, int(found.argmax()) if found.any() else -1)
    return _counted(values, tally, summaries)


def _counted(values: Floats, tally: CellCounts, summaries: Any) -> ParsedCells:
    tally.numbers += len(values) - int(np.count_nonzero(np.isnan(values)))
    tally.has_fractions = bool((values > np.floor(values)).any())
    return ParsedCells(values, tally, summaries)


def _first_match(cells: Any, pattern: str) -> int:
    """Return the place of the first cell that matches, or -1. It is nearly always the first."""
    if re.search(pattern, cells[0].as_py() or "", re.ASCII):
        return 0
    return pc.index(pc.match_substring_regex(cells, pattern), True).as_py()


def _cast(cells: Any) -> Floats | None:
    """Return the cells as numbers if all are. Arrow is slow to fail, so a few are tried first."""
    with suppress(pa.ArrowInvalid):
        pc.cast(cells[:32], pa.float64())
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    return None


def matches(cells: Any, pattern: str) -> Array:
    """Say which texts of an Arrow array contain the pattern."""
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _sort_out(cells: Any, tally: CellCounts) -> tuple[Floats, Array, Array]:
    """Return the numbers among any cells, and which are strays and summaries. Count the strays."""
    coded = cells.fill_null("").dictionary_encode()
    distinct, codes = coded.dictionary, coded.indices.to_numpy()
    values, plain = np.full(len(distinct), np.nan), matches(distinct, _NUMBER)
    numbers = distinct.filter(plain)
    for old, new in _RESPELLED.items():
        numbers = pc.replace_substring(numbers, old, new)
    values[plain] = _cast(numbers)
    alike = matches(distinct, _NUMBER_LIKE) & ~plain
    alike[alike] = ~matches(distinct.filter(alike), _DATE)
    for place in np.flatnonzero(alike)[matches(distinct.filter(alike), r"[^[:ascii:]]")]:
        with suppress(ValueError):  # Python knows the digits of every script.
            values[place] = float(distinct[place].as_py())
    lowered = pc.ascii_rtrim(pc.ascii_lower(distinct), ":")
    missing, summaries = (
        pc.is_in(lowered, pa.array(words)).to_numpy(zero_copy_only=False)
        for words in ([*MISSING_WORDS, "-nan", "+nan"], SUMMARY_WORDS)
    )
    strays = np.isnan(values) & ~missing
    tally.numbers += int((strays & alike)[codes].sum())
    tally.words += int((strays & ~alike)[codes].sum())
    return values[codes], (strays & ~summaries)[codes], summaries[codes]


def text_column(name: str, sample: Iterable[Any]) -> TableColumn:
    """Return a column that is stored as text, with a fault if a sample of it is mostly numbers."""
    cells = [str(cell) for cell in sample]
    tally = read_cells(cells, range(len(cells))).tally
    if not tally.numbers or tally.numbers < tally.words or are_codes(cells):
        return TableColumn(name, "text")
    example = next((cell for cell in cells if re.search(r"\d", cell)), cells[0])
    return TableColumn(name, "text", f"it is stored as text, such as {example!r}. Convert it")


def categories(labels: list[str]) -> Array:
    """Return distinct labels as numbers if they all are, and else as text."""
    values, tally, summaries = read_cells(labels, range(len(labels)))
    _, kind, fault = tally.column("", tally.decimal_comma)
    is_text = fault or kind == "text" or np.any(summaries) or are_codes(labels)
    return np.array(labels, object) if is_text else values
