"""What a source marks as missing, or as no measurement, is the same by every way of opening it."""

from functools import partial

import dask.array as da
import h5netcdf
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.io.inputs.reading import curve, opened, rows_of

X = curve(12)
GAP = np.nan
pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def save(path, stored, unwritten=0, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("sample", len(stored) + unwritten)
        file.createDimension("band", 1)
        variable = file.createVariable("v", stored.dtype, ("sample", "band"))
        variable[: len(stored), 0] = stored
        variable.setncatts(attrs)


def by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return rows_of(opened(file["v"]))


def by_h5netcdf(path):
    with h5netcdf.File(path) as file:
        return rows_of(opened(file["v"]))


def by_xarray(path, **options):
    with xr.open_dataset(path, **options) as data:
        return rows_of(opened(data))


WAYS = {
    "path": lambda path: rows_of(opened(path)),
    "netCDF4": by_netcdf4,
    "h5netcdf": by_h5netcdf,
    "loaded": lambda path: rows_of(opened(xr.load_dataset(path).v)),
    "lazy": by_xarray,
    "raw": partial(by_xarray, decode_cf=False),
}
HALVES = {"scale_factor": 0.5, "add_offset": 100.0}
MARKS = {
    "range": (np.float64([-2, -1, 1, 2]), {"valid_range": [-1.0, 1.0]}, [GAP, -1, 1, GAP]),
    "least": (np.int32([-1, 0, 7]), {"valid_min": np.int32(0)}, [GAP, 0, 7]),
    "float32 at its limit": (np.float32([0.1, 0.2]), {"valid_max": 0.1}, [0.1, GAP]),
    "packed range": (
        np.int16([-11, -10, 10, 11]),
        HALVES | {"valid_range": np.int16([-10, 10])},
        [GAP, 95, 105, GAP],
    ),
    "unpacked range": (
        np.int16([-11, -10, 10, 11]),
        HALVES | {"valid_range": np.float32([95, 105])},
        [GAP, 95, 105, GAP],
    ),
    "negative scale": (
        np.int16([-1, 0, 9]),
        {"scale_factor": -2.0, "valid_min": np.int16(0)},
        [GAP, 0, -18],
    ),
    "unsigned range": (
        np.uint8([0, 200, 250, 251]).view("i1"),
        {"_Unsigned": "true", "valid_range": np.uint8([1, 250]).view("i1")},
        [GAP, 200, 250, GAP],
    ),
    "signed": (np.uint8([1, 255]), {"_Unsigned": "false"}, [1, -1]),
    "two marks": (np.int16([-9, -8, 3]), {"missing_value": np.int16([-9, -8])}, [GAP, GAP, 3]),
    "every byte is a value": (np.int8([-127, 5]), {}, [-127, 5]),
}


@pytest.mark.parametrize(("stored", "attrs", "expected"), MARKS.values(), ids=MARKS)
def test_marks_and_limits(tmp_path, stored, attrs, expected):
    save(tmp_path / "v.nc", stored, **attrs)
    for way, read in WAYS.items():
        assert_allclose(read(tmp_path / "v.nc").ravel(), expected, rtol=1e-6, err_msg=way)


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize(
    "attrs", [{}, HALVES, {"missing_value": 77}], ids=["plain", "packed", "marked"]
)
def test_cells_that_were_never_written_are_missing(tmp_path, dtype, attrs):
    save(tmp_path / "v.nc", np.array([0, 4], dtype), unwritten=1, **attrs)
    expected = [100, 102, GAP] if attrs is HALVES else [0, 4, GAP]
    for way, read in WAYS.items():
        assert_array_equal(read(tmp_path / "v.nc").ravel(), expected, way)


@pytest.mark.parametrize("version", [2, 3])
def test_a_valid_range_in_zarr_is_applied_and_announced(tmp_path, version):
    data = xr.Dataset({"v": (("sample", "band"), X, {"valid_max": 200.0})})
    data.to_zarr(tmp_path, zarr_format=version, consolidated=False)
    for given in (tmp_path, xr.open_zarr(tmp_path, consolidated=False), data):
        source = opened(given)
        assert_array_equal(rows_of(source), np.where(X > 200, GAP, X))
        assert "valid range" in source.notices[-1]


@pytest.mark.parametrize("container", [list, partial(da.from_array, chunks=5, asarray=False)])
def test_masks_survive_containers(container):
    masked = np.ma.masked_greater(X, 200)
    assert_array_equal(rows_of(opened(container(masked))), masked.filled(GAP))


@pytest.mark.parametrize(
    "attrs",
    [
        {"units": "seconds since 1970-01-01 00:00:00"},
        {"units": "days since 1-1-1", "calendar": "360_day"},
        {"flag_masks": [1, 2], "flag_meanings": "cloud ice"},
        {"standard_name": "sea_water_temperature status_flag"},
    ],
)
def test_times_and_flags_are_features_only_if_named(tmp_path, attrs):
    track = xr.Dataset(
        {"a": ("n", X[:, 0]), "code": ("n", np.arange(12), attrs), "b": ("n", X[:, 1])}
    )
    track.to_netcdf(tmp_path / "t.nc")
    track.to_zarr(tmp_path / "t.zarr", consolidated=False)
    for given in (tmp_path / "t.nc", tmp_path / "t.zarr", xr.load_dataset(tmp_path / "t.nc")):
        source = opened(given)
        assert_array_equal(rows_of(source), X[:, :2])
        assert "code" in source.notices[0]
    assert_array_equal(rows_of(opened(tmp_path / "t.nc", variables=["a", "code"]))[:, 1], range(12))


def test_a_grid_beside_its_flags_needs_no_choice():
    dims = ("sample", "band")
    data = xr.Dataset({"qc": (dims, X > 9, {"flag_values": [0, 1]}), "v": (dims, X)})
    assert_array_equal(rows_of(opened(data)), X)
