"""Real datasets as float64 rows, for tests and benchmarks. None is part of the repository.

`shared` is the folder that the fixture of that name gives. It defaults to `folder()`.
"""

import gzip
import os
from pathlib import Path

import numpy as np

from tests.support import unavailable

FASHION = Path("/usr/share/datasets/fashion-mnist")


def folder():
    """Return the folder of real data and reference results."""
    return Path(os.environ.get("DSPHERELETS_SHARED", Path(__file__).parents[2] / "shared"))


def lidar_scan(shared=None):
    """All 110,000 points of the Autzen Stadium survey, with its trees: x, y, z in feet."""
    import laspy

    return laspy.read((shared or folder()) / "data/autzen_trim.laz").xyz


def lidar_ground(shared=None):
    """The 26,107 ground points (class 2) of the Autzen Stadium survey: x, y, z in feet."""
    import laspy

    cloud = laspy.read((shared or folder()) / "data/autzen_trim.laz")
    return cloud.xyz[np.asarray(cloud.classification) == 2]


def ocean_profiles(shared=None):
    """The 108,972 complete profiles of NOAA's ocean atlas: temperatures in °C at 19 depths."""
    rows = np.moveaxis(ocean_fields(shared), 1, -1).reshape(-1, 19)
    return rows[np.isfinite(rows).all(axis=1)]


def dragon(shared=None):
    """The 469,193 points of Stanford's dragon scans, with their stragglers: x, y, z in metres."""
    return np.load((shared or folder()) / "data/dragon_scans.npy").astype(float)


def fashion_mnist(part="train"):
    """Zalando's images as 784 pixels from 0 to 1, and their labels. `part` may be "t10k"."""
    if not FASHION.is_dir():
        unavailable(f"no images in {FASHION}; install dataset-fashion-mnist")
    images = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return pixels / 255, np.frombuffer(labels, np.uint8, offset=8).astype(int)


def patches(photograph, n, seed=0):
    """n grey patches of 8 by 8 pixels from "china.jpg" or "flower.jpg", which scikit-learn has."""
    from sklearn.datasets import load_sample_image
    from sklearn.feature_extraction.image import extract_patches_2d

    grey = load_sample_image(photograph).mean(axis=2)
    return extract_patches_2d(grey, (8, 8), max_patches=n, random_state=seed).reshape(n, 64)


def some_rows(rows, n, seed=0):
    """Return n of the rows, drawn without replacement and kept in order."""
    chosen = np.random.default_rng(seed).permutation(len(rows))[:n]
    return rows[np.sort(chosen)]


def with_noise(rows, noise, seed=0):
    """Return the rows plus Gaussian noise of this standard deviation in every feature."""
    return rows + np.random.default_rng([seed, 1]).normal(0, noise, rows.shape)


def two_scans(rows, subsidence=0.5, seed=0):
    """Return independent halves of a scan, and which rows of the second were lowered.

    The ground sinks in a third of the squares of a grid whose side is 200.
    """
    order = np.random.default_rng(seed).permutation(len(rows))
    before, after = rows[order[::2]], rows[order[1::2]]
    sunk = (after[:, :2] // 200).sum(axis=1) % 3 == 0
    after[sunk, 2] -= subsidence
    return before, after, sunk


def ocean_fields(shared=None):
    """The atlas's temperatures in °C by month, depth, latitude and longitude, with NaN for land."""
    import xarray as xr

    path = (shared or folder()) / "data/ocean_atlas_subset.nc"
    with xr.open_dataset(path, decode_times=False) as atlas:
        return atlas.TEMP.values.astype(float)


def clouds(shape, seed, share=0.3, width=3):
    """Return a mask of smooth patches over the last two axes, other ones for each leading index."""
    from scipy.ndimage import gaussian_filter

    noise = np.random.default_rng([seed, 4]).normal(size=shape)
    field = gaussian_filter(noise, width, mode="wrap", axes=(-2, -1))
    return field > np.quantile(field, 1 - share)


def clouded_surface(seed, shared=None):
    """Each place's twelve monthly surface temperatures, and the same under clouds."""
    months = np.moveaxis(fields := ocean_fields(shared)[:, 0], 0, -1)
    hidden = np.moveaxis(clouds(fields.shape, seed), 0, -1)
    return months.reshape(-1, 12), np.where(hidden, np.nan, months).reshape(-1, 12)


def shallow_regions(seed, shared=None):
    """January's profiles, and the same without their deep halves in patches of the ocean."""
    profiles = np.moveaxis(ocean_fields(shared)[0], 0, -1)
    hidden = clouds(profiles.shape[:2], seed)[..., None] & (np.arange(19) >= 10)
    return profiles.reshape(-1, 19), np.where(hidden, np.nan, profiles).reshape(-1, 19)
