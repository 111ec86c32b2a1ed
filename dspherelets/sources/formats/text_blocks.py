"""Parse the body of a text table in blocks, several at once.

The odd lines of a block, such as comments, are first taken out or rewritten as plain rows. Arrow
then splits the block into cells, and each column of cells is read as numbers. That is twice as fast
if Arrow converts the cells as it splits them, so it is asked to where a column began plainly.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.sources.formats.text_header import TextLayout, is_count
from dspherelets.sources.formats.text_numbers import (
    MISSING_WORDS,
    CellCounts,
    count_numbers,
    is_number,
    matches,
    read_cells,
)
from dspherelets.sources.formats.text_rows import Row, split_rows

BLOCK_BYTES = 2**21
_MOST_THREADS = 8
_NULLS = [*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "NaN", "None"]
_NEWLINE, _SPACE, _QUOTE = b'\n "'


class _PlainBlock(NamedTuple):
    """Text in which every row has the table's cells and nothing else."""

    data: bytes
    lines: Ints  # the line of the file on which each row starts
    odd: list[tuple[str, Row]]
    next_line: int


class ParsedBlock(NamedTuple):
    """The rows of a block as numbers, and what was noticed on the way."""

    values: Floats  # (rows, columns), with NaN for whatever is no number
    lines: Ints
    tallies: list[CellCounts]
    summaries: Array  # whether each row has a cell such as "Total"
    labels: dict[int, Any]  # the cells of some columns, as Arrow dictionary arrays
    odd: list[tuple[str, Row]]  # the rows that were skipped or take several lines, with their sort


def read_blocks(
    start: str, file: TextIO, form: TextLayout, labelled: Collection[int]
) -> Iterator[ParsedBlock]:
    """Yield the rows of the text `start` and the rest of `file`, in order."""
    # Each column of a block has a fixed cost, so a wide table gets larger blocks.
    size = min(max(BLOCK_BYTES, BLOCK_BYTES * len(form.names) // 256), 8 * BLOCK_BYTES)
    threads, number = min(pa.cpu_count(), _MOST_THREADS), form.start
    pending: deque[Future[ParsedBlock]] = deque()
    first: Future[ParsedBlock] | None = None
    with ThreadPoolExecutor(threads) as pool:
        while text := start or file.read(size) + file.readline():
            block = _made_plain(text.removesuffix("\n") + "\n", number, form, file)
            plain = _plain_columns(first.result().tallies, block) - {*labelled} if first else ()
            pending.append(pool.submit(_parse, block, form, labelled, plain))
            start, number, first = "", block.next_line, first or pending[0]
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _plain_columns(tallies: list[CellCounts], block: _PlainBlock) -> set[int]:
    """Return the columns whose text need not be seen again, given the tallies of the first rows."""
    marks = {mark for tally in tallies if tally.numbers > tally.words for mark in tally.first}
    # Only the text of "1.000" shows a point, which a table of decimal commas must not have.
    if ("point" not in marks or "decimal comma" in marks) and b"." in block.data:
        return set()
    return {
        p for p, tally in enumerate(tallies) if tally.numbers and tally.first.keys() <= {"point"}
    }


def _made_plain(text: str, number: int, form: TextLayout, file: TextIO) -> _PlainBlock:
    """Deal with the odd lines of text that starts on line `number`.

    If the text ends within a quoted cell, the rest of that row is taken from `file`.
    """
    data = _tidied(text.encode(), form)
    bounds = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE) + 1)
    starts_row = np.diff(bounds) > 1
    places = np.flatnonzero(starts_row & _may_be_odd(data, bounds, form)).tolist()
    lines = text.split("\n")[:-1] if places else []
    parts, odd, done = [], [], 0
    for place in places:
        if place < done:  # It lies within the quoted cell of an earlier row.
            continue
        rest = (lines[later] + "\n" for later in range(place, len(lines)))
        row = next(split_rows(rest, form.separator, number + place, file))
        parts.append(data[bounds[done] : bounds[place]])
        done = place + len(row.lines)
        starts_row[place:done] = False
        sort = _sort_of(row, form)
        if sort in ("data", "long"):
            parts.append(_quoted(row, form))
            starts_row[place] = True
        if sort not in ("data", "blank"):
            odd.append((sort, row))
    parts.append(data[bounds[min(done, len(starts_row))] :])
    next_line = number + max(done, len(starts_row))
    return _PlainBlock(b"".join(parts), number + np.flatnonzero(starts_row), odd, next_line)


def _tidied(data: bytes, form: TextLayout) -> bytes:
    """Return a block with one separator between cells, and none at the ends of its lines."""
    if form.separator == " ":
        codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
        spaces = codes == _SPACE
        repeated = spaces & np.roll(spaces | (codes == _NEWLINE), 1)
        data = (codes[~repeated] if repeated.any() else codes).tobytes().replace(b" \n", b"\n")
    elif form.trailing:
        data = data.replace(form.separator.encode() * form.trailing + b"\n", b"\n")
    return data


def _may_be_odd(data: bytes, bounds: Ints, form: TextLayout) -> Array:
    """Say which lines have a comment mark, no digit, loose quotes or the wrong number of cells."""
    codes, starts = np.frombuffer(data, np.uint8), bounds[:-1]
    odd = np.zeros(len(starts), bool)
    # A pattern is slow, so it is tried only where a line neither starts nor ends in a number.
    edges = starts, np.minimum(starts + 1, bounds[1:] - 1), bounds[1:] - 2
    doubtful = np.logical_and.reduce([codes[at] - ord("0") > 9 for at in edges])
    doubtful |= any(mark in data for mark in b"#%!/")
    lines = pa.LargeStringArray.from_buffers(len(starts), pa.py_buffer(bounds), pa.py_buffer(data))
    odd[doubtful] = matches(lines.filter(doubtful), r'^[\s\pZ"]*([#%!]|//)|\s(#|//)|^\D*$')
    is_separator = codes == ord(form.separator)
    cells = np.add.reduceat(is_separator, starts, dtype=np.int32) + 1
    if _QUOTE in data:
        quotes = np.flatnonzero(codes == _QUOTE)
        line = np.searchsorted(bounds, quotes, "right") - 1
        odd |= np.bincount(line, minlength=len(odd)) % 2 == 1
        # The quotes of the other lines come in pairs, between which a separator is text.
        quotes, line = quotes[~odd[line]], line[~odd[line]][::2]
        for beside in (codes[quotes[::2] - 1], codes[quotes[1::2] + 1]):
            odd[line[~np.isin(beside, [_NEWLINE, _QUOTE, ord(form.separator)])]] = True
        if len(quotes):
            np.subtract.at(cells, line, np.add.reduceat(is_separator, quotes, dtype=np.int32)[::2])
    return odd | (cells != len(form.names))


def _sort_of(row: Row, form: TextLayout) -> str:
    """Say what a row is, or refuse it. A "long" row is data that takes several lines."""
    cells, width = row.cells, len(form.names)
    if not any(cells):
        return "empty" if len(cells) > 1 else "blank"
    if form.is_comment(cells) or re.fullmatch(r"[-=_]{3,}(\W+[-=_]+)*", " ".join(cells)):
        return "comment"
    if form.count_line and is_count(cells, width):
        return "count"
    if len(cells) >= width and not any(form.without_comment(cells)[width:]):
        return "long" if len(row.lines) > 1 else "data"
    if is_number(cells[0]) or 2 * count_numbers(cells) >= len(cells):
        raise row.misfit(width)
    return "footer"


def _quoted(row: Row, form: TextLayout) -> bytes:
    """Return a row of data as plain text."""
    cells = form.without_comment(row.cells)[: len(form.names)]
    line = form.separator.join('"' + cell.replace('"', '""') + '"' for cell in cells)
    return f"{line}\n".encode()


def _split(block: _PlainBlock, form: TextLayout, nulls: list[str], plain: Collection[int]) -> Any:
    """Return the cells of a block as text, and those of the `plain` columns as numbers."""
    names, data = list(map(str, range(len(form.names)))), block.data or b"\n"
    types = dict.fromkeys(names, pa.string()) | dict.fromkeys(map(str, plain), pa.float64())
    return pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=form.separator),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=nulls, strings_can_be_null=True
        ),
    )


def _parse(
    block: _PlainBlock, form: TextLayout, labelled: Collection[int], plain: Collection[int]
) -> ParsedBlock:
    nulls = [""] if labelled else _NULLS
    try:
        table = _split(block, form, nulls, plain)
    except pa.ArrowInvalid:  # A cell is no plain number after all.
        table = _split(block, form, nulls, ())
    values, summaries = np.empty(table.shape, order="F"), np.zeros(len(table), bool)
    tallies, labels = [], {}
    for place, column in enumerate(table.columns):
        cells = column.combine_chunks()
        thousands = form.thousands if form.numeric[place] else None
        values[:, place], tally, found = read_cells(cells, block.lines, thousands)
        # A row of totals is labelled in the first column, even if that holds years.
        if place and "summary" in tally.first:
            tally.first.setdefault("stray", tally.first["summary"])
        tallies.append(tally)
        if "summary" in tally.first:
            summaries |= found
        if place in labelled:
            labels[place] = pc.utf8_trim_whitespace(cells).fill_null("").dictionary_encode()
    return ParsedBlock(values, block.lines, tallies, summaries, labels, block.odd)
