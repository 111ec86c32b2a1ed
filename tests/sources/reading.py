"""What the tests of inputs share."""

import itertools
import pickle

import numpy as np
import xarray as xr
import zarr

from dspherelets.sources import Selection, open_source


def opened(data, like=None, storage_options=None, **selection):
    return open_source(data, Selection(**selection), like=like, storage_options=storage_options)


def write_zarr(path, values, **options):
    """Zarr 3.0 garbles the shards of an array that is created with `data=`."""
    array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)
    array[...] = values
    return array


def whole(source):
    return tuple(slice(0, size) for size in source.layout.sample_shape)


def rows_of(source, step=37):
    """Read every row as a worker would: after pickling, in boxes that line up with nothing."""
    shape = source.layout.sample_shape
    rows = np.empty((*shape, source.layout.n_features), source.dtype)
    if not source.in_memory:
        source = pickle.loads(pickle.dumps(source))
    decode = pickle.loads(pickle.dumps(source.decode))
    steps = [step if len(shape) == 1 else max(2, size // 2 + 1) for size in shape]
    spans = [
        [slice(start, min(start + by, size)) for start in range(0, size, by)]
        for size, by in zip(shape, steps, strict=True)
    ]
    for box in itertools.product(*spans):
        values = decode(source.fetch(box), box).values
        assert values.flags.c_contiguous
        assert values.dtype == source.dtype
        rows[box] = values.reshape(rows[box].shape)
    return rows.reshape(source.layout.n_rows, -1)


def curve(rows=120):
    """Points near a curve in R^6, whole numbers in 0..255 and so exact in every type."""
    t = np.linspace(0, 5, rows)
    waves = [np.cos(t), np.sin(t), np.cos(2 * t), np.sin(2 * t), np.cos(3 * t)]
    ramp = 60 * np.maximum(t - 2, 0)
    return np.rint(np.column_stack([128 + 110 * np.column_stack(waves), ramp]))


def ocean():
    """The curve as two variables at three levels, on a grid whose first longitude is land."""
    grid = np.full((2, 4, 3, 5, 7), np.nan)
    grid[..., 1:] = curve().reshape(4, 5, 6, 2, 3).transpose(3, 0, 4, 1, 2)
    dims = ("time", "level", "lat", "lon")
    coords = {
        "time": np.arange("2001-01-01", "2001-01-05", dtype="M8[D]").astype("M8[ns]"),
        "level": ("level", [5.0, 50.0, 500.0], {"units": "m"}),
        "lat": np.linspace(60.0, -60.0, 5),
        "lon": np.arange(7) * 10.0,
        "area": (("lon", "lat"), np.arange(1.0, 36.0).reshape(7, 5)),
    }
    temp, salt = (dims, grid[0], {"units": "K"}), (dims, grid[1], {"units": "psu"})
    return xr.Dataset({"temp": temp, "salt": salt}, coords)


OCEAN = {"variables": ["temp", "salt"], "sample_dims": ["time", "lat", "lon"]}
PACKED = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 100.0, "_FillValue": -32768}


def complete(rows):
    return rows[~np.isnan(rows).any(axis=1)]
