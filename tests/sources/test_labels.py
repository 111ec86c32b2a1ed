"""New data's features are put in the fit's order by their labels, or refused."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from dspherelets import InputError
from dspherelets.sources import like_input
from dspherelets.sources.layout import Layout
from tests.sources.reading import OCEAN, curve, ocean, opened, rows_of

X = curve(12)
SHUFFLED = [3, 0, 5, 1, 4, 2]
NAMES = list("abcdef")
GRID = xr.DataArray(
    X.reshape(-1, 2, 3), {"lat": [0.1, 0.2], "lon": [5, 6, 7]}, ("sample", "lat", "lon")
)
STACKED = GRID.stack(cell=["lat", "lon"])
DAYS = np.arange("2001-01-01", "2001-01-07", dtype="M8[D]").astype("M8[ns]")


def banded(dim="band", values=X, **coords):
    return xr.DataArray(values, {n: (dim, v) for n, v in coords.items()}, ("sample", dim))


def timed(values, units, **attrs):
    return xr.DataArray(X, {"t": ("t", values, {"units": units, **attrs})}, ("sample", "t"))


def like(fitted, new, **selection):
    stored = json.dumps(opened(fitted, **selection).layout.to_json())
    return opened(new, Layout.from_json(json.loads(stored)))


SAME = {
    "stacked the other way": (STACKED, GRID.stack(cell=["lon", "lat"])),
    "stacked under another name": (STACKED, GRID.stack(place=["lon", "lat"])),
    "stacked since": (GRID, GRID.stack(cell=["lon", "lat"])),
    "unstacked since": (STACKED, GRID.transpose("lon", "sample", "lat")),
    "index reset": (STACKED, STACKED.isel(cell=SHUFFLED).reset_index("cell")),
    "stacked float32": (
        STACKED,
        GRID.assign_coords(lat=np.float32([0.1, 0.2])).stack(cell=["lon", "lat"]),
    ),
    "flipped": (GRID, GRID.isel(lat=[1, 0])),
    "no index": (banded(name=NAMES), banded(name=NAMES).isel(band=SHUFFLED)),
    "numbers that are no index": (
        banded(nm=np.arange(6) * 1.5 + 400),
        banded(nm=np.arange(6) * 1.5 + 400).isel(band=SHUFFLED),
    ),
    "counted anew": (
        banded(band=range(6), name=NAMES),
        banded(name=NAMES).isel(band=SHUFFLED).assign_coords(band=range(6)),
    ),
    "renamed": (banded(band=NAMES), banded("channel", channel=NAMES).isel(channel=SHUFFLED)),
    "bytes": (banded(band=NAMES), banded(band=np.array(NAMES, "S")).isel(band=SHUFFLED)),
    "a frame": (banded(name=NAMES), pd.DataFrame(X, columns=NAMES).iloc[:, SHUFFLED]),
    "transposed": (pd.DataFrame(X, columns=NAMES), banded(band=NAMES).isel(band=SHUFFLED).T),
    "a frame of numbers": (
        banded(band=np.float32(np.arange(6) / 3)),
        pd.DataFrame(X, columns=np.arange(6) / 3).iloc[:, SHUFFLED],
    ),
    "float32": (
        banded(band=np.arange(6) * 33.3333335),
        banded(band=np.float32(np.arange(6) * 33.3333335)).isel(band=SHUFFLED),
    ),
    "nearly zero": (
        banded(band=[-0.3, -0.2, -0.1, 0, 0.1, 0.2]),
        banded(band=np.arange(-0.3, 0.25, 0.1)).isel(band=SHUFFLED),
    ),
    "dates": (banded("t", t=DAYS), banded("t", t=DAYS).isel(t=SHUFFLED)),
    "dates from another origin": (
        banded("t", t=DAYS),
        timed(24 * np.arange(1, 7), "hours since 2000-12-31"),
    ),
    "a model's calendar": (
        timed(np.arange(6), "days since 2001-01-01", calendar="noleap"),
        timed(np.arange(6) + 365, "days since 2000-01-01", calendar="365_day").isel(t=SHUFFLED),
    ),
    "durations": (banded(band=DAYS - DAYS[0]), banded(band=DAYS - DAYS[0]).isel(band=SHUFFLED)),
}


@pytest.mark.parametrize(("fitted", "new"), SAME.values(), ids=SAME)
def test_the_same_features_are_put_in_the_order_of_the_fit(fitted, new):
    source = like(fitted, new)
    assert_array_equal(rows_of(source), X)
    assert not any("position" in notice for notice in source.notices)


OTHER = {
    "shifted": (banded(band=np.arange(6) / 2), banded(band=np.arange(6) / 2 + 0.01)),
    "tiny units": (banded(band=np.arange(6) * 1e-9), banded(band=np.arange(6) * 1.1e-9)),
    "long identifiers": (
        banded(band=10**8 + np.arange(6) * 9),
        banded(band=np.arange(6) * 9 + 10**8 + 1),
    ),
    "other names": (banded(name=NAMES), banded(name=list("abcdeg"))),
    "another grid": (STACKED, GRID.assign_coords(lon=[5, 6, 8]).stack(cell=["lat", "lon"])),
    "a later week": (banded("t", t=DAYS), banded("t", t=DAYS + np.timedelta64(7, "D"))),
    "a later year": (
        timed(np.arange(6), "days since 2001-01-01", calendar="noleap"),
        timed(np.arange(6), "days since 2002-01-01", calendar="noleap"),
    ),
}


@pytest.mark.parametrize(("fitted", "new"), OTHER.values(), ids=OTHER)
def test_other_features_are_refused(fitted, new):
    with pytest.raises(InputError, match="features differ"):
        like(fitted, new)


def test_matching_by_position_is_never_silent_where_there_are_labels():
    assert "by position" in like(banded(name=NAMES), X).notices[0]
    assert "by position" in like(X, STACKED).notices[0]
    assert not like(X, X).notices


def test_labels_are_matched_in_files_too(tmp_path):
    new = banded(name=NAMES).isel(band=SHUFFLED).to_dataset(name="v")
    new.to_netcdf(tmp_path / "new.nc", format="NETCDF3_CLASSIC")
    new.to_zarr(tmp_path / "new.zarr", zarr_format=2)
    for name in ("new.nc", "new.zarr"):
        assert_array_equal(rows_of(like(banded(name=NAMES), tmp_path / name)), X)


@pytest.mark.parametrize("place", [{"time": 1, "lat": 2, "lon": 3}, {"time": 1, "lat": 2}])
@pytest.mark.parametrize("drop", [False, True])
def test_samples_picked_from_the_grid_keep_their_form(place, drop):
    picked = ocean().isel(place, drop=drop)
    source = like(ocean(), picked, **OCEAN)
    rows = rows_of(source)
    expected = rows_of(opened(ocean(), **OCEAN)).reshape(4, 5, 7, 6)[tuple(place.values())]
    assert_array_equal(rows, expected.reshape(-1, 6))
    back = like_input(
        picked, source, source.layout.unflatten(rows, source.layout.sample_shape), per_row=False
    )
    xr.testing.assert_equal(back.temp, picked.temp)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_weight_that_only_rounding_made_negative_is_zero(lazy):
    data = ocean().assign_coords(lat=np.float32([90, 45, 0, -45, -90]))
    cosine = np.cos(np.radians(data.lat))
    assert cosine.min() < 0
    source = opened(data, weights=cosine.chunk() if lazy else cosine, **OCEAN)
    weights = source.read((slice(0, 1), slice(0, 5), slice(0, 1))).weights
    np.testing.assert_allclose(weights, [0, 0.5**0.5, 1, 0.5**0.5, 0], rtol=1e-6)
