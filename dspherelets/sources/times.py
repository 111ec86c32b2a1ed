"""Time axes in CF's terms, such as "days since 2001-01-01", in exact arithmetic."""

import re
import warnings
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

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
