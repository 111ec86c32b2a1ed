"""Tell measurements from what describes them: times, flags, identifiers and rows of totals.

- Times have CF's units, standard name or axis, a name such as `timestamp`, or are a `time` that
  mostly rises.
- Flags have CF's flag attributes, a Boolean type, or whole numbers and a name such as `temp_qc`.
- Identifiers are whole numbers that are named like `patient_id` or `zip`, or go up by one from row
  to row. In arrays, `cf_role` and `ancillary_variables` mark variables that describe others too.
- A total is named like one and is the sum of its neighbours. Rows of totals are known by a label at
  the end of the table, and in text also by their values.

Columns that are only guessed to be such stay if fewer than two features would remain without them.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.sources.fields import Field
from dspherelets.sources.packing import Packing
from dspherelets.sources.wording import listed

_UNIT = r"([\W_]+(utc|[mun]?s|sec|seconds|min|h|days?)\W*)?"
is_stamp_name = re.compile(
    rf"(?i)(time.?stamp|date(.?time)?|(gps|unix|epoch).?time){_UNIT}"
).fullmatch
is_time_name = re.compile(rf"(?i)time{_UNIT}").fullmatch
is_flag_name = re.compile(r"(?i)(.+[\W_])?(flags?|qc)|(flag|qc)[\W_].+").fullmatch
is_code_name = re.compile(
    r"(?i:(.+[\W_])?(u?u?id|identifier|(zip|post|bar)?code|zip|fips)|(id|code)[\W_].+)"
    r"|.*[a-z](Id|ID|Code)"
).fullmatch
# The values alone cannot tell a row's number from what is measured in even steps, such as a depth.
_is_quantity_name = re.compile(
    r"(?i)[xyz]|(.*[\W_])?(depth|height|alt(itude)?|elev(ation)?|dist(ance)?|length|radius|angle"
    r"|lat(itude)?|lon(gitude)?|pres(sure)?|temp(erature)?|wavelength|freq(uency)?|age|dose)"
    r"([\W_].*)?|.+[\W_]([kcmunµ]?m|ft|feet|deg(rees)?|dbar|[hk]?pa|[km]?hz)\W*"
).fullmatch
#: From here on a float cannot tell a whole number from the next.
LEAST_INEXACT = 2**53

# By these the CF conventions mark flags, identifiers, and the counts and indices of ragged arrays.
_MARKS = {"flag_values", "flag_masks", "flag_meanings", "cf_role"}
_MARKS |= {"instance_dimension", "sample_dimension", "compress"}
_TIMES_SEEN = 1000
_FEWEST_COUNTED = 20

SUMMARY_WORDS = [
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "all", "overall", "Σ", "∑"),
    *("summe", "gesamt", "insgesamt", "totale", "totaal", "total general"),
    *("mean", "average", "avg", "median", "min", "max", "sd", "std", "count"),
]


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
        if name in ancillary
        or _is_flag(name, field)
        or _is_time(name, field)
        or _is_code(name, field)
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


def _is_code(name: str, field: Field) -> bool:
    """A quantity has units, and an identifier is a whole number, also where gaps made it float."""
    if _text(field, "units") not in ("", "1") or len(field.shape) > 1:
        return False
    if is_code_name(name):
        return not (_start(field) % 1 > 0).any()
    return field.values.dtype.kind in "iu" and counts_rows(name, _start(field))


def counts_rows(name: str, values: Floats) -> bool:
    """Say whether whole numbers go up by one from row to row, and are no quantity in even steps."""
    if len(values) < _FEWEST_COUNTED or _is_quantity_name(name):
        return False
    return bool((np.diff(values) == 1).all())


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


def closing_summaries(labels: list[Any], notices: list[str]) -> int:
    """Return how many rows end a table with a label such as "Total", given its last labels."""
    found = [str(label).strip(" :").lower() in SUMMARY_WORDS for label in labels]
    count = sum(found)
    if not (0 < count < min(10, len(found) / 2) and all(found[-count:])):
        return 0
    notices.append(f"Left out as totals or other summaries: the rows {listed(labels[-count:])}.")
    return count


def adds_up(rows: Floats, sums: Floats, tolerance: float) -> Array:
    """Say for each row whether most of its numbers, and at least two, are the given sums."""
    known = np.isfinite(rows) & (rows != 0)
    equal = (np.isclose(rows, sums, rtol=tolerance, atol=0) & known).sum(axis=-1)
    return (equal > 1) & (2 * equal > known.sum(axis=-1))


class Totals:
    """Follows a table's rows in order. A label alone proves little: eclipses are total too."""

    def __init__(self) -> None:
        self._sums = self._at_subtotal = np.zeros(())
        self._edges: list[Floats] = []
        self._rows = self._labelled = self._trailing = 0

    def subtotals(self, values: Floats, labelled: Array, certain: Array) -> Array:
        """Return which labelled rows of the next block add up the rows, or those since the last."""
        found = certain.copy()
        finite = np.isfinite(values)
        numbers = values if finite.all() and not labelled.any() else np.where(finite, values, 0)
        if labelled.any():
            numbers[labelled] = 0
            sums = self._sums + numbers.cumsum(axis=0)[labelled]
            steps = np.diff(sums, axis=0, prepend=self._at_subtotal + 0 * sums[:1])
            # Rounded numbers add up to only about the rounded total.
            found[labelled] |= adds_up(values[labelled], np.stack([sums, steps]), 0.005).any(axis=0)
            self._at_subtotal = sums[-1]
        self._sums = self._sums + np.einsum("ij->j", numbers)
        if len(kept := np.flatnonzero(~found)):
            last = len(kept) - 1 - np.flatnonzero(~labelled[kept]).max(initial=-1)
            self._trailing = last + self._trailing * (last == len(kept))
            self._rows += len(kept)
            self._labelled += labelled[kept].sum()
            ends = [np.stack([values[row], numbers[row]]) for row in kept[[0, -1]]]
            self._edges = [*(self._edges or ends)[:1], ends[1]]
        return found

    def data_rows(self) -> range:
        """Return the rows, among those that were no subtotals, within any summaries at the ends."""
        if self._rows < 4:
            return range(self._rows)
        first, last = (
            int(adds_up(row, self._sums - counted, 1e-5 if counted.any() else 0.005))
            # Among a few small whole numbers, one row may be the others' sum by chance.
            * (self._rows > 9 or not counted.any())
            for row, counted in self._edges
        )
        if 0 < self._trailing == self._labelled - first < min(10, self._rows / 2):
            last = self._trailing
        return range(first, self._rows - last)
