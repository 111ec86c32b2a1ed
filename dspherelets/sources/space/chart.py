"""A flat map of the Earth in metres, which is true to scale at its centre."""

import math
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats

#: The equatorial radius in metres, and the square of the eccentricity.
WGS84 = 6378137.0, 0.0066943799901413165

# Most places lie further than this from their centre only if they go round the globe.
_WIDE = math.radians(60)
# At the map's top edge a point is drawn as a line, and no slope along that can be known.
_LEAST_WIDTH = math.cos(math.radians(89))


class Chart(NamedTuple):
    """The equirectangular projection of a globe that is turned to have the centre on its equator.

    Heights stay an axis of their own, so that up is the same everywhere and a gap in a height is a
    gap in one feature. Neither a pole nor the date line is special. Angles are in degrees.
    """

    longitude: float
    latitude: float
    west: float  # longitudes are given back between this and 360 more
    radius: float
    squared_eccentricity: float

    @classmethod
    def around(cls, longitude: Floats, latitude: Floats, ellipsoid: tuple[float, float]) -> "Chart":
        """Return a chart for some places, a few of which may be astray."""
        places = on_sphere(longitude, latitude)
        x, y, z = middle = np.median(places, axis=0)
        centre = np.degrees([math.atan2(y, x), math.atan2(z, math.hypot(x, y))]).round(6).tolist()
        if np.quantile(places @ middle, 0.25) <= math.cos(_WIDE) * np.linalg.norm(middle):
            centre[1] = 0.0
        west = 0.0 if longitude.max() > 180 else -180.0
        return cls(centre[0], centre[1], west, *ellipsoid)

    def flatten(self, longitude: Floats, latitude: Floats) -> tuple[Floats, Floats]:
        """Return the metres to the east and north of the centre.

        >>> x, y = Chart(10, 45, -180, *WGS84).flatten(np.array([10.001]), np.array([45.001]))
        >>> x.round(1), y.round(1)
        (array([78.8]), array([111.1]))
        """
        turned = _turned(longitude - self.longitude, latitude, self.latitude)
        east, north = self._radii(math.radians(self.latitude))
        return turned[0] * east, turned[1] * north

    def unflatten(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return the longitude and latitude of points of the chart."""
        longitude, latitude = np.degrees(self._on_globe(x, y))
        longitude += self.longitude
        return longitude - 360 * np.floor((longitude - self.west) / 360), latitude

    def stretch(self, x: Floats, y: Floats) -> Floats:
        """Return the steps (n, 2, 2) on the chart, as columns, of a metre east and north."""
        longitude, latitude = self._on_globe(x, y)
        at_centre = self._radii(math.radians(self.latitude))
        # The direction of the turned globe's north pole, as seen from each point.
        tilt = math.radians(self.latitude)
        pole_x, pole_z = -math.sin(tilt), math.cos(tilt)
        to_east = -pole_x * np.sin(longitude)
        to_north = pole_z * np.cos(latitude) - pole_x * np.sin(latitude) * np.cos(longitude)
        bearing = np.arctan2(to_east, to_north)
        cos, sin = np.cos(bearing), np.sin(bearing)
        across = at_centre[0] / np.maximum(np.hypot(to_east, to_north), _LEAST_WIDTH)
        steps = np.array([[across * cos, -across * sin], [at_centre[1] * sin, at_centre[1] * cos]])
        return np.moveaxis(steps / np.array(self._radii(latitude)), -1, 0)

    def degrees_per_metre(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return the longitude and the latitude that a metre spans at points of the chart."""
        latitude = self._on_globe(x, y)[1]
        east, north = self._radii(latitude)
        return np.degrees(1 / (east * np.cos(latitude))), np.degrees(1 / north)

    def _on_globe(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        east, north = self._radii(math.radians(self.latitude))
        return _turned(np.degrees(x / east), np.degrees(y / north), -self.latitude)

    def _radii(self, latitude: float | Floats) -> tuple[Floats, Floats]:
        """Return the ellipsoid's radii of curvature, towards the east and towards the north."""
        squeeze = 1 - self.squared_eccentricity * np.sin(latitude) ** 2
        east = self.radius / np.sqrt(squeeze)
        return east, east * (1 - self.squared_eccentricity) / squeeze


@np.errstate(invalid="ignore")  # Infinity is a missing value.
def on_sphere(longitude: Floats, latitude: Floats) -> Floats:
    """Return the points (n, 3) on the unit sphere that have these angles in degrees."""
    longitude, latitude = np.radians(longitude), np.radians(latitude)
    width = np.cos(latitude)
    return np.column_stack([width * np.cos(longitude), width * np.sin(longitude), np.sin(latitude)])


def _turned(longitude: Floats, latitude: Floats, tilt: float) -> tuple[Floats, Floats]:
    """Return both angles in radians, once the prime meridian has slid `tilt` degrees south."""
    x, y, z = on_sphere(longitude, latitude).T
    cos, sin = math.cos(math.radians(tilt)), math.sin(math.radians(tilt))
    x, z = cos * x + sin * z, cos * z - sin * x
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
