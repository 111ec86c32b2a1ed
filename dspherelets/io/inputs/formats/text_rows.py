"""The rows of a text table. chardet decides the encoding, and CleverCSV the separator."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import chardet
import clevercsv
from fsspec import AbstractFileSystem

from dspherelets.exceptions import InputError
from dspherelets.io.inputs.wording import first_line

#: The number of the line on which a row starts, and its cells.
NumberedRow = tuple[int, list[str]]

_SAMPLE_BYTES = 2**16
# Given every choice, the libraries take "Länge (µm)" for Chinese, and minus signs for separators.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"]
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def read_rows(system: AbstractFileSystem, path: str, notices: list[str]) -> Iterator[NumberedRow]:
    """Yield each row that is not empty, and add to `notices`."""
    try:
        with system.open(path, "rb", compression="infer") as file:
            found = chardet.detect(file.read(_SAMPLE_BYTES), include_encodings=_ENCODINGS)
        if found["encoding"] is None:
            raise InputError("The input is not Zarr, NetCDF, .npy, Parquet or text.")
        # ASCII is part of UTF-8, and the first accent may come after the sample.
        encoding = found["encoding"].replace("ascii", "utf-8")
        with system.open(
            path, "rt", compression="infer", encoding=encoding, errors="replace"
        ) as file:
            yield from _split(file, notices)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError("The compressed input is cut short or damaged. Copy it again.") from error


def _split(file: TextIO, notices: list[str]) -> Iterator[NumberedRow]:
    top = file.readlines(_SAMPLE_BYTES // 4)
    if not any(map(str.strip, top)):
        return
    dialect = clevercsv.Detector().detect("".join(top), delimiters=list(_SEPARATORS))
    if dialect is None or dialect.delimiter not in _SEPARATORS:
        raise InputError(
            f"Found no columns in the text that starts with {top[0].strip()[:60]!r}. They must be "
            "separated by commas, semicolons, tabs, bars or spaces."
        )
    if (dialect.delimiter, file.encoding) != (",", "utf-8"):
        notices.append(
            f"Read as {file.encoding} text, separated by {_SEPARATORS[dialect.delimiter]}."
        )
    # CleverCSV's own reader would not honour quotes that first appear after the sample.
    lines = (line.strip(" \n") + "\n" for line in chain(top, file))
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    start, empty, longest = 1, 0, range(1)
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield start, row
            elif row:
                empty += 1
            if reader.line_num - start >= len(longest):
                longest = range(start, reader.line_num + 1)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {start:,} has a quotation mark out of place ({first_line(error)}). Correct it."
        ) from error
    if empty:
        notices.append(f"Skipped {empty:,} {'row' if empty == 1 else 'rows'} of empty cells.")
    # Two stray quotation marks swallow the rows between them.
    if len(longest) > 1:
        notices.append(f"A quoted cell makes one row of lines {longest[0]:,} to {longest[-1]:,}.")
