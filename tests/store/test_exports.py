"""`dspherelets export`: each file is read back by another library, and compared with the store."""

import csv
import shutil
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import plyfile
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets.cli.export import export as export_command
from dspherelets.engine.each import run_each
from dspherelets.exceptions import InputError, SettingError, StoreError
from dspherelets.store.exports import exporting
from dspherelets.store.exports import rows as stored_rows
from tests.sources.clouds import CLASSES, XYZ, scan
from tests.support import run

RELEASED = Path(__file__).parents[1] / "released" / "format-1"
FIT = {"manifold_dim": 2, "max_depth": 2}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """A fit of a LAZ file."""
    folder = tmp_path_factory.mktemp("scanned")
    scan().write(folder / "in.laz")
    dspherelets.fit(folder / "in.laz", folder / "fit.zarr", **FIT, outputs=["held_out"])
    return folder / "fit.zarr"


def export(store, output, **keywords):
    return exporting.export(store, output, run_each, **keywords)


def points(store):
    return xr.open_zarr(store, group="points", consolidated=False).load()


def positions(las):
    return np.column_stack([las.x, las.y, las.z])


def vertices(path):
    return plyfile.PlyData.read(path)["vertex"].data


@pytest.mark.parametrize("read", [pd.read_csv, pd.read_parquet])
def test_a_table_has_a_column_for_each_number(scanned, read):
    path = "out." + read.__name__.removeprefix("read_")
    result = CliRunner().invoke(export_command, [str(scanned), path])
    assert "Wrote 300 rows" in result.stdout
    table, stored = read(path), points(scanned)
    assert list(table)[:4] == ["held_out", "leaf", "node", "residual"]
    assert table.shape == (300, 4 + 3)
    assert table.held_out.dtype == bool
    assert_array_equal(table.held_out, stored.held_out)
    assert_allclose(table.residual, stored.residual, rtol=1e-12)
    assert_allclose(table.approximation_y, stored.approximation[:, 1], rtol=1e-15)


@pytest.fixture(scope="module", params=["standard", "360_day"])
def gridded(request, tmp_path_factory):
    """A fit of a grid whose features lie between its sample dimensions, and one of them `node`."""
    values = np.random.default_rng(0).normal(size=(2, 6, 3, 7, 5))
    values[:, 1, :, 2, 3] = np.nan
    dims = ("time", "depth", "lat", "node")
    times = {"units": "days since 2001-02-27", "calendar": request.param}
    coords = {
        "time": ("time", np.arange(6), times),
        "depth": [0, 10, 20],
        "lat": np.linspace(-30, 30, 7),
        "area": (("node", "lat"), np.arange(35.0).reshape(5, 7)),
        "site": ("node", list("abcde")),
        "height": 2.0,
        "model": "first",
    }
    data = xr.Dataset({"t": (dims, values[0]), "s": (dims, values[1])}, coords)
    store = tmp_path_factory.mktemp("grid") / "fit.zarr"
    samples = ["time", "lat", "node"]
    chunked = data.chunk(time=4, lat=3)
    dspherelets.fit(chunked, store, **FIT, variables=["t", "s"], sample_dims=samples, levels=[1])
    return store


@pytest.mark.parametrize("block_rows", [1, 3, 12, 80, 1000])
def test_a_grid_comes_in_c_order_with_its_coordinates(gridded, monkeypatch, block_rows):
    monkeypatch.setattr(stored_rows.StoredRows, "_block_rows", lambda *_: max(block_rows, 4))
    outputs = ["residual", "approximations"] if block_rows > 20 else ["residual"]
    export(gridded, "out.parquet", outputs=outputs)
    table, stored = pd.read_parquet("out.parquet"), points(gridded)
    expected = stored.residual.to_dataframe().reset_index()
    for name in ("lat", "input_node", "area", "site", "height", "model", "residual"):
        assert_array_equal(table[name], expected[name])
    third = "2001-03-01" if stored.time.dtype.kind == "M" else "2001-02-29"
    assert str(table.time[70]).startswith(third)
    if block_rows > 20:
        one = stored.approximations.sel(tree_level=1, variable="s", depth=10)
        assert_array_equal(table.approximations_level1_s_10, one.values.ravel())
        assert sum(name.startswith("approximations") for name in table) == 6


def test_netcdf_holds_what_the_store_does(gridded, scanned):
    for store in (gridded, scanned):
        export(store, "out.nc", outputs=list(points(store)), overwrite=True)
        written = xr.load_dataset("out.nc")
        xr.testing.assert_equal(written, points(store))
    assert written.held_out.dtype == bool
    assert written.residual.long_name == "distance from the approximation"


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "@SUM(A1)", " +cmd|x", "-x", "\t=2", "a;=3", "-1.5", 'say "a", b', "µ"]
    index = pd.Index(np.resize(names, 300), name="=name")
    dspherelets.fit(pd.DataFrame(XYZ, index, ["=a", "b", "c"]), "fit.zarr", **FIT)
    for suffix in ("csv", "parquet", "nc"):
        export("fit.zarr", f"out.{suffix}")
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        header, *lines = csv.reader(file)
    assert not any(name.startswith("=") for name in header)
    safe = ["'=1+1", "'@SUM(A1)", "' +cmd|x", "'-x", "'\t=2", "a;'=3", *names[6:]]
    assert [line[0] for line in lines[:9]] == safe
    assert list(pd.read_parquet("out.parquet").iloc[:9, 0]) == names
    assert_array_equal(xr.load_dataset("out.nc").residual, points("fit.zarr").residual)


@pytest.mark.parametrize("command", ["fit", "project", "mixture", "denoise", "embed"])
def test_stores_of_the_first_release_are_exported(command):
    shutil.unpack_archive(RELEASED / f"{command}.zip", "old.zarr")
    export("old.zarr", "out.parquet")
    export("old.zarr", "out.nc", outputs=list(points("old.zarr")))
    table, stored = pd.read_parquet("out.parquet"), points("old.zarr")
    xr.testing.assert_equal(xr.load_dataset("out.nc"), stored)
    for name, values in stored.data_vars.items():
        if "tree_level" not in values.dims:
            own = table.filter(regex=f"^{name}(_|$)")
            assert_array_equal(own, values.values.reshape(len(table), -1))


@pytest.mark.parametrize(
    ("point_format", "source", "target"), [(3, "in.las", "out.laz"), (7, "in.laz", "out.LAS")]
)
def test_a_scan_keeps_its_records_and_coordinate_system(point_format, source, target):
    original = scan(point_format, extended=point_format > 5)
    original.add_extra_dim(laspy.ExtraBytesParams("residual", "i2", no_data=[-7]))
    original.residual = np.arange(300) - 7
    original.withheld[5] = 1
    original.write(source)
    dspherelets.fit(source, "fit.zarr", **FIT, points="compact")
    export("fit.zarr", target)
    written = laspy.read(target)
    assert written.header.are_points_compressed == target.endswith("laz")
    for name in original.points.array.dtype.names:
        kept = written.points.array["input_residual" if name == "residual" else name]
        assert_array_equal(kept, original.points.array[name])
    assert_array_equal(written.echo, original.echo)
    assert_array_equal(positions(written), positions(original))
    assert_array_equal(written.residual, points("fit.zarr").residual)
    assert_array_equal(written.coordinates_1, points("fit.zarr")["coordinates"][:, 1])
    [system] = (written.evlrs if point_format > 5 else written.vlrs).get("WktCoordinateSystemVlr")
    assert system.string == 'PROJCS["a grid"]'
    assert written.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[1].no_data == [-7]


@pytest.mark.parametrize("source", [["b2.las", "b10.laz"], "b*"])
def test_selected_points_of_several_scans_keep_their_own_attributes(source, monkeypatch):
    scan(1, rows=slice(100)).write("b2.las")
    scan(3, rows=slice(100, None), offsets=(6e5 + 7, 4e6 - 1, 50)).write("b10.laz")
    dspherelets.fit(source, "fit.zarr", **FIT, select={"classification": [1, 3]})
    monkeypatch.setattr(stored_rows.StoredRows, "_block_rows", lambda *_: 80)
    export("fit.zarr", "out.laz")
    export("fit.zarr", "out.ply")
    written, kept = laspy.read("out.laz"), CLASSES != 2
    assert written.point_format.id == 3
    assert_allclose(positions(written), XYZ[kept], rtol=0, atol=1e-6)
    for cloud in (written, vertices("out.ply")):
        assert_array_equal(cloud["intensity"], np.flatnonzero(kept))
        assert_array_equal(cloud["residual"], points("fit.zarr").residual)


def test_a_projection_takes_its_own_input(scanned):
    scan(rows=slice(50, 90)).write("new.las")
    assert run("project", scanned, "new.las", "new.zarr").exit_code == 0
    export("new.zarr", "out.las", position="approximation", outputs=["residual"])
    written = laspy.read("out.las")
    assert_array_equal(written.intensity, np.arange(50, 90))
    assert_allclose(positions(written), points("new.zarr").approximation, rtol=0, atol=5.1e-4)
    assert list(written.point_format.extra_dimension_names) == ["echo", "residual"]


def test_ply_keeps_its_properties_in_either_format():
    names = ["red", "x", "y", "z", "green", "blue", "quality"]
    shade = np.arange(300) % 256
    columns = [shade, *(XYZ - XYZ[0]).T, shade // 2, shade // 3, shade / 4]
    original = np.rec.fromarrays(columns, names=names, formats="u1,f4,f4,f4,u1,u1,f4")
    plyfile.PlyData([plyfile.PlyElement.describe(original, "vertex")], text=True).write("in.ply")
    dspherelets.fit("in.ply", "fit.zarr", **FIT)
    export("fit.zarr", "out.ply")
    export("fit.zarr", "out.laz")
    ply, las = vertices("out.ply"), laspy.read("out.laz")
    for name in names:
        assert_allclose(ply[name], original[name], rtol=1e-7)
    assert ply["red"].dtype == np.uint8
    assert_array_equal(las.green >> 8, original.green)
    assert_array_equal(las.quality, original.quality)
    assert_allclose(las.z, original.z, atol=1e-7)
    assert_array_equal(ply["approximation_z"], points("fit.zarr").approximation[:, 2])


@pytest.mark.parametrize("scale", [1, 256])
def test_a_scans_colors_become_bytes_in_ply(scale):
    original = scan()
    original.red = np.arange(300) % 256 * scale
    original.write("in.las")
    dspherelets.fit("in.las", "fit.zarr", **FIT, points="compact")
    export("fit.zarr", "out.ply")
    assert_array_equal(vertices("out.ply")["red"], np.arange(300) % 256)
    assert_allclose(vertices("out.ply")["y"], XYZ[:, 1], rtol=1e-15)


def test_a_table_of_points_becomes_a_scan_and_a_gap_is_withheld():
    table = pd.DataFrame(XYZ[:, ::-1], columns=["Z", "Y", "X"], copy=True)
    table.loc[3, "Z"] = np.nan
    table.to_csv("in.csv", index=False)
    dspherelets.fit("in.csv", "fit.zarr", **FIT)
    export("fit.zarr", "out.las")
    written, known = laspy.read("out.las"), np.arange(300) != 3
    assert_array_equal(written.withheld, ~known)
    assert_allclose(positions(written)[known], XYZ[known], rtol=0, atol=1e-7)


def test_rows_that_were_in_memory_lie_at_their_approximation(caplog):
    dspherelets.fit(XYZ, "fit.zarr", **FIT)
    export("fit.zarr", "out.ply")
    assert "placed at its approximation" in caplog.text
    assert_array_equal(vertices("out.ply")["z"], points("fit.zarr").approximation[:, 2])
    np.save("rows.npy", XYZ)
    export("fit.zarr", "out.ply", inputs=["rows.npy"], overwrite=True)
    assert_array_equal(vertices("out.ply")["z"], XYZ[:, 2])


def test_a_changed_or_moved_input_is_noticed():
    scan().write("in.las")
    dspherelets.fit("in.las", "fit.zarr", **FIT, points="compact")
    Path("in.las").rename("moved.las")
    with pytest.raises(InputError, match="is not there"):
        export("fit.zarr", "out.las")
    scan(rows=slice(None, None, -1)).write("in.las")
    with pytest.raises(InputError, match="written or copied since"):
        export("fit.zarr", "out.las")
    with pytest.raises(InputError, match="other points"):
        export("fit.zarr", "out.las", inputs=["in.las"])
    scan(rows=slice(10)).write("in.las")
    with pytest.raises(InputError, match="has 10 rows"):
        export("fit.zarr", "out.las", inputs=["in.las"])
    export("fit.zarr", "out.las", inputs=["moved.las"])
    assert_array_equal(laspy.read("out.las").intensity, np.arange(300))


def test_what_cannot_be_exported_is_refused(scanned, gridded):
    with pytest.raises(SettingError, match=r"one of \.csv"):
        export(scanned, "out.xlsx")
    with pytest.raises(SettingError, match=r"holds .*residual"):
        export(scanned, "out.csv", outputs=["normal"])
    with pytest.raises(SettingError, match="is the input"):
        export(scanned, scanned.with_name("in.laz"), overwrite=True)
    with pytest.raises(SettingError, match="lies in the data"):
        export(scanned, scanned / "out.csv")
    with pytest.raises(SettingError, match="three coordinates"):
        export(gridded, "out.ply")
    shutil.unpack_archive(RELEASED / "study.zip", "study.zarr")
    with pytest.raises(StoreError, match="no per-row outputs"):
        export("study.zarr", "out.csv")


@pytest.mark.parametrize("suffix", ["csv", "nc", "laz"])
def test_an_old_file_survives_until_the_new_one_is_whole(scanned, suffix):
    target = Path(f"out.{suffix}")
    target.write_text("old")
    with pytest.raises(StoreError, match="overwrite"):
        export(scanned, target)
    shutil.copytree(scanned, "fit.zarr")
    chunk = Path("fit.zarr/points/residual/c/0")
    chunk.write_bytes(chunk.read_bytes()[:-9] + bytes(9))
    with pytest.raises(StoreError, match="damaged"):
        export("fit.zarr", target, overwrite=True)
    assert target.read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["fit.zarr", target.name]


def test_a_url_can_be_written(scanned):
    export(scanned, "memory://exports/out.parquet", overwrite=True)
    table = pd.read_parquet("memory://exports/out.parquet")
    assert_array_equal(table.node, points(scanned).node)
