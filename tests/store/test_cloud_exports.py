"""Point clouds go back to a viewer with their positions, normals, colours and attributes."""

import struct
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import plyfile
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets.exceptions import InputError, SettingError, StoreError
from tests.sources.clouds import CLASSES, XYZ, scan
from tests.store.test_exports import FIT, export, points, positions, scratch, vertices  # noqa: F401
from tests.support import run

TABLE = pd.DataFrame(XYZ - XYZ[0], columns=list("xyz"))
SHADES = {"red": np.arange(300) % 256, "green": np.full(300, 100), "blue": np.full(300, 50)}


def write_ply(table, path="in.ply"):
    element = plyfile.PlyElement.describe(table.to_records(index=False), "vertex")
    plyfile.PlyData([element]).write(path)


def write_pcd(path, storage, kind):
    packed = (0xFF000000 | SHADES["red"] << 16 | 100 << 8 | 50).astype("u4")
    table = TABLE.astype("f4").assign(rgb=packed, intensity=np.arange(300, dtype="f4"))
    header = f"VERSION 0.7\nFIELDS x y z rgb intensity\nSIZE 4 4 4 4 4\nTYPE F F F {kind} F\n"
    header += f"COUNT 1 1 1 1 1\nWIDTH 300\nHEIGHT 1\nPOINTS 300\nDATA {storage}\n"
    if storage == "ascii" and kind == "F":
        table["rgb"] = (packed & 0xFFFFFF).view("f4").astype(float)
    text = table.to_csv(sep=" ", header=False, index=False).encode()
    binary = table.to_records(index=False).tobytes()
    Path(path).write_bytes(header.encode() + (text if storage == "ascii" else binary))


COLOURED = TABLE.assign(**SHADES, intensity=np.arange(300))
INPUTS = {
    "binary.pcd": lambda path: write_pcd(path, "binary", "F"),
    "whole.pcd": lambda path: write_pcd(path, "ascii", "U"),
    "float.pcd": lambda path: write_pcd(path, "ascii", "F"),
    "in.csv": lambda path: COLOURED.assign(site="a").to_csv(path, index=False),
    "shares.parquet": COLOURED.assign(**{c: v / 255 for c, v in SHADES.items()}).to_parquet,
    "in.pts": lambda path: np.savetxt(path, COLOURED.iloc[:, [0, 1, 2, 6, 3, 4, 5]], "%.8g"),
    "unnamed.csv": lambda path: COLOURED.rename(
        columns=dict(zip("xyz", "uvw", strict=True))
    ).to_csv(path),
    "in.nc": lambda path: COLOURED.to_xarray().to_netcdf(path),
}


@pytest.mark.parametrize("name", INPUTS)
def test_colours_and_attributes_of_every_format_survive(name):
    INPUTS[name](name)
    variables = {"in.pts": None, "unnamed.csv": list("uvw")}.get(name, list("xyz"))
    dspherelets.fit(name, "fit.zarr", **FIT, variables=variables, points="compact")
    export("fit.zarr", "out.ply")
    export("fit.zarr", "out.las")
    ply, las = vertices("out.ply"), laspy.read("out.las")
    for color, shades in SHADES.items():
        assert ply[color].dtype == np.uint8
        assert_array_equal([ply[color], las[color] >> 8], [shades, shades])
    assert_array_equal([ply["intensity"], las.intensity], [np.arange(300)] * 2)
    assert_allclose(positions(las), TABLE, atol=1e-5)


def test_ply_normals_are_named_for_viewers_and_other_attributes_are_not_masked():
    write_ply(TABLE.assign(nx=0.0, ny=0.0, nz=1.0, label=np.arange(300, dtype="i4") % 3 - 1))
    keywords = {"variables": ["z", "x", "y"], "outputs": ["normal"], "missing_value": -1}
    dspherelets.fit("in.ply", "fit.zarr", **FIT, **keywords)
    export("fit.zarr", "out.ply")
    ply = vertices("out.ply")
    assert_array_equal(np.transpose([ply["nz"], ply["nx"], ply["ny"]]), points("fit.zarr").normal)
    assert_array_equal(ply["input_nz"], 1)
    assert_array_equal(ply["label"], np.arange(300) % 3 - 1)


def test_each_axis_has_its_own_scale_whatever_one_stray_value_is(caplog):
    degrees = pd.DataFrame({"lat": 45 + TABLE.y / 1e5, "lon": TABLE.x / 1e5, "h": 100 * TABLE.z})
    degrees.loc[0, "h"] = 1e20
    degrees.to_parquet("in.parquet")
    dspherelets.fit("in.parquet", "fit.zarr", **FIT, standardize=True, points="compact")
    export("fit.zarr", "out.las")
    written = laspy.read("out.las")
    assert_allclose(positions(written)[1:, :2], degrees[["lon", "lat"]][1:], rtol=0, atol=1e-10)
    assert_allclose(written.z[1:], degrees.h[1:], rtol=0, atol=1e-4)
    assert_array_equal(written.withheld, np.arange(300) == 0)
    assert "1 of 300 points lie too far" in caplog.text


@pytest.mark.parametrize("source", ["in.las", "in.csv"])
def test_an_output_moves_only_the_axes_that_it_has(source):
    scan().write("in.las")
    COLOURED.assign(x=XYZ[:, 0], y=XYZ[:, 1], z=XYZ[:, 2]).to_csv("in.csv", index=False)
    dspherelets.fit(source, "fit.zarr", manifold_dim=1, max_depth=1, variables=["z", "intensity"])
    export("fit.zarr", "out.las", position="approximation")
    expected = np.column_stack([XYZ[:, :2], points("fit.zarr").approximation[:, 0]])
    assert_allclose(positions(laspy.read("out.las")), expected, rtol=0, atol=1e-3)
    dspherelets.fit(source, "other.zarr", manifold_dim=1, variables=["red", "intensity"])
    with pytest.raises(SettingError, match="none of the points' coordinates"):
        export("other.zarr", "out.ply", position="approximation")


def test_no_header_points_to_waveforms():
    original = scan(9)
    original.wavepacket_index[:] = 1
    original.write("in.las")
    content = bytearray(Path("in.las").read_bytes())
    content[6] |= 0b10
    struct.pack_into("<Q", content, 227, len(content))
    Path("in.las").write_bytes(content + struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 0))
    dspherelets.fit("in.las", "fit.zarr", **FIT, points="compact")
    export("fit.zarr", "out.las")
    written = Path("out.las").read_bytes()
    assert (written[6] & 0b110, written[227:235]) == (0, bytes(8))
    assert not laspy.read("out.las").wavepacket_index.any()


def test_the_dimensions_of_a_second_extra_bytes_record_keep_their_names():
    original = scan(6, extended=True)
    original.evlrs.clear()
    original.add_extra_dim(laspy.ExtraBytesParams("trust", "u1"))
    original.trust = CLASSES
    original.write("in.las")
    content = bytearray(Path("in.las").read_bytes())
    head, first, second = content[375:429], content[429:621], content[621:813]
    struct.pack_into("<H", head, 20, 192)
    content[375:813] = head + first + head + second
    struct.pack_into("<II", content, 96, 813 + len(head), 2)  # where points start; two records
    Path("in.las").write_bytes(content)
    dspherelets.fit("in.las", "fit.zarr", **FIT, points="compact")
    export("fit.zarr", "out.las")
    assert_array_equal(laspy.read("out.las").trust, CLASSES)


@pytest.mark.parametrize("command", ["project", "update"])
def test_the_input_of_any_result_is_known_in_another_place_and_format(command):
    TABLE[:150].to_csv("fitted.csv", index=False)
    TABLE[150:].to_csv("new.csv", index=False)
    dspherelets.fit("fitted.csv", "fit.zarr", **FIT)
    assert run(command, "fit.zarr", "new.csv", "new.zarr").exit_code == 0
    TABLE[150:].astype("f4").to_parquet("moved.parquet", index=False)
    export("new.zarr", "out.ply", inputs=["moved.parquet"])
    assert_allclose(vertices("out.ply")["z"], TABLE.z[150:], rtol=1e-6)
    with pytest.raises(InputError, match="other points"):
        export("new.zarr", "other.ply", inputs=["fitted.csv"])
    with pytest.raises(SettingError, match="is the input"):
        export("new.zarr", "fitted.csv", overwrite=True)


@pytest.fixture
def survey():
    """Three tiles, each with a header of its own, of which two have one name but for the suffix."""
    Path("survey/east").mkdir(parents=True)
    scan(1, rows=slice(100)).write("survey/a.las")
    scan(3, rows=slice(100, 220), offsets=(6e5 + 7, 4e6 - 1, 50)).write("survey/a.laz")
    scan(7, rows=slice(220, None)).write("survey/east/b.laz")
    paths = ["survey/a.las", "survey/a.laz", "survey/east/b.laz"]
    dspherelets.fit(paths, "fit.zarr", **FIT, select={"classification": [1, 3]})
    return paths


def test_a_survey_goes_back_tile_by_tile(survey):
    result = run("export", "fit.zarr", "out/", "--format", "laz", "--workers", "2")
    assert "to 3 files in" in result.stdout
    tiles = [laspy.read(f"out/{name}.laz") for name in ("a", "a_2", "east/b")]
    for written, original in zip(tiles, map(laspy.read, survey), strict=True):
        kept = original.points.array[np.asarray(original.classification) != 2]
        assert_array_equal(written.header.offsets, original.header.offsets)
        for name in kept.dtype.names:
            assert_array_equal(written.points.array[name], kept[name])
    assert_array_equal(np.concatenate([t.residual for t in tiles]), points("fit.zarr").residual)
    assert sum(map(len, tiles)) == np.sum(CLASSES != 2)


def test_tiles_replace_nothing_unasked_and_never_their_input(survey):
    with pytest.raises(SettingError, match="Choose the `format`"):
        export("fit.zarr", "out/")
    with pytest.raises(SettingError, match="is the input"):
        export("fit.zarr", "survey", file_format="laz", overwrite=True)
    Path("out").mkdir()
    Path("out/a_2.ply").write_text("mine")
    with pytest.raises(StoreError, match="exists"):
        export("fit.zarr", "out", file_format="ply")
    assert [path.name for path in Path("out").iterdir()] == ["a_2.ply"]


def test_an_archive_of_grids_goes_back_file_by_file():
    values = np.random.default_rng(0).normal(size=(5, 20, 3))
    grid = xr.DataArray(values, {"time": np.arange(5)}, ("time", "site", "depth"), name="t")
    grid[:2].to_netcdf("a.nc")
    grid[2:].to_netcdf("b.nc")
    dspherelets.fit("*.nc", "fit.zarr", **FIT, sample_dims=["time", "site"])
    export("fit.zarr", "out/", file_format="nc")
    export("fit.zarr", "out/", file_format="csv")
    expected = points("fit.zarr").residual[2:]
    xr.testing.assert_equal(xr.load_dataset("out/b.nc").residual, expected)
    assert_allclose(pd.read_csv("out/b.csv").residual, expected.values.ravel())
