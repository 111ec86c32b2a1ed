"""Where the data of a text table begin: after any titles, and a header if there is one."""

import re
from itertools import pairwise, takewhile
from statistics import mode

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.selecting.columns import is_missing, is_number_like
from dspherelets.io.inputs.wording import listed

_is_number = re.compile(
    r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE
).fullmatch


def read_header(top: list[list[str]], notices: list[str]) -> tuple[list[str], bool, int]:
    """Return the column names, whether the file gives them, and how many rows precede the data."""
    rows = [[cell.strip() for cell in row] for row in top]
    # From the bottom, since a long preamble may outnumber the rows of data.
    width = mode(map(len, rows[:-10:-1]))
    if width == 1:
        raise InputError(
            f"The rows have one column, as in {rows[-1][0][:60]!r}. Separate the columns, and "
            "remove any text above the header."
        )
    titles = list(takewhile(lambda row: _is_title(row, width), rows[:-1]))
    first, *body = rows[len(titles) :]
    if titles:
        notices.append(f"Skipped the text above the table, from {titles[0][0][:60]!r}.")
    if _is_header(first, body):
        if any(map(_is_number, first)):
            notices.append(f"Read the first line as a header: {listed(first, 6)}.")
        return [first[0].removeprefix("# "), *first[1:]], True, len(titles) + 1
    if titles and any(titles[-1][1:]) and not titles[-1][0].startswith("#"):
        raise InputError(
            f"The header ({listed(titles[-1], 6)}) has {len(titles[-1])} columns, but the rows "
            f"have {width}. Name every column, also one of row names, and quote numbers that "
            "contain the separator."
        )
    notices.append("The table has no header: its first line is read as data.")
    return [f"column{place + 1}" for place in range(width)], False, len(titles)


def _is_title(row: list[str], width: int) -> bool:
    """Say whether text does not fit the table, or fits only by a spreadsheet's padding."""
    return (len(row) != width or not any(row[1:])) and not _is_number(row[0])


def _is_header(row: list[str], body: list[list[str]]) -> bool:
    """Say whether the row has no number, has a word above numbers, or alone counts off columns."""
    return (
        not any(map(_is_number, row))
        or any(
            not (is_missing(name) or _is_number(name))
            and 2 * sum(map(is_number_like, cells)) > len(cells)
            for name, *cells in zip(row, *body, strict=False)
        )
        or (_counts(row) and not any(map(_counts, body)))
    )


def _counts(row: list[str]) -> bool:
    """Say whether whole numbers rise evenly, as years or pandas' 0, 1, 2 do."""
    cells = row if row[0].isdecimal() else row[1:]
    if not all(map(str.isdecimal, cells)) or (len(cells) < 3 and cells != ["0", "1"]):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return len(steps) == 1 and steps.pop() > 0
