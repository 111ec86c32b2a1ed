"""Check the values of keywords, and name the keyword when one is wrong."""

import math
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from dask.utils import parse_bytes

from dspherelets.exceptions import SettingError


def several(value: Any) -> list[Any]:
    """Return the items of a keyword that takes one value, several, or None."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Return `value` as an int from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise SettingError(f"{name} is {value!r} but must be a whole number {span}.")
    return int(value)


def whole_or_auto(name: str, value: Any) -> Any:
    """Return `value` as a positive int, or the word "auto"."""
    return value if isinstance(value, str) and value == "auto" else whole(name, value, 1)


def number(name: str, value: Any, low: float, below: float = math.inf) -> float:
    """Return `value` as a float with low ≤ value < below."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) < below:
        span = f"at least {low}" + ("" if below == math.inf else f" and below {below}")
        raise SettingError(f"{name} is {value!r} but must be a number that is {span}.")
    return float(value)


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    """Return `value` if it is one of `allowed`."""
    if not isinstance(value, str) or value not in allowed:
        hints = [f" Did you mean {near!r}?" for near in get_close_matches(str(value), allowed, 1)]
        raise SettingError(
            f"{name} is {value!r} but must be one of {', '.join(allowed)}.{''.join(hints)}"
        )
    return str(value)


def size_in_bytes(name: str, value: Any) -> int:
    """Return a size such as "4GB" in bytes."""
    try:
        size = parse_bytes(float(value) if isinstance(value, Real) else value)
    except (AttributeError, OverflowError, ValueError):
        size = 0
    if size < 2**20:
        raise SettingError(f"{name} is {value!r} but must be a size with a unit, such as 4GB.")
    return size
