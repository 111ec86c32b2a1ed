"""CF packing: from stored numbers to the values that they stand for.

CF gives valid limits in packed units, but many archives do not. So a limit that is a float is taken
in unpacked units, unless only the packed reading fits the type. A mark of missing values holds even
if only it, or only the data, was rounded to float32.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Field

_RANGES = {"valid_range", "valid_min", "valid_max"}
_APPLIED = ("scale_factor", "add_offset", "missing_value", "_FillValue", "_Unsigned")
# The tools of GDAL's family give the mark of missing values these names.
_OTHER_MARKS = ("nodata", "fill_value")
_PACKING = {*_APPLIED, *_RANGES, *_OTHER_MARKS}
# What NetCDF puts where nothing was written. Bytes have none, since every value may be a true one.
_DEFAULT_FILLS = {
    **{f"i{size}": 1 - 2 ** (8 * size - 1) + (size == 8) for size in (2, 4, 8)},
    **{f"u{size}": 2 ** (8 * size) - 1 - (size == 8) for size in (2, 4, 8)},
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
}
# These name other variables of the input, which outputs do not carry.
_REFERENCES = {"bounds", "climatology", "coordinates", "formula_terms", "grid_mapping"}
_REFERENCES |= {"ancillary_variables", "cell_measures"}
# These no longer hold of a selection, or of an approximation.
_SUMMARIES = {"actual_range"}
_ANY = (-math.inf, math.inf)
_ANNDATA = {"encoding-type", "encoding-version"}


class Packing(NamedTuple):
    """How to decode one array."""

    missing: tuple[Any, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    unsigned: bool | None = False  # None reads unsigned storage as signed
    valid: tuple[float, float] = _ANY  # of stored numbers, once their sign is settled

    @classmethod
    def of(cls, field: Field, *, ranged: bool = True) -> "Packing":
        """Read the packing from an array's attributes, and its valid range if `ranged`."""
        attrs, dtype = field.attrs, field.values.dtype
        if not attrs:
            return cls()
        try:
            marks = [m for key in ("_FillValue", "missing_value") for m in _numbers(attrs.get(key))]
            (scale,) = _numbers(attrs.get("scale_factor", 1))
            (offset,) = _numbers(attrs.get("add_offset", 0))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The scale_factor, add_offset, _FillValue or missing_value of {field} is not "
                "a number; correct the attribute."
            ) from error
        for key in _OTHER_MARKS:
            with suppress(TypeError, ValueError):  # No convention says that these are numbers.
                marks += _numbers(attrs.get(key))
        sign = dtype.kind, str(attrs.get("_Unsigned")).lower()
        unsigned = None if sign == ("u", "false") else sign == ("i", "true")
        packing = cls(_as_stored(marks, dtype, unsigned), float(scale), float(offset), unsigned)
        return packing._replace(valid=_valid(attrs, dtype, packing)) if ranged else packing

    def __repr__(self) -> str:
        """Return text for fingerprints, which is the same under every release of NumPy."""
        parts = self._asdict() | {"missing": tuple(map(float, self.missing))}
        shown = (f"{key}={value!r}" for key, value in parts.items() if value != _ANY)
        return f"Packing({', '.join(shown)})"

    @property
    def limits(self) -> tuple[float, float] | None:
        """The least and greatest valid value once unpacked, if there is a limit."""
        low, high = sorted(limit * self.scale + self.offset for limit in self.valid)
        return None if self.valid == _ANY else (low, high)

    def meant_type(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """Return the type that stored integers stand for, which may have the other sign."""
        if self.unsigned is False:
            return stored
        return np.dtype(f"{stored.str[0]}{'u' if self.unsigned else 'i'}{stored.itemsize}")

    @property
    def is_scaled(self) -> bool:
        return self.scale != 1 or self.offset != 0

    def decoded_type(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """Return float32 if that holds every decoded value exactly, else float64."""
        narrow = np.can_cast(stored, np.float32) and not self.is_scaled
        return np.dtype(np.float32 if narrow else np.float64)

    def unpack(self, stored: Any) -> Array:
        """Return the values, with NaN for missing ones. Plain arrays are returned as they are."""
        stored = np.asanyarray(stored)
        raw, gaps = np.asarray(stored), np.ma.getmask(stored)
        if self == Packing() and gaps is np.ma.nomask:
            return raw
        for mark in self.missing:
            gaps = gaps | (raw == mark)
        raw = raw.view(self.meant_type(raw.dtype))
        if self.valid != _ANY:
            gaps = gaps | (raw < self.valid[0]) | (raw > self.valid[1])
        if not self.is_scaled and raw.dtype == self.decoded_type(raw.dtype) and not gaps.any():
            return raw
        values = raw.astype(self.decoded_type(raw.dtype))
        np.copyto(values, np.nan, where=gaps)
        if self.is_scaled:
            values *= self.scale
            values += self.offset
        return values


def _numbers(attribute: Any) -> list[Any]:
    items = [] if attribute is None else np.ravel(attribute).tolist()
    return [item if isinstance(item, int) else float(item) for item in items]


def _as_stored(marks: list[Any], dtype: np.dtype[Any], unsigned: bool | None) -> tuple[Any, ...]:
    """Return the marks of missing values as the array holds them: 1e20 differs in float32."""
    marks = [mark for mark in dict.fromkeys(marks) if math.isfinite(mark)]
    if dtype.kind == "f":
        marks += [other for mark in marks for other in _across_precisions(mark)]
        held = (dtype.type(m) for m in marks if abs(m) <= float(np.finfo(dtype).max) * 1.0000001)
        return tuple(dict.fromkeys(held))
    span = 256**dtype.itemsize
    if unsigned is None:
        return tuple(mark + span if mark < 0 else mark for mark in marks)
    return tuple(mark - span if unsigned and mark >= span // 2 else mark for mark in marks)


def _across_precisions(mark: float) -> list[float]:
    """Return what a mark becomes if only it, or only the values, were once in single precision."""
    # Whole numbers of up to 16 digits may be true values, such as 99,999,999 beside 1e8.
    if not (mark % 1 or abs(mark) > 2**53) or not 1e-37 < abs(mark) < 3.4028236e38:
        return []
    single = np.float32(mark)
    return [float(str(single)) if float(single) == mark else float(single)]


def _valid(attrs: Mapping[str, Any], stored: np.dtype[Any], packing: Packing) -> Any:
    """Return the valid range of stored numbers. One that makes no sense is no limit."""
    try:
        low, high = _limits(attrs.get("valid_range")) or _ANY
        (low,) = _limits(attrs.get("valid_min")) or [low]
        (high,) = _limits(attrs.get("valid_max")) or [high]
    except (TypeError, ValueError):
        return _ANY
    if stored.kind == "f":
        with np.errstate(over="ignore"):  # The limit 0.1 must admit the float32 nearest to it.
            low, high = float(stored.type(low)), float(stored.type(high))
    elif stored.kind in "iu":
        held = np.iinfo(packing.meant_type(stored))
        if packing.unsigned:
            low, high = (n + held.max + 1 if -held.max <= 2 * n < 0 else n for n in (low, high))
        if packing.is_scaled and packing.scale and _are_unpacked((low, high), held, packing):
            low, high = sorted((limit - packing.offset) / packing.scale for limit in (low, high))
            low, high = low - 0.5, high + 0.5  # Packing rounds a valid value by up to half a step.
    return (low, high) if low < high and stored.kind in "iuf" else _ANY


def _limits(attribute: Any) -> list[Any]:
    is_text = isinstance(attribute, str)
    return _numbers(attribute.replace(",", " ").split() if is_text else attribute)


def _are_unpacked(limits: tuple[float, float], held: Any, packing: Packing) -> bool:
    """CF wants limits as stored, but many archives give floats in the unpacked units."""
    given = [limit for limit in limits if math.isfinite(limit)]
    if all(isinstance(limit, int) for limit in given):
        return False
    could_be_stored = all(limit % 1 == 0 and held.min <= limit <= held.max for limit in given)
    # Whole numbers stand for unpacked values only if the type can reach about that far.
    slack = (held.max - held.min) / 2
    packed = ((limit - packing.offset) / packing.scale for limit in given)
    return not could_be_stored or all(held.min - slack <= n <= held.max + slack for n in packed)


def with_default_fill(
    attrs: Mapping[str, Any], stored: np.dtype[Any], fill: Any = None
) -> dict[str, Any]:
    """Return a variable's attributes, with the mark of cells that were never written.

    That is `fill`, where the file has one, and else NetCDF's default.
    """
    default = _DEFAULT_FILLS.get(stored.str[1:])
    fill = fill if default and fill else default  # HDF5's own default, 0, is no mark.
    # Read with the other sign, the mark would lie in the middle of the true values.
    if fill is None or (stored.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true"):
        return dict(attrs)
    return {"_FillValue": fill, **attrs}


def declared_marks(packing: Packing, stored: np.dtype[Any]) -> list[int]:
    """Return the marks of gaps among integers, but for the one that NetCDF gives to all."""
    return [int(mark) for mark in packing.missing if mark != _DEFAULT_FILLS.get(stored.str[1:])]


def decoded_attrs(field: Field, encoding: Mapping[str, Any], *, netcdf: bool) -> dict[str, Any]:
    """Return attributes that mark what is still missing in values that xarray has decoded.

    xarray applies neither valid ranges nor default fill values, and leaves the ranges packed.
    """
    attrs, stored = dict(field.attrs), np.dtype(encoding.get("dtype", field.values.dtype))
    if not field.is_numeric or stored.kind not in "iuf":
        return attrs
    if "dtype" not in encoding and stored.kind == "f":
        # Arithmetic keeps a file's attributes, but drops the packing that its limits refer to.
        kept = {k: v for k, v in attrs.items() if k not in _RANGES or not _is_packed_limit(v)}
        # Cells that were never written also outlive the encoding, as in `where` or `astype`.
        return with_default_fill(kept, stored)
    applied = {key: encoding[key] for key in _APPLIED if encoding.get(key) is not None}
    as_stored = with_default_fill(attrs | applied, stored) if netcdf else attrs | applied
    fill = None if "_FillValue" in attrs | applied else as_stored.get("_FillValue")
    packing = Packing.of(Field(field.name, np.empty(0, stored), attrs=as_stored))
    if not applied.keys() & {"scale_factor", "add_offset", "_Unsigned"}:
        if stored.kind == "f":  # xarray overlooks a mark of another precision than the values.
            return as_stored
        return attrs if fill is None else attrs | {"_FillValue": fill}
    # Decoding rounded the values, so each limit is put midway between two stored numbers.
    whole = stored.kind != "f"
    low, high = packing.valid
    if whole:
        low, high = float(np.ceil(low)) - 0.5, float(np.floor(high)) + 0.5
    if fill is not None:
        # Half a step is lost in the rounding of so large a number.
        margin = max(0.5, abs(fill) * 1e-6) if stored.itemsize > 2 else 0.5
        low, high = (max(low, fill + margin), high) if fill < 0 else (low, min(high, fill - margin))
    limits = packing._replace(valid=(low, high)).limits
    kept = {key: value for key, value in attrs.items() if key not in _RANGES}
    return kept | ({"valid_range": limits} if limits else {})


def without_ranges(field: Field) -> Field:
    """Drop the limits of values that were computed from others, such as anomalies."""
    if not field.attrs.keys() & _RANGES:
        return field
    notice = (
        f"The valid range of {field.name or 'the array'} is not applied, since its values may have "
        "been changed after reading. Mask invalid values with `where` before computing with them."
    )
    attrs = {key: value for key, value in field.attrs.items() if key not in _RANGES}
    return replace(field, attrs=attrs, notices=(*field.notices, notice))


def _is_packed_limit(attribute: Any) -> bool:
    dtype = getattr(attribute, "dtype", None)
    return dtype is not None and dtype.kind in "iu" and dtype.itemsize < 8


def public_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that still hold after decoding, in a form that JSON takes."""
    dropped = _PACKING | _REFERENCES | _SUMMARIES | _ANNDATA
    plain = {
        key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for key, value in attrs.items()
        if isinstance(key, str) and key not in dropped and not key.startswith("_")
    }
    return {key: value for key, value in plain.items() if _is_json(value)}


def _is_json(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int)
