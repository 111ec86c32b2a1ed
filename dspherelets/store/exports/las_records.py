"""The point records of a LAS export and their header: the input's own, or new ones.

In new records, whole numbers named like the standard's dimensions fill those, each axis gets the
finest scale that spans it, and there is no coordinate system. A row is withheld if it has no
position, or lies 100,000 times further away than most points are apart.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from dspherelets.arrays import Box, Floats
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.notices import warn
from dspherelets.store.exports.clouds import AXES, COLORS, Points, ScanPoints
from dspherelets.store.exports.rows import distinct, plain_name

laspy = require("laspy", "pointcloud")

LONGEST_NAME = 31  # Many readers want a zero at the end of the 32 bytes.
_LARGEST = 2**31 - 1
_SAMPLED_POINTS = 2**16
# An axis that reached further than this many widths of most points would blur them.
_FURTHEST = 1e5
_WAVEFORM_FIELDS = ("wavepacket_index", "wavepacket_offset", "wavepacket_size")
#: The dimensions that an attribute of the same name fills, if it has whole numbers up to these.
_STANDARD = {"intensity": 2**16 - 1, "classification": 255, "user_data": 255}
_STANDARD |= {"point_source_id": 2**16 - 1, "return_number": 15, "number_of_returns": 15}


def extra_dimension(name: str, dtype: np.dtype[Any], meaning: str = "") -> Any:
    """Return the description of a dimension that the standard lacks."""
    code = {"b1": "u1", "f2": "f4"}.get(dtype.str[1:], dtype.str[1:])
    meaning = meaning.encode("ascii", "ignore").decode()[:LONGEST_NAME]
    return laspy.ExtraBytesParams(name, code, meaning)


def _place(record: Any, header: Any, position: Floats, rows: Any = ...) -> None:
    """Store positions (3, m) as the header's whole numbers."""
    steps = np.rint((position - header.offsets[:, None]) / header.scales[:, None])
    if np.abs(steps).max(initial=0) > _LARGEST:
        raise InputError(
            "The points lie too far apart for one LAS file of their precision. Export to PLY."
        )
    for axis, values in zip("XYZ", steps, strict=True):
        record.array[axis][rows] = values


class CopiedRecords:
    """Records that are the input's own, under the header of its file with the most attributes."""

    def __init__(self, points: ScanPoints) -> None:
        self._points = points
        headers = {member.name: file.header() for member, file in points.files}
        name = max(headers, key=lambda name: headers[name].point_format.size)
        self.header = header = deepcopy(headers[name])
        for other, own in headers.items():
            if not _attributes(own) <= _attributes(header):
                raise InputError(
                    f"{name} and {other} have attributes that fit no one LAS point format. "
                    "Export to a folder or to PLY, or convert the files to one format first."
                )
        clock = header.global_encoding.gps_time_type
        if others := [
            n for n, own in headers.items() if own.global_encoding.gps_time_type != clock
        ]:
            warn(
                f"{others[0]} has another kind of time than {name}, "
                "whose own is written for all points."
            )
        header.scales = np.min([own.scales for own in headers.values()], axis=0)
        ends = np.array([end for own in headers.values() for end in (own.mins, own.maxs)])
        if len(headers) > 1 and (abs(ends - header.offsets) / header.scales > _LARGEST).any():
            middle = (ends.min(axis=0) + ends.max(axis=0)) / 2 - header.offsets
            header.offsets = header.offsets + np.rint(middle / header.scales) * header.scales
        _drop_references(header, name)

    def fill(self, record: Any, box: Box, renamed: dict[str, str]) -> None:
        """Write the input's part of a box of rows into their records."""
        header, start = self.header, 0
        for _, run in self._points.records(box):
            rows, start = slice(start, start + len(run)), start + len(run)
            for name in {*run.array.dtype.names} - {*_WAVEFORM_FIELDS}:
                record.array[renamed.get(name, name)][rows] = run.array[name]
            if (run.scales != header.scales).any() or (run.offsets != header.offsets).any():
                _place(record, header, np.array([run.x, run.y, run.z]), rows)
        if self._points.position:
            steps = np.array([record.array[axis] for axis in "XYZ"])
            own = steps * header.scales[:, None] + header.offsets[:, None]
            moved = self._points.moved(box, own)
            known = np.isfinite(moved).all(axis=0)
            _place(record, header, moved[:, known], known)


def _attributes(header: Any) -> set[str]:
    form = header.point_format
    return {repr(each._replace(description="")) for each in form.dimensions} | {str(form.id > 5)}


def _drop_references(header: Any, name: str) -> None:
    """Remove what points to places in the input's file: its waveforms, and an index like COPC's."""
    flags = header.global_encoding
    if flags.waveform_data_packets_internal or flags.waveform_data_packets_external:
        warn(f"The waveforms of {name} are left out.")
    flags.value &= ~0b110  # Those two. laspy 2.6 toggles a flag that is set to False.
    header.start_of_waveform_data_packet_record = 0
    for records in filter(None, (header.vlrs, header.evlrs)):
        records[:] = [record for record in records if not _is_reference(record)]


def _is_reference(record: Any) -> bool:
    owner, number = record.user_id, record.record_id
    is_waveform = owner == "LASF_Spec" and (100 <= number <= 354 or number == 65535)
    return is_waveform or owner == "copc" or (owner, number) == ("LAStools", 30)


class NewRecords:
    """Records for an input of another format, with the finest scales that span its points."""

    def __init__(self, points: Points) -> None:
        self._points, colors = points, points.colors.names
        self.header = header = laspy.LasHeader(version="1.4", point_format=7 if colors else 6)
        header.global_encoding.wkt = True  # These point formats require it.
        self._low, self._high = low, high = self._extent()
        spans = np.where(high > low, high - low, max(high - low) or 1.0)
        header.scales = 10 ** np.ceil(np.log10(spans / _LARGEST))
        header.offsets = np.rint((low + high) / 2 / header.scales) * header.scales

        self._standard = {name.lower(): name for name in points.dtypes if self._is_standard(name)}
        own = [name for name in points.dtypes if name not in (*colors, *self._standard.values())]
        taken = [*AXES, *header.point_format.standard_dimension_names]
        spelt = (f"input_{name}" if name in taken else name for name in own)
        self._extra = dict(zip(own, distinct(spelt, plain_name, LONGEST_NAME, taken), strict=True))
        header.add_extra_dims(
            [extra_dimension(new, points.dtypes[n]) for n, new in self._extra.items()]
        )

    def _is_standard(self, name: str) -> bool:
        if name.lower() not in _STANDARD:
            return name.lower() == "gps_time"
        low, high, is_whole = self._points.ranges[name]
        return is_whole and low >= 0 and high <= _STANDARD[name.lower()]

    def _positions(self) -> Iterator[Floats]:
        for box in self._points.rows.boxes(quiet=True):
            position = self._points.read(box)[0]
            if (known := position[:, np.isfinite(position).all(axis=0)]).size:
                yield known

    def _extent(self) -> tuple[Floats, Floats]:
        """Return the least and greatest of each axis, but for points that are absurdly far."""
        step, ends, sample = 1 + self._points.rows.n_rows // _SAMPLED_POINTS, [], []
        for known in self._positions():
            ends += [known.min(axis=1), known.max(axis=1)]
            sample.append(known[:, ::step].copy())
        if not ends:
            return np.zeros(3), np.zeros(3)
        # A marker of gaps counts once among the distinct values, however many points have it.
        values = map(np.unique, np.hstack(sample))
        low, middle, high = np.transpose(
            [np.quantile(v, [0.1, 0.5, 0.9], method="nearest") for v in values]
        )
        reach = np.where(high > low, _FURTHEST * (high - low), np.inf)
        if (abs(np.array(ends) - middle) > reach).any():
            ends, far = [middle], 0
            for known in self._positions():
                is_near = (abs(known.T - middle) <= reach).all(axis=1)
                far += int(np.sum(~is_near))
                near = np.column_stack([middle, known[:, is_near]])
                ends += [near.min(axis=1), near.max(axis=1)]
            warn(
                f"{far:,} of {self._points.rows.n_rows:,} points lie too far from the rest for "
                "LAS, and are marked as withheld. PLY would keep their positions."
            )
        return np.min(ends, axis=0), np.max(ends, axis=0)

    def fill(self, record: Any, box: Box, renamed: dict[str, str]) -> None:
        """Write the input's part of a box of rows into their records."""
        position, others = self._points.read(box)
        known = ((self._low <= position.T) & (self._high >= position.T)).all(axis=1)
        _place(record, self.header, position[:, known], known)
        # A point must lie somewhere, so one without a position is marked as deleted.
        record["withheld"] = ~known
        record["return_number"] = record["number_of_returns"] = np.ones(len(record), np.uint8)
        for standard, name in self._standard.items():
            record[standard] = others[name].astype(np.uint16 if standard in _STANDARD else float)
        for color, values in zip(COLORS, self._points.colors.in_16_bits(others), strict=False):
            record.array[color] = values
        for name, new in self._extra.items():
            record.array[renamed.get(new, new)] = others[name]
