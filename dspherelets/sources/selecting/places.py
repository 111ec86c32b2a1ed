"""The places along a coordinate that meet a condition of `select`.

On a time axis, whole numbers of four digits are years, unless the other end of the range is no year
or the axis ends before the year 1000, as a climatology's does. A label such as 10.2 also finds a
coordinate that was once rounded to float32. Numbers find the text that spells them, and integers of
64 bits are compared exactly.
"""

import hashlib
import math
import re
from bisect import bisect_left, bisect_right
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.exceptions import InputError
from dspherelets.sources.coordinates import Coordinate, TimeAxis, is_date, is_time, labels_of
from dspherelets.sources.fields import Field
from dspherelets.sources.selecting.conditions import Condition, Label, shown
from dspherelets.sources.selecting.roles import LEAST_INEXACT, is_stamp_name, is_time_name
from dspherelets.sources.wording import listed

_VALUES_AT_A_TIME = 2**20
_VALUES_SEEN = 2**16
_MOST_BITS_KEPT = 2**27
_TRUTH = {"true": 1, "false": 0}
_TURN = 360
_is_east = re.compile(r"(?i)degrees?[_ ]?e(ast)?").fullmatch
_is_longitude_name = re.compile(r"(?i)(.*_)?lon(gitude)?|long").fullmatch


class _Criterion:
    """Says which values of a coordinate lie in a range, or equal one of some labels."""

    def __init__(self, name: str, field: Field, condition: Condition) -> None:
        coord = Coordinate(field)
        self._name, self._attrs, self._dtype = name, coord.attrs, coord.dtype
        self._seen, is_dim = _ends_of(field), field.dims == (name,)
        is_range = isinstance(condition, slice)
        labels = _labels_in(condition)
        self.by_date = is_time(coord.attrs) and self._are_dates(labels)
        #: Numbers are compared with the numbers that text spells, so that 3 comes before 14.
        self._by_value = not any(isinstance(label, str | bool) for label in labels)
        self._turns: tuple[int, ...] = (0,)
        is_open = is_range and len(labels) < 2
        if _is_longitude(name, coord, self._seen) and not is_open:
            self._turns = (0, -_TURN, _TURN)
        if isinstance(condition, slice):
            ends = [self._range(condition, falling=is_dim and _is_falling(self._seen))]
        else:
            ends = [(label, label) for label in labels]
        #: For each label, or for the range, the least and greatest values that it stands for.
        self.spans = [self._spans(low, high, is_dim=is_dim) for low, high in ends]

    def _are_dates(self, labels: list[Label]) -> bool:
        """Whole numbers are years if all can be, and the axis has years of four digits."""
        if any(isinstance(label, str) and is_date(label) for label in labels):
            return True
        with suppress(ValueError):
            if self._seen.max(initial=0) < TimeAxis.of(self._attrs).period("1000")[0]:
                return False
        return all(is_date(str(label)) for label in labels)

    def _range(self, condition: slice, *, falling: bool) -> tuple[Any, Any]:
        """Return the lower and the upper end of a range."""
        low, high = condition.start, condition.stop
        if low is None or high is None or self._span(low)[0] <= self._span(high)[1]:
            return low, high
        if falling:
            return high, low
        if len(self._turns) > 1:
            return low, round(float(high) + _TURN, 10)  # Eastwards, across the seam.
        raise InputError(f"The range {shown(self._name, condition)} in `select` runs backwards.")

    def _spans(self, low: Any, high: Any, *, is_dim: bool) -> list[tuple[Any, Any]]:
        def span(turn: int) -> tuple[Any, Any]:
            first, last = (
                None if end is None else self._span(round(float(end) + turn, 10) if turn else end)
                for end in (low, high)
            )
            return first and first[0], last and last[1]

        # A grid that repeats its first longitude at its end must not give that place twice.
        least, most = span(0)
        if (
            len(self._turns) > 1
            and is_dim
            and self._seen.min() <= least <= most <= self._seen.max()
        ):
            return [(least, most)]
        return list(map(span, self._turns))

    def _span(self, label: Label) -> tuple[Any, Any]:
        """Return the least and the greatest value that a label stands for."""
        text = str(label)
        if self._dtype.kind == "O" and self._by_value:
            return label, label
        if self._dtype.kind == "O":
            # Dates that are kept as text sort as dates do, and a month stands for all its days.
            is_day = is_date(text) and "-" in text
            return (
                (text.replace("T", " "), text.replace("T", " ") + "~") if is_day else (text, text)
            )
        try:
            if self.by_date and is_date(text):
                return self._period(TimeAxis.of(self._attrs), text)
            number = _TRUTH.get(text.lower(), label)
            number = float(number) if isinstance(number, str) else number
        except ValueError as error:
            kind = f"a date ({error})" if is_date(text) else "a number"
            if is_time(self._attrs) and not is_date(text):
                kind = "a date such as 2001, 2001-06 or 2001-06-30T12:00"
            raise InputError(
                f"`select` cannot read {text!r} as {kind}, for {self._name!r}."
            ) from None
        return self._around(number) if self._dtype.kind == "f" else (number, number)

    def _around(self, number: float) -> tuple[float, float]:
        """Single precision has no 0.1, and three steps of 0.1 do not make 0.3."""
        if math.isinf(number):
            return number, number
        is_clock = is_stamp_name(self._name) or is_time_name(self._name) or is_time(self._attrs)
        is_long = min(abs(number), abs(self._seen).max(initial=0)) >= LEAST_INEXACT
        if isinstance(number, int) and is_long and not is_clock:
            raise InputError(
                f"`select` cannot tell {number} from its neighbours, since {self._name!r} is read "
                "as floating-point numbers. Store it as integers or as text."
            )
        with np.errstate(over="ignore"):
            single, was_single = np.float32(number), (np.float32(self._seen) == self._seen).all()
        near = float(self._dtype.type(number))
        near = float(single) if was_single and float(str(single)) == number else near
        slack = 0 if near.is_integer() else 1e-13 * abs(near)
        return near - slack, near + slack

    def _period(self, axis: TimeAxis, date: str) -> tuple[Any, Any]:
        start, stop = axis.period(date)
        if self._dtype.kind != "f":
            return math.ceil(start), math.ceil(stop) - 1
        # A time that was rounded down in storing still belongs to its own day or hour.
        slack = min(Fraction(1, 10**5) / axis.step, (stop - start) / 2)
        low, high = (self._dtype.type(end - slack) for end in (start, stop))
        return low, max(low, np.nextafter(high, -np.inf))

    def within(self, values: Array, spans: list[tuple[Any, Any]]) -> Array:
        """Say which values lie in any of the spans."""
        if self._dtype.kind == "O" and self._by_value:
            values = _values_of(values)
        values = values.astype(np.int8) if values.dtype.kind == "b" else values
        passing = np.zeros(values.shape, bool)
        for low, high in spans:
            is_day = self._dtype.kind == "O" and str(high or low).endswith("~")
            own = np.char.replace(values.astype(str), "T", " ") if is_day else values
            with np.errstate(invalid="ignore"):
                above = own >= low if low is not None else own == own
                passing |= above & (own <= high) if high is not None else above
        return passing

    def __call__(self, values: Array) -> Array:
        spans = [span for each in self.spans for span in each]
        labels = {low for low, high in spans if low is not None and low == high}
        if self._dtype.kind == "O" and len(labels) == len(spans):
            values = _values_of(values) if self._by_value else values
            return np.asarray(np.frompyfunc(labels.__contains__, 1, 1)(values), bool)
        return self.within(values, spans)


def _labels_in(condition: Condition) -> list[Label]:
    if isinstance(condition, slice):
        return [end for end in (condition.start, condition.stop) if end is not None]
    return list(condition) if isinstance(condition, tuple) else [condition]


def _values_of(texts: Array) -> Array:
    return np.asarray(np.frompyfunc(_value, 1, 1)(texts))


def _value(text: str) -> float:
    """Return the number that text spells, exactly if it is whole, a date's year, or else NaN."""
    text = text[:4] if is_date(text) else text
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return math.nan


def _ends_of(field: Field) -> Array:
    """Return the numbers at the start of a coordinate, and its last ones."""
    coord = Coordinate(field)
    if coord.dtype.kind == "O":
        return np.empty(0)
    size, rows = (*field.shape, 1)[0], max(_VALUES_SEEN // math.prod(field.shape[1:]), 1)
    boxes = [slice(0, rows), slice(size - 1, size)] if size > rows else [...]
    values = np.concatenate([coord[box] for box in boxes], axis=None)
    return values[values == values]


def _is_falling(values: Array) -> bool:
    return len(values) > 1 and bool((values[1:] <= values[:-1]).all() and values[-1] < values[0])


def _is_longitude(name: str, coord: Coordinate, seen: Array) -> bool:
    units = str(coord.attrs.get("units", "degrees"))
    is_named = _is_longitude_name(name) or _is_longitude_name(coord.attrs.get("standard_name", ""))
    is_angle = _is_east(units) or (is_named and units.lower().startswith("deg"))
    return bool(is_angle) and len(seen) > 0 and bool((abs(seen) <= 2 * _TURN).all())


class _PassingPlaces:
    """The places, in C order, whose values pass a test. Beyond a size they are found anew."""

    def __init__(self, field: Field, test: _Criterion) -> None:
        self._coord, self._test = Coordinate(field), test
        self._inner = math.prod(field.shape[1:])
        chunk = field.chunks[0] if field.chunks else 1
        self._step = chunk * max(_VALUES_AT_A_TIME // (self._inner * chunk), 1)
        self._bits: list[Array] = []
        self._before, digest = [0], hashlib.sha256()
        for number in range(-(-field.shape[0] // self._step)):
            passing = self._passing(number)
            self._before.append(self._before[-1] + int(passing.sum()))
            digest.update(passing.tobytes())
            if (number + 1) * self._step * self._inner <= _MOST_BITS_KEPT:
                self._bits.append(np.packbits(passing))
        self._digest = digest.hexdigest()

    def _passing(self, number: int) -> Array:
        if number < len(self._bits):
            return np.unpackbits(self._bits[number])
        rows = slice(number * self._step, (number + 1) * self._step)
        return self._test(self._coord[rows]).ravel()

    def __len__(self) -> int:
        return self._before[-1]

    def __getitem__(self, span: slice) -> Ints:
        start, stop, _ = span.indices(len(self))
        before = self._before
        return np.concatenate(
            [
                k * self._step * self._inner
                + np.flatnonzero(self._passing(k))[max(start - before[k], 0) : stop - before[k]]
                for k in range(bisect_right(before, start) - 1, bisect_left(before, stop))
                if before[k + 1] > before[k]
            ]
        )

    def __repr__(self) -> str:
        return self._digest


def places_along(name: str, field: Field, condition: Condition) -> tuple[Any, bool]:
    """Return the places to keep, and whether the condition names just one, as a scalar does.

    The places have a length and can be sliced. A list of labels of a dimension gives its own
    order, and any other condition the input's.
    """
    coord, size = Coordinate(field), math.prod(field.shape)
    is_dim, is_range = field.dims == (name,), isinstance(condition, slice)
    test = _Criterion(name, field, condition)
    index: Any
    if not field.shape:
        index = range(int(test(coord[...].reshape(1))[0]))
    elif is_dim and size <= _VALUES_AT_A_TIME and (not is_range or coord.dtype.kind == "O"):
        index = _by_label(name, field, condition, test)
    else:
        index = _PassingPlaces(field, test)
    if not len(index):
        raise InputError(
            f"`select` keeps nothing: {shown(name, condition)}, but {_has(name, field)}."
        )
    first, last = int(index[:1][0]), int(index[len(index) - 1 :][0])
    in_order = not isinstance(index, np.ndarray) or (np.diff(index) > 0).all()
    if in_order and last - first + 1 == len(index):
        index = range(first, last + 1)
    if isinstance(condition, slice) and condition.step:
        index = index[:][:: condition.step]
    is_period = test.by_date and is_date(str(condition)) and str(condition).count("-") < 2
    is_scalar = not isinstance(condition, slice | tuple) and not is_period
    return index, is_dim and is_scalar and len(index) == 1


def places_by_position(name: str, size: int, condition: Any) -> tuple[Any, bool]:
    """Do as `places_along` for a dimension without labels, whose places count as in Python."""
    try:
        if isinstance(condition, tuple):
            return np.array([range(size)[place] for place in condition]), False
        index = range(size)[condition]
    except (IndexError, TypeError):
        index = range(0)
    if isinstance(index, int):
        return range(index, index + 1), True
    if not index:
        raise InputError(
            f"`select` has {shown(name, condition)}, but {name!r} has no labels, only the "
            f"positions 0 to {size - 1:,}."
        )
    return index, False


def _by_label(name: str, field: Field, condition: Condition, test: _Criterion) -> Ints:
    values = Coordinate(field)[...]
    if isinstance(condition, slice):
        # Names need not be sorted: a range runs from where one stands to where the other does.
        ends = [
            [default] if end is None else np.flatnonzero(values == str(end))
            for end, default in ((condition.start, 0), (condition.stop, len(values) - 1))
        ]
        if len(ends[0]) and len(ends[1]):
            return np.arange(ends[0][0], ends[1][-1] + 1)
        return np.flatnonzero(test(values))
    # Narrowed first, since thousands of labels may be sought among a million.
    some = np.flatnonzero(test(values))
    values = values[some]
    found = [some[test.within(values, spans)] for spans in test.spans]
    labels = _labels_in(condition)
    if absent := [label for label, each in zip(labels, found, strict=True) if not len(each)]:
        raise InputError(
            f"`select` asks for {shown(name, tuple(absent))}, but {_has(name, field)}."
        )
    return np.array(list(dict.fromkeys(np.concatenate(found).tolist())))


def _has(name: str, field: Field) -> str:
    """Say what a coordinate holds, judging by its start."""
    coord = Coordinate(field)
    rows = max(_VALUES_AT_A_TIME // math.prod(field.shape[1:]), 1)
    values = np.unique(coord[(slice(0, rows),) if field.shape else ...])
    values = values[values == values]
    start = f"at its start {name!r}" if field.shape and field.shape[0] > rows else repr(name)
    ends = values if len(values) <= 12 else values[[0, -1]]
    texts = labels_of(Field(name, ends))
    if is_time(coord.attrs):
        with suppress(ValueError, OverflowError):
            texts = tuple(map(TimeAxis.of(coord.attrs).date, ends.tolist()))
    if len(values) > 12:
        return f"{start} runs from {texts[0]} to {texts[1]}"
    return f"{start} has {listed(texts)}"
