"""The rows of a text table. chardet decides the encoding, and CleverCSV the separator."""

import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple, TextIO

import chardet
import clevercsv
from fsspec import AbstractFileSystem

from dspherelets.exceptions import InputError
from dspherelets.sources.wording import first_line, listed

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
#: What starts a comment. A spreadsheet's #N/A or #DIV/0! does not.
MARK = re.compile(r"(?!#N/A|#[A-Z/0]+[!?])(#+|//+|%+|!+)")

_TOP_BYTES = 2**16
# Given every choice, the libraries take "Länge (µm)" for Chinese, and minus signs for separators.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"]


class Row(NamedTuple):
    """The cells of a row, without spaces around them, and the lines that it takes."""

    cells: list[str]
    lines: range

    def misfit(self, width: int) -> InputError:
        return InputError(
            f"Line {self.lines[0]:,} does not fit the table: it has {len(self.cells)} of {width} "
            f"columns ({listed(cell[:20] for cell in self.cells)}). Correct or remove it."
        )


@contextmanager
def open_text(system: AbstractFileSystem, path: str) -> Iterator[TextIO]:
    """Open a file, which may be compressed, as text."""
    try:
        with system.open(path, "rb", compression="infer") as file:
            found = chardet.detect(
                file.read(chardet.DEFAULT_MAX_BYTES), include_encodings=_ENCODINGS
            )
        if found["encoding"] is None:
            raise InputError("The input is not Zarr, NetCDF, .npy, Parquet, a point cloud or text.")
        # The first accent may come later. Not offered ASCII, chardet takes words for Windows-1252.
        encoding = found["encoding"].replace("ascii", "utf-8")
        with system.open(
            path, "rt", compression="infer", encoding=encoding, errors="replace"
        ) as file:
            yield file
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError("The compressed input is cut short or damaged. Copy it again.") from error


def read_top(file: TextIO) -> list[str]:
    """Return the first lines: all up to a run of lines that are mostly digits, and some more."""
    top: list[str] = []
    size = run = 0
    # The limit ends the search in a table that is mostly words.
    while run < 3 and size < 16 * _TOP_BYTES and (line := file.readline()):
        top.append(line)
        if line.strip() and not MARK.match(line.lstrip()):
            size, run = size + len(line), run + 1 if _is_digits(line) else 0
    return top + file.readlines(_TOP_BYTES) + list(islice(file, 10))


def _is_digits(line: str) -> bool:
    return sum(map(str.isdigit, line[:500])) > sum(map(str.isalpha, line[:500]))


def find_separator(top: list[str]) -> str:
    """Return the separator, judged by the table alone, since prose above it has spaces."""
    lines = [line for line in top if line.strip() and not MARK.match(line.lstrip())] or top
    digits = "".join("1" if _is_digits(line) else "0" for line in lines)
    lines = lines[max(digits.find("111") - 1, 0) :][:60]
    sample = "".join(
        line.rstrip("\n")[:2000] + "\n" for line in lines[: 3 + 2**14 // len(lines[0])]
    )
    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=list(SEPARATORS))
    if dialect is None or dialect.delimiter not in SEPARATORS:
        raise InputError(
            f"Found no columns in the text that starts with {lines[0].strip()[:60]!r}. They must "
            "be separated by commas, semicolons, tabs, bars or spaces."
        )
    return dialect.delimiter


def split_rows(
    lines: Iterable[str], separator: str, number: int, more: Iterable[str] | None = None
) -> Iterator[Row]:
    """Yield the rows that start in `lines`, the first of which has the given number.

    A quoted cell may go on in `more`. Without that, misplaced quotation marks are let pass.
    """
    lines = iter(lines)
    for line in lines:
        length, mark = 1, MARK.match(line.lstrip())
        if '"' not in line or (mark and line.lstrip()[mark.end()] == " "):
            cells = line.split(None if separator == " " else separator)
        else:
            rest = (each.strip(" \n") + "\n" for each in chain([line], lines, more or ()))
            # CleverCSV's own reader would not honour quotes that first appear after the sample.
            reader = csv.reader(
                rest, delimiter=separator, skipinitialspace=True, strict=more is not None
            )
            try:
                cells, length = next(reader), reader.line_num
            except csv.Error as error:
                raise InputError(
                    f"Line {number:,} has a quotation mark out of place ({first_line(error)}). "
                    "Correct it."
                ) from error
        yield Row([cell.strip() for cell in cells], range(number, number + length))
        number += length
