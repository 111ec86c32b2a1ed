"""An input's coordinates: as outputs carry them, as text, and compared despite rounding.

Times follow CF's terms, such as "days since 2001-01-01", and are kept in exact arithmetic.
"""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Variable
from dspherelets.sources.fields import Field
from dspherelets.sources.packing import Packing, declared_marks, public_attrs

#: A missing date or duration, among those that are kept as whole numbers.
NOT_A_TIME = np.iinfo(np.int64).min
_EAGER_VALUES = 2**16
_TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}

# Labels are kept to six digits on both sides. Near 0 the largest label sets the scale.
_RELATIVE, _OF_LARGEST = 1.1e-5, 2 * float(np.finfo(np.float32).eps)

#: The seconds in each unit, from the longest.
UNITS = {
    "days": Fraction(86400),
    "hours": Fraction(3600),
    "minutes": Fraction(60),
    "seconds": Fraction(1),
    "milliseconds": Fraction(1, 10**3),
    "microseconds": Fraction(1, 10**6),
    "nanoseconds": Fraction(1, 10**9),
}
_SHORT = {"d": "day", "h": "hour", "hr": "hour", "min": "minute", "": "second", "sec": "second"}
_SHORT |= {"m": "millisecond", "u": "microsecond", "n": "nanosecond"}
_SAME_CALENDAR = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_DATE = re.compile(
    r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)?"
    r"(?:Z|([-+])(\d\d):?(\d\d))?)?)?)?"
)


class Coordinate:
    """A coordinate that is read by slices: text as objects, times as numbers, and unpacked."""

    def __init__(self, field: Field) -> None:
        self._field, self.shape, self.attrs = field, field.shape, public_attrs(field.attrs)
        self._packing, self._gaps = Packing(), list[int]()
        stored = field.values.dtype
        if stored.kind in "mM":
            unit = np.datetime_data(stored)[0]
            self._unit = unit if unit in _TIME_UNITS else "D"
            since = " since 1970-01-01" if stored.kind == "M" else ""
            self.attrs["units"] = _TIME_UNITS[self._unit] + since
            if not since:
                # By this xarray knows a duration from a number of days.
                self.attrs["dtype"] = "timedelta64[ns]"
            self.dtype: np.dtype[Any] = np.dtype(np.int64)
        elif not field.is_numeric:
            self.dtype = np.dtype(object)
        elif (packing := Packing.of(field)).is_scaled or stored.kind == "f":
            self._packing, self.dtype = packing, packing.decoded_type(stored)
        elif (marks := declared_marks(packing, stored)) and stored.itemsize < 8:
            self._packing, self.dtype = packing, np.dtype(np.float64)
        else:
            # Long integers stay as they are: a float cannot hold every time or identifier.
            self.dtype = packing.meant_type(stored).newbyteorder("=")
            if marks and is_time(self.attrs) and self.dtype.kind == "i":
                self._gaps = marks
            elif marks:
                self.attrs["missing_value"] = marks[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Array:
        given = [] if key is ... else list(key) if isinstance(key, tuple) else [key]
        given += [slice(None)] * (len(self.shape) - len(given))
        box = tuple(slice(*s.indices(n)[:2]) for s, n in zip(given, self.shape, strict=True))
        stored = np.asarray(self._field.values[box])
        if self.dtype.kind == "O":
            return np.asarray(np.frompyfunc(_text, 1, 1)(stored.astype(object)), object)
        if stored.dtype.kind in "mM":
            stored = stored.astype(f"{stored.dtype.kind}8[{self._unit}]")
        if self._gaps:
            stored = np.where(np.isin(stored, self._gaps), NOT_A_TIME, stored)
        return self._packing.unpack(stored).astype(self.dtype, copy=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def as_variable(field: Field) -> Variable:
    """Return a coordinate for the output, still lazy if it is long."""
    lazy = Coordinate(field)
    values = lazy if np.prod(field.shape) > _EAGER_VALUES else lazy[...]
    return Variable(field.dims or (), values, lazy.attrs)


def grid_mappings(coords: Mapping[Any, Any]) -> set[str]:
    """Return the names of the coordinates that only describe a coordinate system."""
    keys = {"grid_mapping_name", "crs_wkt", "spatial_ref"}
    return {name for name, coord in coords.items() if keys & {*coord.attrs} and not coord.dims}


def grid_mapping_attrs(coords: Mapping[Any, Any]) -> dict[str, str]:
    """Return the attribute by which an output on these coordinates names their system."""
    names = grid_mappings(coords)
    return {"grid_mapping": names.pop()} if len(names) == 1 else {}


def labels_of(field: Field) -> tuple[str, ...]:
    """Return a coordinate's values as text that is the same whatever type stored them."""
    values = Coordinate(field)[...].tolist()
    short = tuple(_label(value, 6) for value in values)
    return short if len(set(short)) == len(short) else tuple(_label(v, 17) for v in values)


def _label(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.{digits}g}"
    return str(value)


def texts_of(coord: Field) -> tuple[str, ...]:
    """Return a coordinate's values as flat text: dates in ISO form, and numbers in full."""
    if dates := _dates(coord):
        return dates
    values = Coordinate(coord)[...].ravel()
    if values.dtype.kind != "f":
        return tuple(map(str, values.tolist()))
    return tuple(str(value).removesuffix(".0") for value in values + 0)


def _dates(coord: Field) -> tuple[str, ...] | None:
    lazy = Coordinate(coord)
    if is_time(lazy.attrs) and lazy.dtype.kind != "O":
        with suppress(ValueError, OverflowError):  # Months of no fixed length stay numbers.
            axis = TimeAxis.of(lazy.attrs)
            values = lazy[...].ravel().tolist()
            if axis.step >= 1:  # An hour is no exact share of a day, so round to milliseconds.
                values = [round(Fraction(v) * axis.step, 3) / axis.step for v in values]
            return tuple(map(axis.date, values))
    return None


def respelled(own: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Return `own`, with each number that is one of `theirs` but for rounding spelled as there."""
    known = {text: n for text in set(theirs) if (n := _number(text)) is not None}
    strange = {t: n for t in set(own) - set(theirs) if (n := _number(t)) is not None}
    if not known or not strange:
        return list(own)
    texts = sorted(known, key=lambda text: (known[text], text))
    values, given = np.array([known[t] for t in texts]), np.array(list(strange.values()))
    nearest = np.searchsorted(values[:-1] / 2 + values[1:] / 2, given)
    steps = np.diff(values, prepend=-np.inf, append=np.inf)
    near, room = values[nearest], np.minimum(steps[:-1], steps[1:])[nearest] / 4
    allowed = np.minimum(_RELATIVE * np.abs(near) + _OF_LARGEST * np.abs(values).max(), room)
    # Whole numbers are not rounded to six digits, and may be identifiers of any length.
    are_whole = (near % 1 == 0) & (given % 1 == 0)
    with np.errstate(over="ignore"):
        is_cast = (np.float32(near) == given) | (np.float32(given) == near)
    is_same = (np.abs(given - near) <= allowed) & (~are_whole | is_cast | (given == near))
    same = {text: texts[i] for text, i, ok in zip(strange, nearest, is_same, strict=True) if ok}
    return [same.get(text, text) for text in own]


def same_labels(first: Field, second: Field) -> bool:
    """Say whether two coordinates are the same, in order, but for rounding."""
    one, other = Coordinate(first), Coordinate(second)
    if one.attrs.get("units") == other.attrs.get("units") and np.array_equal(one, other):
        return True
    own, theirs = texts_of(first), texts_of(second)
    return len(own) == len(theirs) and respelled(own, theirs) == list(theirs)


def is_text(labels: Sequence[str]) -> bool:
    """Say whether labels are names, and not numbers."""
    return any(text and text != "nan" and _number(text) is None for text in labels)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    # Beyond this, floats cannot tell one long identifier from the next.
    is_exact = abs(number) < 2**53 or not text.isdigit()
    return number if math.isfinite(number) and is_exact and "_" not in text else None


def is_time(attrs: Mapping[str, Any]) -> bool:
    """Say whether a coordinate's attributes make it a time."""
    return "since" in str(attrs.get("units", "")).lower().split()


def is_date(text: str) -> bool:
    """Say whether text is a year, a month, a day or a time of one, such as 2001-06."""
    return bool(_DATE.fullmatch(text))


class TimeAxis(NamedTuple):
    """The value v stands for the instant `origin` + v `step`, in seconds of the calendar."""

    step: Fraction
    origin: Fraction
    since: str
    calendar: str

    @classmethod
    def of(cls, attrs: Mapping[str, Any]) -> "TimeAxis":
        """Read the axis from a time's attributes, or raise a ValueError."""
        unit, since = re.split(r"\s+since\s+", str(attrs["units"]).strip(), maxsplit=1, flags=re.I)
        calendar = str(attrs.get("calendar", "standard")).lower()
        calendar = _SAME_CALENDAR.get(calendar, calendar)
        stem = unit.lower().removesuffix("s")
        step = UNITS.get(_SHORT.get(stem, stem) + "s")
        if stem == "month" and calendar == "360_day":
            step = 30 * UNITS["days"]
        if step is None:
            raise ValueError(f"{unit} have no fixed length")
        return cls(step, _origin(since, calendar), since, calendar)

    @property
    def days(self) -> str:
        """What counts the days: calendars that name the same days differently share this."""
        return "standard" if self.calendar in ("proleptic_gregorian", "julian") else self.calendar

    def period(self, date: str) -> tuple[Fraction, Fraction]:
        """Return the values at which a date starts and is over, or raise a ValueError.

        >>> TimeAxis.of({"units": "days since 2001-01-01"}).period("2001-02")
        (Fraction(31, 1), Fraction(59, 1))
        """
        if not (found := _DATE.fullmatch(date)):
            raise ValueError("write it like 2001, 2001-06, 2001-06-30 or 2001-06-30T12:00")
        *parts, sign, zone_hours, zone_minutes = found.groups()
        year, month, day = (int(part or 1) for part in parts[:3])
        start = _midnight(year, month, day, self.calendar)
        clock = [
            Fraction(part) * n for part, n in zip(parts[3:], (3600, 60, 1), strict=True) if part
        ]
        start += sum(clock)
        if sign:
            start -= int(f"{sign}1") * (3600 * int(zone_hours) + 60 * int(zone_minutes))
        if not parts[1]:
            stop = _midnight(year + 1, 1, 1, self.calendar)
        elif not parts[2]:
            stop = _midnight(year + month // 12, month % 12 + 1, 1, self.calendar)
        else:
            decimals = len((parts[5] or "").partition(".")[2])
            stop = start + Fraction((86400, 3600, 60, 1)[len(clock)], 10**decimals)
        return (start - self.origin) / self.step, (stop - self.origin) / self.step

    def date(self, value: float) -> str:
        """Return the date of a value, for messages."""
        return str(_date(float(value * self.step), self.since, self.calendar))


def _date(seconds: float, since: str, calendar: str) -> Any:
    import cftime

    with warnings.catch_warnings():
        # Climatologies count from the year 0, which CF does not allow.
        warnings.simplefilter("ignore", cftime.CFWarning)
        return cftime.num2date(seconds, f"seconds since {since}", calendar, has_year_zero=True)


@lru_cache(256)
def _origin(since: str, calendar: str) -> Fraction:
    date = _date(0, since, calendar)
    seconds = ((date.toordinal() * 24 + date.hour) * 60 + date.minute) * 60 + date.second
    return seconds + Fraction(date.microsecond, 10**6)


def _midnight(year: int, month: int, day: int, calendar: str) -> Fraction:
    return _origin(f"{year:04}-{month:02}-{day:02}", calendar)
