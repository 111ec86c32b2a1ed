"""Parse the body of a text table in blocks, several at once.

Arrow splits a block into cells, unless it has comments, odd lines or odd quotation marks. Such a
block is split line by line. Arrow also converts the columns that began with plain numbers. Where
that fails, the block's cells are taken as text and sorted out.
"""

import io
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dspherelets.arrays import Array, Floats
from dspherelets.sources.formats.text_header import Form, is_count
from dspherelets.sources.formats.text_numbers import (
    MISSING_WORDS,
    Tally,
    count_numbers,
    is_number,
    read_cells,
    tally_numbers,
)
from dspherelets.sources.formats.text_rows import Row, split_rows

BLOCK_BYTES = 2**21
_MOST_THREADS = 8
_NULLS = [*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "NaN", "None"]
_NEWLINE, _SPACE, _QUOTE = b'\n "'


class Batch(NamedTuple):
    """A parsed block."""

    values: Floats  # (rows, columns), with NaN for whatever is no number
    lines: Array
    tallies: list[Tally]
    summaries: Array  # whether each row has a cell such as "Total"
    labels: dict[int, Any]  # the cells of some columns, as Arrow dictionary arrays
    odd: list[tuple[str, Row]]  # the rows that were skipped or take several lines, with their sort


def read_batches(
    start: str, file: TextIO, form: Form, labelled: Collection[int]
) -> Iterator[Batch]:
    """Yield the rows of the text `start` and the rest of `file`, in order."""
    size = min(max(BLOCK_BYTES, BLOCK_BYTES * len(form.names) // 512), 8 * BLOCK_BYTES)
    threads, number = min(pa.cpu_count(), _MOST_THREADS), form.start
    pending: deque[Future[Batch]] = deque()
    plain: _Plain | None = None
    with ThreadPoolExecutor(threads) as pool:
        while text := start or file.read(size) + file.readline():
            start, text = "", text if text.endswith("\n") else text + "\n"
            data = text.encode()
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE)
            if _has_plain_quotes(data, ends, form.separator):
                pending.append(pool.submit(_parse_block, data, ends, number, form, labelled, plain))
                number += len(ends)
            else:
                # Only this thread can read on, if the block ends within a quoted cell.
                rows = list(split_rows(io.StringIO(text), form.separator, number, file))
                pending.append(pool.submit(_parse_rows, rows, form, labelled))
                number = rows[-1].lines.stop
            plain = plain or _Plain.among(pending[0].result().tallies, labelled)
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Plain(NamedTuple):
    """The columns that began with plain numbers, and whether those had decimal points."""

    places: set[int]
    has_points: bool

    @classmethod
    def among(cls, tallies: list[Tally], labelled: Collection[int]) -> "_Plain":
        places = {p for p, t in enumerate(tallies) if t.numbers and t.first.keys() <= {"point"}}
        # Among decimal commas a point is a fault, and only the text of "1.000" shows it.
        if any(tally.decimal_comma for tally in tallies):
            places = set()
        return cls(places - {*labelled}, any(tallies[place].first for place in places))


def _has_plain_quotes(data: bytes, ends: Array, separator: str) -> bool:
    """Say whether quotation marks only enclose whole cells, each within one line."""
    if _QUOTE not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    is_whole = np.isin(outside, [_NEWLINE, _QUOTE, ord(separator)]).all()
    return bool(is_whole) and not (np.searchsorted(quotes, ends) % 2).any()


def _parse_block(
    data: bytes,
    ends: Array,
    number: int,
    form: Form,
    labelled: Collection[int],
    plain: _Plain | None,
) -> Batch:
    lines = number + np.flatnonzero(np.diff(ends, prepend=-1) > 1)
    tidy, nulls = _tidied(data, form), [""] if labelled else _NULLS
    typed = plain.places if plain and (plain.has_points or b"." not in data) else set()
    columns = typed and _split_block(tidy, form, nulls, typed)
    columns = columns or _split_block(tidy, form, nulls, ())
    if columns and len(columns[0]) == len(lines):
        batch = _batch(columns, lines, labelled, [])
        if not _hides_odd_rows(data, columns, batch):
            return batch
    rows = split_rows(io.StringIO(data.decode()), form.separator, number, ())
    return _parse_rows(rows, form, labelled)


def _tidied(data: bytes, form: Form) -> bytes:
    """Return a block with one separator between cells, and none at the ends of its lines."""
    if form.separator == " ":
        codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
        spaces = codes == _SPACE
        repeated = spaces & np.roll(spaces | (codes == _NEWLINE), 1)
        data = (codes[~repeated] if repeated.any() else codes).tobytes().replace(b" \n", b"\n")
    elif form.trailing:
        data = data.replace(form.separator.encode() * form.trailing + b"\n", b"\n")
    return data


def _split_block(data: bytes, form: Form, nulls: list[str], typed: Collection[int]) -> list[Any]:
    """Return the cells by column, or nothing if a line is odd or a `typed` cell is no number."""
    names = list(map(str, range(len(form.names))))
    types = dict.fromkeys(names, pa.string()) | dict.fromkeys(map(str, typed), pa.float64())
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=form.separator),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=nulls,
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return []
    return next((batch.columns for batch in table.combine_chunks().to_batches()), [])


def _hides_odd_rows(data: bytes, columns: list[Any], batch: Batch) -> bool:
    """Say whether a line that has the right number of cells may be a comment, or empty."""
    may_be_empty = np.isnan(batch.values[:, 0]) & np.isnan(batch.values[:, len(columns) // 2])
    checks = [(0, r"^\s*([#%!]|//)"), (-1, r"\d\s+(#|//)")]
    return any(
        "stray" in batch.tallies[place].first
        and any(mark in data for mark in b"#%!/")
        and pc.any(pc.match_substring_regex(columns[place], pattern)).as_py()
        for place, pattern in checks
    ) or bool(np.isnan(batch.values[may_be_empty]).all(axis=1).any())


def _parse_rows(rows: Iterable[Row], form: Form, labelled: Collection[int]) -> Batch:
    width, kept, odd = len(form.names), [], []
    for row in rows:
        cells = row.cells
        if not any(cells):
            odd += [("empty", row)] * (len(cells) > 1)
        elif form.is_comment(cells) or re.fullmatch(r"[-=_]{3,}(\W+[-=_]+)*", " ".join(cells)):
            odd.append(("comment", row))
        elif form.count_line and is_count(cells, width):
            odd.append(("count", row))
        elif len(cells) >= width and not any((own := form.without_comment(cells))[width:]):
            kept.append(Row(own, row.lines))
            odd += [("long", row)] * (len(row.lines) > 1)
        elif is_number(cells[0]) or 2 * count_numbers(cells) >= len(cells):
            raise row.misfit(width)
        else:
            odd.append(("footer", row))
    columns = [pa.array([row.cells[place] for row in kept], pa.string()) for place in range(width)]
    return _batch(columns, np.array([row.lines[0] for row in kept], int), labelled, odd)


def _batch(
    columns: list[Any], lines: Array, labelled: Collection[int], odd: list[tuple[str, Row]]
) -> Batch:
    numbers, tallies = list(columns), dict[int, Tally]()
    summaries = np.zeros(len(lines), bool)
    for place, column in enumerate(columns):
        if isinstance(column, pa.StringArray):
            parsed, tally, found = read_cells(column, lines)
            # A row of totals is labelled in the first column, even if that holds years.
            if place and "summary" in tally.first:
                tally.first.setdefault("stray", tally.first["summary"])
            numbers[place], tallies[place] = pa.array(parsed), tally
            summaries |= found
    table = pa.RecordBatch.from_arrays(numbers, list(map(str, range(len(numbers)))))
    values = table.to_tensor(null_to_nan=True).to_numpy()
    tallies |= tally_numbers(values, [p for p in range(len(columns)) if p not in tallies], lines)
    labels = {
        place: pc.utf8_trim_whitespace(columns[place]).fill_null("").dictionary_encode()
        for place in labelled
    }
    return Batch(values, lines, [tallies[p] for p in range(len(columns))], summaries, labels, odd)
