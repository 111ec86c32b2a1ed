"""Coordinate systems, and the map from an input's rows to those that are fitted."""

import json

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from dspherelets import InputError, SettingError
from dspherelets.sources import Layout, Selection, open_source
from dspherelets.sources.space.chart import WGS84, Chart
from dspherelets.sources.space.systems import cf_text, check_same_system, las_text, system_of

GLOBE = pyproj.Geod(ellps="WGS84")
CENTRES = [(10, 45), (-123, -70), (180, 0), (0, 90)]


def around(centre, metres):
    rng = np.random.default_rng(0)
    start = np.full((2, 50), np.array(centre, float)[:, None])
    return GLOBE.fwd(*start, rng.uniform(0, 360, 50), rng.uniform(metres / 9, metres, 50))[:2]


@pytest.mark.parametrize("centre", CENTRES)
def test_a_chart_keeps_the_distances_of_a_survey_and_gives_its_places_back(centre):
    lon, lat = around(centre, 5000)
    chart = Chart.around(lon, lat, WGS84)
    x, y = chart.flatten(lon, lat)
    truth = GLOBE.inv(lon[1:], lat[1:], lon[:-1], lat[:-1])[2]
    assert_allclose(np.hypot(np.diff(x), np.diff(y)), truth, rtol=2e-5)
    assert_allclose(chart.unflatten(x, y), (lon, lat), rtol=0, atol=1e-9)


@pytest.mark.parametrize("centre", CENTRES)
def test_a_chart_knows_its_stretch_far_from_its_centre(centre):
    lon, lat = around(centre, 5e6)
    chart = Chart(*centre, -180, *WGS84)
    here = np.array(chart.flatten(lon, lat))
    for axis, bearing in enumerate((90, 0)):
        step = GLOBE.fwd(lon, lat, np.full(50, bearing), np.ones(50))[:2]
        moved = np.array(chart.flatten(*step)) - here
        assert_allclose(chart.stretch(*here)[:, :, axis], moved.T, atol=1e-5)


def keys(numbers=(), **given):
    codes = {"model": 1024, "globe": 2048, "grid": 3072, "unit": 3076, "datum": 4096, "up": 4099}
    entries = [[codes[name], 0, 1, value] for name, value in given.items()]
    return las_text("", entries + [[3088, 34736, 1, 0]] * len(numbers), numbers)


def wkt(code, version="WKT2_2019"):
    return pyproj.CRS(code).to_wkt(version)


def without_wkt(code):
    return cf_text({k: v for k, v in pyproj.CRS(code).to_cf().items() if k != "crs_wkt"})


SAME = {
    "ESRI's words": lambda: (wkt(2994), wkt(2994, "WKT1_ESRI")),
    "north first": lambda: (wkt(2193), wkt(2193, "WKT1_ESRI")),
    "keys": lambda: (wkt(32610, "WKT1_GDAL"), keys(model=1, grid=32610)),
    "a repeated unit": lambda: (keys(grid=2994, unit=9002), keys(grid=2994)),
    "heights": lambda: (wkt("EPSG:26910+6360"), keys(grid=26910, datum=5703, up=9003)),
    "no heights": lambda: (wkt("EPSG:26910+5703"), keys(grid=26910)),
    "CF's attributes": lambda: (wkt(3413), without_wkt(3413)),
    "three axes": lambda: (wkt(4979), keys(model=2, globe=4326)),
    "a store of 1.1.0": lambda: (wkt(32610), "EPSG:32610"),
}
DIFFERENT = {
    "zone 11N": lambda: (keys(grid=32610), wkt(32611)),
    "NAD83": lambda: (wkt(32610), wkt(26910)),
    "heights in units of 0.3048 m": lambda: (keys(grid=32610), keys(grid=32610, up=9002)),
    "26910\\+3855": lambda: (keys(grid=26910, datum=5703), keys(grid=26910, datum=3855)),
    "EPSG:4326": lambda: (wkt(32610), keys(model=2, globe=4326)),
    "user-defined": lambda: (keys([9.0], grid=32767), keys([15.0], grid=32767)),
    "polar_stereographic": lambda: (wkt(3413), without_wkt(3995)),
}


@pytest.mark.parametrize("case", SAME)
def test_systems_that_mean_the_same_are_accepted(case):
    first, second = SAME[case]()
    assert check_same_system("a", first, "b", second) == []


@pytest.mark.parametrize("named", DIFFERENT)
def test_other_systems_are_refused_by_name(named):
    first, second = DIFFERENT[named]()
    with pytest.raises(InputError, match=f"a.las has the coordinate system .* b.las has .*{named}"):
        check_same_system("a.las", first, "b.las", second)


def test_keys_give_the_heights_that_a_wkt_leaves_out():
    system = system_of(las_text(wkt(32610), [[4099, 0, 1, 9002]], []))
    assert (system.unit, system.height_unit) == (1, 0.3048)


def rows_of(source):
    return source.read(tuple(slice(0, size) for size in source.layout.sample_shape)).values


def raster(x_units="m", z_units="m", **attrs):
    heights = np.arange(12.0).reshape(3, 4)
    coords = {
        "y": ("y", [30.0, 20, 10], {"units": x_units}),
        "x": ("x", [1.0, 2, 3, 4], {"units": x_units}),
    }
    return xr.Dataset({"z": (("y", "x"), heights, {"units": z_units, **attrs})}, coords)


@pytest.mark.parametrize(
    ("grid", "second"),
    [
        (raster(), [2, 30, 1]),
        (raster().transpose().isel(x=slice(1, None), y=[1, 0]), [2, 30, 1]),
        (raster("ft", "feet"), [2, 30, 1]),
        (raster("km", "ft"), [2000, 30_000, 0.3048]),
        (raster(positive="down"), [2, 30, -1]),
        (raster().drop_vars(["x", "y"]), [1, 0, 1]),
    ],
)
def test_a_raster_is_east_north_and_up_in_one_unit(grid, second):
    source = open_source(grid, Selection(use_coords=True))
    rows, layout = rows_of(source), source.layout
    assert_allclose(rows[1], second)
    assert_allclose(layout.unflatten(rows, layout.sample_shape), grid.z)
    assert Layout.from_json(json.loads(json.dumps(layout.to_json()))).space == layout.space


def test_coordinates_among_the_variables_are_taken_as_coordinates():
    source = open_source(raster(), Selection(variables=["x", "y", "z"]))
    assert_array_equal(rows_of(source), rows_of(open_source(raster(), Selection(use_coords=True))))
    assert "as with `use_coords`" in source.notices[0]


def mapped(code):
    grid = raster(grid_mapping="crs")
    return grid.assign(crs=((), 0, pyproj.CRS(code).to_cf()))


def test_the_metres_of_a_web_map_are_made_true():
    grid = mapped(3857)
    x, y = pyproj.Proj(3857)(10, 60)
    grid = grid.assign_coords(x=grid.x + x, y=grid.y + y)
    rows = rows_of(open_source(grid, Selection(use_coords=True)))
    assert rows[1, 0] - rows[0, 0] == pytest.approx(0.5, rel=0.01)


def test_a_raster_in_another_system_is_refused():
    like = open_source(mapped(32610), Selection(use_coords=True)).layout
    with pytest.raises(InputError, match="zone 11N"):
        open_source(mapped(32611), like=like)


def series(days, units, lon=(350.0, 10.0)):
    coords = {"time": ("time", days, {"units": units}), "lon": list(lon), "lat": [0.0, 60.0]}
    values = np.ones((len(days), 2, 2, 3))
    return xr.DataArray(values, coords, ("time", "lat", "lon", "band"))


def test_new_rows_have_the_fits_places_however_they_are_written():
    selection = Selection(sample_dims=["time", "lat", "lon"], use_coords=True)
    source = open_source(series([1, 2], "days since 2000-01-01"), selection)
    other = series([0, 24], "hours since 2000-01-02", lon=(-10.0, 10.0))
    for same in (other, xr.decode_cf(other.to_dataset(name="v")).v):
        assert_allclose(rows_of(open_source(same, like=source.layout)), rows_of(source), atol=1e-9)
    # On the equator the two meridians are twice as far apart as at 60 degrees.
    steps = np.linalg.norm(np.diff(rows_of(source)[:4], axis=0), axis=1)
    assert steps[0] == pytest.approx(2 * steps[2])


TABLE = pd.DataFrame(
    {"lon": [1.0, 2], "lat": [3.0, 4], "a": [5.0, 6], "b": [7.0, 9], "s": ["x", "y"]}
)


def test_columns_of_a_table_can_be_its_coordinates():
    layout = open_source(TABLE, Selection(use_coords=["lat", "lon"])).layout
    assert layout.feature_names() == ["x(lon, lat)", "y(lon, lat)", "z(lon, lat)", "a", "b"]
    with pytest.raises(InputError, match="needs the coordinate 'lat'"):
        open_source(TABLE.drop(columns="lat"), like=layout)


@pytest.mark.parametrize(
    ("data", "keywords", "said"),
    [
        (np.ones((5, 3)), {"use_coords": True}, "has none"),
        (TABLE, {"use_coords": "s"}, "neither numbers nor times"),
        (TABLE, {"use_coords": "a", "variables": ["a", "b"]}, "both the coordinate and a feature"),
        (TABLE, {"use_coords": 2.5}, "True or names"),
        (raster(), {"use_coords": "x", "sample_dims": "y"}, "does not lie along"),
    ],
)
def test_what_is_no_coordinate_of_the_rows_is_refused(data, keywords, said):
    with pytest.raises((InputError, SettingError), match=said):
        open_source(data, Selection(**keywords))
