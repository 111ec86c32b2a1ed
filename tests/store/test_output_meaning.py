"""Outputs keep what the input's coordinates and attributes mean under the CF conventions."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dspherelets
from tests.store.test_exports import FIT, export, scratch  # noqa: F401

ROLL = dspherelets.datasets.swiss_roll(400, noise=0.1)
SOUTH = {"y": slice(0, 9000)}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """The folder of a projected grid, `in.nc`, and of the fit and export of its southern half."""
    folder = tmp_path_factory.mktemp("grid")
    with netCDF4.Dataset(folder / "in.nc", "w") as file:
        for name, size in {"y": 20, "x": 20, "band": 3}.items():
            file.createDimension(name, size)
        for name in "yx":
            axis = file.createVariable(name, "f8", (name,))
            axis.setncatts({"units": "m", "actual_range": [0.0, 19_000.0]})
            axis[:] = 1000 * np.arange(20)
        file.createVariable("crs", "i4").grid_mapping_name = "polar_stereographic"
        counts = np.ma.masked_equal(np.arange(400).reshape(20, 20) % 5, 0)
        for name, kind in {"basin": "i2", "id": "i8", "seen": "i4", "sent": "i8"}.items():
            file.createVariable(name, kind, ("y", "x"), fill_value=-999)[:] = counts
        file["seen"].units = file["sent"].units = "days since 2000-01-01"
        cover = file.createVariable("cover", "i1", ("y", "x"))
        cover[:], cover._Unsigned = np.uint8(200).view("i1"), "true"
        values = file.createVariable("temp", "f8", ("y", "x", "band"))
        values[:] = ROLL.reshape(20, 20, 3)
        values.setncatts({"units": "K", "standard_name": "air_temperature", "grid_mapping": "crs"})
        values.coordinates = "basin id seen sent cover"
    keywords = {"sample_dims": ["y", "x"], "select": SOUTH, "outputs": ["normal"]}
    dspherelets.fit(folder / "in.nc", folder / "fit.zarr", **FIT, **keywords)
    export(folder / "fit.zarr", folder / "out.nc")
    export(folder / "fit.zarr", folder / "out.parquet")
    return folder


@pytest.mark.parametrize("name", ["basin", "id", "seen", "sent", "cover"])
def test_missing_and_unsigned_coordinates_mean_the_same(grid, name):
    given = xr.load_dataset(grid / "in.nc").sel(SOUTH)[name].values
    assert_array_equal(xr.load_dataset(grid / "out.nc")[name].values, given)
    assert_array_equal(dspherelets.load(grid / "fit.zarr").points[name].values, given)
    assert_array_equal(pd.read_parquet(grid / "out.parquet")[name].isna(), pd.isna(given).ravel())


def test_each_output_has_its_own_units_and_names_the_grid_mapping(grid):
    written = xr.load_dataset(grid / "out.nc", decode_coords=False)
    model, keys = dspherelets.load(grid / "fit.zarr"), ("units", "standard_name", "grid_mapping")
    found = [written.approximation, model.approximation(), model.project(grid / "in.nc")]
    found += [written.residual, model.residual(xr.load_dataset(grid / "in.nc")), written.normal]
    expected = [("K", "air_temperature", "crs")] * 3 + [("K", None, "crs")] * 2
    assert [tuple(map(one.attrs.get, keys)) for one in found] == [*expected, ("1", None, "crs")]


def test_normals_and_curvatures_have_their_own_units():
    rows = xr.DataArray(ROLL, dims=("sample", "axis"), attrs={"units": "m", "standard_name": "x"})
    found = dspherelets.fit(rows, **FIT).geometry(rows)
    names = ("tangents", "normal", "signed_distance", "mean_curvature")
    assert [found[name].units for name in names] == ["1", "1", "m", "(m)-1"]
    assert all(set(found[name].attrs) == {"long_name", "units"} for name in names)


def test_a_standardized_residual_is_a_pure_number():
    rows = xr.DataArray(ROLL, dims=("sample", "axis"), attrs={"units": "K"})
    assert dspherelets.fit(rows, **FIT, standardize=True).residual(rows).units == "1"


def test_a_selected_coordinate_has_no_stale_range(grid):
    assert xr.load_dataset(grid / "out.nc").y.attrs == {"units": "m"}


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_outputs_align_with_an_input_in_a_model_calendar(calendar):
    time = ("time", np.arange(400) * 30.0, {"units": "days since 1850-01-01", "calendar": calendar})
    xr.Dataset({"v": (("time", "k"), ROLL)}, {"time": time}).to_netcdf("in.nc")
    model = dspherelets.fit("in.nc", "fit.zarr", **FIT)
    for found in (model.points.approximation, model.project("in.nc"), model.approximation()):
        assert (xr.load_dataset("in.nc").v - found).sizes["time"] == 400


NANOSECONDS = pd.to_timedelta(np.arange(400) * (10**9 + 1)).where(np.arange(400) != 5)


@pytest.mark.parametrize("times", [NANOSECONDS, pd.Timestamp("2020") + NANOSECONDS])
@pytest.mark.parametrize("is_saved", [False, True])
def test_dates_and_durations_keep_their_nanoseconds_and_gaps(times, is_saved):
    frame = pd.DataFrame(ROLL, times.rename("when"), list("xyz"))
    frame.to_parquet("in.parquet")
    dspherelets.fit("in.parquet" if is_saved else frame, "fit.zarr", **FIT)
    for suffix in ("parquet", "csv", "nc"):
        export("fit.zarr", f"out.{suffix}")
    assert_array_equal(pd.read_parquet("out.parquet").iloc[:, 0], times)
    assert_array_equal(type(times)(pd.read_csv("out.csv").iloc[:, 0]), times)
    [name] = set(xr.load_dataset("out.nc").coords) & {"when", "sample"}
    assert_array_equal(xr.load_dataset("out.nc")[name], times)
    with netCDF4.Dataset("out.nc") as file:
        assert np.ma.count_masked(file[name][:]) == 1
