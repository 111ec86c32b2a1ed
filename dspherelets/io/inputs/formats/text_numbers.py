"""Read a column of text as numbers, and refuse where that would be a guess."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.io.inputs.selecting.columns import Column, Kind, is_missing, is_number_like

_MARKS = {
    "point": re.compile(r"\.\d"),
    "comma": re.compile(r",\d"),
    # It cannot mark thousands: three digits do not follow it, or it follows 0 or four digits.
    "decimal comma": re.compile(r",((?!\d{3}\b)|(?<=\b0,)|(?<=\d{4},))\d"),
}


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


class ColumnParser:
    """Parses the cells of one column in batches, and keeps a tally of what they were."""

    def __init__(self) -> None:
        self._numbers = self._words = 0
        self._has_fractions = False
        #: The first cell with each of the marks, and the first "stray" one that is no number.
        self.first: dict[str, str] = {}

    def parse(self, cells: Sequence[str], lines: Sequence[int]) -> Floats:
        """Return the numbers in the column's next cells, with NaN for whatever is not one."""

        def note(sort: str, row: int) -> None:
            self.first[sort] = f"{cells[row].strip()[:40]!r} on line {lines[row]:,}"

        # No cell has a carriage return, since line ends are translated on reading.
        text = "\r".join(cells)
        for sort, mark in _MARKS.items():
            if sort not in self.first and (found := mark.search(text)):
                note(sort, text.count("\r", 0, found.start()))
        # Python would read the label 1_2 as twelve.
        text = text.replace(",", ".").replace("−", "-").replace("_", "?")
        values = np.fromiter(map(_number, text.split("\r")), float)
        others = Counter(cells[row] for row in np.flatnonzero(np.isnan(values)).tolist())
        strays = [cell for cell in others if not is_missing(cell.strip())]
        if strays and "stray" not in self.first:
            note("stray", cells.index(strays[0]))
        words = sum(others[cell] for cell in strays if not is_number_like(cell.strip()))
        self._numbers += len(cells) - others.total() + sum(others[cell] for cell in strays) - words
        self._words += words
        self._has_fractions |= bool((values > np.floor(values)).any())
        return values

    @property
    def _is_text(self) -> bool:
        return self._words > self._numbers

    @property
    def decimal_comma(self) -> str:
        """A cell whose comma can only be a decimal one. Commas among words say nothing."""
        return "" if self._is_text else self.first.get("decimal comma", "")

    def column(self, name: str, decimal_comma: str) -> Column:
        """Say what the column is, given a sure decimal comma from anywhere in the table."""
        if self._is_text:
            return Column(name, "text")
        if not self._numbers:
            return Column(name, "empty")
        kind: Kind = "numbers" if self._has_fractions else "integers"
        return Column(name, kind, self._fault(decimal_comma))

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


class LabelParser(ColumnParser):
    """Turns each cell of a column of labels into its position among the distinct ones."""

    def __init__(self) -> None:
        super().__init__()
        self._codes: dict[str, int] = {}

    def parse(self, cells: Sequence[str], lines: Sequence[int]) -> Floats:
        return np.array([self._codes.setdefault(c.strip(), len(self._codes)) for c in cells], float)

    def categories(self) -> Array:
        """Return the distinct labels: as numbers if they all are, else as text."""
        cells, parser = list(self._codes), ColumnParser()
        numbers = parser.parse(cells, range(len(cells)))
        _, kind, fault = parser.column("", parser.decimal_comma)
        return np.array(cells, object) if fault or kind == "text" else numbers
