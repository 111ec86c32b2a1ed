"""The units that variables declare do not decide how much each one counts."""

import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from dspherelets import InputError, fit
from dspherelets.datasets import torus
from tests.support import run

X = torus(400, noise=0.02)
QUICK = {"manifold_dim": 2, "max_depth": 2}


def measured(values, *units):
    columns = zip("abc", values.T, units, strict=True)
    return xr.Dataset({name: ("obs", column, {"units": unit}) for name, column, unit in columns})


def errors(data, **keywords):
    return fit(data, **QUICK, **keywords).errors.train_mse.values


@pytest.mark.parametrize("units", [("Pa", "K", "kg kg-1"), ("degC", "psu", "K"), ("%", "ppm", "1")])
def test_units_that_cannot_be_compared_are_standardized(units):
    model = fit(measured(X * [1000, 1, 0.001], *units), **QUICK)
    assert_allclose(model.errors.train_mse, errors(X, standardize=True), rtol=1e-5)
    assert f"standardized, since their units cannot be compared: a in {units[0]}" in " ".join(
        model.attrs["warnings"]
    )


def test_convertible_units_are_measured_in_the_first():
    given = measured(X * [1, 0.001, 100], "Pa", "kPa", "cPa")
    model = fit(given, **QUICK)
    assert_allclose(model.errors.train_mse, errors(X), rtol=1e-5)
    assert_allclose(model.project(given).b * 1000, fit(X, **QUICK).project(X)[:, 1], atol=1e-4)


def test_one_unit_and_the_users_choice_are_left_alone(tmp_path):
    assert_allclose(errors(measured(X, "hPa", "mbar", "100 Pa")), errors(X), rtol=1e-6)
    given = measured(X, "Pa", "K", "s")
    for choice in ({"standardize": False}, {"feature_weights": [1, 1, 1]}):
        assert_allclose(errors(given, **choice), errors(X), rtol=1e-6)
    given.to_netcdf(tmp_path / "a.nc")
    command = "fit", tmp_path / "a.nc", tmp_path / "a.zarr", "-d", "2", "--dry-run"
    assert "are standardized" in run(*command).stderr
    assert "are standardized" not in run(*command, "--no-standardize").stderr


def test_a_dimension_of_versions_is_named_when_no_row_is_complete():
    rows = xr.DataArray(X, dims=("time", "depth"))
    versions = [rows.where(rows.time < 300), rows.where(rows.time >= 300)]
    with pytest.raises(InputError, match="expver 2"):
        fit(xr.concat(versions, pd.Index([1, 5], name="expver")), sample_dims="time", **QUICK)
