"""Many files or objects are read as the one file that joins them."""

import os
import shutil
import threading
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from dspherelets.exceptions import InputError
from dspherelets.sources import like_input
from dspherelets.sources.formats import npy
from dspherelets.sources.threads import MOST_OPEN
from tests.sources.archive import (
    DAYS,
    FRAME,
    PARTS,
    SERIES,
    WRITERS,
    X,
    file_of_each_row,
    write_archive,
)
from tests.sources.reading import OCEAN, PACKED, ocean, opened, rows_of, whole

HALVES = SERIES.isel(time=slice(60)), SERIES.isel(time=slice(60, None))


def saved(folder, *parts, encodings=None):
    for number, part in enumerate(parts):
        part.to_netcdf(folder / f"{number}.nc", encoding=encodings and encodings[number])
    return folder


def values(source, name):
    return np.asarray(source.coords()[name].values)


def times(source):
    dims, numbers, attrs = source.coords()["time"]
    return xr.decode_cf(xr.Dataset({"t": (dims, np.asarray(numbers), attrs)})).t.values


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_folder_a_pattern_and_a_list_equal_the_joined_file(tmp_path, suffix):
    folder, joined = write_archive(tmp_path, suffix)
    (folder / "README.txt").write_text("1,2,3")
    (folder / f"._part1.{suffix}").write_bytes(b"\0\5\26\7")
    expected = opened(joined)
    names = [folder / f"{name}.{suffix}" for name in PARTS]
    for given in (folder, f"{folder}/*.{suffix}", f"{folder}/part*", names[::-1]):
        source = opened(given)
        assert_allclose(rows_of(source), rows_of(expected), rtol=1e-15)
        assert source.layout == expected.layout
        assert source.locations == list(map(str, names))
        assert values(source, "file").tolist() == file_of_each_row(suffix)
    assert "README.txt" in " ".join(opened(folder).notices)


def test_time_orders_files_that_differ_in_packing_units_and_order(tmp_path):
    data = ocean()
    late = data.isel(time=[2, 3], level=[2, 0, 1])[["salt", "temp"]]
    late = late.transpose("lon", "time", "lat", "level")
    encodings = [
        {"temp": PACKED, "time": {"units": "hours since 2000-12-31 18:00"}},
        {"salt": PACKED | {"add_offset": -3.0}, "time": {"units": "days since 1900-01-01"}},
        {"temp": {"dtype": "float32", "_FillValue": -1.0}, "time": {"dtype": "float64"}},
    ]
    saved(tmp_path, data.isel(time=[1]), data.isel(time=[0]), late, encodings=encodings)
    source = opened(tmp_path, **OCEAN)
    assert_array_equal(rows_of(source), rows_of(opened(data, **OCEAN)))
    assert_array_equal(times(source), data.time)
    assert values(source, "file").tolist() == ["1.nc", "0.nc", "2.nc", "2.nc"]
    assert source.notices == []


def test_files_of_one_instant_gain_a_time_dimension(tmp_path):
    data = ocean()
    saved(tmp_path, *(data.isel(time=k) for k in (3, 1, 0, 2)))
    expected = rows_of(opened(data, **OCEAN))
    for dims in (["time", "lat", "lon"], ["lat", "lon"]):
        source = opened(tmp_path, variables=["temp", "salt"], sample_dims=dims)
        assert_array_equal(rows_of(source), expected)
        assert_array_equal(times(source), data.time)
    fields = opened(tmp_path, variables=["temp"], sample_dims=["time"])
    assert_array_equal(rows_of(opened(tmp_path / "0.nc", like=fields.layout)), rows_of(fields)[3:])


def test_tiles_are_joined_along_a_falling_latitude(tmp_path):
    data = ocean()
    saved(tmp_path, data.isel(lat=[3, 4]), data.isel(lat=[0, 1, 2]))
    source = opened(tmp_path, weights="area", **OCEAN)
    expected = opened(data, weights="area", **OCEAN)
    assert_array_equal(rows_of(source), rows_of(expected))
    box = (slice(1, 3), slice(1, 5), slice(2, 4))
    assert_array_equal(source.read(box).weights, expected.read(box).weights)


@pytest.mark.parametrize("size", [3, 70])
def test_a_grid_that_moves_gains_the_joined_dimension(tmp_path, size):
    grid = np.arange(size * size, dtype=float).reshape(size, size)
    for day in range(3):
        coords = {"time": DAYS[[day]], "lat": (("y", "x"), grid + day), "lon": (("y", "x"), grid)}
        swath = xr.Dataset({"v": (("time", "y", "x", "band"), np.ones((1, size, size, 2)))}, coords)
        swath.to_netcdf(tmp_path / f"{day}.nc")
    source = opened(tmp_path, sample_dims=["time", "y", "x"])
    assert_array_equal(values(source, "lat"), [grid, grid + 1, grid + 2])
    assert_array_equal(values(source, "lon"), grid)


def test_each_file_can_be_a_row_also_of_new_data(tmp_path):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", X[number].reshape(2, 3))
    source = opened(tmp_path, sample_dims="file")
    assert_array_equal(rows_of(source), X[:3])
    assert_array_equal(rows_of(opened(tmp_path / "1.npy", like=source.layout)), X[1:2])
    assert_array_equal(rows_of(opened(X, like=source.layout)), X)


def pieces_of(data, **cuts):
    """Return the data in tiles, each dimension cut at the given places, in a shuffled order."""
    parts = [data]
    for dim, places in cuts.items():
        ends = [0, *places, None]
        parts = [part.isel({dim: span}) for part in parts for span in map(slice, ends, ends[1:])]
    return [parts[k] for k in np.random.default_rng(0).permutation(len(parts))]


@pytest.mark.parametrize(
    "cuts",
    [{"lat": [2], "lon": [3, 4]}, {"level": [1, 2]}, {"time": [1], "level": [2], "lat": [3]}],
    ids=["tiles", "levels", "all"],
)
@pytest.mark.parametrize("apart", [False, True], ids=["together", "a file for each variable"])
def test_files_join_as_xarray_combines_them(tmp_path, cuts, apart):
    data = ocean()
    parts = pieces_of(data, **cuts)
    if apart:
        parts = [part[["salt"]] for part in parts] + pieces_of(data[["temp"]], time=[3])
    source = opened(saved(tmp_path, *parts), weights="area", **OCEAN)
    combined = xr.combine_by_coords(parts, compat="no_conflicts", join="exact", coords="minimal")
    expected = opened(combined, weights="area", **OCEAN)
    assert_array_equal(rows_of(source), rows_of(expected))
    assert source.layout == expected.layout
    assert_array_equal(source.read(whole(source)).weights, expected.read(whole(source)).weights)
    assert len(source.locations) == len(parts)
    assert_array_equal(rows_of(opened(tmp_path, expected.layout)), rows_of(expected))


def test_each_row_of_a_tile_names_its_file(tmp_path):
    parts = pieces_of(ocean(), lat=[2], lon=[3])
    source = opened(saved(tmp_path, *parts), **OCEAN)
    for number, part in enumerate(parts):
        place = ocean().indexes["lat"].get_loc(part.lat[0].item()), part.lon[0].item() // 10
        assert source.file_of(int(place[0] * 7 + place[1])) == f"{number}.nc"


def test_a_missing_tile_or_month_is_refused_with_a_file(tmp_path):
    data = ocean()
    for number, parts in enumerate(
        [
            pieces_of(data, lat=[2], lon=[3])[1:],
            [data[["temp"]], data[["salt"]].isel(time=[0, 1])],
            [data.isel(time=[0, 1]), data[["temp"]].isel(time=[2, 3])],
            [data.isel(time=[0, 1]), data.isel(time=[2, 3]).rename(temp="t", salt="s")],
            [data.isel(level=[0, 2]), data.isel(level=[1])],
        ]
    ):
        (folder := tmp_path / str(number)).mkdir()
        with pytest.raises(InputError, match=r"/[12]\.nc"):
            opened(saved(folder, *parts), **OCEAN)


def test_files_of_other_variables_are_left_out(tmp_path):
    data = ocean()
    saved(tmp_path, data[["salt"]], data[["temp"]])
    source = opened(tmp_path, variables="temp", sample_dims="time")
    assert_array_equal(rows_of(source), rows_of(opened(data.temp, sample_dims="time")))
    assert f"only other variables: {tmp_path}/0.nc" in source.notices[0]
    with pytest.raises(InputError, match="several variables"):
        opened(tmp_path, sample_dims="time")
    with pytest.raises(InputError, match="no variable 'oxygen'"):
        opened(tmp_path, variables=["salt", "oxygen"], sample_dims="time")


@pytest.mark.parametrize("spans", [[(0, 61), (60, 120)], [(0, 120), (9, 20), (15, 99), (0, 120)]])
def test_rows_of_overlapping_files_count_once(tmp_path, spans):
    parts = [SERIES.isel(time=slice(*span)) for span in spans]
    packed = {"v": PACKED | {"scale_factor": 0.013}, "time": {"units": "hours since 1999-01-01"}}
    source = opened(saved(tmp_path, *parts, encodings=[{}, packed, {}, {}]))
    assert_allclose(rows_of(source), X, atol=0.007)
    assert_array_equal(times(source), DAYS)
    assert f"{tmp_path}/0.nc and {tmp_path}/" in source.notices[0]
    assert_array_equal(rows_of(opened(parts)), X)


def test_tiles_that_share_their_edges_count_them_once(tmp_path):
    data, lats, lons = ocean(), [slice(3), slice(2, 5)], [slice(4), slice(2, 7)]
    saved(tmp_path, *(data.isel(lat=lat, lon=lon) for lat in lats for lon in lons))
    assert_array_equal(rows_of(opened(tmp_path, **OCEAN)), rows_of(opened(data, **OCEAN)))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_tables_that_overlap_count_once_but_other_stations_all_count(tmp_path, suffix):
    table = FRAME.assign(when=DAYS[::3].repeat(3))
    for name, part in {"a": table[:90], "b": table[30:], "c": table.assign(a=-1.0)}.items():
        getattr(part, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    assert_array_equal(rows_of(opened(f"{tmp_path}/[ab].{suffix}")), X)
    assert opened(f"{tmp_path}/[ac].{suffix}").layout.n_rows == 90 + 120


def test_other_values_at_the_same_times_need_a_coordinate_that_parts_them(tmp_path):
    saved(tmp_path, SERIES, SERIES + 1)
    with pytest.raises(InputError, match=r"0\.nc and .*1\.nc both have time 2001-01-01"):
        opened(tmp_path)
    both = np.vstack([X, X + 1])
    assert_array_equal(rows_of(opened(tmp_path, sample_dims=["file", "time"])), both)
    saved(tmp_path, SERIES.assign_coords(member=1), (SERIES + 1).assign_coords(member=2))
    assert_array_equal(rows_of(opened(tmp_path)), both)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_named_twice_or_copied_counts_once(tmp_path, suffix):
    folder, joined = write_archive(tmp_path, suffix)
    (link := tmp_path / f"link.{suffix}").symlink_to(folder / f"part2.{suffix}")
    expected = rows_of(opened(joined))
    assert_allclose(rows_of(opened([joined, joined])), expected, rtol=1e-15)
    assert opened([folder, link]).layout.n_rows == 120
    copy = shutil.copytree if suffix == "zarr" else shutil.copy
    copy(folder / f"part10.{suffix}", folder / f"part10_copy.{suffix}")
    assert_allclose(rows_of(opened(folder)), expected, rtol=1e-15)


def test_coordinates_in_other_units_are_converted(tmp_path):
    kilometres = ("depth", np.arange(6) / 100, {"units": "km"})
    first = HALVES[0].assign_coords(depth=SERIES.depth.assign_attrs(units="m"))
    saved(tmp_path, first, HALVES[1].assign_coords(depth=kilometres))
    assert_array_equal(rows_of(opened(tmp_path)), X)
    steps = pd.to_timedelta([24, 7], "h")  # xarray stores the first as 1 day.
    saved(tmp_path, *(SERIES.isel(time=0).assign_coords(step=step) for step in steps))
    step = opened(tmp_path, sample_dims="step").coords()["step"]
    assert (step.values.tolist(), step.attrs["units"]) == ([7, 24], "hours")


@pytest.mark.parametrize(
    ("one", "other"), [("ppm", "ppb"), ("g m-3", "mg m-3"), ("deg C", "K"), ("mb", "Pa")]
)
def test_values_in_other_units_are_refused(one, other):
    def halves(*units):
        return [half.v.assign_attrs(units=unit) for half, unit in zip(HALVES, units, strict=True)]

    with pytest.raises(InputError, match=f"item 1 of the list has v in {other}"):
        opened(halves(one, other))
    spelling = {"ppm": "1e-6", "g m-3": "g/m^3", "deg C": "Celsius", "mb": "hPa"}[one]
    assert opened(halves(one, spelling)).notices == []


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (HALVES[1].isel(depth=slice(5)), "depth: 5"),
        (HALVES[1].assign_coords(depth=SERIES.depth + 1), "depth 1, 11"),
        (HALVES[1].rename(v="w"), "merged into w and v"),
        (HALVES[1].assign(v=HALVES[1].v.assign_attrs(units="degC")), "degC"),
        (HALVES[1].convert_calendar("noleap"), "noleap"),
    ],
)
def test_a_mismatch_names_the_file(tmp_path, odd, cause):
    first = HALVES[0].assign(v=HALVES[0].v.assign_attrs(units="K"))
    with pytest.raises(InputError, match=cause) as caught:
        opened(saved(tmp_path, first, odd))
    assert f"{tmp_path}/1.nc" in str(caught.value)


@pytest.mark.parametrize("suffix", ["nc", "npy", "parquet", "las"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix, kept):
    folder, _ = write_archive(tmp_path, suffix)
    file = folder / f"part10.{suffix}"
    os.truncate(file, int(kept * file.stat().st_size))
    try:
        source = opened(folder)
        rows_of(source)
        said = " ".join(source.notices)
        assert kept == 0
    except InputError as error:
        said = str(error)
    assert file.name in said


def test_tables_are_matched_by_column_name(tmp_path):
    FRAME[:40].to_csv(tmp_path / "1.csv", index=False)
    FRAME[:0].to_csv(tmp_path / "2.csv", index=False)
    FRAME[40:80].iloc[:, ::-1].to_csv(tmp_path / "3.csv.gz", index=False, sep=";")
    FRAME[80:].assign(c=np.nan).to_csv(tmp_path / "4.csv", index=False)
    source, expected = opened(tmp_path), X.copy()
    expected[80:, 2] = np.nan
    assert_array_equal(rows_of(source), expected)
    assert f"no rows: {tmp_path}/2.csv" in " ".join(source.notices)
    assert "as empty" not in " ".join(source.notices)


def test_partitioned_folders_keep_their_names(tmp_path):
    FRAME.assign(year=np.repeat([9, 10], 60)).to_parquet(tmp_path, partition_cols=["year"])
    (tmp_path / "_SUCCESS").touch()
    source = opened(tmp_path)
    assert_array_equal(rows_of(source), X)
    assert [name.split("/")[0] for name in values(source, "file")[59:61]] == ["year=9", "year=10"]


def test_links_bring_files_in_but_never_twice(tmp_path):
    for folder in ("archive/2001", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    np.save(tmp_path / "archive/2001/a.npy", X[:50])
    np.save(tmp_path / "elsewhere/a.npy", X[50:])
    links = {"2002": "../elsewhere", "first": "2001", "b.npy": "2001/a.npy", "2001/up": ".."}
    for name, target in links.items():
        (tmp_path / "archive" / name).symlink_to(target)
    source = opened(tmp_path / "archive")
    assert_array_equal(rows_of(source), X)
    assert "b.npy, first/a.npy" in source.notices[0]


def test_spare_copies_and_unfinished_downloads_are_left_out(tmp_path):
    np.save(tmp_path / "a.npy", X)
    for ending in (".bak", ".part", "~"):
        (tmp_path / f"a.npy{ending}").write_bytes((tmp_path / "a.npy").read_bytes())
    for given in (tmp_path, tmp_path / "a*"):
        source = opened(given)
        assert_array_equal(rows_of(source), X)
        assert "a.npy.bak, a.npy.part, a.npy~" in source.notices[0]


def test_a_folder_of_text_as_dask_writes_it(tmp_path):
    dd.from_pandas(FRAME, npartitions=3).to_csv(tmp_path, index=False)
    assert_allclose(rows_of(opened(tmp_path)), rows_of(opened(FRAME)), rtol=1e-15)


@pytest.mark.parametrize("collect", [iter, set, np.array, pd.Series])
def test_paths_in_any_collection(tmp_path, collect):
    folder, _ = write_archive(tmp_path, "npy")
    assert_array_equal(rows_of(opened(collect(list(map(str, folder.iterdir()))))), X)
    source = opened(one := collect([str(folder / "part1.npy")]))
    assert_array_equal(like_input(one, source, rows_of(source), per_row=False), X[PARTS["part1"]])


def test_labels_may_differ_between_files_by_rounding():
    levels = [-0.1, 0, 0.1, 0.3, 0.4, 0.5], [0.5, 0.4, 0.1 + 0.2, 0.1, 1e-17, -0.1]
    first = xr.DataArray(X[:50], {"z": levels[0]}, ("sample", "z"))
    second = xr.DataArray(X[50:, ::-1], {"z": levels[1]}, ("sample", "z"))
    assert_array_equal(rows_of(opened([first, second])), X)


def test_nothing_to_read_is_refused(tmp_path):
    (tmp_path / "notes.md").write_text("soon")
    with pytest.raises(InputError, match=r"no data files; it holds notes\.md"):
        opened(tmp_path)
    with pytest.raises(FileNotFoundError, match="matches no data file"):
        opened(f"{tmp_path}/*.nc")


def test_brackets_in_a_name_are_no_pattern(tmp_path):
    (folder := tmp_path / "run[1]").mkdir()
    np.save(folder / "a[1].npy", X)
    for given in (folder, folder / "a[1].npy", f"{folder}/*.npy"):
        assert_array_equal(rows_of(opened(given)), X)


@pytest.mark.parametrize(
    ("parts", "kind"),
    [
        ([X[:50], X[50:]], np.ndarray),
        ([X[:60], X[60:]], np.ndarray),
        ([da.from_array(X[:50], 20), X[50:]], da.Array),
        ([FRAME[:50], FRAME[50:].iloc[:, ::-1]], type(FRAME)),
        (HALVES[::-1], xr.DataArray),
    ],
)
def test_a_list_of_objects_is_answered_in_their_container(parts, kind):
    source = opened(parts)
    assert_array_equal(rows_of(source), X)
    answer = like_input(parts, source, X, per_row=False)
    assert isinstance(answer, kind)
    assert_array_equal(answer, X)


def test_a_list_of_rows_is_one_array():
    for given in (X.tolist(), list(X)):
        assert "file" not in opened(given).coords()
        assert_array_equal(rows_of(opened(given)), X)


def test_a_new_or_changed_file_changes_the_fingerprint(tmp_path):
    folder, _ = write_archive(tmp_path, "npy")
    seen = [opened(folder).inventory().fingerprint for _ in range(2)]
    assert seen[0] == seen[1]
    os.utime(folder / "part2.npy", (1, 1))
    seen.append(opened(folder).inventory().fingerprint)
    np.save(folder / "part11.npy", X)
    assert seen[1] != seen[2] != opened(folder).inventory().fingerprint


def test_files_are_opened_in_parallel_but_few_at_once(tmp_path, monkeypatch):
    for number in range(3 * MOST_OPEN):
        np.save(tmp_path / f"{number}.npy", X[number : number + 1])
    busy, counts, read_file = set(), [], npy.read_file

    def slowly(*arguments):
        busy.add(threading.get_ident())
        time.sleep(0.02)
        counts.append(len(busy))
        busy.remove(threading.get_ident())
        return read_file(*arguments)

    monkeypatch.setattr(npy, "read_file", slowly)
    source = opened(tmp_path)
    assert 1 < max(counts) <= MOST_OPEN
    assert_array_equal(rows_of(source), X[: 3 * MOST_OPEN])
