"""`select`, `feature_weights` and `missing_value`, against xarray, pandas and NumPy."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dspherelets.exceptions import InputError, SettingError
from dspherelets.sources import Layout, like_input
from dspherelets.sources.selecting import places
from tests.sources.archive import FRAME, SERIES, X, write_archive
from tests.sources.clouds import CLASSES, XYZ, scan
from tests.sources.reading import OCEAN, PACKED, ocean, opened, rows_of

SEA = ocean()


def sea_rows(data):
    array = data[["temp", "salt"]].to_dataarray()
    array = array.transpose("time", "lat", "lon", "variable", "level", missing_dims="ignore")
    return array.values.reshape(-1, 2 * data.level.size)


@pytest.fixture(scope="module")
def seas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sea")
    SEA.chunk(time=1, level=2).to_zarr(folder / "sea.zarr", consolidated=False)
    for day in range(4):
        SEA.isel(time=[day]).to_netcdf(folder / f"day{day}.nc")
    return SEA, SEA.chunk(lat=2), folder / "sea.zarr", f"{folder}/*.nc"


@pytest.mark.parametrize(
    ("select", "text"),
    [
        ({"level": slice(0, 100)}, ["level=0:100"]),
        ({"level": [500, 5]}, ["level=500,5"]),
        ({"level": 50}, ["level=50"]),
        ({"lat": slice(40, -10), "lon": [30, 10]}, ["lat=40:-10", "lon=30,10"]),
        ({"lon": slice(20, None)}, ["lon=20:"]),
        ({"time": slice("2001-01-02", "2001-01-03")}, ["time=2001-01-02:2001-01-03"]),
        ({"time": np.datetime64("2001-01-03")}, ["time=2001-01-03T00:00"]),
        ({"time": "2001-01"}, ["time=2001-01"]),
        ({"lon": slice(10, None, 2)}, ['{"lon": {"start": 10, "step": 2}}']),
    ],
)
def test_select_agrees_with_xarray(seas, select, text):
    expected = sea_rows(SEA.sel(select))
    for data in seas:
        assert_array_equal(rows_of(opened(data, select=select, **OCEAN)), expected)
    assert_array_equal(rows_of(opened(SEA, select=text, **OCEAN)), expected)


def test_a_mask_over_two_dimensions_keeps_places_and_weights(seas):
    kept = ((SEA.area >= 9) & (SEA.area <= 20)).transpose("lat", "lon").values
    expected = sea_rows(SEA).reshape(4, 5, 7, 6)[:, kept].reshape(-1, 6)
    for data in seas:
        source = opened(data, select={"area": slice(9, 20)}, weights="area", **OCEAN)
        assert_array_equal(rows_of(source), expected)
        assert_array_equal(source.coords()["lat"].values, SEA.lat[np.nonzero(kept)[0]])
        weights = source.read((slice(0, 1), slice(0, 12))).weights
        assert_array_equal(weights, SEA.area.values.T[kept])


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "julian"])
def test_dates_follow_the_calendar(tmp_path, calendar):
    days = xr.date_range("2000-01-01", periods=120, calendar=calendar, use_cftime=True)
    data = SERIES.assign_coords(time=days)
    data.to_netcdf(tmp_path / "a.nc")
    for wanted in ("2000-02", slice("2000-03-01", None)):
        for source in (data, tmp_path / "a.nc"):
            rows = rows_of(opened(source, select={"time": wanted}))
            assert_array_equal(rows, data.v.sel(time=wanted))


def test_only_the_needed_chunks_and_files_are_read(tmp_path):
    SERIES.chunk(time=10, depth=2).to_zarr(tmp_path / "a.zarr", consolidated=False)
    for chunk in (tmp_path / "a.zarr/v/c").glob("*/*"):
        if chunk.parent.name not in ("0", "11") or chunk.name == "1":
            chunk.write_bytes(b"damaged")
    select = {"time": ["2001-04-30", "2001-01-02"], "depth": [0, 50]}
    source = opened(tmp_path / "a.zarr", select=select)
    assert_array_equal(rows_of(source), X[[119, 1]][:, [0, 5]])

    folder, _ = write_archive(tmp_path, "nc")
    source = opened(folder, select={"time": slice("2001-03", None)})
    (folder / "part1.nc").unlink()
    assert_array_equal(rows_of(source), X[59:])


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_values_of_columns_choose_rows(tmp_path, form):
    frame = FRAME.assign(site=np.tile(["north", "south", "007"], 40), code=np.arange(120) % 2)
    data = frame if form == "frame" else tmp_path
    for number, part in enumerate([] if form == "frame" else [frame[:70], frame[70:]]):
        getattr(part, f"to_{form}")(tmp_path / f"{number}.{form}", index=False)
    source = opened(data, select=["site=north,007", "code=1", "a=100:"])
    kept = frame.query("site != 'south' and code == 1 and a >= 100")
    assert_array_equal(rows_of(source), kept[list("abcdef")])
    if form == "frame":
        assert like_input(frame, source, rows_of(source), per_row=False).index.equals(kept.index)
    else:
        assert_array_equal(source.coords()["sample_index"].values, kept.index)


def test_a_lidar_class_of_many_tiles(tmp_path):
    scan(rows=slice(100)).write(tmp_path / "a.las")
    scan(rows=slice(100, None)).write(tmp_path / "b.laz")
    source = opened(tmp_path, select={"classification": 2})
    np.testing.assert_allclose(rows_of(source), XYZ[CLASSES == 2], rtol=1e-15)


def test_files_are_selected_by_name(tmp_path):
    for suffix in ("nc", "csv", "npy"):
        (tmp_path / suffix).mkdir()
        folder, _ = write_archive(tmp_path / suffix, suffix)
        assert_array_equal(rows_of(opened(folder, select=[f"file=part10.{suffix}"])), X[51:])


@given(st.lists(st.booleans(), min_size=120, max_size=120).filter(any), st.integers(0, 120))
def test_a_long_selection_is_found_again_a_piece_at_a_time(kept, remembered):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(places, "_VALUES_AT_A_TIME", 7)
        patch.setattr(places, "_MOST_BITS_KEPT", remembered)
        source = opened(FRAME.assign(kept=kept), select={"kept": True})
        assert_array_equal(rows_of(source, 5), X[kept])


def test_positions_stand_in_for_absent_labels():
    source = opened(X, select={"sample": slice(10, 20), "feature": [0, -1]})
    assert_array_equal(rows_of(source), X[10:20, [0, -1]])


def test_new_data_inherits_conditions_on_features_only():
    fitted = opened(SERIES, select={"depth": slice(10, 30), "time": "2001-02"}).layout
    like = Layout.from_json(fitted.to_json())
    for new in (SERIES, SERIES.sel(depth=slice(10, 30)), X[:, 1:4]):
        assert_array_equal(rows_of(opened(new, like=like)), X[:, 1:4])


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"Depth": 0}, "Did you mean 'depth'"),
        ({"depth": 15}, "depth=15, but 'depth' has 0, 10"),
        ({"depth": slice(30, 10)}, "runs backwards"),
        ({"depth": "deep"}, "as a number"),
        ({"time": slice("2005", None)}, "keeps nothing.*from 2001-01-01"),
        ({"time": "2001-02-30"}, "as a date"),
        ({"depth": []}, "empty list"),
        (["depth"], "a name and what to keep"),
        (["depth=0", "depth=10"], "twice"),
    ],
)
def test_a_bad_condition_says_why(select, message):
    with pytest.raises((InputError, SettingError), match=message):
        opened(SERIES, select=select)


THICK = xr.DataArray([3.0, 2.0, 1.0, 9.0], {"level": [500.0, 50.0, 5.0, 0.0]})


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"salt": 4}, [1, 1, 1, 4, 4, 4]),
        ("temp=2,salt[level=50]=0", [2, 2, 2, 1, 0, 1]),
        ({"level": [1, 2, 3], "salt": 2}, [1, 2, 3, 2, 4, 6]),
        ("1,2,3,4,5,6", [1, 2, 3, 4, 5, 6]),
        (THICK, [1, 2, 3, 1, 2, 3]),
        ({"salt": THICK}, [1, 1, 1, 1, 2, 3]),
        ("dz", [1, 2, 3, 1, 2, 3]),
        (pd.Series({"salt": 4, "temp": 2}), [2, 2, 2, 4, 4, 4]),
    ],
)
def test_feature_weights(weights, expected):
    data = SEA.assign(dz=("level", [1.0, 2.0, 3.0]))
    assert_array_equal(opened(data, feature_weights=weights, **OCEAN).feature_weights, expected)


def test_feature_weights_of_an_archive_follow_select(tmp_path):
    data = SEA.assign(dz=("level", [1.0, 2.0, 3.0]))
    for day in range(4):
        data.isel(time=[day]).to_netcdf(tmp_path / f"{day}.nc")
    source = opened(tmp_path, feature_weights="dz", select={"level": [500, 5]}, **OCEAN)
    assert_array_equal(source.feature_weights, [3, 1, 3, 1])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "2 numbers, but a row has 6"),
        ({"Salt": 2}, "Did you mean 'salt'"),
        ({"salt": -1}, r"salt\[level=5\] has -1"),
        ([0] * 6, "all 0"),
        ("area", "cannot weigh the features"),
        ("dz", "no variable or coordinate"),
        (THICK[:2], "lacks level 5"),
    ],
)
def test_bad_feature_weights_say_why(weights, message):
    with pytest.raises((InputError, SettingError), match=message):
        opened(SEA, feature_weights=weights, **OCEAN)


@pytest.mark.parametrize("mark", [-9999, -999.9, 1e20, 0])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_missing_value_in_either_precision(tmp_path, mark, dtype):
    marked, expected = (X + 1).astype(dtype), X + 1
    marked[3, 2], marked[5, 0], expected[3, 2], expected[5, 0] = mark, -7, np.nan, np.nan
    pd.DataFrame(marked, columns=list("abcdef")).to_csv(tmp_path / "a.csv", index=False)
    stored = zarr.create_array(tmp_path / "a.zarr", data=marked)
    for data in (marked, marked.astype("f8"), stored, tmp_path / "a.csv", [marked[:4], marked[4:]]):
        assert_array_equal(rows_of(opened(data, missing_value=[mark, -7])), expected)
    assert not np.isnan(marked).any()


def test_missing_value_of_packed_data_is_stored_or_unpacked(tmp_path):
    data = SERIES.copy(deep=True)
    data.v[0, :3] = [np.nan, -999, 100 - 9999 * 0.25]
    data.to_netcdf(tmp_path / "a.nc", encoding={"v": PACKED})
    source = opened(tmp_path / "a.nc", missing_value="-999,-9999")
    assert np.argwhere(np.isnan(rows_of(source))).tolist() == [[0, 0], [0, 1], [0, 2]]
    assert_array_equal(rows_of(opened(tmp_path / "a.nc", like=source.layout)), rows_of(source))


def test_a_missing_value_that_the_type_cannot_hold_marks_nothing():
    data = np.array([[255, 241], [0, 1]], np.uint8)
    assert_array_equal(rows_of(opened(data, missing_value=[-9999, 0.5, -1])), data)


def kept(labels, condition, name="at", **attrs):
    """Return the labels that a condition keeps, of a dimension and of a column alike."""
    rows = np.ones((len(labels), 2))
    along = xr.DataArray(rows, {name: (name, labels, attrs)}, (name, "feature"))
    return opened(along, select={name: condition}).coords()[name].values.tolist()


EAST, BOTH = np.arange(0, 360, 30.0), np.arange(-180, 180, 30.0)


@pytest.mark.parametrize(
    ("labels", "condition", "expected"),
    [
        (EAST, slice(-60, 60), [0, 30, 60, 300, 330]),
        (EAST, slice(300, 30), [0, 30, 300, 330]),
        (BOTH, slice(120, 240), [-180, -150, -120, 120, 150]),
        (BOTH, slice(150, -150), [-180, -150, 150]),
        (BOTH, slice(0, 360), BOTH.tolist()),
        (EAST, [-90, 30], [270, 30]),
        (np.float32([0.1, 359.8, 359.9]), slice(-0.1, 0.1), np.float32([0.1, 359.9]).tolist()),
        (np.append(EAST, 360), slice(0, 30), [0, 30]),
    ],
)
def test_longitudes_name_places_in_either_convention(labels, condition, expected):
    assert kept(labels, condition, units="degrees_east") == expected
    assert kept(labels, condition, "lon") == expected


def test_only_longitudes_wrap_also_in_a_table():
    assert kept(EAST, slice(-60, 30), "lon", units="km") == [0, 30]
    assert kept(EAST * 10, slice(900, 1200), "lon") == [900, 1200]
    table = FRAME[:12].assign(longitude=EAST)
    source = opened(table, variables=list("abcdef"), select=["longitude=-30:30"])
    assert_array_equal(rows_of(source), X[[0, 1, 11]])


def test_an_open_range_means_the_same_whichever_way_an_axis_runs():
    for labels in ([60.0, 30, 0, -30], [-30.0, 0, 30, 60]):
        assert sorted(kept(labels, slice(30, None))) == [30, 60]
        assert sorted(kept(labels, slice(None, 0))) == [-30, 0]


def test_labels_that_were_float32_meet_their_decimal_names():
    labels = np.float32([10.1, 10.2, 10.3, 10.6, 10.7]).astype(float)
    assert kept(labels, slice(10.2, 10.6)) == labels[1:4].tolist()
    assert kept(labels, [10.7, 10.1]) == labels[[4, 0]].tolist()
    assert kept([4000000.1, 4000000.25, 4000000.3], slice(0, 4000000.2)) == [4000000.1]


def test_whole_numbers_are_years_only_on_an_axis_that_has_such_years():
    hours, climatology = [366.0, 1096.5, 1827.0], {"units": "hour since 0000-01-01"}
    assert kept(hours, slice(366, 1100), **climatology) == hours[:2]
    assert kept(hours, slice(1000, 2000), **climatology) == hours[1:]
    days, dated = [5, 400, 2001], {"units": "days since 2001-01-01"}
    assert kept(days, slice(2001, 2002), **dated) == days[:2]
    assert kept(days, slice(100, 2001), **dated) == days[1:]


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64"])
def test_neighbouring_64_bit_identifiers_are_told_apart(tmp_path, form, dtype):
    table = FRAME.assign(cell=pd.array(2**60 + np.arange(120) % 3, dtype))
    if dtype == "Int64":
        table.loc[0, "cell"] = pd.NA
    if form != "frame":
        getattr(table, f"to_{form}")(path := tmp_path / f"a.{form}", index=False)
        table = path
    assert_array_equal(rows_of(opened(table, select=[f"cell={2**60 + 1}"])), X[1::3])
    assert_array_equal(rows_of(opened(table, select={"cell": slice(2**60 + 2, None)})), X[2::3])
    assert_array_equal(rows_of(opened(table)), X)


@pytest.mark.parametrize("kind", [int, str])
def test_a_range_of_numbers_among_categories_is_not_compared_as_text(kind):
    days = pd.Categorical(np.resize([1, 3, 7, 14, 28], 120).astype(kind))
    source = opened(FRAME.assign(day=days), variables=list("abcdef"), select=["day=1:3"])
    assert_array_equal(rows_of(source), X[np.arange(120) % 5 < 2])
