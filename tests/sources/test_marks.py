"""What a source marks as missing, or as no measurement, is the same by every way of opening it."""

from functools import partial

import dask.array as da
import fsspec
import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.sources.reading import curve, opened, rows_of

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


def by_h5py(path):
    with h5py.File(path) as file:
        return rows_of(opened(file["v"]))


def by_url(path):
    with fsspec.open(f"memory://{path}", "wb") as file:
        file.write(path.read_bytes())
    return rows_of(opened(f"memory://{path}"))


def by_xarray(path, **options):
    with xr.open_dataset(path, **options) as data:
        return rows_of(opened(data))


WAYS = {
    "path": lambda path: rows_of(opened(path)),
    "netCDF4": by_netcdf4,
    "h5netcdf": by_h5netcdf,
    "h5py": by_h5py,
    "URL": by_url,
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
    "a mark in float64": (np.float32([1e20, 3]), {"missing_value": 1e20}, [GAP, 3]),
    "a mark in float32": (np.float64([-9.9, 3]), {"missing_value": np.float32(-9.9)}, [GAP, 3]),
    "widened values": (np.float32([1e20, 3]).astype(float), {"missing_value": 1e20}, [GAP, 3]),
    "beside a whole mark": (np.float64([1e8, 1e8 - 1]), {"missing_value": 1e8 - 1}, [1e8, GAP]),
    "nodata": (np.int16([-9, 3]), {"nodata": -9}, [GAP, 3]),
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


def test_unwritten_cells_stay_missing_once_xarray_has_dropped_the_encoding(tmp_path):
    save(tmp_path / "v.nc", np.float32([0, 4]), unwritten=1)
    data = xr.load_dataset(tmp_path / "v.nc").v
    for derived in (data.astype(float), data.where(data >= 0)):
        assert_array_equal(rows_of(opened(derived)).ravel(), [0, 4, GAP])


@pytest.mark.parametrize(("fill", "expected"), [(-99, [0, 4, GAP]), (None, [0, 4, 0])])
def test_the_fill_value_of_plain_hdf5_is_a_mark_unless_it_is_zero(tmp_path, fill, expected):
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", (3, 1), "f8", fillvalue=fill)[:2, 0] = [0, 4]
    for read in (WAYS["path"], by_h5py):
        assert_array_equal(read(tmp_path / "v.h5").ravel(), expected)


@pytest.mark.parametrize("version", [2, 3])
def test_a_valid_range_in_zarr_is_applied_and_announced(tmp_path, version):
    data = xr.Dataset({"v": (("sample", "band"), X, {"valid_max": 200.0})})
    data.to_zarr(tmp_path, zarr_format=version, consolidated=False)
    for given in (tmp_path, xr.open_zarr(tmp_path, consolidated=False), data):
        source = opened(given)
        assert_array_equal(rows_of(source), np.where(X > 200, GAP, X))
        assert "valid range" in source.notices[-1]


@pytest.mark.parametrize("chunks", [None, {}])
def test_anomalies_are_not_cut_by_the_range_that_they_inherit(tmp_path, chunks):
    data = xr.DataArray(X, {"band": range(6)}, ("sample", "band"), "v", {"valid_min": 0.0})
    data.to_netcdf(tmp_path / "v.nc")
    with xr.open_dataset(tmp_path / "v.nc", chunks=chunks) as read, xr.set_options(keep_attrs=True):
        source = opened(read - read.mean("sample"))
        assert_allclose(rows_of(source), X - X.mean(axis=0))
    assert "valid range of v is not applied" in source.notices[0]


@pytest.mark.parametrize("container", [list, partial(da.from_array, chunks=5, asarray=False)])
def test_masks_survive_containers(container):
    masked = np.ma.masked_greater(X, 200)
    assert_array_equal(rows_of(opened(container(masked))), masked.filled(GAP))


ORDER = np.arange(12)
SINCE = {"units": "days since 1-1-1", "calendar": "360_day"}


def track_in_every_form(folder, name, values, attrs):
    first = ("n", X[:, 0], {"ancillary_variables": "spread"})
    track = xr.Dataset({"a": first, name: ("n", values, attrs), "b": ("n", X[:, 1])})
    track.coords["station"] = ("stations", [7.0, 8.0])
    track.to_netcdf(folder / "t.nc")
    track.to_zarr(folder / "t.zarr", consolidated=False)
    return folder / "t.nc", folder / "t.zarr", xr.load_dataset(folder / "t.nc"), track.chunk()


@pytest.mark.parametrize(
    ("name", "values", "attrs"),
    [
        ("code", ORDER, {"units": "seconds since 1970-01-01 00:00:00"}),
        ("code", ORDER, SINCE),
        ("code", ORDER, {"axis": "T"}),
        ("code", ORDER, {"flag_masks": [1, 2], "flag_meanings": "cloud ice"}),
        ("code", ORDER, {"standard_name": "sea_water_temperature status_flag"}),
        ("code", ORDER, {"cf_role": "profile_id"}),
        ("code", ORDER > 3, {}),
        ("spread", ORDER / 7, {}),
        ("TEMP_QC", ORDER % 3, {}),
        ("time", ORDER / 2, {"units": "s"}),
    ],
)
def test_times_and_flags_are_features_only_if_named(tmp_path, name, values, attrs):
    for given in track_in_every_form(tmp_path, name, values, attrs):
        source = opened(given)
        assert_array_equal(rows_of(source), X[:, :2])
        assert name in source.notices[0]
    assert_array_equal(rows_of(opened(tmp_path / "t.nc", variables=["a", name]))[:, 1], values)


@pytest.mark.parametrize(("name", "values"), [("time", ORDER % 2 + 0.5), ("qc", ORDER / 1e4)])
def test_durations_and_cloud_water_are_measurements(tmp_path, name, values):
    for given in track_in_every_form(tmp_path, name, values, {}):
        assert set(opened(given).layout.variables) == {"a", name, "b"}


def test_a_grid_beside_its_flags_needs_no_choice():
    dims = ("sample", "band")
    data = xr.Dataset({"qc": (dims, X > 9, {"flag_values": [0, 1]}), "v": (dims, X)})
    assert_array_equal(rows_of(opened(data)), X)
