"""What `use_coords` gains at gaps as they really come, beside the tools that are made for them.

Run `python -m benchmarks.coordinates` for the root mean squared errors at hidden values, in °C.
Each peer is given the best of its settings, judged on the hidden values themselves.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from sklearn.ensemble import ExtraTreesRegressor

import dspherelets
from benchmarks.distributions import forest_imputer
from dspherelets.sources.space.chart import on_sphere
from tests import real_data

LAT, LON, DEPTH = "YAX_SUBSET", "XAX_SUBSET", "ZAXLEVIT19"
Filler = Callable[[xr.DataArray], Iterator[np.ndarray]]


def atlas() -> xr.DataArray:
    path = real_data.folder() / "data/ocean_atlas_subset.nc"
    return xr.load_dataset(path, decode_times=False).TEMP


def blobs(shape: tuple[int, ...], width: float, share: float) -> np.ndarray:
    """Return a mask that covers a share of each map, in patches of about this many cells."""
    noise = np.random.default_rng(0).normal(size=shape)
    smooth = gaussian_filter(noise, width, mode="wrap", axes=(0, 1))
    return smooth < np.quantile(smooth, share)


def cases() -> Iterator[tuple[str, xr.DataArray, np.ndarray]]:
    """Yield maps of (latitude, longitude, feature), and which of their values to hide."""
    profiles = atlas().isel(TIME=0, drop=True).transpose(LAT, LON, DEPTH)
    deep = np.arange(profiles.shape[2]) >= 10
    scattered = np.random.default_rng(0).random((*profiles.shape[:2], 1)) < 0.3
    yield "deep half, scattered", profiles, scattered & deep
    yield "deep half, by region", profiles, blobs((*profiles.shape[:2], 1), 3, 0.3) & deep
    months = atlas().isel({DEPTH: 0}, drop=True).transpose(LAT, LON, "TIME")
    yield "clouds", months, blobs(months.shape, 3, 0.4)


def table(field: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each cell, and its point on the unit sphere."""
    longitude, latitude = np.meshgrid(field[LON], field[LAT])
    return field.values.reshape(-1, field.shape[2]), on_sphere(longitude.ravel(), latitude.ravel())


def spherelets(use_coords: bool) -> Filler:
    def fill(field: xr.DataArray) -> Iterator[np.ndarray]:
        rows = {"sample_dims": [LAT, LON], "use_coords": use_coords}
        model = dspherelets.fit(field, manifold_dim=3, missing="fill", **rows)
        yield model.fill(field).values

    return fill


def dineof(field: xr.DataArray) -> Iterator[np.ndarray]:
    """Beckers and Rixen's method: refill from the leading modes, adding one mode at a time."""
    rows = table(field)[0].astype(float)
    sea = np.isfinite(rows).any(axis=1)
    gaps, mean = np.isnan(rows[sea]), np.nanmean(rows, axis=0)
    anomalies = np.where(gaps, 0, rows[sea] - mean)
    for modes in range(1, 9):
        for _ in range(100):
            axes = np.linalg.eigh(anomalies.T @ anomalies)[1][:, -modes:]
            anomalies[gaps] = (anomalies @ axes @ axes.T)[gaps]
        rows[sea] = anomalies + mean
        yield rows.reshape(field.shape)


def interpolation(field: xr.DataArray) -> Iterator[np.ndarray]:
    """Each map on its own, by local thin-plate splines and by inverse distances."""
    from scipy.interpolate import RBFInterpolator

    rows, places = table(field)
    sea = np.isfinite(rows).any(axis=1)
    splines, weighted = rows.copy(), rows.copy()
    for j, column in enumerate(rows.T):
        known, gaps = np.isfinite(column), np.isnan(column) & sea
        if gaps.any():
            spline = RBFInterpolator(places[known], column[known], 32, smoothing=1e-6, degree=0)
            splines[gaps, j] = spline(places[gaps])
            distance, nearest = KDTree(places[known]).query(places[gaps], 8)
            weighted[gaps, j] = np.average(column[known][nearest], 1, distance**-2)
    yield from (splines.reshape(field.shape), weighted.reshape(field.shape))


def forest(field: xr.DataArray) -> Iterator[np.ndarray]:
    """Extra trees that see the position too: iterated, and from what the gappy rows mostly have."""
    rows, places = table(field)
    iterated, direct, sea = rows.copy(), rows.copy(), np.isfinite(rows).any(axis=1)
    iterated[sea] = forest_imputer().fit_transform(np.hstack([places, rows])[sea])[:, 3:]
    for j, column in enumerate(rows.T):
        known, gaps = np.isfinite(column), np.isnan(column) & sea
        if gaps.any():
            X = np.hstack([places, rows[:, np.isfinite(rows[gaps]).mean(axis=0) > 0.5]])
            trees = ExtraTreesRegressor(20, random_state=0).fit(X[known], column[known])
            direct[gaps, j] = trees.predict(X[gaps])
    yield from (iterated.reshape(field.shape), direct.reshape(field.shape))


METHODS: dict[str, Filler] = {
    "use_coords": spherelets(True),
    "without": spherelets(False),
    "dineof": dineof,
    "interpolation": interpolation,
    "forest": forest,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help=f"by default all of {', '.join(METHODS)}")
    chosen = parser.parse_args().methods or METHODS
    logging.getLogger("dspherelets").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    for case, truth, hide in cases():
        field = truth.where(~hide)
        scored = hide & np.isfinite(truth.values) & np.isfinite(field.values).any(-1, keepdims=True)
        for name in chosen:
            start = time.process_time()
            errors = (np.mean((each - truth.values)[scored] ** 2) for each in METHODS[name](field))
            error = np.sqrt(min(errors))
            print(
                f"{case:22} {name:14} {error:6.3f} {time.process_time() - start:6.1f} s", flush=True
            )


if __name__ == "__main__":
    main()
