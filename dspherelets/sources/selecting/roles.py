"""Tell times, flags and identifiers from measurements, by their attributes and names."""

import re
from collections.abc import Mapping

import numpy as np

from dspherelets.sources.fields import Field
from dspherelets.sources.packing import Packing

_UNIT = r"([\W_]+(utc|[mun]?s|sec|seconds|min|h|days?)\W*)?"
is_stamp_name = re.compile(
    rf"(?i)(time.?stamp|date(.?time)?|(gps|unix|epoch).?time){_UNIT}"
).fullmatch
is_time_name = re.compile(rf"(?i)time{_UNIT}").fullmatch
is_flag_name = re.compile(r"(?i)(.+[\W_])?(flags?|qc)|(flag|qc)[\W_].+").fullmatch

# By these the CF conventions mark flags, identifiers, and the counts and indices of ragged arrays.
_MARKS = {"flag_values", "flag_masks", "flag_meanings", "cf_role"}
_MARKS |= {"instance_dimension", "sample_dimension", "compress"}
_TIMES_SEEN = 1000


def descriptions(variables: Mapping[str, Field]) -> list[str]:
    """Return the names of the variables that describe the measurements, instead of being one."""
    ancillary = {
        other
        for name, field in variables.items()
        for other in str(field.attrs.get("ancillary_variables", "")).split()
        if other != name
    }
    return [
        name
        for name, field in variables.items()
        if name in ancillary or _is_flag(name, field) or _is_time(name, field)
    ]


def _is_flag(name: str, field: Field) -> bool:
    kind = field.values.dtype.kind
    if kind == "b" or field.attrs.keys() & _MARKS or _text(field, "dtype") == "bool":
        return True
    # xarray turns flags with gaps into floats. But floats named qc or qc_* are often cloud water.
    return bool(
        re.fullmatch(r"(.*[ _])?(status|quality)_flag", _text(field, "standard_name"))
        or (is_flag_name(name) and (kind in "iu" or not name.lower().startswith("qc")))
    )


def _is_time(name: str, field: Field) -> bool:
    return bool(
        re.search(r"\ssince\s+[-+]?\d", _text(field, "units"), re.IGNORECASE)
        or _text(field, "standard_name") == "time"
        or _text(field, "axis") == "T"
        or _text(field, "dtype").startswith("timedelta64")
        or is_stamp_name(name)
        or (is_time_name(name) and len(field.shape) == 1 and mostly_rises(_start(field)))
    )


def mostly_rises(times: np.ndarray) -> bool:
    """Tell a clock from durations, which go up and down and are measurements."""
    return bool((np.diff(times) < 0).sum() < 0.2 * max(len(times) - 1, 1))


def _start(field: Field) -> np.ndarray:
    stored = field.values[(slice(0, min(field.shape[0], _TIMES_SEEN)),)]
    return Packing.of(field).unpack(stored.compute() if field.is_dask else stored).astype(float)


def _text(field: Field, key: str) -> str:
    return str(field.attrs.get(key, ""))
