"""The recorded map between an input's rows and the rows that are fitted."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.sources.space.chart import Chart, on_sphere

Role = Literal["longitude", "latitude", "east", "north", "time", "other"]


class Axis(NamedTuple):
    """A coordinate of the rows that is fitted with them."""

    name: str
    role: Role
    unit: float | None = None  # in metres, if it is a length


class Ground(NamedTuple):
    """Measures points in one unit of length: east, north and up, wherever those columns stand."""

    columns: Sequence[int]  # east, north and perhaps up
    factors: Sequence[float]  # which turn each of those into the one unit, or into degrees
    chart: Chart | None = None  # for east and north in degrees

    @property
    def converts(self) -> bool:
        """Whether the one unit is the metre, since the input's own differ from each other."""
        return bool(self.chart or set(np.abs(self.factors)) != {1})

    def measure(self, rows: Floats) -> Floats:
        """Return the rows, which are written to, in the one unit."""
        rows[:, self.columns] *= self.factors
        if self.chart:
            east, north = self.columns[:2]
            # No place has such a latitude, and it must not come round as one that does.
            latitude = np.where(np.abs(rows[:, north]) <= 90 + 1e-4, rows[:, north], np.nan)
            rows[:, east], rows[:, north] = self.chart.flatten(rows[:, east], latitude)
        return rows

    def restore(self, measured: Array) -> Floats:
        """Return what `measure` was given."""
        rows = measured.astype(float)
        if self.chart:
            east, north = self.columns[:2]
            rows[:, east], rows[:, north] = self.chart.unflatten(rows[:, east], rows[:, north])
        rows[:, self.columns] /= self.factors
        return rows

    def restore_lengths(self, lengths: Array, at: Array) -> Floats:
        """Return short lengths along each axis, at measured rows, in the input's units."""
        lengths = lengths.astype(float)
        if self.chart:
            flat = list(self.columns[:2])
            degrees = np.column_stack(self.chart.degrees_per_metre(*at[:, flat].T))
            lengths[:, flat] *= np.where(lengths[:, flat] == 0, 0, degrees)
        lengths[:, self.columns] /= np.abs(self.factors)
        return lengths


class Space(NamedTuple):
    """How rows are fitted that have a place. A fitted row is its coordinates, then its own values.

    With `ground` they are points of a scan or of terrain. Otherwise the coordinates are features
    whose weight a fit chooses, and a longitude and a latitude among them are a point on a sphere.
    """

    axes: Sequence[Axis] = ()
    ground: Ground | None = None
    origin: Sequence[float] = ()  # of each column that coordinates add as features,
    extent: Sequence[float] = ()  # and about how far from that it reaches

    @property
    def added(self) -> list[str]:
        """The names of the columns that stand before a row's own values."""
        if self.ground:
            return [axis.name for axis in self.axes]
        return [name for group in self.groups for name in group]

    @property
    def groups(self) -> list[list[str]]:
        """The names of the columns that are to be weighed. Those of one group share a weight."""
        if self.ground:
            return []
        round_ = [axis.name for axis in self.axes[: self._angles]]
        sphere = [f"{part}({', '.join(round_)})" for part in "xyz"[: self._angles + 1]]
        return [sphere] * bool(round_) + [[axis.name] for axis in self.axes[self._angles :]]

    @property
    def _angles(self) -> int:
        """How many of the first axes are a longitude and its latitude."""
        roles = [axis.role for axis in self.axes[:2]]
        return 2 if roles == ["longitude", "latitude"] else int(roles[:1] == ["longitude"])

    def positions(self, coordinates: Sequence[Floats]) -> Floats:
        """Return the columns of `groups`, before their origin and extent are taken out."""
        if not self._angles:
            return np.column_stack(coordinates)
        latitude = coordinates[1] if self._angles == 2 else np.zeros_like(coordinates[0])
        sphere = on_sphere(coordinates[0], latitude)[:, : self._angles + 1]
        return np.column_stack([sphere, *coordinates[self._angles :]])

    def place(self, values: Array, coordinates: Sequence[Floats] = ()) -> Array:
        """Return the rows to fit, from the input's own (m, p) and the values (m,) of each axis."""
        if self.ground:
            return self.ground.measure(np.column_stack([*coordinates, values]).astype(float))
        positions = (self.positions(coordinates) - self.origin) / self.extent
        if values.shape[1] > 1:
            # Land on a grid of the sea stays empty. A lone variable has only its place to go by.
            positions[~np.isfinite(values).any(axis=1)] = np.nan
        return np.concatenate([positions, values], axis=1, dtype=values.dtype)

    def restore(self, rows: Array) -> Array:
        """Return the input's own features, in its own system, of rows as they are fitted."""
        if self.ground and self.axes:  # A height is its own axis, so the chart is not needed.
            return rows[:, -1:] / self.ground.factors[-1]
        return self.ground.restore(rows) if self.ground else rows[:, len(self.added) :]

    def describe(self) -> str:
        """Say in a few words how the rows are placed."""
        names = ", ".join(axis.name for axis in self.axes)
        if not self.ground:
            return f"and their coordinates {names}"
        unit = ["in metres"] * self.ground.converts
        return " ".join([f"as terrain over {names}" if names else "measured", *unit])

    def to_json(self) -> dict[str, Any]:
        """Return the map as JSON values."""
        record: dict[str, Any] = {"axes": [axis._asdict() for axis in self.axes]}
        if not self.ground:
            return record | {"origin": list(self.origin), "extent": list(self.extent)}
        columns, factors, chart = self.ground
        ground = {"columns": list(columns), "factors": list(factors)}
        return record | {"ground": ground | {"chart": chart and chart._asdict()}}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Space":
        """Return the map that `to_json` recorded."""
        axes = [Axis(**axis) for axis in record["axes"]]
        if not (ground := record.get("ground")):
            return cls(axes, None, record["origin"], record["extent"])
        chart = ground["chart"] and Chart(**ground["chart"])
        return cls(axes, Ground(ground["columns"], ground["factors"], chart))
