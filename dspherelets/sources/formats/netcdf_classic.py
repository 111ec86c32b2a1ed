"""Notice a classic NetCDF file that is cut short, whose rest the library would read as zeros."""

import math
from pathlib import Path
from typing import IO

from dspherelets.exceptions import InputError

_TYPE_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_length(path: str) -> None:
    """Refuse a local classic file that ends before its last value. Other files pass."""
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        start = file.read(4)
        if start not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            return
        try:
            needed = _Header(file, start[3]).end_of_values()
        except (EOFError, LookupError, OSError, ValueError):
            raise InputError(
                "The NetCDF file is cut short or damaged within its header. Copy it again."
            ) from None
    if size < needed:
        raise InputError(
            f"The NetCDF file is cut short: it has {size:,} of {needed:,} bytes. Copy it again."
        )


class _Header:
    """Reads the header, which alone says where each variable starts."""

    def __init__(self, file: IO[bytes], version: int) -> None:
        self._file, self._count_size = file, 8 if version == 5 else 4
        self._offset_size = 4 if version == 1 else 8

    def end_of_values(self) -> int:
        records = self._number()
        if records == 256**self._count_size - 1:  # A stream, whose length says how many it has.
            records = 0
        lengths = [self._dimension() for _ in self._list()]
        self._skip_attributes()
        variables = [self._variable(lengths) for _ in self._list()]
        slabs = [size for _, size, by_record in variables if by_record]
        step = slabs[0] if len(slabs) == 1 else sum(map(_padded, slabs))
        return max(
            (
                start + size + by_record * (records - 1) * step
                for start, size, by_record in variables
                if records or not by_record
            ),
            default=0,
        )

    def _dimension(self) -> int:
        self._skip()
        return self._number()

    def _variable(self, lengths: list[int]) -> tuple[int, int, bool]:
        """Return its start, its size (in one record), and whether it lies in the records."""
        self._skip()
        shape = [lengths[self._number()] for _ in range(self._number())]
        self._skip_attributes()
        size = _TYPE_SIZES[self._number(4)] * math.prod(filter(None, shape))
        self._number()  # The size again, which overflows for large variables.
        return self._number(self._offset_size), size, 0 in shape

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._skip()
            self._skip(_TYPE_SIZES[self._number(4)])

    def _list(self) -> range:
        self._number(4)
        return range(self._number())

    def _skip(self, item_size: int = 1) -> None:
        self._file.seek(_padded(self._number() * item_size), 1)

    def _number(self, size: int = 0) -> int:
        size = size or self._count_size
        if len(content := self._file.read(size)) < size:
            raise EOFError
        return int.from_bytes(content)


def _padded(size: int) -> int:
    return size + -size % 4
