"""What `select` asks for: as Python values, as JSON, and as the text of a flag."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dspherelets.exceptions import SettingError

Label = str | int | float
#: One label, several, or an inclusive range of them. Dates are text.
Condition = Label | tuple[Label, ...] | slice

# The colons inside a time of day do not make a range.
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d(?::\d\d(?![\d-])){0,2}(?:\.\d+)?Z?"
_RANGE = re.compile(rf"\s*({_TIME}|[^:]*)\s*:\s*({_TIME}|[^:]*)\s*")
_EXAMPLES = "such as depth=0:1000, classification=2 or site=a,b"


def conditions_of(given: Any) -> dict[str, Condition]:
    """Return the conditions in a dict, in its JSON form, or in one or more texts of flags.

    >>> conditions_of(["depth=0:1000", "time=2001-01:", "site=a,b", '{"class": 2}'])
    ... # doctest: +NORMALIZE_WHITESPACE
    {'depth': slice(0, 1000, None), 'time': slice('2001-01', None, None), 'site': ('a', 'b'),
     'class': 2}
    """
    if isinstance(given, Mapping):
        return {str(name): _condition(str(name), value) for name, value in given.items()}
    texts = given if isinstance(given, list | tuple) else [given]
    conditions: dict[str, Condition] = {}
    for text in texts:
        if not isinstance(text, str):
            raise SettingError(
                f'`select` takes a dict, such as {{"depth": slice(0, 1000)}}, not {given!r}.'
            )
        found = conditions_of(_parsed(text.strip()))
        if twice := conditions.keys() & found.keys():
            raise SettingError(f"`select` has {min(twice)!r} twice; give a list, as in site=a,b.")
        conditions |= found
    return conditions


def conditions_json(conditions: Mapping[str, Condition]) -> dict[str, Any]:
    """Return conditions as JSON values, which `conditions_of` takes back.

    >>> conditions_json({"depth": slice(0, None), "site": ("a", "b")})
    {'depth': {'start': 0, 'stop': None}, 'site': ['a', 'b']}
    """

    def plain(condition: Condition) -> Any:
        if isinstance(condition, slice):
            step = {"step": condition.step} if condition.step else {}
            return {"start": condition.start, "stop": condition.stop, **step}
        return list(condition) if isinstance(condition, tuple) else condition

    return {name: plain(condition) for name, condition in conditions.items()}


def shown(name: str, condition: Condition) -> str:
    """Return a condition as it is typed, for messages."""
    if isinstance(condition, slice):
        ends = ("" if end is None else str(end) for end in (condition.start, condition.stop))
        return f"{name}={':'.join(ends)}"
    labels = condition if isinstance(condition, tuple) else (condition,)
    return f"{name}={','.join(map(str, labels[:6]))}{',…' * (len(labels) > 6)}"


def _parsed(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            record = json.loads(text)
        except ValueError as error:
            raise SettingError(f"`select` is not valid JSON: {error}.") from None
        return {
            name: _from_text(name, value) if isinstance(value, str) and ":" in value else value
            for name, value in record.items()
        }
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise SettingError(f"`select` takes a name and what to keep, {_EXAMPLES}, not {text!r}.")
    return {name: _from_text(name, value)}


def _from_text(name: str, text: str) -> Any:
    if "," in text:
        items = [_from_text(name, item.strip()) for item in text.split(",") if item.strip()]
        if any(isinstance(item, slice) or "=" in str(item) for item in items):
            raise SettingError(
                f"Give `select` once for each name, with one range or one list, {_EXAMPLES}; "
                f"not {name}={text}."
            )
        return items
    if ":" not in text or re.fullmatch(_TIME, text):
        return _typed(text)
    if not (ends := _RANGE.fullmatch(text)):
        raise SettingError(f"A range in `select` has two ends, {_EXAMPLES}; not {name}={text}.")
    return slice(*(_typed(end.strip()) if end.strip() else None for end in ends.groups()))


def _typed(text: str) -> Label:
    """Return a number only if it is spelt as Python would: 007 and 1e5 may be names."""
    for kind in (int, float):
        try:
            if str(number := kind(text)) == text and math.isfinite(number):
                return number
        except ValueError:
            continue
    return text


def _condition(name: str, value: Any) -> Condition:
    if isinstance(value, Mapping) and value and value.keys() <= {"start", "stop", "step"}:
        value = slice(value.get("start"), value.get("stop"), value.get("step"))
    if isinstance(value, slice):
        if value.step is not None and not (isinstance(value.step, int) and value.step > 0):
            raise SettingError(f"The step of {name!r} in `select` must be a positive integer.")
        start, stop = (None if e is None else _label(name, e) for e in (value.start, value.stop))
        return slice(start, stop, value.step)
    if hasattr(value, "__array__"):
        value = np.asarray(value)[()]
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return _label(name, value)
    labels = [_label(name, item) for item in value]
    if not labels:
        raise SettingError(f"`select` has an empty list for {name!r}, which would keep nothing.")
    return tuple(dict.fromkeys(sorted(labels, key=str) if isinstance(value, set) else labels))


def _label(name: str, value: Any) -> Label:
    if isinstance(value, np.datetime64):
        return str(value)
    if hasattr(value, "isoformat"):
        return str(value.isoformat())
    value = value.item() if isinstance(value, np.generic) else value
    value = value.decode() if isinstance(value, bytes) else value
    if isinstance(value, float) and math.isinf(value):
        return str(value)  # JSON has no infinity.
    if not isinstance(value, str | int | float) or (isinstance(value, float) and math.isnan(value)):
        raise SettingError(
            f"`select` takes numbers, text, dates, lists and slices, but {name!r} has {value!r}."
        )
    return value
