import uuid

import dask.dataframe as dd
import fsspec
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from dspherelets import InputError
from tests.sources.reading import OCEAN, PACKED, complete, curve, ocean, opened, rows_of, whole

X = curve()
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def uploaded(path):
    url = f"memory://{uuid.uuid4()}/{path.name}"
    fsspec.filesystem("memory").pipe_file(url, path.read_bytes())
    return url


here_and_remote = pytest.mark.parametrize("place", [str, uploaded])


@here_and_remote
@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, place, order):
    np.save(tmp_path / "a.npy", np.asarray(X.reshape(10, 12, 6).transpose(0, 2, 1), ">f4", order))
    assert_array_equal(rows_of(opened(place(tmp_path / "a.npy"), sample_axes=[0, -1])), X)


def test_npy_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="holds object"):
        opened(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("form", "place"), [("NETCDF3_64BIT", str), ("NETCDF4", str), ("NETCDF4", uploaded)]
)
def test_netcdf(tmp_path, form, place):
    encoding = {"temp": PACKED, "salt": {"dtype": "f4", "_FillValue": -1e34}}
    ocean().to_netcdf(tmp_path / "a.nc", format=form, encoding=encoding)
    source = opened(place(tmp_path / "a.nc"), weights="area", **OCEAN)
    assert_array_equal(complete(rows_of(source)), X)
    assert_array_equal(source.read(whole(source)).weights, np.tile(ocean().area.T.data.ravel(), 4))
    assert_array_equal(source.coords()["level"].values, [5, 50, 500])


def test_netcdf_group_with_text_labels_and_unwritten_rows(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("station", 121)
        file.createDimension("gas", 6)
        file.createVariable("gas", str, ["gas"])[:] = np.array(list("abcdeµ"), object)
        file.createGroup("run").createVariable("X", "f4", ["station", "gas"])[:120] = X
    source = opened(tmp_path / "a.nc")
    assert_array_equal(rows_of(source), np.vstack([X, np.full(6, np.nan)]))
    assert source.layout.feature_names() == list("abcdeµ")


def test_text_counts_towards_the_length_of_a_classic_file(tmp_path):
    names = [f"{row:0200}" for row in range(len(X))]
    data = xr.DataArray(X, {"sample": names}, ("sample", "axis"), "v")
    data.to_netcdf(path := tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[: -X.nbytes // 2])
    with pytest.raises(InputError, match="cut short"):
        opened(path)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: np.save(path, X), "cut short"),
        ("a.nc", lambda path: ocean().to_netcdf(path, format="NETCDF3_CLASSIC"), "cut short"),
        ("a.nc", lambda path: ocean().to_netcdf(path, format="NETCDF4"), "damaged"),
        ("a.parquet", FRAME.to_parquet, "a.parquet is damaged"),
        ("a.csv.gz", FRAME.to_csv, "cut short"),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, name, save, message):
    save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=message):
        opened(path)


def test_what_is_no_input_says_what_is(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.zarr does not exist"):
        opened(tmp_path / "absent.zarr")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(InputError, match="not a Zarr store"):
        opened(tmp_path)
    np.savez(tmp_path / "a.npz", X)
    with pytest.raises(InputError, match=r"numpy\.save"):
        opened(tmp_path / "a.npz")
    (tmp_path / "noise").write_bytes(np.random.default_rng(0).bytes(5000))
    with pytest.raises(InputError, match="not Zarr, NetCDF"):
        opened(tmp_path / "noise")


@here_and_remote
def test_parquet_leaves_out_text_and_the_index(tmp_path, place):
    frame = FRAME.assign(name="x", w=np.arange(120)).set_axis(np.arange(120) ** 2)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    source = opened(place(tmp_path / "a.parquet"), weights="w")
    assert_array_equal(rows_of(source), X)
    assert_array_equal(source.read((slice(48, 52),)).weights, [48, 49, 50, 51])
    assert source.chunk_shape == (50,)
    assert source.notices == [
        "Left out as not numbers: name.",
        "Left out as a row index: __index_level_0__.",
    ]


@pytest.mark.parametrize("labels", [["a", "é", ""] * 40, [0.5, 2.0, 7.0] * 40])
@pytest.mark.parametrize("form", ["csv", "parquet", "netcdf", "frame", "dask"])
def test_a_label_is_a_coordinate_and_no_feature(tmp_path, form, labels):
    frame, data = FRAME.assign(kind=labels), tmp_path / "a"
    if form in ("frame", "dask"):
        data = frame if form == "frame" else dd.from_pandas(frame, npartitions=3)
    else:
        getattr(frame.to_xarray() if form == "netcdf" else frame, f"to_{form}")(data)
    source = opened(data, label="kind")
    assert_array_equal(rows_of(source), X)
    assert source.coords()["kind"].values.tolist() == labels
    with pytest.raises(InputError, match="Did you mean 'kind' in `label`"):
        opened(data, label="Kind")


def test_parquet_folder_is_read_in_natural_order_and_by_name(tmp_path):
    for part in range(12):
        rows = FRAME[10 * part : 10 * part + 10].astype("f4" if part < 11 else "i8")
        rows.iloc[:, :: -1 if part % 2 else 1].to_parquet(tmp_path / f"part.{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_array_equal(rows_of(opened(tmp_path)), X)
    FRAME[["a"]].to_parquet(tmp_path / "part.12.parquet")
    with pytest.raises(InputError, match=r"part\.12\.parquet has no numbers named 'b'"):
        opened(tmp_path)


def test_parquet_partition_keys_are_left_out_with_a_notice(tmp_path):
    FRAME.assign(year=np.arange(120) // 10).to_parquet(
        tmp_path, partition_cols=["year"], index=False
    )
    source = opened(tmp_path)
    assert_array_equal(rows_of(source), X)
    assert source.notices == ["Left out as names of folders: year."]


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float16(), 6)])
def test_parquet_list_column(tmp_path, kind):
    lists = pa.array([None, *X.astype("f2" if kind.value_type == "halffloat" else "f4")], kind)
    pq.write_table(pa.table({"id": range(121), "vector": lists}), tmp_path / "a", 50)
    source = opened(tmp_path / "a")
    assert_array_equal(rows_of(source), np.vstack([np.full(6, np.nan), X]))
    assert source.dtype == "f4"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"v": [[1.0, 2.0], [3.0]]}, "Row 1 of column 'v' has 1 numbers"),
        ({"v": [[1.0], [2.0]], "score": [1.0, 2.0]}, 'variables="v"'),
        ({"a": [1.0, 2.0], "b": ["1,5", "2,5"]}, "'b' is mostly numbers, but it is stored as text"),
    ],
)
def test_unusable_parquet_columns(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        rows_of(opened(tmp_path / "a.parquet"))
