import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_array_equal

from dspherelets import InputError, SettingError
from dspherelets.sources import Layout, like_input
from tests.sources.reading import OCEAN, PACKED, complete, curve, ocean, opened, rows_of, whole

X = curve()
FRAME = pd.DataFrame(X, columns=list("abcdef"), index=pd.date_range("2020", periods=120))
SAMPLES = {"sample_dims": OCEAN["sample_dims"]}


def round_trip(data, source):
    """Send the input's own rows back, as `project` sends their approximations."""
    values = source.layout.unflatten(rows_of(source), source.layout.sample_shape)
    return like_input(data, source, da.from_array(values), per_row=False)


@pytest.mark.parametrize(
    "data",
    [
        X.tolist(),
        np.asfortranarray(X),
        da.from_array(X, chunks=(50, 4)),
        (lambda lazy: lazy[lazy[:, 0] >= 0])(da.from_array(X, chunks=(50, 6))),
        scipy.sparse.csc_array(X),
        xr.DataArray(X.T, dims=("band", "sample")),
        FRAME.astype({"a": "Int64", "b": object}).assign(kind="x", id=range(120)),
        dd.from_pandas(FRAME.assign(kind="x"), npartitions=3),
        FRAME.astype(pd.SparseDtype(float, 0)),
        da.from_array(X, chunks=(50, 4)).map_blocks(scipy.sparse.csr_matrix),
        pd.DataFrame({"vector": list(X), "text": "x"}),
        FRAME.to_xarray(),
        xr.DataTree.from_dict({"a/b": FRAME.to_xarray()}),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_container_gives_the_same_rows(data):
    source = opened(data)
    assert_array_equal(rows_of(source), X)
    assert source.inventory() == opened(data).inventory()


def test_plain_floats_are_not_copied_and_the_decoder_holds_no_data():
    source = opened(X)
    assert np.shares_memory(source.read((slice(3, 9),)).values, X)
    assert source.in_memory
    assert len(pickle.dumps(source.decode)) < X.nbytes / 4


def test_masked_values_are_missing():
    assert_array_equal(rows_of(opened(np.ma.masked_equal(X, 0))), np.where(X == 0, np.nan, X))


def test_fingerprint_follows_the_values():
    changed = X.copy()
    changed[-1, -1] += 1
    before, after = (opened(data).inventory().fingerprint for data in (X, changed))
    assert [key for key in before if before[key] != after[key]] == ["values"]


@pytest.mark.parametrize("decoded", [True, False])
def test_a_dataset_opened_from_a_file_stays_lazy(tmp_path, decoded):
    ocean().to_netcdf(tmp_path / "a.nc", encoding={"temp": PACKED})
    with xr.open_dataset(tmp_path / "a.nc", mask_and_scale=decoded) as dataset:
        source = opened(dataset, **OCEAN)
        assert source.is_dask
        assert source.location == str(tmp_path / "a.nc")
        assert_array_equal(complete(rows_of(source)), X)
        back = round_trip(dataset, source)
    xr.testing.assert_equal(back, ocean())
    assert back.temp.attrs == {"units": "K"}
    assert back.temp.encoding == {}


def test_times_are_carried_as_numbers_with_their_calendar():
    times = xr.date_range("2000-02-29", periods=120, calendar="360_day", use_cftime=True)
    time = opened(xr.DataArray(X, {"time": times}, ("time", "f"))).coords()["time"]
    assert_array_equal(time.values, np.arange(120))
    assert time.attrs["calendar"] == "360_day"
    dated = xr.decode_cf(xr.Dataset({"t": tuple(opened(FRAME).coords()["sample"])}))
    assert_array_equal(dated.t, FRAME.index)


@pytest.mark.parametrize(
    ("data", "dims", "names"),
    [
        (
            ocean(),
            ("time", "level", "lat", "lon", "variable"),
            ["temp[level=5]", "salt[level=500]"],
        ),
        (
            ocean().assign(salt=ocean().salt.transpose()),
            ("time", "level", "lat", "lon", "variable"),
            ["temp[level=5]", "salt[level=500]"],
        ),
        (
            ocean().assign(salt=ocean().salt.isel(level=0, drop=True)),
            ("time", "lat", "lon", "feature"),
            ["temp[level=5]", "salt"],
        ),
    ],
)
def test_several_variables_become_one_array_and_come_back_apart(data, dims, names):
    source = opened(data, **OCEAN)
    layout = source.layout
    assert layout.dims == dims
    assert [layout.feature_names()[place] for place in (0, -1)] == names
    assert_array_equal(complete(rows_of(source)), X[:, : layout.n_features])
    assert Layout.from_json(json.loads(json.dumps(layout.to_json()))) == layout
    xr.testing.assert_identical(round_trip(data, source), data)


def test_a_stacked_array_keeps_its_index():
    stacked = ocean().temp.stack(cell=["time", "lat", "lon"])
    source = opened(stacked, sample_dims="cell")
    assert {"time", "lat", "lon"} < set(source.coords())
    xr.testing.assert_identical(round_trip(stacked, source), stacked)
    assert like_input(stacked, source, np.zeros(140), per_row=True).unstack().shape == (4, 5, 7)


def test_the_layout_of_wide_data_is_small():
    genes = [f"ENSG{i:011}" for i in range(65_536)]
    layout = opened(xr.DataArray(np.zeros((2, 65_536)), {"gene": genes}, ("cell", "gene"))).layout
    record = json.dumps(layout.to_json())
    assert len(record) < 250_000
    assert Layout.from_json(json.loads(record)).feature_names() == genes


@pytest.mark.parametrize("weights", ["area", ocean().area, np.tile(ocean().area.T.data.ravel(), 4)])
def test_weights_are_spread_over_the_samples(weights):
    block = opened(ocean(), weights=weights, **OCEAN).read((slice(1, 3), slice(2, 4), slice(5, 7)))
    assert_array_equal(block.weights, [28, 33, 29, 34] * 2)


@pytest.mark.parametrize(
    ("data", "selection", "message"),
    [
        (ocean(), {}, r"temp \(time: 4.*salt.*`variables`"),
        (ocean().temp, {}, 'sample_dims="time"'),
        (ocean().temp, {"sample_dims": "latitude"}, "no dimension 'latitude'; it has time, level"),
        (ocean(), {**OCEAN, "weights": "level"}, "cannot weight the samples"),
        (ocean(), {**OCEAN, "weights": ocean().area[::-1]}, "different coordinates along 'lon'"),
        (ocean(), {**OCEAN, "variables": ["temp", "area"]}, "area .* not have the same samples"),
        (np.ones((3, 4, 5)), {}, "sample_axes=0"),
        (X, {"sample_axes": 2}, "from 0 to 1"),
        (X, {"sample_dims": "time"}, "use `sample_axes`"),
        (X, {"variables": "a"}, "does not apply"),
        (X, {"weights": np.ones(119)}, "one value for each row"),
        (X * 1j, {}, "complex"),
        (X[:0], {}, "no rows"),
        ([[1, 2], [3]], {}, "not an array of numbers"),
        ({"a": 1}, {}, "Cannot read a dict"),
        (FRAME.assign(g="1,5"), {}, "'g' is mostly numbers"),
    ],
)
def test_an_unclear_selection_names_the_way_out(data, selection, message):
    with pytest.raises(InputError, match=message):
        opened(data, **selection)


@pytest.mark.parametrize(
    "selection",
    [
        {"sample_dims": "a", "sample_axes": 0},
        {"variables": ["a", "a"]},
        {"variables": ["a"], "weights": "a"},
        {"sample_axes": ["time"]},
    ],
)
def test_a_contradictory_selection_is_a_setting_error(selection):
    with pytest.raises(SettingError):
        opened(X, **selection)


@pytest.mark.parametrize(
    "new",
    [
        FRAME[list("fedcba")].assign(extra=1.0),
        xr.DataArray(FRAME[list("cabfed")], dims=("day", "letter")),
        FRAME[list("fedcba")].to_xarray(),
        pd.DataFrame(X),
        X,
    ],
    ids=["frame", "array", "dataset", "unnamed frame", "NumPy"],
)
def test_new_data_is_matched_with_a_table_by_name_or_else_by_position(new):
    assert_array_equal(rows_of(opened(new, like=opened(FRAME).layout)), X)


def test_new_grids_are_matched_by_name_and_come_back_in_their_own_order():
    fit = opened(ocean(), weights="area", **OCEAN)
    new = ocean().isel(level=[2, 0, 1], time=0).drop_vars("area").rename(lat="y")
    source = opened(new, like=fit.layout)
    assert source.layout.feature_names() == fit.layout.feature_names()
    assert_array_equal(rows_of(source), fit.read(whole(fit)).values[:35])
    xr.testing.assert_identical(round_trip(new, source), new)
    assert_array_equal(rows_of(opened(X, like=fit.layout)), X)


def test_a_transposed_map_is_matched_by_its_dimensions():
    maps = ocean().temp.isel(level=0)
    fit = opened(maps, sample_dims="time")
    assert_array_equal(rows_of(opened(maps.transpose(), like=fit.layout)), rows_of(fit))


@pytest.mark.parametrize(
    ("fit", "new", "message"),
    [
        (opened(FRAME), FRAME.drop(columns="c"), "lacks c"),
        (opened(FRAME), FRAME.rename(columns=str.upper), "lacks a, b.* has A, B"),
        (opened(FRAME), X[0], r"shape \(1, 6\)"),
        (opened(FRAME), X[:, :5], "5 features.*6 features"),
        (opened(ocean(), **OCEAN), ocean().drop_vars("salt"), "lacks salt"),
        (opened(ocean(), **OCEAN), ocean().assign_coords(level=[5, 50, 400]), "lacks 500.*has 400"),
        (opened(ocean()[["temp"]], **SAMPLES), ocean()[["salt"]], "fit used 'temp'"),
    ],
)
def test_a_mismatch_is_named(fit, new, message):
    with pytest.raises(InputError, match=message):
        opened(new, like=fit.layout)


def test_other_units_are_refused():
    fit, new = opened(ocean().temp, **SAMPLES), ocean().temp.assign_attrs(units="degC")
    with pytest.raises(InputError, match="in degC, but the fit was in K"):
        opened(new, like=fit.layout)


@pytest.mark.parametrize("lazy", [False, True])
def test_frames_come_back_with_their_index_and_column_order(lazy):
    expected = FRAME[list("cabfed")]
    new = dd.from_pandas(expected.assign(kind="x"), npartitions=3) if lazy else expected
    source = opened(new, like=opened(FRAME).layout)
    rows, each = round_trip(new, source), like_input(new, source, X[:, 0], per_row=True)
    assert type(rows) is type(new)
    pd.testing.assert_frame_equal(rows.compute() if lazy else rows, expected, check_freq=False)
    assert (each.compute() if lazy else each).to_dict() == FRAME.a.to_dict()


def test_a_dask_frame_may_have_empty_partitions():
    lazy = dd.from_pandas(FRAME, npartitions=6)
    lazy = lazy[lazy.a < 100]
    back = round_trip(lazy, opened(lazy)).compute()
    pd.testing.assert_frame_equal(back, FRAME[FRAME.a < 100], check_freq=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda lazy: lazy.repartition(npartitions=2),
        lambda lazy: lazy.loc["2020-01-10":"2020-04-20"],
        lambda lazy: lazy.set_index(lazy.a + lazy.b / 256 + lazy.c / 256**2 + lazy.f / 256**3),
    ],
)
def test_a_dask_frame_may_be_sliced_or_rearranged(change):
    lazy = change(dd.from_pandas(FRAME, npartitions=4))
    back = round_trip(lazy, opened(lazy))
    assert back.divisions == lazy.divisions
    pd.testing.assert_frame_equal(back.compute(), lazy.compute(), check_freq=False)


def test_small_files_that_dask_would_join_keep_rows_and_weights_in_line(tmp_path):
    table = FRAME.assign(w=np.arange(120.0), **{f"text{k}": "words" for k in range(20)})
    dd.from_pandas(table, npartitions=8).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path, columns=[*FRAME, "w"])
    source = opened(lazy, weights="w")
    block = source.read((slice(20, 100),))
    assert_array_equal(block.values, X[20:100])
    assert_array_equal(block.weights, np.arange(20, 100))
    pd.testing.assert_frame_equal(round_trip(lazy, source).compute(), FRAME, check_freq=False)


def test_lazy_weights_may_be_of_unknown_length():
    lazy = dd.from_pandas(FRAME, npartitions=3)
    source = opened(lazy, weights=lazy.a.to_dask_array())
    assert_array_equal(source.read(whole(source)).weights, X[:, 0])


def test_an_ambiguous_grid_gets_a_flag_for_fields_and_one_for_profiles():
    with pytest.raises(InputError, match=r'="time"` or `sample_dims=\["time", "lat", "lon"\]`'):
        opened(ocean().temp)


def test_a_path_comes_back_as_a_labelled_array(tmp_path):
    ocean().to_zarr(tmp_path, consolidated=False)
    back = round_trip(tmp_path, opened(tmp_path, variables="temp", **SAMPLES))
    xr.testing.assert_identical(back, ocean().temp.rename(None))
