"""An input's coordinates, in the form in which outputs carry them."""

from typing import Any

import numpy as np

from dspherelets.arrays import Array, Variable
from dspherelets.sources.fields import Field
from dspherelets.sources.packing import Packing, public_attrs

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


class Coordinate:
    """A coordinate that is read by slices: text as objects, times as numbers, and unpacked."""

    def __init__(self, field: Field) -> None:
        self._field, self.shape, self.attrs = field, field.shape, public_attrs(field.attrs)
        self._packing = Packing()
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
        # Unless they are scaled, integers stay as stored: a float cannot hold every time.
        elif (packing := Packing.of(field)).is_scaled or stored.kind == "f":
            self._packing, self.dtype = packing, packing.decoded_type(stored)
        else:
            self.dtype = stored.newbyteorder("=")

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


def labels_of(field: Field) -> tuple[str, ...]:
    """Return a coordinate's values as text that is the same whatever type stored them."""
    values = Coordinate(field)[...].tolist()
    short = tuple(_label(value, 6) for value in values)
    return short if len(set(short)) == len(short) else tuple(_label(v, 17) for v in values)


def _label(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.{digits}g}"
    return str(value)
